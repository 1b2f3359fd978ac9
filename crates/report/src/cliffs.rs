//! Where the top rate falls in a sweep of flows or of OVS's settings, and what changed in the datapath there.

use hopbench_model::compare::FEWEST_REPEATS;
use hopbench_model::metrics::MetricId;
use hopbench_model::results::{CaseResult, LimitedBy, OvsUse, median};
use hopbench_model::units;
use hopbench_model::units::PPS;
use hopbench_traffic::Flows;

use crate::{Names, grouped, listed, why};

/// A fall of less than this is no cliff.
const STEEP: f64 = 0.8;

/// The median of something that OVS counted, over the repeats.
pub(super) fn counted(result: &CaseResult, value: impl Fn(&OvsUse) -> Option<f64>) -> Option<f64> {
    let trials = result.result_trials();
    let values: Vec<f64> = trials.filter_map(|trial| trial.ovs.as_ref().and_then(&value)).collect();
    (!values.is_empty()).then(|| median(values.into_iter()))
}

/// The share of the packets that `count` is.
pub(super) fn share(used: &OvsUse, count: Option<u64>) -> Option<f64> {
    let counts = &used.counts;
    let packets = match &counts.pmds[..] {
        // The kernel's datapath has none.
        [] => counts.upcalls? + counts.hits.values().sum::<u64>(),
        pmds => pmds.iter().map(|pmd| pmd.packets).sum::<Option<u64>>()?,
    };
    Some(count? as f64 / packets.max(1) as f64)
}

/// What OVS's counters show on the one side of a cliff and not on the other, the weightiest first.
fn changes(before: &CaseResult, after: &CaseResult) -> Vec<String> {
    let both =
        |value: &dyn Fn(&OvsUse) -> Option<f64>| counted(before, value).zip(counted(after, value));
    let percent = |share: f64| units::percent(100.0 * share);
    let mut changes = Vec::new();
    // A short trial may fall between two rounds of learning, and then only finds the table full.
    let evicts = |OvsUse { counts, .. }: &OvsUse| {
        let is_full = counts
            .mac_entries
            .zip(counts.mac_table_size)
            .is_some_and(|(entries, size)| (1..=entries).contains(&size));
        Some(f64::from(counts.mac_evictions? > 0 || is_full))
    };
    let size = counted(after, |used| Some(used.counts.mac_table_size? as f64));
    if let (Some((0.0, 1.0)), Some(size)) = (both(&evicts), size) {
        changes.push(format!("the {size}-entry MAC table began to evict"));
    }
    if let Some((was, is)) = both(&|used| share(used, used.counts.upcalls))
        && is > 1e-4
        && is > 10.0 * was
    {
        changes.push(format!("upcalls rose to {} of the packets", percent(is)));
    }
    if let Some((was, is)) = both(&|used| Some(used.revalidator_percent / 100.0))
        && is > was + 0.1
    {
        let [was, is] = [was, is].map(percent);
        changes.push(format!("the revalidators went from {was} to {is} of a core"));
    }
    if let Some((was, is)) = both(&|used| share(used, used.counts.hits.get("megaflow").copied()))
        && is > was + 0.1
    {
        let [was, is] = [was, is].map(percent);
        changes.push(format!("the packets that missed the exact caches went from {was} to {is}"));
    }
    if let Some((was, is)) = both(&|used| Some(used.counts.datapath_flows? as f64))
        && is >= 2.0 * was
    {
        changes.push(format!("the datapath flows went from {was} to {is}"));
    }
    changes
}

fn cliff(before: &CaseResult, after: &CaseResult) -> Option<String> {
    let [high, low] = [before, after].map(|result| result.metric(MetricId::Pps));
    let (high, low) = (high?, low?);
    // The rates are far apart, so it is enough that no repeat of one is among those of the other.
    let doubt = match low.samples.len().min(high.samples.len()) {
        ..FEWEST_REPEATS => ", in too few repeats to show the noise",
        _ if low.high < high.low => "",
        _ => return None,
    };
    // A rate that the tester set says nothing of the datapath.
    if low.median > STEEP * high.median || after.limited_by != Some(LimitedBy::Datapath) {
        return None;
    }
    let fall = format!(
        "the rate fell from {} to {}{doubt}",
        super::layouts::median(high, PPS),
        PPS.show(low.median)
    );
    let dearer = why::difference(after, before, None).map(|more| format!(". It takes {more}"));
    Some(match (&changes(before, after)[..], dearer) {
        ([], None) => format!("{fall}, and no counter says why"),
        ([], Some(dearer)) => fall + &dearer,
        (changes, dearer) => format!("{}: {fall}{}", listed(changes), dearer.unwrap_or_default()),
    })
}

/// The neighbours in each sweep of one `setting`, each with the name of all that they share.
fn neighbours<'a>(
    results: &[&'a CaseResult],
    names: &Names,
    setting: &str,
    order: impl Fn(&CaseResult) -> (bool, i64),
) -> Vec<(String, [&'a CaseResult; 2])> {
    let lead = |result: &CaseResult| {
        (names.subject_but(result, setting), names.conditions_but(result, setting))
    };
    let mut pairs = Vec::new();
    for (((subject, conditions), _), mut sweep) in
        grouped(results, |result| (lead(result), order(result).0))
    {
        let lead = conditions.after(&subject, " with ");
        sweep.retain(|result| !result.is_spoilt());
        sweep.sort_by_key(|result| order(result));
        pairs.extend(sweep.windows(2).map(|pair| (lead.clone(), [pair[0], pair[1]])));
    }
    pairs
}

/// `results` are those of `max`.
pub(super) fn sentences(results: &[&CaseResult], names: &Names) -> Vec<String> {
    // Whether they are MACs, and how many.
    let flows = |result: &CaseResult| {
        let flows: Flows = result.setting("flows").parse().unwrap_or_default();
        (matches!(flows, Flows::L2(_)), flows.count() as i64)
    };
    let by_flows = neighbours(results, names, "flows", flows).into_iter().filter_map(
        |(lead, [before, after])| {
            let ((are_macs, from), (_, to)) = (flows(before), flows(after));
            let things = if are_macs { "MACs" } else { "flows" };
            Some(format!("{lead}: from {from} to {to} {things} {}.", cliff(before, after)?))
        },
    );
    let fastest_first = |result: &CaseResult| {
        (false, result.metric(MetricId::Pps).map_or(0, |pps| -pps.median as i64))
    };
    let by_config = neighbours(results, names, "other_config", fastest_first)
        .into_iter()
        .filter_map(|(lead, pair)| {
            let [from, to] = pair.map(|result| result.setting("other_config"));
            Some(format!("{lead}: from {from} to {to} {}.", cliff(pair[0], pair[1])?))
        });
    by_flows.chain(by_config).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use hopbench_model::results::{Figure, OvsCounts, Role, Sample, Trial};

    fn result(macs: u64, rates: &[f64], mac_evictions: u64) -> CaseResult {
        let case = [
            ("datapath", "ovs-dpdk".into()),
            ("test", "max".into()),
            ("flows", format!("l2:{macs}")),
        ];
        let mut result = CaseResult {
            case: case.map(|(name, value)| (name.into(), value)).into(),
            ..Default::default()
        };
        for &pps in rates {
            let counts = OvsCounts {
                mac_evictions: Some(mac_evictions),
                mac_table_size: Some(2048),
                datapath_flows: Some(2 * macs),
                ..Default::default()
            };
            let ovs = Some(OvsUse { counts, ..Default::default() });
            result.trials.push(Trial { role: Role::Result, ovs, ..Default::default() });
            let figures = vec![("pps".into(), Figure::exact(pps))];
            result.add(Sample { figures, limited_by: LimitedBy::Datapath, ..Default::default() });
        }
        result
    }

    fn said(results: &[CaseResult]) -> Vec<String> {
        let results: Vec<&CaseResult> = results.iter().collect();
        sentences(&results, &Names::among(&results))
    }

    #[test]
    fn a_cliff_is_explained_by_what_changed_at_it() {
        let sweep =
            [result(2500, &[6e5; 3], 9), result(1500, &[13e5; 3], 0), result(2000, &[12e5; 3], 0)];
        let expected = "ovs-dpdk: from 2000 to 2500 MACs the 2048-entry MAC table began to evict: the \
                        rate fell from 1.20 Mpps to 600 kpps.";
        assert_eq!(said(&sweep), [expected]);
        assert!(
            said(&[result(10, &[9e5; 3], 0), result(11, &[1e5; 3], 0)])[0]
                .ends_with("no counter says why.")
        );
    }

    #[test]
    fn a_sweep_of_a_setting_has_cliffs_too() {
        let mut sweep = [result(2500, &[6e5; 3], 9), result(2500, &[12e5; 3], 0)];
        for (result, size) in sweep.iter_mut().zip([2048, 8192]) {
            result.case.insert("other_config".into(), format!("mac-table-size={size}"));
        }
        let start =
            "ovs-dpdk: from mac-table-size=8192 to mac-table-size=2048 the 2048-entry MAC table";
        assert!(matches!(&said(&sweep)[..], [only] if only.starts_with(start)));
    }

    #[test]
    fn a_fall_inside_the_noise_is_no_cliff() {
        assert!(
            said(&[result(2000, &[12e5; 3], 0), result(2500, &[6e5, 6e5, 12e5], 9)]).is_empty()
        );
    }
}

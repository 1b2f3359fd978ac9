//! Where the top rate falls in a sweep of flows, and what changed in the datapath there.

use hopbench_traffic::Flows;

use super::{Names, grouped, listed};
use crate::results::{CaseResult, Comparison, LimitedBy, OvsUse, Role};
use crate::units::{self, PPS};

/// A fall of less than this is no cliff.
const STEEP: f64 = 0.8;

/// One point of a sweep.
struct Point<'a> {
    flows: Flows,
    result: &'a CaseResult,
}

impl Point<'_> {
    /// The median of something that OVS counted, over the repeats.
    fn counted(&self, value: impl Fn(&OvsUse) -> f64) -> Option<f64> {
        let results = self.result.trials.iter().filter(|trial| trial.role == Role::Result);
        let mut values: Vec<f64> =
            results.filter_map(|trial| trial.ovs.as_ref().map(&value)).collect();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied()
    }
}

/// The share of the packets that `count` is.
fn share(used: &OvsUse, count: u64) -> f64 {
    count as f64 / used.counts.pmds.iter().map(|pmd| pmd.packets).sum::<u64>().max(1) as f64
}

/// What OVS's counters show on the one side of a cliff and not on the other, the weightiest first.
fn changes(before: &Point, after: &Point) -> Option<Vec<String>> {
    let both = |value: &dyn Fn(&OvsUse) -> f64| before.counted(value).zip(after.counted(value));
    let percent = |share: f64| units::percent(100.0 * share);
    let mut changes = Vec::new();
    if let (0.0, 1.0..) = both(&|used| used.counts.mac_evictions as f64)? {
        let size = after.counted(|used| used.counts.mac_table_size as f64)?;
        changes.push(format!("the {size}-entry MAC table began to evict"));
    }
    let (was, is) = both(&|used| share(used, used.counts.upcalls))?;
    if is > 1e-4 && is > 10.0 * was {
        changes.push(format!("upcalls rose to {} of the packets", percent(is)));
    }
    let (was, is) = both(&|used| used.revalidator_percent / 100.0)?;
    if is > was + 0.1 {
        changes.push(format!(
            "the revalidators went from {} to {} of a core",
            percent(was),
            percent(is)
        ));
    }
    let (was, is) =
        both(&|used| share(used, used.counts.hits.get("megaflow").copied().unwrap_or(0)))?;
    if is > was + 0.1 {
        changes.push(format!(
            "the packets that missed the exact caches went from {} to {}",
            percent(was),
            percent(is)
        ));
    }
    let (was, is) = both(&|used| used.counts.datapath_flows as f64)?;
    if is >= 2.0 * was {
        changes.push(format!("the datapath flows went from {was} to {is}"));
    }
    Some(changes)
}

fn cliff(before: &Point, after: &Point) -> Option<String> {
    let [high, low] = [before, after].map(|point| point.result.metrics.get("pps"));
    let (high, low) = (high?, low?);
    let doubt = match low.compare(high) {
        Comparison::Differs(..) => "",
        Comparison::Unknown => ", in too few repeats to show the noise",
        _ => return None,
    };
    // A rate that the tester set says nothing of the datapath.
    if low.median > STEEP * high.median || after.result.limited_by != Some(LimitedBy::Datapath) {
        return None;
    }
    let things = if matches!(after.flows, Flows::L2(_)) { "MACs" } else { "flows" };
    let fall = format!(
        "the rate fell from {} to {}{doubt}",
        super::tables::median(high, PPS),
        PPS.show(low.median)
    );
    let span = format!("from {} to {} {things}", before.flows.count(), after.flows.count());
    Some(match changes(before, after) {
        Some(changes) if !changes.is_empty() => format!("{span} {}: {fall}", listed(&changes)),
        _ => format!("{span} {fall}, and no counter says why"),
    })
}

/// `results` are those of `max`.
pub(super) fn sentences(results: &[&CaseResult], names: &Names) -> Vec<String> {
    let sweep_of = |result: &CaseResult| {
        let layer = result.setting("flows").split(':').next().map(String::from);
        (names.subject(result), names.conditions_but(result, "flows"), layer)
    };
    let mut sentences = Vec::new();
    for ((subject, conditions, _), results) in grouped(results, sweep_of) {
        let point = |result: &&'_ CaseResult| {
            result.setting("flows").parse().ok().filter(|_| !result.is_spoilt())
        };
        let mut points: Vec<Point> = results
            .iter()
            .filter_map(|result| Some(Point { flows: point(result)?, result }))
            .collect();
        points.sort_by_key(|point| point.flows.count());
        let lead =
            if conditions.is_empty() { subject } else { format!("{subject} with {conditions}") };
        let cliffs = points.windows(2).filter_map(|pair| cliff(&pair[0], &pair[1]));
        sentences.extend(cliffs.map(|cliff| format!("{lead}: {cliff}.")));
    }
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Figure, OvsCounts, Sample, Trial};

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
                mac_evictions,
                mac_table_size: 2048,
                datapath_flows: 2 * macs,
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
    fn a_fall_inside_the_noise_is_no_cliff() {
        assert!(
            said(&[result(2000, &[12e5; 3], 0), result(2500, &[6e5, 6e5, 12e5], 9)]).is_empty()
        );
    }
}

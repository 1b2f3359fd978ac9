//! Gives a cost its floor, and what is left of it above that.

use hopbench_model::modes::XdpMode;
use hopbench_model::plan::DatapathId;
use hopbench_model::results::{CaseResult, Figure, Metric};

/// `floors` are those that the case may stand on. Of two, the first is for a native XDP program.
pub fn with_floor(mut case: CaseResult, floors: Vec<&CaseResult>) -> CaseResult {
    let Some(ids) = case.test().and_then(|test| test.cost) else { return case };
    let [floor_name, own_name] = [ids.floor, ids.own].map(|id| id.to_string());
    case.metrics.retain(|name, _| *name != floor_name && *name != own_name);
    let has_xdp =
        case.observed.get("xdp_mode").is_some_and(|mode| *mode == XdpMode::Native.to_string());
    let floor = if has_xdp { floors.first() } else { floors.last() };
    let floor =
        floor.filter(|floor| !floor.has_spoilt_figures()).and_then(|floor| floor.metric(ids.whole));
    let Some((cost, floor)) = case.metric(ids.whole).zip(floor) else { return case };

    let mut own = Metric::default();
    let paired_in = |repeat| floor.repeats().zip(&floor.samples).find(|sample| sample.0 == repeat);
    let has_pairs = cost.repeats().any(|repeat| paired_in(repeat).is_some());
    for (repeat, figure) in cost.repeats().zip(cost.figures()) {
        let paired = paired_in(repeat);
        if has_pairs && paired.is_none() {
            continue;
        }
        let above = |cost: f64| (cost - paired.map_or(floor.median, |sample| *sample.1)).max(0.0);
        own.add_of_repeat(
            repeat,
            Figure { value: above(figure.value), least: above(figure.least), ..figure },
        );
    }
    case.metrics.insert(floor_name, floor.clone());
    case.metrics.extend((case.datapath() != Some(DatapathId::None)).then_some((own_name, own)));
    case
}

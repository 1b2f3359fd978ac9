//! `--dry-run`: the cases, and the steps that would build their labs.

use hopbench_lab::blueprint::Blueprint;
use hopbench_measure::runner::{Turn, Visit};
use hopbench_model::placement::Placement;
use hopbench_model::plan::Case;

use crate::cli::show;

/// Every repeat has the same steps, so it shows only the next.
pub fn show_steps(visits: &[Visit], cases: &[Case], placement: &Placement) {
    show(
        "# Each lab has the network namespaces near, datapath and far, and devices with random \
         names.\n# The datapath's also has PID and mount namespaces, with its own /run, /sys and \
         /sys/fs/bpf.",
    );
    for Visit { turns, .. } in visits.iter().filter(|visit| visit.repeat == visits[0].repeat) {
        let blueprint = Blueprint::new(&cases[turns[0].case].setup, placement);
        show(format!("\n# lab: {}", blueprint.datapath));
        let mut text = blueprint.steps(|place| place.to_string().to_uppercase()).to_string();
        let mut placed = None;
        for &Turn { case, far_end, .. } in turns {
            let settings =
                cases[case].settings().into_iter().map(|(name, value)| format!("{name}={value}"));
            text += &format!("# case: {}\n", settings.collect::<Vec<_>>().join(" "));
            if placed.replace(far_end) != Some(far_end) {
                text += &blueprint.far_end_steps(far_end).to_string();
            }
        }
        show(text.trim_end());
    }
}

//! `--dry-run`: the cases, and the steps that would build their labs.

use hopbench_lab::blueprint::Blueprint;
use hopbench_lab::devices::FarEnd;
use hopbench_model::placement::Placement;
use hopbench_model::plan;
use hopbench_model::plan::Case;

use crate::cli::show;

pub fn show_steps(cases: &[Case], placement: &Placement) {
    show(
        "# Each lab has the network namespaces near, datapath and far, and devices with random \
         names.\n# The datapath's also has PID and mount namespaces, with its own /run, /sys and \
         /sys/fs/bpf.",
    );
    for lab in plan::labs(cases) {
        let blueprint = Blueprint::new(&cases[lab[0]].setup, placement);
        show(format!("\n# lab: {}", blueprint.datapath));
        let mut text = blueprint.steps(|place| place.to_string().to_uppercase()).to_string();
        let mut placed = None;
        for case in lab.iter().map(|&index| &cases[index]) {
            let settings =
                case.settings().into_iter().map(|(name, value)| format!("{name}={value}"));
            text += &format!("# case: {}\n", settings.collect::<Vec<_>>().join(" "));
            let far_end = FarEnd::for_test(case.test);
            if placed.replace(far_end) != Some(far_end) {
                text += &blueprint.far_end_steps(far_end).to_string();
            }
        }
        show(text.trim_end());
    }
}

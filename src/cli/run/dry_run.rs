//! `--dry-run`: the cases, and the steps that would build their labs.

use hopbench_lab::blueprint::Blueprint;
use hopbench_lab::devices::FarEnd;
use hopbench_measure::runner::Visit;
use hopbench_model::placement::Placement;
use hopbench_model::plan::Case;

use crate::cli::show;

/// Every repeat has the same steps, so it is given only the next.
pub fn show_steps(visits: &[Visit], cases: &[Case], placement: &Placement) {
    show(
        "# Each lab has the network namespaces near, datapath and far, and devices with random \
         names.\n# The datapath's also has PID and mount namespaces, with its own /run, /sys and \
         /sys/fs/bpf.",
    );
    for visit in visits {
        let labs = visit.labs();
        let setups: Vec<_> = labs.iter().map(|&lab| &cases[lab].setup).collect();
        if let Some(vm) = visit.lab_vm(cases) {
            let kernel = vm.kernel.as_deref().unwrap_or("the usual kernel");
            show(format!("\n# In a virtual machine on {kernel}:"));
        }
        if labs.len() > 1 {
            show(format!("\n# The next {} labs are up at once, and take turns.", labs.len()));
        }
        for (lab, blueprint) in labs.into_iter().zip(Blueprint::together(&setups, placement)) {
            show_lab(
                &blueprint,
                visit.turns().filter(|turn| turn.lab == lab).map(|turn| &cases[turn.case]),
            );
        }
    }
}

fn show_lab<'a>(blueprint: &Blueprint, cases: impl Iterator<Item = &'a Case>) {
    show(format!("\n# lab: {}", blueprint.datapath));
    let mut text = blueprint.steps(|place| place.to_string().to_uppercase()).to_string();
    let mut placed = None;
    for case in cases {
        let settings = case.settings().into_iter().map(|(name, value)| format!("{name}={value}"));
        text += &format!("# case: {}\n", settings.collect::<Vec<_>>().join(" "));
        let far_end = FarEnd::for_test(case.test);
        if placed.replace(far_end) != Some(far_end) {
            text += &blueprint.far_end_steps(far_end).to_string();
        }
    }
    show(text.trim_end());
}

//! The user's own program, or a script that sets the kernel up and ends.

use hopbench_host::process::{Invocation, Program};
use hopbench_model::cpus::CpuId;
use hopbench_port::object::MAPS;

use super::Datapath;
use crate::blueprint::Blueprint;
use crate::step::Step;

const SHELL: Program = Program { name: "sh", package: "dash" };

fn script(lab: &Blueprint, text: &str) -> Invocation {
    let cpus = lab.placement.datapath.all().iter().map(CpuId::to_string).collect::<Vec<_>>();
    let shell = SHELL
        .with("-c")
        .words([text])
        .env("HOPBENCH_CPUS", &cpus.join(","))
        .env("HOPBENCH_QUEUES", &lab.queues.to_string());
    // A port that is used both ways is both.
    lab.ports.iter().cycle().take(lab.ports.len().max(2)).enumerate().fold(
        shell,
        |shell, (nth, port)| {
            let name = port.socket.as_ref().or(port.address.as_ref()).unwrap_or(&port.name);
            shell.env(&format!("HOPBENCH_PORT{nth}"), name)
        },
    )
}

/// That of `--setup`.
pub fn setup(lab: &Blueprint) -> Option<Step> {
    let invocation = script(lab, lab.tuning.setup.as_ref()?).env("HOPBENCH_MAPS", MAPS);
    Some(Step::RunWithin { invocation, seconds: 300 })
}

pub struct Command;

impl Datapath for Command {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let daemon = |text: &String| Step::Daemon {
            name: "command".into(),
            invocation: script(lab, text).may_finish(),
            cpus: lab.placement.datapath.clone(),
            ready: None,
        };
        lab.tuning.command.iter().map(daemon).collect()
    }
}

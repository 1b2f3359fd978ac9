//! The user's own program, or a script that sets the kernel up and ends.

use hopbench_host::process::Program;
use hopbench_model::cpus::CpuId;

use super::Datapath;
use crate::blueprint::Blueprint;
use crate::step::Step;

const SHELL: Program = Program { name: "sh", package: "dash" };

pub struct Command;

impl Datapath for Command {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let cpus = lab.placement.datapath.clone();
        let list = cpus.all().iter().map(CpuId::to_string).collect::<Vec<_>>().join(",");
        let mut invocation = SHELL
            .with("-c")
            .words(lab.tuning.command.clone())
            .env("HOPBENCH_CPUS", &list)
            .env("HOPBENCH_QUEUES", &lab.queues.to_string())
            .may_finish();
        // A port that is used both ways is both.
        for (nth, port) in lab.ports.iter().cycle().take(2).enumerate() {
            let name = port.socket.as_ref().or(port.address.as_ref()).unwrap_or(&port.name);
            invocation = invocation.env(&format!("HOPBENCH_PORT{nth}"), name);
        }
        vec![Step::Daemon { name: "command".into(), invocation, cpus, ready: None }]
    }
}

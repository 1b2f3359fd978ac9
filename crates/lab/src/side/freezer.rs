//! Stops a lab's processes while another lab has its turn.
//!
//! Signals need no cgroup, which a container may not let us make. SIGKILL ends a stopped process too, so a frozen lab is
//! removed like any other.

use rustix::process::{Pid, Signal, kill_process};

#[derive(Default)]
pub struct Freezer {
    stopped: Vec<Pid>,
}

impl Freezer {
    /// One that has just ended is no error here. The check for dead daemons finds it.
    pub fn freeze(&mut self, processes: impl IntoIterator<Item = i32>) {
        let processes = processes.into_iter().filter_map(Pid::from_raw);
        self.stopped.extend(processes.filter(|&pid| kill_process(pid, Signal::STOP).is_ok()));
    }

    /// Children go on first, so that a parent does not see them stopped.
    pub fn thaw(&mut self) {
        for pid in self.stopped.drain(..).rev() {
            let _ = kill_process(pid, Signal::CONT);
        }
    }
}

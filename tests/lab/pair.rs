//! A namespace that leads nowhere, and a veth pair in one.

use std::os::fd::AsFd;
use std::process::{Child, Command};

use rustix::thread::UnshareFlags;

use crate::support::{output_of, wait_for};

/// Runs `test` on a thread with a new namespace, which its children inherit.
pub fn in_namespace(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::spawn(move || {
        // SAFETY: only unsharing the table of file descriptors is unsound.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        // A kernel without IPv6 has no such file, and is silent anyway.
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        test();
    });
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// The same with the pair `out` and `in`, both with `options`.
pub fn with_pair(options: &'static str, test: fn()) {
    in_namespace(move || {
        output_of(&format!("ip link add out {options} type veth peer name in {options}"));
        output_of("ip link set out up");
        output_of("ip link set in up");
        test();
    });
}

/// Another such namespace, which a process holds, as a container's is.
pub struct Container(Child);

impl Container {
    pub fn start() -> Container {
        let container =
            Container(Command::new("unshare").args(["--net", "sleep", "300"]).spawn().unwrap());
        let name = || std::fs::read_to_string(format!("/proc/{}/comm", container.pid())).unwrap();
        wait_for("the namespace", || (name() == "sleep\n").then_some(()));
        container
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Does `work` on a thread that is in it.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = std::fs::File::open(format!("/proc/{}/ns/net", self.pid())).unwrap();
        let inside = || {
            rustix::thread::move_into_link_name_space(network.as_fd(), None).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

//! A namespace that leads nowhere, and a veth pair in one.

use rustix::thread::UnshareFlags;

use crate::support::output_of;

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

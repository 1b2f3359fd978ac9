//! A veth pair, in a namespace that has nothing else.

use rustix::thread::UnshareFlags;

use crate::support::output_of;

/// Runs `test` on a thread whose namespace has the pair `out` and `in`, both with `options`. Its
/// children inherit it.
pub fn with_pair(options: &'static str, test: fn()) {
    let in_namespace = move || {
        // SAFETY: only unsharing the table of file descriptors is unsound.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        // A kernel without IPv6 has no such file, and is silent anyway.
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        output_of(&format!("ip link add out {options} type veth peer name in {options}"));
        output_of("ip link set out up");
        output_of("ip link set in up");
        test();
    };
    std::thread::spawn(in_namespace)
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

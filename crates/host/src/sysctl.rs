//! The settings in /proc/sys/net, of the calling thread's namespace.

use std::io::ErrorKind::NotFound;

use hopbench_model::error::{Context, Result};

/// The settings in ipv4/conf that change what the stack does with a frame. The kernel's default is
/// 0 for those in `OFF`, and 1 for those in `ON`.
const OFF: &str = "forwarding rp_filter accept_local src_valid_mark route_localnet log_martians proxy_arp \
    proxy_arp_pvlan arp_filter arp_ignore arp_announce arp_accept arp_notify bc_forwarding disable_xfrm \
    disable_policy ignore_routes_with_linkdown drop_unicast_in_l2_multicast drop_gratuitous_arp promote_secondaries";
const ON: &str = "accept_redirects send_redirects secure_redirects shared_media";

/// Sets a sysctl under /proc/sys/net. It is not an error if the kernel lacks it.
pub fn set_sysctl(name: &str, value: u64) -> Result<()> {
    match std::fs::write(format!("/proc/sys/net/{name}"), value.to_string()) {
        Err(error) if error.kind() == NotFound => Ok(()),
        outcome => outcome.cannot(format!("set net/{name}")),
    }
}

/// Resets ipv4/conf to the kernel's defaults. A new namespace inherits the host's values, so on a
/// host that runs Docker it would start with forwarding on.
pub fn reset_ipv4() -> Result<()> {
    for (names, value) in [(OFF, 0), (ON, 1)] {
        for name in names.split_whitespace() {
            for scope in ["all", "default"] {
                set_sysctl(&format!("ipv4/conf/{scope}/{name}"), value)?;
            }
        }
    }
    Ok(())
}

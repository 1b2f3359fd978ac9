//! Waits for a NIC's link.

use std::time::Duration;

use hopbench_model::error::{Error, Result};

use crate::interrupt;
use crate::namespace::Namespace;

/// A copper link takes several seconds to come up, and may do so twice.
const LINK_UP: Duration = Duration::from_secs(30);

pub fn await_link(
    namespace: &Namespace,
    device: &str,
    nic: &str,
    speed_mbps: Option<u64>,
) -> Result<()> {
    let is_up = || Ok(namespace.attribute(device, "carrier").ok().filter(|&carrier| carrier == 1));
    interrupt::retry(LINK_UP, is_up)?.ok_or_else(|| {
        Error::failed(format!("the link of {nic} did not come up in {LINK_UP:?}"))
            .help("check its cable, and that the ports are named in the order of their cables")
    })?;
    match speed_mbps.zip(namespace.attribute(device, "speed").ok()) {
        Some((before, now)) if now < before => Err(Error::failed(format!(
            "the link of {nic} came up at {now} Mbit/s, down from {before}"
        ))
        .help("check its cable, or fix its speed with `ethtool -s`")),
        _ => Ok(()),
    }
}

//! The flags that say how `send` and `recv` use their ports.

use clap::{Args, value_parser};
use hopbench_measure::tool::{Needs, PortAddress};
use hopbench_model::error::{Error, Result};
use hopbench_model::modes::Mode;
use hopbench_model::plan::Ring;
use hopbench_traffic::FrameSize;

#[derive(Args)]
#[command(next_help_heading = "Ports")]
pub struct PortFlags {
    /// For an interface: auto (the fastest that works), zerocopy or copy (AF_XDP), packet
    /// (AF_PACKET)
    #[arg(long, default_value = "auto")]
    pub mode: Mode,

    /// Use even an interface that carries a default route, or a connection such as SSH's
    #[arg(long)]
    pub force: bool,

    /// The queues of a virtio device; or, for send, those of an interface, with a thread for each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    pub queues: u32,

    /// For virtio: auto (the fastest on offer); or split or packed, then perhaps +in-order and
    /// +mergeable
    #[arg(long, value_name = "LAYOUT", default_value = "auto")]
    ring: Ring,

    /// For virtio: make the socket, and wait up to a minute for the other side to connect
    #[arg(long)]
    server: bool,
}

/// Fails if any of `flags` was given while `applies` is false. `to` names the kind of port that they need.
pub fn check_applies<const N: usize>(
    flags: [(&str, bool); N],
    applies: bool,
    to: &str,
) -> Result<()> {
    match flags.into_iter().find(|&(_, is_given)| is_given && !applies) {
        Some((flag, _)) => Err(Error::usage(format!("--{flag} needs {to}"))),
        None => Ok(()),
    }
}

impl PortFlags {
    pub fn check(&self, ports: &[&PortAddress]) -> Result<()> {
        let has_interface = ports.iter().any(|port| matches!(port, PortAddress::Interface(_)));
        let has_virtio = ports.iter().any(|port| matches!(port, PortAddress::Virtio(_)));
        check_applies([("mode", self.mode != Mode::Auto)], has_interface, "an interface")?;
        check_applies(
            [("ring", self.ring.0.is_some()), ("server", self.server)],
            has_virtio,
            "a virtio: port",
        )?;
        check_applies(
            [("queues", self.queues > 1)],
            has_interface || has_virtio,
            "an interface or a virtio: port",
        )
    }

    /// The port requirements that these flags set. The caller still has to set `sends` or `receives`.
    pub fn needs(&self) -> Needs {
        Needs {
            largest: FrameSize::MAX,
            sends: false,
            receives: false,
            queues: self.queues,
            mode: self.mode,
            xdp_mode: None,
            ring: self.ring.0,
            is_server: self.server,
            backlog: 0,
        }
    }
}

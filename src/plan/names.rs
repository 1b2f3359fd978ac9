//! The settings that are chosen by name.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Finds the choice that `text` names, in any letter case, or says which is nearest.
pub fn choose<T: Copy + fmt::Display>(what: &str, text: &str, choices: &[T]) -> Result<T, String> {
    // DPDK spells it with a z.
    let text = text.trim().to_lowercase().replace("vectorized", "vectorised");
    let names: Vec<String> = choices.iter().map(T::to_string).collect();
    if let Some(index) = names.iter().position(|name| *name == text) {
        return Ok(choices[index]);
    }
    let hint = nearest(&text, names.iter().map(String::as_str));
    Err(format!("there is no such {what}.{hint} The choices are: {}", names.join(", ")))
}

/// " Did you mean `name`?", if one of `names` is like `text`.
pub fn nearest<'a>(text: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let text: String = text.chars().take(100).collect();
    names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(name, &text) + close(name, &text), name))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(String::new(), |(_, name)| format!(" Did you mean `{name}`?"))
}

/// One slip of the fingers ruins the likeness of short names, so it counts by itself.
fn close(name: &str, text: &str) -> f64 {
    f64::from(strsim::damerau_levenshtein(name, text) <= 1)
}

/// A setting that has a few values, each with a name.
pub trait Named: fmt::Display + Sized + 'static {
    const ALL: &[Self];
}

macro_rules! named {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($variant:ident = $name:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
        pub enum $type { $($variant),+ }

        impl Named for $type {
            const ALL: &[Self] = &[$($type::$variant),+];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { $($type::$variant => $name),+ })
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                choose($what, text, Self::ALL)
            }
        }
    };
}

named!(Wire, "wire" { Veth = "veth", Virtio = "virtio", Nic = "nic" });
named!(
    /// A change to a NIC that makes figures repeatable, in the order in which they are made.
    Tune, "tuning" {
        Channels = "channels", Affinity = "affinity", RpsOff = "rps-off", Ntuple = "ntuple",
        Noqueue = "noqueue", VlanOffloadOff = "vlan-offload-off", PauseOff = "pause-off",
        Promiscuous = "promiscuous", All = "all", None = "none"
    }
);
named!(Topology, "topology" { P2p = "p2p", Pv = "pv", Pvp = "pvp", Loop = "loop" });
named!(Rules, "kind of rules" { Port = "port", Learning = "learning", L3 = "l3", File = "file" });
named!(
    /// Where one of our own forwarders does its work.
    Engine, "forwarder" { Xdp = "xdp", AfXdp = "af-xdp" }
);
named!(Guest, "guest" { Builtin = "builtin", Testpmd = "testpmd", Qemu = "qemu" });
named!(
    /// What runs in a virtual machine.
    GuestApp, "guest's program" { Drop = "drop", MacSwap = "macswap", Testpmd = "testpmd" }
);
named!(Accel, "accelerator" { Auto = "auto", Kvm = "kvm", Tcg = "tcg" });
named!(Uplink, "uplink" { Single = "single", Lacp = "lacp" });
named!(
    /// The receive function of DPDK's virtio driver, in a testpmd guest.
    VirtioPath, "virtio path" {
        Mergeable = "mergeable", NonMergeable = "non-mergeable", Vectorised = "vectorised",
        InOrder = "in-order", Packed = "packed"
    }
);
named!(
    /// What testpmd does to a frame.
    Forwarding, "forwarding" { Io = "io", Mac = "mac", MacSwap = "macswap" }
);
named!(Test, "test" {
    Max = "max", Cost = "cost", Latency = "latency", Verify = "verify",
    Ndr = "ndr", Loss = "loss", BackToBack = "back-to-back",
    TcpStream = "tcp-stream", TcpRr = "tcp-rr", TcpCrr = "tcp-crr"
});
named!(Direction, "direction" { One = "one", Both = "both" });
named!(
    /// How long and how often `ndr`, `loss` and `back-to-back` measure.
    Standard, "standard" { Quick = "quick", Rfc2544 = "rfc2544" }
);
named!(
    /// How the tester's ports move frames.
    Mode, "mode" { Auto = "auto", ZeroCopy = "zerocopy", Copy = "copy", Packet = "packet" }
);
named!(
    /// Where the datapath's XDP program runs.
    XdpMode, "XDP mode" { Native = "native", Generic = "generic" }
);

named!(Proto, "protocol" { Udp = "udp", Tcp = "tcp" });
named!(
    /// In which order a stream takes its flows.
    Order, "order" { Counting = "counting", Random = "random" }
);
named!(Pacing, "pacing" { Smooth = "smooth", Jittered = "jittered" });
named!(Switch, "setting" { On = "on", Off = "off" });

/// The layout of the tester's virtio rings. `None`, written `auto`, is the fastest on offer.
#[derive(Clone, Copy, Debug)]
pub struct Ring(pub Option<hopbench_port::RingLayout>);

impl FromStr for Ring {
    type Err = String;

    fn from_str(text: &str) -> Result<Ring, String> {
        let is_auto = text.trim().eq_ignore_ascii_case("auto");
        (!is_auto).then(|| text.parse()).transpose().map(Ring)
    }
}

impl Test {
    /// Whether it sends at a rate that the user may set. The others find their own.
    pub fn takes_rate(self) -> bool {
        matches!(self, Test::Cost | Test::Latency | Test::Verify)
    }

    pub fn is_of_rfc2544(self) -> bool {
        matches!(self, Test::Ndr | Test::Loss | Test::BackToBack)
    }

    pub fn is_tcp(self) -> bool {
        matches!(self, Test::TcpStream | Test::TcpRr | Test::TcpCrr)
    }

    pub(super) fn takes_count(self) -> bool {
        !self.is_of_rfc2544() && self != Test::TcpStream
    }
    pub(super) fn pacing(self) -> Pacing {
        if self == Test::Cost { Pacing::Jittered } else { Pacing::Smooth }
    }
}

impl From<Mode> for hopbench_port::Mode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Auto => Self::Auto,
            Mode::ZeroCopy => Self::ZeroCopy,
            Mode::Copy => Self::Copy,
            Mode::Packet => Self::Packet,
        }
    }
}

impl From<Proto> for hopbench_traffic::Proto {
    fn from(proto: Proto) -> Self {
        match proto {
            Proto::Udp => Self::Udp,
            Proto::Tcp => Self::Tcp,
        }
    }
}

impl From<XdpMode> for hopbench_port::XdpMode {
    fn from(mode: XdpMode) -> Self {
        match mode {
            XdpMode::Native => Self::Native,
            XdpMode::Generic => Self::Generic,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datapath::DatapathId;

    #[test]
    fn letter_case_and_spaces_are_free() {
        assert_eq!(" Latency".parse(), Ok(Test::Latency));
    }

    #[test]
    fn a_slip_gets_the_nearest_name() {
        for (typed, meant) in [
            ("brige", "bridge"),
            ("xpd", "xdp"),
            ("ovsdpdk", "ovs-dpdk"),
            ("ovs_af_xdp", "ovs-afxdp"),
        ] {
            let error = typed.parse::<DatapathId>().unwrap_err();
            assert!(error.contains(&format!("Did you mean `{meant}`?")), "{error}");
        }
        assert!(!"quux".parse::<Test>().unwrap_err().contains("Did you mean"));
    }
}

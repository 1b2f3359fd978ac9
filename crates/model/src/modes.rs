//! How a port on an interface moves frames.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use crate::choice::chosen_by_name;

/// The longest frame that a chunk receives, after XDP's headroom.
pub const ONE_BUFFER: usize = 2048 - 256;
/// What a frame has besides its MTU, with two tags.
pub const FRAMING: usize = 22;

/// How frames get between the tester and the device.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    /// AF_XDP, with zero-copy where the driver has it.
    Auto,
    #[strum(serialize = "zerocopy")]
    ZeroCopy,
    Copy,
    /// AF_PACKET.
    Packet,
}

/// Where an XDP program runs. The kernel gives the mode that is asked for, or an error.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum XdpMode {
    /// In the driver.
    Native,
    /// In the stack, on socket buffers.
    Generic,
}

chosen_by_name!(Mode: "mode", XdpMode: "XDP mode");

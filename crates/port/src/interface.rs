//! The settings that a port on a network interface asks for, and those that it got.

use std::ffi::CString;

use hopbench_model::modes::{Mode, ONE_BUFFER, XdpMode};

use crate::OpenError;

/// An interface in the calling thread's network namespace.
#[derive(Clone, Copy, Debug)]
pub struct Interface<'a> {
    pub name: &'a str,
    pub mode: Mode,
    /// The bytes of the longest frame, without its FCS.
    pub longest: usize,
}

impl Interface<'_> {
    pub(crate) fn index(self) -> Result<u32, OpenError> {
        interface_index(self.name)
    }

    pub(crate) fn is_jumbo(self) -> bool {
        self.longest > ONE_BUFFER
    }
}

/// The index of an interface in the calling thread's network namespace.
pub(crate) fn interface_index(name: &str) -> Result<u32, OpenError> {
    // SAFETY: the argument is a C string that outlives the call.
    let index = CString::new(name).map(|name| unsafe { libc::if_nametoindex(name.as_ptr()) });
    index.ok().filter(|&index| index != 0).ok_or_else(|| OpenError::NoSuchInterface(name.into()))
}

/// An `ifreq` that names the interface, for an ioctl.
pub(crate) fn request_for(name: &str) -> libc::ifreq {
    // SAFETY: the structure holds only integers, and a pointer that may be null.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let letters = request.ifr_name.iter_mut().zip(name.bytes().take(libc::IFNAMSIZ - 1));
    letters.for_each(|(letter, byte)| *letter = byte as libc::c_char);
    request
}

/// The settings that the kernel actually granted.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// Never `Auto`.
    pub mode: Mode,
    pub hugepages: bool,
    /// These two are for a port that receives through AF_XDP.
    pub xdp_mode: Option<XdpMode>,
    pub busy_poll: Option<bool>,
}

impl Facts {
    pub(crate) const PACKET: Facts =
        Facts { mode: Mode::Packet, hugepages: false, xdp_mode: None, busy_poll: None };

    pub(crate) fn of_xsk(zero_copy: bool, hugepages: bool) -> Facts {
        let mode = if zero_copy { Mode::ZeroCopy } else { Mode::Copy };
        Facts { mode, hugepages, ..Facts::PACKET }
    }
}

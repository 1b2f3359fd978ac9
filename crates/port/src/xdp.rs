//! Loads and attaches the programs in bpf/.
//!
//! Each is held by a BPF link, which the kernel detaches when the process ends, however it ends.

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd};

use aya::maps::{DevMap, MapData, XskMap};
use aya::programs::Xdp;
use aya::programs::links::FdLink;
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};

use crate::OpenError;

/// Where an XDP program runs. The kernel gives the mode that is asked for, or an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XdpMode {
    /// In the driver.
    Native,
    /// In the stack, on socket buffers.
    Generic,
}

/// The index of an interface in the calling thread's network namespace.
pub(crate) fn interface_index(name: &str) -> Result<u32, OpenError> {
    // SAFETY: the argument is a C string that outlives the call.
    let index = CString::new(name).map(|name| unsafe { libc::if_nametoindex(name.as_ptr()) });
    index.ok().filter(|&index| index != 0).ok_or_else(|| OpenError::NoSuchInterface(name.into()))
}

/// A program on its interfaces, until it is dropped.
struct Attached {
    _links: Vec<FdLink>,
    object: Ebpf,
}

fn attach(mut object: Ebpf, interfaces: &[u32], mode: XdpMode) -> Result<Attached, OpenError> {
    let mode = match mode {
        XdpMode::Native => aya::programs::XdpMode::Driver,
        XdpMode::Generic => aya::programs::XdpMode::Skb,
    };
    let (_, program) = object.programs_mut().next().expect("each object has one program");
    let program: &mut Xdp = program.try_into().expect("the program is for XDP");
    program.load().map_err(OpenError::bpf("load the XDP program"))?;

    let mut links = Vec::new();
    for &interface in interfaces {
        let link = program
            .attach_to_if_index(interface, mode)
            .and_then(|id| program.take_link(id))
            .map_err(OpenError::bpf("attach the XDP program"))?;
        // On EINVAL aya attaches by netlink instead, which would outlive a killed process.
        links.push(link.try_into().map_err(OpenError::bpf("hold the XDP program by a link"))?);
    }
    Ok(Attached { _links: links, object })
}

/// Sends all that arrives on queue 0 of an interface to a socket, until it is dropped.
pub(crate) struct Steering {
    sockets: XskMap<MapData>,
    _attached: Attached,
}

impl Steering {
    /// Frames are dropped until there is a socket.
    pub fn attach(interface: u32) -> Result<Steering, OpenError> {
        let object = EbpfLoader::new()
            .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/steer.o")))
            .map_err(OpenError::bpf("load the XDP steering program"))?;
        let mut attached = attach(object, &[interface], XdpMode::Native)?;
        let sockets = attached.object.take_map("sockets").expect("the program has this map");
        let sockets = sockets.try_into().map_err(OpenError::bpf("open the map of sockets"))?;
        Ok(Steering { sockets, _attached: attached })
    }

    pub fn set_socket(&mut self, socket: Option<BorrowedFd>) -> Result<(), OpenError> {
        match socket {
            Some(socket) => self.sockets.set(0, socket.as_raw_fd(), 0),
            None => self.sockets.unset(0),
        }
        .map_err(OpenError::bpf("change the map of sockets"))
    }
}

/// An XDP forwarder that joins two interfaces, until it is dropped.
pub struct CrossConnect {
    _attached: Attached,
}

impl CrossConnect {
    pub fn attach(ports: [&str; 2], mode: XdpMode) -> Result<CrossConnect, OpenError> {
        let ports = [interface_index(ports[0])?, interface_index(ports[1])?];
        let mut object = EbpfLoader::new()
            .override_global("port0_ifindex", &ports[0], true)
            .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/cross_connect.o")))
            .map_err(OpenError::bpf("load the XDP forwarder"))?;
        let mut map = DevMap::try_from(object.map_mut("ports").expect("the program has this map"))
            .map_err(OpenError::bpf("open the forwarder's map"))?;
        for (slot, port) in (0..).zip(ports) {
            map.set(slot, port, None, 0).map_err(OpenError::bpf("put a port in its map"))?;
        }
        Ok(CrossConnect { _attached: attach(object, &ports, mode)? })
    }
}

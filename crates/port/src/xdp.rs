//! Loads and attaches the programs in bpf/.
//!
//! Each is held by a BPF link, which the kernel detaches when the process ends, however it ends.

use crate::interface::interface_index;
use hopbench_model::modes::XdpMode;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use aya::maps::{MapData, PerCpuArray, XskMap};
use aya::programs::links::FdLink;
use aya::programs::{ProgramError, Xdp};
use aya::sys::SyscallError;
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};

use crate::{Interface, OpenError};

/// Loads the XDP program `name` from `object`. With `jumbo`, it loads the multi-buffer variant,
/// whose name ends in `_jumbo`.
pub(crate) fn load<'a>(
    object: &'a mut Ebpf,
    name: &str,
    jumbo: bool,
) -> Result<&'a mut Xdp, OpenError> {
    let program = object.program_mut(&format!("{name}{}", if jumbo { "_jumbo" } else { "" }));
    let program = program.ok_or(ProgramError::InvalidName { name: name.into() });
    let program: &mut Xdp =
        program.and_then(TryInto::try_into).map_err(OpenError::bpf("find the XDP program"))?;
    match program.load() {
        Err(ProgramError::LoadError { io_error, .. }) if jumbo && is(&io_error, libc::EINVAL) => {
            Err(OpenError::NoMultiBuffer)
        }
        Ok(()) | Err(ProgramError::AlreadyLoaded) => Ok(program),
        Err(other) => Err(OpenError::bpf("load the XDP program")(other)),
    }
}

pub(crate) fn attach(
    program: &mut Xdp,
    interfaces: &[&str],
    mode: XdpMode,
) -> Result<Vec<FdLink>, OpenError> {
    let attach = |&interface: &&str| {
        let place = match mode {
            XdpMode::Native => aya::programs::XdpMode::Driver,
            XdpMode::Generic => aya::programs::XdpMode::Skb,
        };
        let id = program.attach_to_if_index(interface_index(interface)?, place);
        let link = id.and_then(|id| program.take_link(id)).map_err(|error| match error {
            ProgramError::SyscallError(SyscallError { io_error, .. })
                if is(&io_error, libc::EBUSY) || is(&io_error, libc::EEXIST) =>
            {
                OpenError::ProgramInUse(interface.into())
            }
            other if mode == XdpMode::Native => {
                OpenError::NoNativeXdp(interface.into(), io::Error::other(other))
            }
            other => OpenError::bpf("attach the XDP program")(other),
        })?;
        // Insist on a BPF link. On EINVAL aya falls back to attaching by netlink, and that
        // attachment would outlive a killed process.
        link.try_into().map_err(OpenError::bpf("hold the XDP program by a link"))
    };
    interfaces.iter().map(attach).collect()
}

fn is(error: &io::Error, errno: i32) -> bool {
    error.raw_os_error() == Some(errno)
}

/// As in bpf/steer.bpf.c.
#[derive(Clone, Copy)]
pub(crate) enum Takes {
    TestFrames,
    All,
    None,
}

/// An XDP program that passes every frame to the stack, attached until this is dropped. A zero-copy
/// sender needs it: without a program, drivers such as ice and mlx5 bind the socket but send
/// nothing.
pub struct PassAll {
    _steering: Option<Steering>,
}

impl PassAll {
    /// If the interface already has an XDP program, that serves as well, and nothing is attached.
    pub fn attach(interface: Interface) -> Result<PassAll, OpenError> {
        match Steering::attach(interface, Some(XdpMode::Native), Takes::None) {
            Err(OpenError::ProgramInUse(_)) => Ok(PassAll { _steering: None }),
            outcome => outcome.map(|steering| PassAll { _steering: Some(steering) }),
        }
    }
}

/// Sends frames that arrive on an interface to a socket for each queue, until it is dropped.
pub(crate) struct Steering {
    pub mode: XdpMode,
    sockets: XskMap<MapData>,
    counts: PerCpuArray<MapData, u64>,
    /// The test frames that came while the sockets were still being opened.
    too_early: u64,
    _links: Vec<FdLink>,
}

impl Steering {
    /// Attaches bpf/steer.bpf.c. The frames that it takes are dropped until their queue has a
    /// socket. Without a `mode`, it tries native and then generic.
    pub fn attach(
        interface: Interface,
        mode: Option<XdpMode>,
        takes: Takes,
    ) -> Result<Steering, OpenError> {
        let mut object = EbpfLoader::new()
            .override_global("takes", &(takes as u32), true)
            .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/steer.o")))
            .map_err(OpenError::bpf("load the XDP steering program"))?;
        let mut attach = |mode| {
            attach(
                load(&mut object, "hopbench_steer", interface.is_jumbo())?,
                &[interface.name],
                mode,
            )
            .map(|links| (mode, links))
        };
        let (mode, links) = match attach(mode.unwrap_or(XdpMode::Native)) {
            Err(OpenError::NoNativeXdp(..)) if mode.is_none() => attach(XdpMode::Generic),
            outcome => outcome,
        }?;
        let mut map = |name| object.take_map(name).expect("the program has this map");
        Ok(Steering {
            mode,
            sockets: map("sockets")
                .try_into()
                .map_err(OpenError::bpf("open the map of sockets"))?,
            counts: map("counts").try_into().map_err(OpenError::bpf("open the map of counts"))?,
            too_early: 0,
            _links: links,
        })
    }

    pub fn set_socket(&mut self, queue: u32, socket: Option<BorrowedFd>) -> Result<(), OpenError> {
        match socket {
            Some(socket) => self.sockets.set(queue, socket.as_raw_fd(), 0),
            None => self.sockets.unset(queue),
        }
        .map_err(OpenError::bpf("change the map of sockets"))
    }

    /// Call it once every queue has its socket.
    pub fn begin_counting(&mut self) -> Result<(), OpenError> {
        // A frame that has just found no socket may still be on its way to the count.
        std::thread::sleep(std::time::Duration::from_millis(1));
        self.too_early +=
            self.counts().map_err(OpenError::system("read the map of counts"))?.no_socket;
        Ok(())
    }

    pub fn counts(&self) -> io::Result<Unsteered> {
        let count = |kind| {
            Ok::<_, io::Error>(self.counts.get(&kind, 0).map_err(io::Error::other)?.iter().sum())
        };
        Ok(Unsteered { passed: count(0)?, no_socket: count(1)? - self.too_early })
    }
}

/// The frames that came to no socket.
#[derive(Clone, Copy, Default)]
pub struct Unsteered {
    /// XDP passed them to the stack.
    pub passed: u64,
    /// They are test frames, and were dropped as their queue had none.
    pub no_socket: u64,
}

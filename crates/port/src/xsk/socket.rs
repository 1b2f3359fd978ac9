//! The system calls that set up an AF_XDP socket.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use libc::{SOL_XDP, c_int, xdp_desc};
use rustix::io::Errno;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::ring::{Consumer, Producer, Ring};
use super::umem::{CHUNK, Umem};
use crate::mapping::Mapping;
use crate::{Interface, Mode, OpenError, option};

/// The kernel frees a closed socket's queue from a work queue, so it stays busy for a moment.
const QUEUE_RELEASE: Duration = Duration::from_secs(2);

/// A socket with its UMEM.
pub(super) struct Socket {
    pub fd: OwnedFd,
    pub umem: Umem,
    ring_size: u32,
}

impl Socket {
    pub fn new(chunks: u32) -> Result<Socket, OpenError> {
        let fd = rustix::net::socket_with(
            AddressFamily::XDP,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )
        .map_err(|errno| match errno {
            Errno::AFNOSUPPORT => OpenError::NoAfXdp,
            other => OpenError::system("open an AF_XDP socket")(other),
        })?;
        let umem = Umem::new(chunks).map_err(OpenError::system("allocate frame buffers"))?;
        // The kernel publishes its place in a ring lazily, so a ring with just one place for each
        // chunk could look full when a chunk came back.
        let ring_size = (2 * chunks).next_power_of_two();
        let socket = Socket { fd, umem, ring_size };

        // SAFETY: the structure holds only integers.
        let mut registration: libc::xdp_umem_reg = unsafe { mem::zeroed() };
        registration.addr = socket.umem.start();
        registration.len = socket.umem.bytes();
        registration.chunk_size = CHUNK as u32;
        socket.set(libc::XDP_UMEM_REG, &registration).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::ENOBUFS) => OpenError::LockedMemory(registration.len),
                _ => OpenError::system("lock the frame buffers in memory")(error),
            }
        })?;
        // The kernel wants both of these rings, even on a socket that has one direction.
        socket
            .set(libc::XDP_UMEM_FILL_RING, &ring_size)
            .and_then(|()| socket.set(libc::XDP_UMEM_COMPLETION_RING, &ring_size))
            .map_err(OpenError::system("make the socket's rings"))?;
        Ok(socket)
    }

    pub fn transmit_rings(&self) -> io::Result<(Producer<xdp_desc>, Consumer<u64>)> {
        self.set(libc::XDP_TX_RING, &self.ring_size)?;
        let offsets: libc::xdp_mmap_offsets = self.get(libc::XDP_MMAP_OFFSETS)?;
        Ok((
            Producer::new(self.map(libc::XDP_PGOFF_TX_RING as u64, &offsets.tx)?),
            Consumer::new(self.map(libc::XDP_UMEM_PGOFF_COMPLETION_RING, &offsets.cr)?),
        ))
    }

    pub fn receive_rings(&self) -> io::Result<(Producer<u64>, Consumer<xdp_desc>)> {
        self.set(libc::XDP_RX_RING, &self.ring_size)?;
        let offsets: libc::xdp_mmap_offsets = self.get(libc::XDP_MMAP_OFFSETS)?;
        Ok((
            Producer::new(self.map(libc::XDP_UMEM_PGOFF_FILL_RING, &offsets.fr)?),
            Consumer::new(self.map(libc::XDP_PGOFF_RX_RING as u64, &offsets.rx)?),
        ))
    }

    /// Returns whether the kernel really gave zero-copy.
    pub fn bind(&self, interface: Interface, queue: u32) -> Result<bool, OpenError> {
        let mut flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP;
        flags.set(SocketAddrXdpFlags::XDP_ZEROCOPY, interface.mode == Mode::ZeroCopy);
        flags.set(SocketAddrXdpFlags::XDP_COPY, interface.mode == Mode::Copy);
        flags.set(SocketAddrXdpFlags::XDP_USE_SG, interface.is_jumbo());
        let address = SocketAddrXdp::new(flags, interface.index()?, queue);
        let name = || interface.name.to_owned();
        let deadline = Instant::now() + QUEUE_RELEASE;
        while let Err(errno) = rustix::net::bind(&self.fd, &address) {
            return Err(match errno {
                Errno::BUSY if Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(5));
                    continue;
                }
                Errno::BUSY => OpenError::QueueInUse(name(), queue),
                Errno::OPNOTSUPP if interface.mode == Mode::ZeroCopy => {
                    OpenError::NoZeroCopy(name())
                }
                Errno::INVAL if interface.is_jumbo() => OpenError::NoMultiBuffer,
                other => OpenError::system("bind the AF_XDP socket")(other),
            });
        }
        let options: libc::xdp_options =
            self.get(libc::XDP_OPTIONS).map_err(OpenError::system("read the socket's mode"))?;
        Ok(options.flags & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }

    pub fn set<T>(&self, option: c_int, value: &T) -> io::Result<()> {
        option::set(&self.fd, SOL_XDP, option, value)
    }

    fn get<T: Copy>(&self, option: c_int) -> io::Result<T> {
        option::get(&self.fd, SOL_XDP, option)
    }

    fn map<T>(&self, page_offset: u64, offsets: &libc::xdp_ring_offset) -> io::Result<Ring<T>> {
        let len = offsets.desc as usize + self.ring_size as usize * size_of::<T>();
        Ok(Ring::new(Mapping::of(self.fd.as_fd(), page_offset, len)?, offsets, self.ring_size))
    }
}

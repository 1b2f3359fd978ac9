//! The system calls on an AF_XDP socket.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use hopbench_model::modes::Mode;
use libc::{SOL_XDP, c_int};
use rustix::io::Errno;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags, SocketAddrXdpWithSharedUmem};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ring::{Consumer, Entry, Producer, Ring};
use super::umem::Umem;
use crate::abi::{Descriptor, RingOffsets, SocketOffsets, UmemRegistration};
use crate::mapping::Mapping;
use crate::{Interface, OpenError, option};

/// How long to retry a bind that gives EBUSY. The kernel releases a closed socket's queue
/// asynchronously, from a work queue.
const QUEUE_RELEASE: Duration = Duration::from_secs(2);

/// The descriptors that one `sendto` takes in copy mode, before it returns EAGAIN.
const DEFAULT_BUDGET: u32 = 32;
/// The socket option that raises that budget. Older kernels lack it.
const XDP_MAX_TX_SKB_BUDGET: c_int = 9;
const BUDGET: u32 = 256;

/// A socket with its UMEM.
pub(crate) struct Socket {
    pub fd: OwnedFd,
    pub umem: Arc<Umem>,
    ring_size: u32,
}

impl Socket {
    fn open(umem: Arc<Umem>, ring_size: u32) -> Result<Socket, OpenError> {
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
        let socket = Socket { fd, umem, ring_size };
        // The kernel requires both a fill and a completion ring, even on a socket that only sends
        // or only receives.
        socket
            .set(libc::XDP_UMEM_FILL_RING, &ring_size)
            .and_then(|()| socket.set(libc::XDP_UMEM_COMPLETION_RING, &ring_size))
            .map_err(OpenError::system("make the socket's rings"))?;
        Ok(socket)
    }

    /// Another socket on this one's UMEM. It has its own fill and completion rings.
    pub fn sharer(&self) -> Result<Socket, OpenError> {
        Socket::open(self.umem.clone(), self.ring_size)
    }

    pub fn new(chunks: u32, chunk: u64) -> Result<Socket, OpenError> {
        Socket::with_rings(chunks, chunk, chunks)
    }

    /// A socket with a UMEM of `chunks` chunks of that size. The caller must put at most `in_a_ring` of them in
    /// any one ring.
    pub fn with_rings(chunks: u32, chunk: u64, in_a_ring: u32) -> Result<Socket, OpenError> {
        let umem = Umem::new(chunks, chunk).map_err(OpenError::system("allocate frame buffers"))?;
        // Make the rings twice as large as needed. The kernel publishes its consumer index lazily,
        // so a ring with just one entry for each chunk could look full when a chunk came back.
        let socket = Socket::open(Arc::new(umem), (2 * in_a_ring).next_power_of_two())?;

        let registration = UmemRegistration {
            addr: socket.umem.start(),
            len: socket.umem.bytes(),
            chunk_size: chunk as u32,
            ..UmemRegistration::default()
        };
        socket.set(libc::XDP_UMEM_REG, &registration).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::ENOBUFS) => OpenError::LockedMemory(registration.len),
                _ => OpenError::system("lock the frame buffers in memory")(error),
            }
        })?;
        Ok(socket)
    }

    pub fn transmit_rings(&self) -> io::Result<(Producer<Descriptor>, Consumer<u64>)> {
        self.set(libc::XDP_TX_RING, &self.ring_size)?;
        let offsets: SocketOffsets = self.get(libc::XDP_MMAP_OFFSETS)?;
        Ok((
            Producer::new(self.map(libc::XDP_PGOFF_TX_RING as u64, &offsets.transmit)?),
            Consumer::new(self.map(libc::XDP_UMEM_PGOFF_COMPLETION_RING, &offsets.completion)?),
        ))
    }

    pub fn receive_rings(&self) -> io::Result<(Producer<u64>, Consumer<Descriptor>)> {
        self.set(libc::XDP_RX_RING, &self.ring_size)?;
        let offsets: SocketOffsets = self.get(libc::XDP_MMAP_OFFSETS)?;
        Ok((
            Producer::new(self.map(libc::XDP_UMEM_PGOFF_FILL_RING, &offsets.fill)?),
            Consumer::new(self.map(libc::XDP_PGOFF_RX_RING as u64, &offsets.receive)?),
        ))
    }

    /// Binds the socket, and returns whether it is in zero-copy mode.
    pub fn bind(&self, interface: Interface, queue: u32) -> Result<bool, OpenError> {
        self.bind_beside(interface, queue, None)
    }

    /// Like `bind`. With an `owner`, the socket shares that one's UMEM and inherits its mode, and
    /// the kernel allows no mode flags.
    pub fn bind_beside(
        &self,
        interface: Interface,
        queue: u32,
        owner: Option<&Socket>,
    ) -> Result<bool, OpenError> {
        let mut flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP;
        flags.set(SocketAddrXdpFlags::XDP_ZEROCOPY, interface.mode == Mode::ZeroCopy);
        flags.set(SocketAddrXdpFlags::XDP_COPY, interface.mode == Mode::Copy);
        flags.set(SocketAddrXdpFlags::XDP_USE_SG, interface.is_jumbo());
        let flags = owner.map_or(flags, |_| SocketAddrXdpFlags::XDP_SHARED_UMEM);
        let addr = SocketAddrXdp::new(flags, interface.index()?, queue);
        let bind = || match owner {
            Some(owner) => rustix::net::bind(
                &self.fd,
                &SocketAddrXdpWithSharedUmem {
                    addr: addr.clone(),
                    shared_umem_fd: owner.fd.as_fd(),
                },
            ),
            None => rustix::net::bind(&self.fd, &addr),
        };
        let name = || interface.name.to_owned();
        let deadline = Instant::now() + QUEUE_RELEASE;
        while let Err(errno) = bind() {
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
        let options: u32 =
            self.get(libc::XDP_OPTIONS).map_err(OpenError::system("read the socket's mode"))?;
        Ok(options & libc::XDP_OPTIONS_ZEROCOPY != 0)
    }

    /// Raises the transmit budget and the send buffer. Call it after the socket is bound.
    pub fn prepare_to_send(&self) -> Result<(), OpenError> {
        let _ = self.set(XDP_MAX_TX_SKB_BUDGET, &BUDGET);
        option::make_send_buffer(&self.fd, 2 * self.umem.bytes() as usize)
    }

    /// Makes the kernel transmit as many of the queued frames as it can. Returns the number that
    /// the driver dropped.
    ///
    /// Progress is judged from the errors alone, because all but recent kernels update the ring's
    /// consumer index only once they have emptied the ring.
    #[inline]
    pub fn kick(&self, transmit: &Producer<Descriptor>, zero_copy: bool) -> io::Result<u64> {
        let pending = transmit.pending();
        if pending == 0 || (zero_copy && !transmit.needs_wakeup()) {
            return Ok(0);
        }
        let (mut full_calls, mut refused) = (pending / DEFAULT_BUDGET, 0);
        for _ in 0..=pending {
            // `poll` would kick too, but it hides the errors.
            match rustix::net::send(&self.fd, &[], SendFlags::DONTWAIT) {
                // In copy mode the kernel completes a frame that the driver dropped; only EBUSY
                // tells, and each EBUSY is one frame.
                Err(Errno::BUSY) if !zero_copy => refused += 1,
                Err(Errno::AGAIN) if !zero_copy && full_calls > 0 => full_calls -= 1,
                Ok(_) | Err(Errno::AGAIN | Errno::BUSY | Errno::NOBUFS | Errno::INTR) => break,
                // A NIC resets briefly when an XDP program is attached or a socket is bound.
                Err(Errno::NETDOWN | Errno::NXIO) if zero_copy => break,
                Err(other) => return Err(other.into()),
            }
        }
        Ok(refused)
    }

    /// Makes the driver check the fill ring again, or runs its NAPI poll if the socket busy-polls.
    pub fn wake_receiver(&self) -> io::Result<()> {
        match rustix::net::recv(&self.fd, &mut [0u8; 0], RecvFlags::DONTWAIT) {
            Ok(_)
            | Err(Errno::AGAIN | Errno::BUSY | Errno::INTR | Errno::NETDOWN | Errno::NXIO) => {
                Ok(())
            }
            Err(other) => Err(other.into()),
        }
    }

    pub fn set<T: IntoBytes + Immutable>(&self, option: c_int, value: &T) -> io::Result<()> {
        option::set(&self.fd, SOL_XDP, option, value)
    }

    fn get<T: FromBytes + IntoBytes>(&self, option: c_int) -> io::Result<T> {
        option::get(&self.fd, SOL_XDP, option)
    }

    fn map<T: Entry>(&self, page_offset: u64, offsets: &RingOffsets) -> io::Result<Ring<T>> {
        let len = offsets.desc as usize + self.ring_size as usize * size_of::<T>();
        Ok(Ring::new(
            Mapping::of(self.fd.as_fd(), page_offset, len)?.into(),
            offsets,
            self.ring_size,
        ))
    }
}

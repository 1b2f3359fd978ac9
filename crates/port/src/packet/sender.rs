//! Sends on an AF_PACKET socket, straight to the driver.

use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, mem};

use crate::{Interface, OpenError, Transmit, option};

/// The longest burst.
const BATCH: usize = 128;
/// How long a rejected frame is retried before it counts as refused. A driver returns the same
/// error for a full ring and for a frame that it will never accept.
const PATIENCE: Duration = Duration::from_millis(2);

pub struct PacketSender {
    socket: OwnedFd,
    buffers: Vec<u8>,
    lengths: Vec<usize>,
    /// The buffers whose frames have not left. The driver's ring was full, and they wait for it.
    pending: Range<usize>,
    /// When the driver first rejected the first pending frame.
    stuck_since: Option<Instant>,
    refused: u64,
}

impl PacketSender {
    pub fn open(interface: Interface) -> Result<PacketSender, OpenError> {
        let socket = super::socket()?;
        // Bypass the qdisc, which could accept a frame and drop it later without telling us.
        option::set(&socket, libc::SOL_PACKET, libc::PACKET_QDISC_BYPASS, &1)
            .map_err(OpenError::system("bypass the interface's qdisc"))?;
        option::make_send_buffer(&socket, 64 << 20)?;
        super::bind(&socket, interface, 0)?;
        let buffers = vec![0; BATCH * interface.longest.next_multiple_of(2048)];
        Ok(PacketSender {
            socket,
            buffers,
            lengths: vec![0; BATCH],
            pending: 0..0,
            stuck_since: None,
            refused: 0,
        })
    }
}

impl Transmit for PacketSender {
    fn clear(&mut self) {
        assert!(self.pending.is_empty());
        self.buffers.fill(0);
    }

    #[inline]
    fn send(&mut self, frames: u32, mut write: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32> {
        if self.flush()? > 0 {
            return Ok(0);
        }
        let frames = BATCH.min(frames as usize);
        let buffer_len = self.buffers.len() / BATCH;
        for (buffer, len) in self.buffers.chunks_mut(buffer_len).zip(&mut self.lengths[..frames]) {
            *len = write(buffer);
        }
        self.pending = 0..frames;
        self.flush().map(|_| frames as u32)
    }

    fn flush(&mut self) -> io::Result<u32> {
        if self.pending.is_empty() {
            return Ok(0);
        }
        // SAFETY: the structures hold only integers and pointers, which may be zero.
        let (mut parts, mut messages): ([libc::iovec; BATCH], [libc::mmsghdr; BATCH]) =
            unsafe { mem::zeroed() };
        let buffer_len = self.buffers.len() / BATCH;
        let frames = self
            .buffers
            .chunks_mut(buffer_len)
            .zip(self.lengths.iter().copied())
            .skip(self.pending.start);
        for (((buffer, len), part), message) in frames.zip(&mut parts).zip(&mut messages) {
            *part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: len };
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (part, 1);
        }
        let (fd, count) = (self.socket.as_raw_fd(), self.pending.len() as u32);
        // SAFETY: each message points at one `iovec`, and that at a buffer. All of them outlive the
        // call.
        let sent =
            unsafe { libc::sendmmsg(fd, messages.as_mut_ptr(), count, libc::MSG_DONTWAIT as _) };
        // The call stops at the first frame that does not leave.
        match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
            Ok(sent) => (self.pending.start, self.stuck_since) = (self.pending.start + sent, None),
            Err(full) if matches!(full.raw_os_error(), Some(libc::ENOBUFS | libc::EAGAIN)) => {
                if self.stuck_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    (self.pending.start, self.stuck_since) = (self.pending.start + 1, None);
                    self.refused += 1;
                }
            }
            Err(other) => return Err(other),
        }
        Ok(self.pending.len() as u32)
    }

    fn take_refused(&mut self) -> u64 {
        mem::take(&mut self.refused)
    }
}

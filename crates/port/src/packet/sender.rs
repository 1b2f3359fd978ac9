//! Sends on an AF_PACKET socket, straight to the driver.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, mem};

use crate::{Interface, OpenError, Transmit, option};

/// The longest burst.
const BATCH: usize = 128;

pub struct PacketSender {
    socket: OwnedFd,
    buffers: Vec<u8>,
    refused: u64,
}

impl PacketSender {
    pub fn open(interface: Interface) -> Result<PacketSender, OpenError> {
        let socket = super::socket()?;
        // A qdisc would take frames that it might drop later, unseen.
        option::set(&socket, libc::SOL_PACKET, libc::PACKET_QDISC_BYPASS, &1)
            .map_err(OpenError::system("bypass the interface's qdisc"))?;
        option::make_send_buffer(&socket, 64 << 20)?;
        super::bind(&socket, interface, 0)?;
        let buffers = vec![0; BATCH * interface.longest.next_multiple_of(2048)];
        Ok(PacketSender { socket, buffers, refused: 0 })
    }
}

impl Transmit for PacketSender {
    fn clear(&mut self) {
        self.buffers.fill(0);
    }

    #[inline]
    fn send(&mut self, frames: u32, mut write: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32> {
        let frames = BATCH.min(frames as usize);
        if frames == 0 {
            return Ok(0);
        }
        // SAFETY: the structures hold only integers and pointers, which may be zero.
        let (mut parts, mut messages): ([libc::iovec; BATCH], [libc::mmsghdr; BATCH]) =
            unsafe { mem::zeroed() };
        let buffer_len = self.buffers.len() / BATCH;
        let buffers = self.buffers.chunks_mut(buffer_len).take(frames);
        for ((buffer, part), message) in buffers.zip(&mut parts).zip(&mut messages) {
            part.iov_len = write(buffer);
            part.iov_base = buffer.as_mut_ptr().cast();
            (message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen) = (part, 1);
        }

        let mut done = 0;
        while done < frames {
            let (fd, rest) = (self.socket.as_raw_fd(), &mut messages[done..frames]);
            // SAFETY: each message points at one part, and that at a buffer, which all outlive it.
            let sent = unsafe {
                libc::sendmmsg(fd, rest.as_mut_ptr(), rest.len() as u32, libc::MSG_DONTWAIT as _)
            };
            if sent < 0 {
                let error = io::Error::last_os_error();
                if !matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EAGAIN)) {
                    return Err(error);
                }
            }
            // The call stops at the first frame that does not leave.
            let refused = usize::from(sent < rest.len() as i32);
            self.refused += refused as u64;
            done += sent.max(0) as usize + refused;
        }
        Ok(frames as u32)
    }

    fn flush(&mut self) -> io::Result<u32> {
        Ok(0)
    }

    fn take_refused(&mut self) -> u64 {
        mem::take(&mut self.refused)
    }
}

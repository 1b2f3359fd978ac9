//! The file-descriptor end of a tap device, which a virtual machine would normally hold. It takes a
//! system call for each frame.

use std::fs::File;
use std::io::{self, Read, Write};

use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use crate::{OpenError, Receive};

const BATCH: usize = 64;

pub struct Tap {
    file: File,
    /// A batch of frames, each in `room` bytes.
    buffers: Vec<u8>,
    room: usize,
    lens: Vec<usize>,
}

impl Tap {
    /// The tap must be there already, in the calling thread's network namespace.
    pub fn open(name: &str, longest: usize) -> Result<Tap, OpenError> {
        let file = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun");
        let file = file.map_err(OpenError::system("open /dev/net/tun"))?;
        let mut request = crate::interface::request_for(name);
        request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short;
        // SAFETY: the kernel reads and writes only `request`, which outlives the call.
        if unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) } != 0 {
            return Err(OpenError::system("attach to a tap")(io::Error::last_os_error()));
        }
        // Leave spare room, so that a frame that has grown is not truncated to the expected length.
        let room = longest + 64;
        Ok(Tap { file, buffers: vec![0; BATCH * room], room, lens: Vec::with_capacity(BATCH) })
    }

    /// Calls `edit` on each frame that the last `poll` found, and writes it to `other`, or back to
    /// this tap if that is `None`.
    #[inline]
    pub fn forward(
        &mut self,
        other: Option<&Tap>,
        mut edit: impl FnMut(&mut [u8]),
    ) -> io::Result<()> {
        let mut file = other.map_or(&self.file, |tap| &tap.file);
        for (buffer, len) in self.buffers.chunks_mut(self.room).zip(self.lens.drain(..)) {
            edit(&mut buffer[..len]);
            match file.write(&buffer[..len]) {
                // The datapath dropped it, and the tap has counted that.
                Err(error)
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::ENOBUFS | libc::ENOSPC | libc::ENOMEM)
                    ) => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }
}

impl Receive for Tap {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        for buffer in self.buffers.chunks_mut(self.room).skip(self.lens.len()) {
            match self.file.read(buffer) {
                Ok(len) => self.lens.push(len),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(other) => return Err(other),
            }
        }
        Ok(self.lens.len() as u32)
    }

    #[inline]
    fn receive(&mut self, mut observe: impl FnMut(&[u8])) {
        self.buffers
            .chunks(self.room)
            .zip(self.lens.drain(..))
            .for_each(|(buffer, len)| observe(&buffer[..len]));
    }
}

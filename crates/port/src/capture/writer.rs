//! Writes pcap in the form that every tool reads: little-endian, and in microseconds.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

/// Marks a file as hopbench's. It goes in a word of the header that readers ignore, and that other
/// writers leave at zero.
const MARK: u32 = u32::from_le_bytes(*b"hopb");

/// The first bytes of a file that a [`Writer`] wrote.
pub fn header(is_marked: bool) -> [u8; 24] {
    // The magic; version 2.4; two unused words; the longest frame; Ethernet.
    let words = [0xa1b2_c3d4, 0x0004_0002, 0, if is_marked { MARK } else { 0 }, 65_535, 1];
    zerocopy::transmute!(words.map(u32::to_le_bytes))
}

pub struct Writer<W: Write>(BufWriter<W>);

impl<W: Write> Writer<W> {
    /// With `is_marked`, the header identifies the file as hopbench's, whatever frames it holds.
    pub fn new(file: W, is_marked: bool) -> io::Result<Writer<W>> {
        let mut file = BufWriter::with_capacity(1 << 16, file);
        file.write_all(&header(is_marked))?;
        Ok(Writer(file))
    }

    pub fn write(&mut self, frame: &[u8], time: Duration) -> io::Result<()> {
        let len = frame.len() as u32;
        let header = [time.as_secs() as u32, time.subsec_micros(), len, len];
        self.0.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        self.0.write_all(frame)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

//! Writes pcap in the form that every tool reads: little-endian, and in microseconds.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

pub struct Writer<W: Write>(BufWriter<W>);

impl<W: Write> Writer<W> {
    pub fn new(file: W) -> io::Result<Writer<W>> {
        // The magic; version 2.4; two unused words; the longest frame; Ethernet.
        let header: [u32; 6] = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1];
        let mut file = BufWriter::with_capacity(1 << 16, file);
        file.write_all(header.map(u32::to_le_bytes).as_flattened())?;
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

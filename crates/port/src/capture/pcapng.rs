//! Writes a small pcapng file of several interfaces, in memory.

use std::time::Duration;

pub struct Pcapng(pub Vec<u8>);

impl Pcapng {
    /// Each interface is Ethernet, with times in nanoseconds.
    pub fn of(interfaces: &[&str]) -> Pcapng {
        let mut file = Pcapng(Vec::new());
        // A section: the byte order, version 1.0, and a length that is not known.
        file.block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, u32::MAX, u32::MAX], &[]);
        for name in interfaces {
            // Its link type and snap length, and then the options if_tsresol and if_name.
            file.block(1, &[1, 0, 1 << 16 | 9, 9, (name.len() as u32) << 16 | 2], name.as_bytes());
        }
        file
    }

    pub fn add(&mut self, interface: u32, frame: &[u8], time: Duration) {
        let (ns, len) = (time.as_nanos() as u64, frame.len() as u32);
        self.block(6, &[interface, (ns >> 32) as u32, ns as u32, len, len], frame);
    }

    fn block(&mut self, kind: u32, words: &[u32], bytes: &[u8]) {
        let len = (12 + 4 * words.len() + bytes.len().next_multiple_of(4)) as u32;
        self.0.extend([kind, len].iter().chain(words).flat_map(|word| word.to_le_bytes()));
        self.0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self.0.extend(len.to_le_bytes());
    }
}

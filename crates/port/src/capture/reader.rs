//! Reads the packets of a capture, in constant memory.

use std::io::Read;
use std::ops::ControlFlow;
use std::time::Duration;

use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};

/// The longest block that can be read.
const BUFFER: usize = 4 << 20;
const IF_FCSLEN: u16 = 13;
const OBSOLETE_PACKET_BLOCK: u32 = 2;

pub struct Packet<'a> {
    /// As much as was captured.
    pub bytes: &'a [u8],
    /// The packet's original length, before the capture cut it short.
    pub len: usize,
    pub is_ethernet: bool,
    pub time: Option<Duration>,
}

impl Packet<'_> {
    /// Whether it is an Ethernet frame, and all of it was captured.
    pub fn is_whole(&self) -> bool {
        self.is_ethernet && self.bytes.len() >= self.len.max(14)
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("it is neither pcap nor pcapng")]
    NotACapture,
    #[error("it has pcapng's obsolete kind of packet block")]
    Obsolete,
    #[error("it is truncated")]
    Truncated,
    #[error("it is damaged")]
    Damaged,
    #[error("it is no file, or the disk failed")]
    Unreadable,
}

impl From<PcapError<&[u8]>> for CaptureError {
    fn from(error: PcapError<&[u8]>) -> CaptureError {
        match error {
            PcapError::HeaderNotRecognized | PcapError::Eof => CaptureError::NotACapture,
            PcapError::UnexpectedEof | PcapError::Incomplete(_) => CaptureError::Truncated,
            PcapError::ReadError => CaptureError::Unreadable,
            _ => CaptureError::Damaged,
        }
    }
}

/// An interface on which packets were captured.
#[derive(Clone, Copy)]
struct Link {
    is_ethernet: bool,
    /// Zero for no limit.
    snapshot_len: usize,
    ticks_a_second: Option<u64>,
    /// The bytes of FCS that the capture says it has kept.
    fcs: usize,
}

impl Link {
    fn packet(self, bytes: &[u8], len: u32, ticks: Option<u64>) -> Packet<'_> {
        let time = ticks.zip(self.ticks_a_second).map(|(ticks, second)| {
            let nanos = u128::from(ticks % second) * 1_000_000_000 / u128::from(second);
            Duration::new(ticks / second, nanos as u32)
        });
        let len = bytes.len().max(len as usize).saturating_sub(self.fcs);
        Packet { bytes: &bytes[..len.min(bytes.len())], len, is_ethernet: self.is_ethernet, time }
    }
}

/// Returns the packet in a block, if it has one. Blocks that describe interfaces update `links`.
fn decode<'b>(
    block: &'b PcapBlockOwned,
    links: &mut Vec<Link>,
) -> Result<Option<Packet<'b>>, CaptureError> {
    let link = |index: u32| links.get(index as usize).copied().ok_or(CaptureError::Damaged);
    match block {
        PcapBlockOwned::Legacy(record) => {
            let link = link(0)?;
            let ticks = link
                .ticks_a_second
                .map(|second| u64::from(record.ts_sec) * second + u64::from(record.ts_usec));
            return Ok(Some(link.packet(record.data, record.origlen, ticks)));
        }
        PcapBlockOwned::NG(Block::EnhancedPacket(block)) => {
            let ticks = (u64::from(block.ts_high) << 32) | u64::from(block.ts_low);
            return Ok(Some(link(block.if_id)?.packet(
                block.packet_data(),
                block.origlen,
                Some(ticks),
            )));
        }
        PcapBlockOwned::NG(Block::SimplePacket(block)) => {
            let (link, bytes) = (link(0)?, block.packet_data());
            // A simple packet block has no captured length, so only the interface's snapshot length
            // separates the data from the padding.
            let bytes =
                bytes.get(..link.snapshot_len).filter(|cut| !cut.is_empty()).unwrap_or(bytes);
            return Ok(Some(link.packet(bytes, block.origlen, None)));
        }
        PcapBlockOwned::LegacyHeader(header) => links.push(Link {
            // If bit 26 is set, the top four bits give the length of the FCS in 16-bit words.
            fcs: if header.network.0 & (1 << 26) == 0 {
                0
            } else {
                2 * (header.network.0 as u32 >> 28) as usize
            },
            is_ethernet: header.network.0 & 0xffff == Linktype::ETHERNET.0,
            snapshot_len: 0,
            ticks_a_second: Some(if header.is_nanosecond_precision() {
                1_000_000_000
            } else {
                1_000_000
            }),
        }),
        PcapBlockOwned::NG(Block::InterfaceDescription(block)) => links.push(Link {
            is_ethernet: block.linktype == Linktype::ETHERNET,
            // The specification has given the FCS length both in bits and in bytes, so accept 32
            // and 4.
            fcs: block.options.iter().find(|option| option.code.0 == IF_FCSLEN).map_or(
                0,
                |option| {
                    if matches!(option.value.first(), Some(4 | 32)) { 4 } else { 0 }
                },
            ),
            snapshot_len: block.snaplen as usize,
            ticks_a_second: block.ts_resolution(),
        }),
        PcapBlockOwned::NG(Block::SectionHeader(_)) => links.clear(),
        PcapBlockOwned::NG(Block::Unknown(block))
            if [block.block_type, block.block_type.swap_bytes()]
                .contains(&OBSOLETE_PACKET_BLOCK) =>
        {
            return Err(CaptureError::Obsolete);
        }
        PcapBlockOwned::NG(_) => {}
    }
    Ok(None)
}

/// Calls `visit` with each packet, until the file ends or `visit` returns `Break`.
pub fn read(
    file: impl Read + Send,
    mut visit: impl FnMut(Packet) -> ControlFlow<()>,
) -> Result<(), CaptureError> {
    let mut reader = pcap_parser::create_reader(BUFFER, file)?;
    let mut links = Vec::new();
    loop {
        match reader.next() {
            Ok((len, block)) => {
                if decode(&block, &mut links)?.is_some_and(|packet| visit(packet).is_break()) {
                    return Ok(());
                }
                drop(block);
                reader.consume_noshift(len);
            }
            Err(PcapError::Eof) => return Ok(()),
            Err(PcapError::Incomplete(_)) => reader.refill()?,
            Err(other) => return Err(other.into()),
        }
    }
}

//! Reads the packets of a capture, in constant memory.

use std::io::Read;
use std::ops::ControlFlow;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, PcapBlockOwned, PcapError};

use super::framing::{Framing, Place};

/// The longest block that can be read.
const BUFFER: usize = 4 << 20;
const MOST_INTERFACES: usize = 1 << 16;
const GZIP: [u8; 2] = [0x1f, 0x8b];
const IF_FCSLEN: u16 = 13;
const OBSOLETE_PACKET_BLOCK: u32 = 2;

pub struct Packet<'a> {
    /// As much as was captured.
    pub bytes: &'a [u8],
    /// The packet's original length, before the capture cut it short.
    pub len: usize,
    /// It was captured as an Ethernet frame, or has been made one.
    pub is_ethernet: bool,
    pub time: Option<Duration>,
    pub place: Place,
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
    #[error("its gzip data is cut off or damaged")]
    BadZip,
    #[error("it is too long")]
    TooLong,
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
    index: usize,
    framing: Framing,
    /// Zero for no limit.
    snapshot_len: usize,
    ticks_a_second: Option<u64>,
    /// The bytes of FCS that the capture says it has kept.
    fcs: usize,
}

impl Link {
    /// `frame` is room for a packet that has to be made an Ethernet frame.
    fn packet<'b>(
        self,
        bytes: &'b [u8],
        len: u32,
        ticks: Option<u64>,
        frame: &'b mut Vec<u8>,
    ) -> Packet<'b> {
        let time =
            ticks.zip(self.ticks_a_second.filter(|&second| second > 0)).map(|(ticks, second)| {
                let nanos = u128::from(ticks % second) * 1_000_000_000 / u128::from(second);
                Duration::new(ticks / second, nanos as u32)
            });
        let len = bytes.len().max(len as usize).saturating_sub(self.fcs);
        let bytes = &bytes[..len.min(bytes.len())];
        let mut place = Place { interface: Some(self.index as u32), is_outgoing: false };
        match self.framing.to_ethernet(bytes, frame, &mut place) {
            Some(()) => Packet {
                len: frame.len() + len - bytes.len(),
                bytes: frame,
                is_ethernet: true,
                time,
                place,
            },
            None => {
                Packet { bytes, len, is_ethernet: self.framing == Framing::Ethernet, time, place }
            }
        }
    }
}

/// Returns the packet in a block, if it has one. Blocks that describe interfaces update `links`.
fn decode<'b>(
    block: &'b PcapBlockOwned,
    links: &mut Vec<Link>,
    frame: &'b mut Vec<u8>,
) -> Result<Option<Packet<'b>>, CaptureError> {
    let link = |index: u32| links.get(index as usize).copied().ok_or(CaptureError::Damaged);
    match block {
        PcapBlockOwned::Legacy(record) => {
            let link = link(0)?;
            let ticks = link
                .ticks_a_second
                .map(|second| u64::from(record.ts_sec) * second + u64::from(record.ts_usec));
            return Ok(Some(link.packet(record.data, record.origlen, ticks, frame)));
        }
        PcapBlockOwned::NG(Block::EnhancedPacket(block)) => {
            let ticks = (u64::from(block.ts_high) << 32) | u64::from(block.ts_low);
            return Ok(Some(link(block.if_id)?.packet(
                block.packet_data(),
                block.origlen,
                Some(ticks),
                frame,
            )));
        }
        PcapBlockOwned::NG(Block::SimplePacket(block)) => {
            let (link, bytes) = (link(0)?, block.packet_data());
            // A simple packet block has no captured length, so only the interface's snapshot length
            // separates the data from the padding.
            let bytes =
                bytes.get(..link.snapshot_len).filter(|cut| !cut.is_empty()).unwrap_or(bytes);
            return Ok(Some(link.packet(bytes, block.origlen, None, frame)));
        }
        PcapBlockOwned::LegacyHeader(header) => links.push(Link {
            // If bit 26 is set, the top four bits give the length of the FCS in 16-bit words.
            fcs: if header.network.0 & (1 << 26) == 0 {
                0
            } else {
                2 * (header.network.0 as u32 >> 28) as usize
            },
            index: 0,
            framing: Framing::of(header.network.0 & 0xffff),
            snapshot_len: 0,
            ticks_a_second: Some(if header.is_nanosecond_precision() {
                1_000_000_000
            } else {
                1_000_000
            }),
        }),
        PcapBlockOwned::NG(Block::InterfaceDescription(_)) if links.len() == MOST_INTERFACES => {
            return Err(CaptureError::Damaged);
        }
        PcapBlockOwned::NG(Block::InterfaceDescription(block)) => links.push(Link {
            index: links.len(),
            framing: Framing::of(block.linktype.0),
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

/// Reads the start of `source`, and gives it with the whole. A pipe may give less at a time than a header needs.
fn peek(mut source: impl Read + Send) -> Result<(bool, impl Read + Send), CaptureError> {
    let mut start = Vec::new();
    source.by_ref().take(1 << 16).read_to_end(&mut start).map_err(|_| CaptureError::Unreadable)?;
    Ok((start.starts_with(&GZIP), std::io::Cursor::new(start).chain(source)))
}

/// Calls `visit` with each packet, until the capture ends or `visit` returns `Break`. The capture may be gzipped, and may
/// have `most_bytes` without that.
pub fn read(
    source: impl Read + Send,
    most_bytes: u64,
    visit: impl FnMut(Packet) -> ControlFlow<()>,
) -> Result<(), CaptureError> {
    match peek(source)? {
        (false, plain) => read_plain(plain, most_bytes, visit),
        (true, zipped) => peek(MultiGzDecoder::new(zipped))
            .and_then(|(_, plain)| read_plain(plain, most_bytes, visit))
            .map_err(|error| {
                if matches!(error, CaptureError::Unreadable) { CaptureError::BadZip } else { error }
            }),
    }
}

fn read_plain(
    source: impl Read + Send,
    most_bytes: u64,
    mut visit: impl FnMut(Packet) -> ControlFlow<()>,
) -> Result<(), CaptureError> {
    let mut reader = pcap_parser::create_reader(BUFFER, source)?;
    let (mut links, mut frame, mut left) = (Vec::new(), Vec::new(), most_bytes);
    loop {
        match reader.next() {
            Ok((len, block)) => {
                left = left.checked_sub(len as u64).ok_or(CaptureError::TooLong)?;
                if decode(&block, &mut links, &mut frame)?
                    .is_some_and(|packet| visit(packet).is_break())
                {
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

//! A capture whose frames can be told again when they come back. docs/frames.md describes how.
//!
//! A frame with room for it gets a signature at the end of its payload, so that its headers stay as they were. The others
//! are known by their content.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::quality::FixedState;

use super::packet::{IpPacket, ether_type_at};
use super::recording::Record;
use super::segments::segmented;
use super::{Recording, Replay};
use crate::checksum::sum;
use crate::quantity::{ParseError, refuse};
use crate::signature::Signature;
use crate::{FrameSize, ParsedFrame, Sizes};

/// Version 3 of the signature.
const MAGIC: [u8; 2] = [0x68, 0xb3];
const LEN: usize = 14;
/// With more frames left out than one in this many, it is no longer the user's traffic.
const FEW: usize = 10;
const MOST_ROUTES: usize = 100_000;

#[derive(Debug)]
struct Entry {
    record: Record,
    /// Where its signature goes, and the sum of the bytes that it replaces.
    place: Option<(u16, u16)>,
    flow: u64,
}

#[derive(Debug)]
pub(crate) struct Signed {
    name: String,
    recording: Arc<Recording>,
    entries: Vec<Entry>,
    /// The hashes of the frames that have no signature.
    unsigned: HashSet<u64>,
    segmented: usize,
    too_long: usize,
    unrouted: usize,
    pub sizes: Sizes,
    pub times: Arc<[u64]>,
    /// Where a router must have a route to.
    pub destinations: BTreeSet<IpAddr>,
}

/// The last bytes of a packet, at an even offset, as checksums add up 16-bit words.
#[inline]
fn place_in(packet: IpPacket) -> Option<usize> {
    Some(packet.bytes.len().checked_sub(LEN)? & !1)
        .filter(|&at| Some(at) >= packet.payload_at().or(Some(usize::MAX)))
}

#[inline]
fn word_sum(bytes: &[u8]) -> u16 {
    (sum(bytes) % 0xffff) as u16
}

/// A hash of what no forwarder changes. Of what is not IP it takes only the start, as the rest may be padding.
fn content(frame: &[u8]) -> u64 {
    let start = || frame.get(ether_type_at(frame)..).map(|rest| &rest[..rest.len().min(38)]);
    match IpPacket::of(frame) {
        Some(packet) => {
            FixedState::default().hash_one(packet.lasting().map(|part| &packet.bytes[part]))
        }
        None => FixedState::default().hash_one(start()),
    }
}

/// Copies a frame, and pads it to Ethernet's least length.
#[inline]
fn pad(buffer: &mut [u8], frame: &[u8]) -> usize {
    let least = FrameSize::MIN.buffer_len();
    if frame.len() < least {
        buffer[..least].fill(0);
        buffer[..frame.len()].copy_from_slice(frame);
        return least;
    }
    buffer[..frame.len()].copy_from_slice(frame);
    frame.len()
}

impl Signed {
    pub fn of(
        Replay { name, recording, mtu, is_routed, .. }: &Replay,
    ) -> Result<Signed, ParseError> {
        let cut = segmented(recording, *mtu).map(|(cut, long)| (Arc::new(cut), long));
        let (recording, segmented) = &cut.unwrap_or((recording.clone(), 0));
        let (mut entries, mut unsigned, mut destinations) =
            (Vec::new(), HashSet::default(), BTreeSet::new());
        let (all, mut too_long, mut unrouted) = (recording.count() as usize, 0, 0);
        let mut buffer = vec![0; Recording::LONGEST];
        for index in 0..all {
            let len = pad(&mut buffer, recording.frame(index));
            let frame = &buffer[..len];
            let packet = IpPacket::of(recording.frame(index));
            match packet.and_then(IpPacket::routed_to) {
                _ if Recording::mtu_of(frame) > *mtu || len > FrameSize::MAX.buffer_len() => {
                    too_long += 1
                }
                None if *is_routed => unrouted += 1,
                destination => {
                    destinations.extend(destination.filter(|_| *is_routed));
                    let place = packet.and_then(|packet| Some(packet.at + place_in(packet)?));
                    let place = place.map(|at| (at as u16, word_sum(&frame[at..at + LEN])));
                    unsigned.extend(place.is_none().then(|| content(frame)));
                    let flow = FixedState::default().hash_one(packet.map(IpPacket::flow));
                    entries.push(Entry { record: recording.record(index), place, flow });
                }
            }
        }
        if 2 * too_long > all {
            refuse!(
                "{too_long} of the {all} frames of {name} are too long for an MTU of {mtu}. Give --mtu {}",
                recording.mtu()
            );
        }
        if unrouted > all / FEW || entries.is_empty() {
            refuse!(
                "no router forwards {unrouted} of the {all} frames of {name}: they are not IP, are tagged, or stay on their link"
            );
        }
        if destinations.len() > MOST_ROUTES {
            refuse!(
                "l3 rules have a route for each address, up to 100,000, and {name} has {}",
                destinations.len()
            );
        }
        let sizes =
            entries.iter().map(|entry| FrameSize::holding(entry.record.len as usize)).collect();
        let times = entries.iter().map(|entry| entry.record.time_ns).collect();
        let (name, recording, sizes) =
            (name.clone(), recording.clone(), Sizes::named("as captured".into(), sizes));
        Ok(Signed {
            name,
            recording,
            entries,
            unsigned,
            segmented: *segmented,
            too_long,
            unrouted,
            sizes,
            times,
            destinations,
        })
    }

    pub fn count(&self) -> u64 {
        self.entries.len() as u64
    }

    #[inline]
    fn entry(&self, number: u64) -> &Entry {
        &self.entries[(number % self.count()) as usize]
    }

    /// Writes a stream's frame `number`, and returns its length. The check word keeps the sum of the bytes that are
    /// replaced, so every checksum that covers them stays as it was.
    #[inline(always)]
    pub fn write(&self, buffer: &mut [u8], number: u64, signature: Signature) -> usize {
        let entry = self.entry(number);
        let len = pad(buffer, self.recording.bytes_of(entry.record));
        if let Some((at, replaced)) = entry.place {
            let Signature { stream, sequence, sent_at } = signature;
            let lead = u32::from(u16::from_be_bytes(MAGIC)) << 16 | u32::from(stream);
            let words = [lead, sequence, sent_at].map(u32::to_be_bytes);
            let own = &mut buffer[at.into()..usize::from(at) + LEN];
            own[..12].copy_from_slice(words.as_flattened());
            // In one's complement, to subtract a word is to add its inverse.
            let rest: u64 = words.map(|word| u64::from(!u32::from_le_bytes(word))).iter().sum();
            own[12..]
                .copy_from_slice(&(((rest + u64::from(replaced)) % 0xffff) as u16).to_le_bytes());
        }
        len
    }

    /// Reads a frame that has a signature, whose number is near to `expected`. `in_full` compares it with the capture.
    #[inline]
    pub fn read(&self, frame: &[u8], expected: u64, in_full: bool) -> Option<ParsedFrame> {
        let got = IpPacket::of(frame)?;
        let at = place_in(got)?;
        let own: &[u8; LEN] =
            got.bytes[at..].first_chunk().filter(|own| own.starts_with(&MAGIC))?;
        let long = |at: usize| u32::from_be_bytes([own[at], own[at + 1], own[at + 2], own[at + 3]]);
        let signature = Signature { stream: long(0) as u16, sequence: long(4), sent_at: long(8) };
        let ahead = signature.sequence.wrapping_sub(expected as u32) as i32;
        let entry = self.entry(expected.checked_add_signed(ahead.into())?);
        entry.place.filter(|&(_, replaced)| replaced == word_sum(own))?;

        let captured = self.recording.bytes_of(entry.record);
        let sent = IpPacket::of(captured)?;
        let is_as_sent = || {
            let [first, second, rest] = sent.lasting();
            let parts = [first, second, rest.start..at, at + LEN..rest.end];
            frame[12..got.at] == captured[12..sent.at]
                && parts.into_iter().all(|part| got.bytes.get(part.clone()) == sent.bytes.get(part))
                && (got.is_sound() || !sent.is_sound())
        };
        let intact = got.bytes.len() == sent.bytes.len() && (!in_full || is_as_sent());
        Some(ParsedFrame {
            signature,
            flow: entry.flow,
            len: frame.len(),
            intact,
            is_fragment: false,
            is_filled: true,
        })
    }

    /// Whether it is one of the frames that have no signature.
    pub fn has_unsigned(&self, frame: &[u8]) -> bool {
        self.unsigned.contains(&content(frame))
    }
}

impl fmt::Display for Signed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} frames of {} are sent", self.count(), self.name)?;
        if let unsigned @ 1.. = self.entries.iter().filter(|entry| entry.place.is_none()).count() {
            write!(
                f,
                ". {unsigned} of them have no room for a signature, which takes {LEN} bytes of UDP's or TCP's payload: \
                 they are counted by their content, and are not timed or checked for order"
            )?;
        }
        if self.segmented > 0 {
            write!(
                f,
                ". {} TCP frames were too long for --mtu, and are cut into segments",
                self.segmented
            )?;
        }
        if self.too_long > 0 {
            write!(f, ". {} more are left out, as they are too long for --mtu", self.too_long)?;
        }
        if self.unrouted > 0 {
            write!(
                f,
                ". Under l3 rules {} are left out, as no router forwards them",
                self.unrouted
            )?;
        }
        Ok(())
    }
}

//! Opens a connection for a flow, so that a tracker holds it as established.
//!
//! A greeting is sent in a test frame's place. The far end answers it, and the near end then sends that test frame. In
//! TCP these three are the SYN, the SYN-ACK and the ACK. The greeting and its answer carry the frame's stream and
//! number, so neither end keeps any state, and the addresses may be translated on the way.

use crate::head::{HEAD, put, seal};
use crate::layout::{Layout, word};
use crate::shape::ACK;
use crate::signature::{ACKNOWLEDGEMENT, SEQUENCE, Signature};

const SYN: u8 = 0x02;
/// The time in the signature of a UDP greeting.
const GREETING: u32 = u32::MAX;
/// The time that gives a TCP test frame its lowest sequence number and its highest acknowledgement. Those are the
/// numbers that follow the two SYNs.
pub const EXACT_ACK: u64 = 0x000f_ffff;
const CLIENT_ISN: u32 = SEQUENCE - 1;
const SERVER_ISN: u32 = (ACKNOWLEDGEMENT | 0xfff) - 1;
/// A SYN's header has a timestamps option, whose value is the frame's number.
const SYN_HEADER: usize = 32;
const TIMESTAMP: usize = 22;
const ECHO: usize = 26;
const SHORTEST: usize = 60;

fn long(frame: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*frame.get(at..)?.first_chunk()?))
}

fn put_long(frame: &mut [u8], at: usize, value: u32) {
    frame[at..at + 4].copy_from_slice(&value.to_be_bytes());
}

/// Turns the head of a test frame into its greeting, and gives that one's length.
pub(crate) fn greet(head: &mut [u8; HEAD], layout: Layout, stream: u16, sequence: u32) -> usize {
    let tcp = layout.transport;
    Signature { stream, sequence, sent_at: GREETING }.write(head, layout);
    if layout.tcp {
        head[tcp + 4..tcp + 14].fill(0);
        head[tcp + 20..tcp + SYN_HEADER].fill(0);
        put_long(head, tcp + 4, CLIENT_ISN);
        put(head, tcp + 12, (SYN_HEADER as u16) << 10 | u16::from(SYN));
        put(head, tcp + 20, 0x080a);
        put_long(head, tcp + TIMESTAMP, sequence);
    }
    close(head, layout)
}

fn close(head: &mut [u8; HEAD], layout: Layout) -> usize {
    let len = if layout.tcp { layout.transport + SYN_HEADER } else { layout.filler() };
    seal(head, layout, len, len);
    len.max(SHORTEST)
}

/// The stream and the number that a greeting carries, or with `ACK` in `flags` its answer.
fn read(frame: &[u8], layout: Layout, flags: u8) -> Option<(u16, u32)> {
    let tcp = layout.transport;
    if !layout.tcp {
        let signature = Signature::read(frame, layout).filter(|own| own.sent_at == GREETING)?;
        return Some((signature.stream, signature.sequence));
    }
    let (isn, number) = if flags == SYN { (CLIENT_ISN, TIMESTAMP) } else { (SERVER_ISN, ECHO) };
    let is_it = frame[tcp + 13] == flags && long(frame, tcp + 4)? == isn;
    is_it.then_some((word(frame, tcp + 18)?, long(frame, tcp + number)?))
}

/// The far end's reply to a greeting.
#[derive(Clone, Copy)]
pub struct Answer {
    bytes: [u8; HEAD],
    len: usize,
}

impl Answer {
    /// `None` for any other frame.
    #[inline]
    pub fn to(frame: &[u8]) -> Option<Answer> {
        let layout = Layout::of(frame).filter(|layout| layout.transport + SYN_HEADER <= HEAD)?;
        let (_, number) = read(frame, layout, SYN)?;
        let (mut bytes, tcp, len) = ([0; HEAD], layout.transport, frame.len().min(HEAD));
        bytes[..len].copy_from_slice(&frame[..len]);
        bytes[..12].rotate_left(6);
        swap_ends(&mut bytes);
        if layout.tcp {
            put_long(&mut bytes, tcp + 4, SERVER_ISN);
            put_long(&mut bytes, tcp + 8, SEQUENCE);
            bytes[tcp + 13] = SYN | ACK;
            put_long(&mut bytes, tcp + ECHO, number);
        }
        Some(Answer { len: close(&mut bytes, layout), bytes })
    }

    pub fn write(&self, buffer: &mut [u8]) -> usize {
        buffer[..HEAD].copy_from_slice(&self.bytes);
        self.len
    }

    /// The stream and the low bits of the number of the test frame that `frame` is the answer for.
    pub fn read(frame: &[u8]) -> Option<(u16, u32)> {
        read(frame, Layout::of(frame)?, SYN | ACK)
    }
}

/// Swaps a frame's addresses and its ports, as for a reply. Its checksums stay valid.
pub fn swap_ends(frame: &mut [u8]) {
    let Some(layout) = Layout::of(frame) else { return };
    for pair in [layout.addresses(), layout.ports()] {
        let half = pair.len() / 2;
        frame[pair].rotate_left(half);
    }
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketHeaders, TransportHeader};

    use super::*;
    use crate::{Greets, Shape, Stream};

    /// The greeting of a flow, its answer, and the test frame that follows.
    fn exchange(words: &str) -> [Vec<u8>; 3] {
        let traffic = Shape::of(words).traffic().unwrap();
        let greeting =
            Stream::new(&traffic.clone().greeting(Greets::All), 9).frames(6, 0).remove(5);
        let mut answer = vec![0; HEAD];
        let len = Answer::to(&greeting).unwrap().write(&mut answer);
        answer.truncate(len);
        assert_eq!(Answer::read(&answer), Some((9, 5)));
        let frame = Stream::new(&traffic, 9).frames(6, EXACT_ACK).remove(5);
        assert!(Answer::to(&frame).is_none() && Answer::read(&frame).is_none());
        [greeting, answer, frame]
    }

    #[test]
    fn tcp_s_three_segments_acknowledge_each_other() {
        for words in ["tcp l3:9", "tcp l3:9 ipv6 vlan=3..3 1000"] {
            let [syn, syn_ack, ack] = exchange(words).map(|frame| {
                crate::stream::tests::assert_checksums_are_valid(&frame);
                match PacketHeaders::from_ethernet_slice(&frame).unwrap().transport {
                    Some(TransportHeader::Tcp(tcp)) => tcp,
                    other => panic!("{other:?}"),
                }
            });
            assert_eq!(
                [&syn, &syn_ack, &ack].map(|tcp| (tcp.syn, tcp.ack)),
                [(true, false), (true, true), (false, true)]
            );
            assert_eq!(syn_ack.acknowledgment_number, syn.sequence_number + 1);
            assert_eq!(
                (ack.sequence_number, ack.acknowledgment_number),
                (syn.sequence_number + 1, syn_ack.sequence_number + 1)
            );
        }
    }

    #[test]
    fn udp_s_answer_goes_back_to_where_the_greeting_came_from() {
        let [greeting, answer, frame] = exchange("l3:9 dst-port=7..7 500");
        assert_eq!((greeting.len(), &greeting[26..38]), (60, &frame[26..38]));
        assert_eq!(
            [&answer[..6], &answer[30..34], &answer[36..38]],
            [&frame[6..12], &frame[26..30], &frame[34..36]]
        );
    }
}

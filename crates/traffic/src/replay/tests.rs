use std::time::Duration;

use etherparse::{NetHeaders, PacketBuilder, PacketHeaders, TransportHeader};

use super::*;
use crate::{Analyser, Arrivals, Pacer, PollWindow, Shape, Stream, Traffic};

/// UDP with an odd length, a bare ACK, TCP over IPv6, and ARP.
fn frames() -> Vec<Vec<u8>> {
    let link = || PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ipv4 = || link().ipv4([198, 18, 0, 1], [198, 19, 0, 1], 64);
    let mut frames = vec![Vec::new(); 3];
    ipv4().udp(53, 53).write(&mut frames[0], b"a question of an odd length").unwrap();
    ipv4().tcp(1, 2, 3, 4).ack(5).write(&mut frames[1], b"").unwrap();
    link()
        .ipv6([0x20; 16], [0x21; 16], 9)
        .tcp(1, 2, 3, 4)
        .write(&mut frames[2], &[7; 100])
        .unwrap();
    frames.push([&[0xff; 12][..], &[8, 6], &[1; 28]].concat());
    frames
}

fn replay() -> Replay {
    let mut recording = Recording::default();
    (0..).zip(frames()).for_each(|(nth, frame)| recording.push(&frame, 1000 * nth * nth));
    Replay::new("test".into(), recording)
}

fn traffic(replay: Replay) -> Result<Traffic, ParseError> {
    Shape { replay: Some(replay), ..Shape::default() }.traffic()
}

fn arrivals(change: impl Fn(&mut Vec<Vec<u8>>)) -> Arrivals {
    let traffic = traffic(replay()).unwrap().verified(true);
    let mut frames = Stream::new(&traffic, 7).frames(12, 5);
    change(&mut frames);
    let mut analyser = Analyser::of_stream(&traffic, 7, true);
    frames.iter().for_each(|frame| analyser.observe(frame, PollWindow::default()));
    analyser.arrivals()
}

#[test]
fn a_signature_leaves_the_headers_and_their_checksums_as_they_were() {
    let sent = Stream::new(&traffic(replay()).unwrap(), 7).frames(4, 12345);
    assert!(sent[0] != frames()[0] && sent[0][..54] == frames()[0][..54]);
    assert!(sent[1].starts_with(&frames()[1]) && sent[1].len() == 60);
    let headers = PacketHeaders::from_ethernet_slice(&sent[0]).unwrap();
    let Some(TransportHeader::Udp(udp)) = headers.transport else { panic!("it is UDP") };
    assert_eq!(
        udp.calc_checksum_ipv4_raw([198, 18, 0, 1], [198, 19, 0, 1], headers.payload.slice()),
        Ok(udp.checksum)
    );
}

#[test]
fn every_frame_is_counted_with_or_without_a_signature() {
    let counts =
        |got: Arrivals| [got.received, got.corrupted, got.duplicated, got.reordered, got.foreign];
    assert_eq!(counts(arrivals(|_| ())), [12, 0, 0, 0, 0]);
    assert_eq!(
        counts(arrivals(|frames| frames[2][21] -= 1)),
        [12, 0, 0, 0, 0],
        "a router lowers the hop limit"
    );
    assert_eq!(counts(arrivals(|frames| frames[0][35] ^= 1)), [11, 1, 0, 0, 0]);
    assert_eq!(counts(arrivals(|frames| frames[1][35] ^= 1)), [11, 0, 0, 0, 1]);
    assert_eq!(counts(arrivals(|frames| frames[3] = frames[0].clone())), [11, 0, 1, 0, 0]);
    assert_eq!(counts(arrivals(|frames| frames.swap(0, 4))), [12, 0, 0, 1, 0]);
}

#[test]
fn too_much_may_not_be_left_out() {
    let refusal = |replay| traffic(replay).unwrap_err().0;
    assert!(
        refusal(Replay { is_routed: true, ..replay() })
            .starts_with("no router forwards 1 of the 4")
    );
    assert!(refusal(Replay { mtu: 40, ..replay() }).ends_with("Give --mtu 160"));
    assert!(
        traffic(Replay { mtu: 100, ..replay() })
            .unwrap()
            .note()
            .unwrap()
            .contains("1 more are left out")
    );
}

#[test]
fn a_loop_keeps_the_gaps() {
    let timeline =
        traffic(Replay { speed: Some(Speed(2.0)), ..replay() }).unwrap().timeline().unwrap();
    let count = timeline.frames_in(Duration::from_nanos(6600));
    let (mut pacer, mut times) =
        (Pacer::new(timeline.schedule(count)).following(Some(timeline)), Vec::new());
    while let Some(due) = pacer.frames_due(pacer.due_at()) {
        times.push(pacer.due_at());
        pacer.offered(due, pacer.due_at());
    }
    assert_eq!(times, [0, 500, 2000, 4500, 6000, 6500]);
}

#[test]
fn a_frame_from_gro_is_cut_into_its_segments() {
    let (mut long, mut recording) = (Vec::new(), Recording::default());
    let link = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([198, 18, 0, 1], [198, 19, 0, 1], 64);
    link.tcp(1, 2, u32::MAX, 4).psh().write(&mut long, &[7; 30_001]).unwrap();
    recording.push(&long, 0);
    let traffic = traffic(Replay::new("test".into(), recording)).unwrap();
    assert_eq!(traffic.flow_count(), 21);
    for (nth, frame) in (0u32..).zip(Stream::new(&traffic, 1).frames(21, 0)) {
        let headers = PacketHeaders::from_ethernet_slice(&frame).unwrap();
        let (Some(NetHeaders::Ipv4(ip, _)), Some(TransportHeader::Tcp(tcp))) =
            (headers.net, headers.transport)
        else {
            panic!("it is TCP")
        };
        let payload = headers.payload.slice();
        assert_eq!(
            (ip.header_checksum, Ok(tcp.checksum)),
            (ip.calc_header_checksum(), tcp.calc_checksum_ipv4(&ip, payload))
        );
        assert_eq!((tcp.sequence_number, tcp.psh), ((1460 * nth).wrapping_sub(1), nth == 20));
        assert_eq!(payload.len(), if nth == 20 { 801 } else { 1460 });
    }
}

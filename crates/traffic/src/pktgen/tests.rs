use std::collections::HashSet;

use super::*;
use crate::{Stream, Traffic};

fn traffic(text: &str) -> Traffic {
    read(text, 0).unwrap().shape.traffic().unwrap()
}

fn fields(text: &str) -> String {
    traffic(text).fields().skip(2).map(|values| values.text()).collect::<Vec<_>>().join(" ")
}

const RANGES: &str = "\
# Two forms of range
range all dst port start 1
range all dst port min 1
range all dst port max 255
range 0-3 src port 2000 2000 2254 1
range 0,1 src mac 0200:0000:000a 0:0:0:0:0:0 0 0
enable 0 range
";

#[test]
fn ranges_advance_together() {
    let traffic = traffic(RANGES);
    assert_eq!(traffic.flow_count(), 64_770);
    let frames = Stream::new(&traffic, 1).frames(200_000, 0);
    let flows: HashSet<_> = frames.iter().map(|frame| &frame[26..38]).collect();
    assert_eq!((flows.len(), frames[9][11], frames[9][23]), (64_770, 0x0a, 6));
    assert_eq!(frames[254][30..38], [192, 168, 1, 1, 0x08, 0xce, 0, 255]);
}

#[test]
fn the_defaults_are_pktgen_s() {
    assert_eq!(fields("start 0"), "192.168.0.1 192.168.1.1 1234 5678");
    assert_eq!(
        fields("enable 0 range\nenable 0 vlan"),
        "1 192.168.0.1 192.168.1.1..192.168.1.254 0..65535 from 1234 0..65535 from 5678"
    );
    let other = read("set 1 proto udp", 1).unwrap().shape.traffic().unwrap().to_string();
    assert!(other.starts_with("UDP") && other.contains("dst-ip    192.168.0.1"), "{other}");
}

#[test]
fn each_mode_has_its_own_frames() {
    let lines = "set 0 src ip 10.0.0.1/24\nset 0 count 5\nset 0 rate 12.5\nrange 0 sport inc 0\n";
    assert!(fields(lines).starts_with("10.0.0.1 "));
    let script = read(&format!("{lines}enable 0 range"), 0).unwrap();
    assert_eq!(
        (script.periods[0].load.count, script.periods[0].load.rate),
        (Some(5), "12.5%".parse().ok())
    );
    assert!(script.notes[0].starts_with("line 1: as in Pktgen, `set` does not"));
    assert!(script.shape.traffic().unwrap().to_string().contains("src-ip    192.168.0.1"));
}

#[test]
fn a_range_takes_steps_from_its_start_and_wraps_to_its_least() {
    let text = "range 0 size 128 64 200 64\nrange 0 dst port 20 10 35 10\nenable 0 range";
    let frames = Stream::new(&traffic(text), 1).frames(4, 0);
    let seen: Vec<_> = frames.iter().map(|frame| (frame.len() + 4, frame[37])).collect();
    assert_eq!(seen, [(128, 20), (192, 30), (64, 10), (128, 20)]);
}

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let clean = "set 0 dst mac 02:00:00:00:00:ab\nset 0 size 128\n";
    let messy = "\r\n\tSET\t0  dst mac 02:00:00:00:00:AB \r\n\r\nset 0 size 128 # bytes\r";
    assert_eq!(read(messy, 0), read(clean, 0));
}

#[test]
fn what_does_not_shape_traffic_is_named_once() {
    let text = "page main\nset 0 jitter 50\nrange 0 mpls entry 0x0\ndisable 0 gre\nenable 1 gre\n\
                start 0\nsleep 1\nstop 0\nset 0 size 999\npage range";
    let script = read(text, 0).unwrap();
    let names = "page, set jitter, range mpls, disable gre";
    assert_eq!((script.passed_over.join(", ").as_str(), script.shape.sizes), (names, None));
}

#[test]
fn what_cannot_be_sent_is_refused_with_its_line() {
    for (text, reason) in [
        ("enable all mpls", "cannot send with `mpls`"),
        ("set 0 proto icmp", "not icmp"),
        ("set 0 tcp flag set sin", "none of TCP's flags"),
        ("range 0 tcp seq inc 1\nenable 0 range", "cannot vary `tcp seq`"),
        ("start 0 arp request", "cannot send `arp`"),
        ("enable 0 rate", "cannot send with `rate`"),
        ("set 0 pattern user", "`pattern user`"),
        ("delay 1.5", "not a whole number"),
        ("set 0 rnd 0 10 XXXX", "cannot set `rnd`"),
        ("seq 0 all 0:0:0:0:0:1", "no sequences"),
        ("pktgen.set(\"0\", \"size\", 64);", "this is Lua"),
        ("sett 0 size 64", "does not know"),
        ("set size 64", "not a list of ports"),
        ("set 0 size 10000", "the largest frame is 9216"),
        ("set 0 dst ip 1.2.3", "not an IP address"),
        ("range 0 src ip 1.1.1.1", "or those four values"),
        ("range 0 dst ip min 200.0.0.1\nenable 0 range", "has no values"),
        ("range 0 ttl inc 1\nenable 0 range", "cannot vary"),
        ("range 0 src ip 0.0.0.0 0.0.0.0 255.255.255.255 5.7.3.11\nenable 0 range", "wraps past"),
        ("set 1 size 128", "no line is for port 0"),
    ] {
        let error = read(&format!("# title\r\n\r\n{text}"), 0).unwrap_err();
        assert!(error.line == 3 && error.reason.contains(reason), "{text}: {error}");
    }
    assert!(read("# nothing else", 0).unwrap_err().reason.contains("no commands"));
    let sweep = "start 0\ndelay 1000\nstop 0\nset 0 size 128\nstart 0\ndelay 1000";
    assert_eq!(read(sweep, 0).unwrap_err().line, 6);
}

#[test]
fn the_periods_are_those_of_the_script_s_own_clock() {
    let periods = |text: &str| {
        let each = |period: &Period| {
            let rate = period.load.rate.map_or("full".into(), |rate| rate.to_string());
            format!(
                "{:?}+{:?} {rate}{}",
                period.begins,
                period.duration,
                if period.is_open { " on" } else { "" }
            )
        };
        read(&text.replace(';', "\n"), 0)
            .unwrap()
            .periods
            .iter()
            .map(each)
            .collect::<Vec<_>>()
            .join("; ")
    };
    assert_eq!(
        periods("sleep 5;set 0 rate 1;start all;delay 500;sleep 1;quit;start 0"),
        "0ns+1.5s 1%"
    );
    assert_eq!(
        periods("str;sleep 1;set 0 rate 2;sleep 1;stp;sleep 3;set 0 pps 7;start 0"),
        "0ns+1s full; 1s+1s 2%; 5s+0ns 7pps on"
    );
    assert_eq!(
        periods("set 0 count 9;start 0;sleep 1;start 0;sleep 1;stop 0"),
        "0ns+1s full; 1s+1s full"
    );
    assert!(read("start 1", 0).unwrap().notes[0].contains("only other ports are started"));
    assert_eq!(periods("sleep 1;set 0 rate 3"), "0ns+0ns 3% on");
}

/// One of each kind of line that `save` writes, in the releases from 2017 to 2025.
#[test]
fn what_save_writes_is_read() {
    let lines = "geometry 132x44;disable mac_from_arp;set 0 count 0;set 0 size 64;set 0 rate 100;set 0 burst 32;\
        set 0 rxburst 64;set 0 txburst 32;set 0 sport 7;set 0 prime 1;set 0 type ipv4;set 0 proto tcp;set 0 vlanid 1;\
        set 0 tcp flag clr all;set 0 tcp flag set ack;set 0 tcp flags;set 0 tcp flags syn,fin;set 0 tcp seq 74616;\
        set 0 pattern abc;set 0 user pattern 0123;set 0 jitter 50;set 0 mpls_entry 1f;range 0 mpls entry 0x1f;\
        set 0 qinqids 3 4;set 0 gre_key 5;range 0 gre key 5;set 0 vxlan 0x8 0 1000;disable 0 gre_eth;disable 0 rate;\
        enable 0 vlan;range 0 mac src start 00:00:00:00:00:00;range 0 sport inc 1;range 0 proto icmp;\
        range 0 tcp flags ack;range 0 tcp seq max 536870911;range 0 tcp ack inc 1;range 0 size max 9600;\
        rate 0 fps 60;rate 0 color bits 12;rate 0 payload size 800;set 0 seq_cnt 0;-- Rnd bitfeilds";
    let traffic = traffic(&lines.replace(';', "\n"));
    assert!(
        traffic.to_string().starts_with("TCP with FIN, SYN over IPv4 in a VLAN, size 68, 1 flow"),
        "{traffic}"
    );
    assert!(traffic.note().unwrap().starts_with("size 68 is sent in place of 64"));
}

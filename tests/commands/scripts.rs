//! Pktgen-DPDK scripts. Their addresses are not the lab's, so they go only to files.

use std::collections::HashSet;

use crate::support::Folder;

const SCRIPT: &str = "\
# Pktgen's own range of 254 addresses, with two of 255 ports
page range
range 0 dst mac start 02:00:00:00:00:ab
range all src port 2000 2000 2254 1
range 0,1 dst port start 3000
range 0,1 dst port min 3000
range 0,1 dst port max 3254
range 1 proto udp
set 0-3 count 70000
enable all range
start 0
";

#[test]
fn a_script_s_ranges_advance_together() {
    let folder = Folder::new();
    folder.write("script", SCRIPT);
    let (status, _, errors) = folder.hopbench("send pcap:out --pktgen script");
    assert!(status == 0 && errors.contains("TCP over IPv4, size 64, 64770 flows"), "{errors}");
    assert_eq!(errors.matches("note: ").count(), 1, "{errors}");
    let frames = folder.read("out");
    let tuples: Vec<&[u8]> =
        frames[24..].chunks(16 + 60).map(|record| &record[16 + 26..16 + 38]).collect();
    assert_eq!((tuples.len(), tuples.iter().collect::<HashSet<_>>().len()), (70_000, 64_770));

    folder
        .summary("send pcap:out --pktgen script --pktgen-port 1 --count 1 --size 99 --src-port 7");
    let fields = "frame.len ip.dst udp.srcport udp.dstport udp.checksum.status";
    assert_eq!(folder.dissect("out", fields), ["95 192.168.2.1 7 3000 1"]);
}

#[test]
fn how_a_script_was_saved_changes_nothing() {
    let folder = Folder::new();
    let messy = format!(
        "\u{feff}{}",
        SCRIPT.replace(' ', "\t").replace('\n', "\r\n\r\n").replace("ab", "AB")
    );
    let wide: Vec<u8> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let captures = [SCRIPT.as_bytes(), messy.as_bytes(), &wide].map(|bytes| {
        folder.write("script", bytes);
        folder.summary("send pcap:out --pktgen script --count 600");
        folder.read("out")
    });
    assert!(captures[0] == captures[1] && captures[0] == captures[2]);
}

#[test]
fn a_script_that_cannot_be_sent_is_refused_with_its_line() {
    let folder = Folder::new();
    folder.write("mpls", format!("{SCRIPT}enable 0 mpls\n"));
    folder.write("lua", "package.path = package.path ..\";?.lua\"\nrequire \"Pktgen\"\n");
    folder.write_zeros("huge", 1_000_001);
    for (script, reason) in [
        ("mpls", "mpls, line 12: hopbench cannot send with `mpls`\n  | enable 0 mpls"),
        ("lua", "lua, line 1: this is Lua"),
        ("huge", "over the limit of 1.00 MB"),
    ] {
        assert!(
            folder.refusal(&format!("send pcap:out --pktgen {script}")).contains(reason),
            "{script}"
        );
    }
    assert!(!folder.has("out"));
}

#[test]
fn scripts_as_people_have_them_send_what_pktgen_would() {
    let folder = Folder::with_inputs();
    for (script, fields, each) in [
        ("saved", "frame.len ip.proto", "124 17"),
        ("tagged-tcp", "frame.len vlan.id tcp.flags", "64 30 0x0010"),
        ("syn", "tcp.flags tcp.checksum.status", "0x0002 1"),
    ] {
        let (status, _, errors) = folder.hopbench(&format!("send pcap:out --pktgen {script}.pkt"));
        assert!(
            status == 0
                && errors.contains("size 68 is sent in place of 64") == (script == "tagged-tcp"),
            "{errors}"
        );
        assert_eq!(folder.dissect("out", fields), [each; 100]);
        assert_eq!(folder.summary("recv pcap:out --verify")["ledger"]["received"], 100);
    }
    for (script, each_second) in [("timed", [1489, 1487]), ("ramp", [1488, 2976])] {
        folder.summary(&format!("send pcap:out --pktgen {script}.pkt"));
        let times = folder.dissect("out", "frame.time_relative");
        let count = |second: &str| times.iter().filter(|time| time.starts_with(second)).count();
        assert_eq!((["0.", "1."].map(count), count("2.")), (each_second, 0), "{script}");
        folder.summary("recv pcap:out --verify");
    }
}

//! Captures as users have them: read by `recv`, and replayed by `send --pcap`.

use serde_json::json;

use crate::support::Folder;

const HEADER: usize = 24;
/// A record's header, and a frame of size 128.
const RECORD: usize = 16 + 124;

#[test]
fn a_fragment_is_named_and_is_neither_received_nor_corrupted() {
    let (folder, data) = (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"));
    let (status, output, _) =
        folder.hopbench(&format!("recv pcap:{data}/first-fragment.pcap --count 1"));
    assert!(
        status == 0 && output.starts_with("received 0 frames") && output.contains("IP fragments"),
        "{output}"
    );
    let (status, _, errors) =
        folder.hopbench(&format!("recv pcap:{data}/both-fragments.pcap --verify"));
    assert!(status == 1 && errors.trim().ends_with("of 1 frames: 1 fragmented"), "{errors}");
}

#[test]
fn faults_put_into_a_capture_are_counted() {
    let folder = Folder::new();
    folder.summary("send pcap:clean --count 20 --size 128 --flows l2:2 --verify");
    let clean = folder.read("clean");
    let mut records: Vec<Vec<u8>> = clean[HEADER..].chunks(RECORD).map(Vec::from).collect();
    records[1][RECORD - 1] ^= 1;
    records[2][16 + 47] ^= 1;
    let order = [0, 1, 2, 3, 3, 5, 4, 8, 10, 6, 7, 9, 11, 13, 14, 15, 16, 17];
    folder.write(
        "faulty",
        [&clean[..HEADER], &order.map(|nth| records[nth].clone()).concat()].concat(),
    );

    let (status, output, errors) = folder.hopbench("recv pcap:faulty --verify --count 20 --json");
    let read: serde_json::Value = serde_json::from_str(&output).unwrap();
    let ledger = json!({
        "sent": 20, "received": 15, "lost": 4, "corrupted": 1, "duplicated": 1, "reordered": 1,
        "late": 0, "foreign": 1, "drops": {}, "unattributed": 4,
    });
    assert_eq!((status, &read["ledger"]), (1, &ledger), "{errors}");
    assert_eq!(
        (&read["reordering"]["extents"], &read["latency"]),
        (&json!([[2, 1]]), &json!(null))
    );

    // Without a count the tail cannot be missed, and without --verify the payload is not read.
    let ledger = &folder.summary("recv pcap:faulty")["ledger"];
    assert_eq!(
        (&ledger["lost"], &ledger["corrupted"], ledger.get("sent")),
        (&json!(2), &json!(0), None)
    );
}

#[test]
fn frames_that_a_capture_cut_short_are_reported() {
    let folder = Folder::new();
    folder.summary("send pcap:whole --count 10 --size 64+500 --verify");
    assert_eq!(folder.run("editcap", "-F pcapng -s 96 whole cut").0, 0);
    let read = folder.summary("recv pcap:cut --verify");
    assert_eq!(
        (&read["ledger"]["received"], &read["capture"]["cut_short"]),
        (&json!(10), &json!(5))
    );

    let (status, output, errors) = folder.hopbench("send pcap:out --pcap cut");
    assert!(status == 0 && output.starts_with("sent 5 frames"), "{output}");
    assert!(errors.contains("of 10 packets, 5 cut short"), "{errors}");
}

#[test]
fn a_replay_is_the_capture_once_unless_told() {
    let folder = Folder::new();
    folder.summary("send pcap:first --count 12 --size imix --verify");
    assert_eq!(folder.run("editcap", "-F nsecpcap first in").0, 0);
    folder.summary("send pcap:out --pcap in");
    assert!(folder.read("out") == folder.read("first"));
    folder.summary("send pcap:out --pcap in --count 30");
    assert_eq!(folder.summary("recv pcap:out")["ledger"]["duplicated"], 18);
}

#[test]
fn a_bad_capture_is_refused_and_nothing_is_lost() {
    let folder = Folder::new();
    folder.summary("send pcap:good --count 3 --size 128");
    let good = folder.read("good");
    folder.write("cut", &good[..good.len() - 1]);
    folder.write("text", "These are not packets, though there are enough bytes for a header.");
    folder.write("empty", "");
    folder.write_zeros("huge", 1_000_000_001);
    for (arguments, reason) in [
        ("recv pcap:cut", "it is truncated\n  help: its first 2 packets are whole"),
        ("send pcap:good --pcap cut", "it is truncated"),
        ("recv pcap:text", "neither pcap nor pcapng"),
        ("recv pcap:empty", "neither pcap nor pcapng"),
        ("recv pcap:missing", "No such file"),
        ("recv pcap:.", "it is no file"),
        ("send pcap:good --pcap huge", "over the limit of 1.00 GB"),
        ("send pcap:./good --pcap good", "the file that is being read"),
        ("send pcap:good", "the limit is 4.00 GB"),
    ] {
        assert!(folder.refusal(arguments).contains(reason), "{arguments}");
    }
    assert!(folder.read("good") == good);
}

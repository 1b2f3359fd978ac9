//! Captures as users have them: read by `recv`, and replayed by `send --pcap`.

use serde_json::json;

use crate::support::Folder;

const HEADER: usize = 24;
/// A record's header, and a frame of size 128.
const RECORD: usize = 16 + 124;

#[test]
fn a_fragment_is_named_and_is_neither_received_nor_corrupted() {
    let folder = Folder::with_inputs();
    let (status, output, _) = folder.hopbench("recv pcap:first-fragment.pcap --count 1");
    assert!(
        status == 0 && output.starts_with("received 0 frames") && output.contains("IP fragments"),
        "{output}"
    );
    let (status, _, errors) = folder.hopbench("recv pcap:both-fragments.pcap --verify");
    assert!(status == 1 && errors.trim().ends_with("of 1 frames: 1 fragmented"), "{errors}");
}

#[test]
fn faults_put_into_a_capture_are_counted() {
    let folder = Folder::new();
    folder.summary("send pcap:clean --count 20 --size 128 --flows l2:2 --verify");
    let clean = folder.read("clean");
    let mut records: Vec<Vec<u8>> = clean[HEADER..].chunks(RECORD).map(Vec::from).collect();
    // Records that have one time are taken in the order of the file.
    records.iter_mut().for_each(|record| record[..8].fill(0));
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

#[test]
fn each_kind_of_capture_is_read_from_a_file_or_a_pipe() {
    let folder = Folder::with_inputs();
    for file in ["cooked-v1.pcap", "cooked-v2.pcap", "raw-ip.pcap", "zipped.pcap.gz"] {
        let read = folder.summary(&format!("recv pcap:{file} --verify --count 100"));
        assert_eq!([&read["ledger"]["received"], &read["ledger"]["lost"]], [100, 0], "{file}");
        // The pipe gives less than a header at first.
        let (status, output, errors) = folder.shell(&format!(
            "(head -c 3 {file}; sleep 0.1; tail -c +4 {file}) | $hopbench send pcap:- --pcap - | gzip | $hopbench recv pcap:- --verify"
        ));
        assert!(status == 0 && output.starts_with("received 100 frames"), "{file}: {errors}");
    }
    folder.summary("send pcap:out --pcap zipped.pcap.gz");
    let dumps = folder.shell(
        "tshark -r out -x >one; tshark -r zipped.pcap.gz -x >other; cmp one other; wc -l <one",
    );
    assert_eq!((dumps.0, dumps.1.trim()), (0, "900"), "{dumps:?}");
}

#[test]
fn standard_output_has_only_the_capture() {
    let folder = Folder::new();
    let (status, output, errors) = folder
        .shell("$hopbench send pcap:- --count 3 --json | tshark -r - -T fields -e frame.protocols");
    assert_eq!((status, output), (0, "eth:ethertype:ip:udp:data\n".repeat(3)), "{errors}");
    assert!(errors.contains(r#""sent":3"#) && !folder.has("-"), "{errors}");
    let (_, output, errors) =
        folder.shell("($hopbench send pcap:- --count 1M; echo $? >&2) | head -c 100 | wc -c");
    assert!(output.trim() == "100" && errors.ends_with("\n0\n"), "{errors}");
}

#[test]
fn a_frame_that_was_captured_twice_on_its_way_is_no_duplicate() {
    let folder = Folder::with_inputs();
    // The last 90 frames also cross interface 6 or 7, a microsecond later.
    let mut both = folder.read("cooked-v2.pcap");
    for (nth, record) in (0..).zip(both.clone()[HEADER..].chunks(146).skip(10)) {
        let later = u32::from_le_bytes(record[4..8].try_into().unwrap()) + 1;
        both.extend(
            [&record[..4], &later.to_le_bytes(), &record[8..23], &[6 + nth % 2], &record[24..]]
                .concat(),
        );
    }
    folder.write("both", both);
    let (_, output, errors) = folder.hopbench("recv pcap:both");
    assert!(
        output.starts_with("received 90 frames")
            && output.contains("10 lost, 0 corrupted, 0 duplicated, 0 reordered"),
        "{output}"
    );
    assert!(
        errors.contains("100 coming in on interface 5, 45 coming in on interface 6"),
        "{errors}"
    );
}

#[test]
fn odd_captures_give_their_right_figures() {
    let folder = Folder::with_inputs();
    let swapped = folder.summary("recv pcap:halves-swapped.pcap --verify");
    assert_eq!((&swapped["duration_ns"], &swapped["pps"]), (&json!(90_000_000), &json!(100.0)));
    let gap = &folder.summary("recv pcap:long-gap.pcap")["ledger"];
    assert_eq!([&gap["received"], &gap["lost"], &gap["late"]], [3, 0x8000_0009_u64, 0]);
    let delays =
        &folder.summary("recv pcap:one-delay.pcap")["delay_variation"]["ipdv"]["percentiles"];
    assert!(
        delays.as_array().unwrap().iter().all(|percentile| percentile["ns"] == 70_241),
        "{delays}"
    );

    let (status, _, errors) = folder.hopbench("recv pcap:snap-54.pcap --verify");
    assert!(status == 1 && errors.contains("snap length left 54 bytes"), "{errors}");
}

#[test]
fn a_late_start_is_no_loss_and_an_outage_is_timed() {
    let folder = Folder::new();
    folder.summary("send pcap:whole --count 1000 --rate 1kpps");
    assert_eq!(folder.run("editcap", "whole cut 1-100 501-700").0, 0);
    let read = folder.summary("recv pcap:cut");
    let outage = json!([{ "start_ns": 399_000_000, "length_ns": 201_000_000, "missing": 200, "ended": true }]);
    assert_eq!((&read["ledger"]["lost"], &read["outages"]), (&json!(200), &outage));
    assert_eq!(folder.summary("recv pcap:cut --count 1000")["ledger"]["lost"], 300);
}

#[test]
fn a_replay_keeps_its_gaps_and_takes_new_macs() {
    let folder = Folder::with_inputs();
    folder.summary("send pcap:out --pcap gaps.pcap --timing 2 --dst-mac 02:00:00:00:00:07");
    let times = ["0.000000", "0.000500", "0.001000", "0.025000", "0.200000"];
    assert_eq!(
        folder.dissect("out", "frame.time_relative eth.dst"),
        times.map(|time| format!("{time}000 02:00:00:00:00:07"))
    );
    assert_eq!(
        folder.summary("send pcap:loop --pcap gaps.pcap --timing 1 --duration 1.01s")["ledger"]["sent"],
        13
    );
}

#[test]
fn the_limits_hold_after_unzipping() {
    let folder = Folder::new();
    folder.summary("send pcap:plain --count 70k --size 1518");
    assert_eq!(folder.shell("gzip -1 plain; head -c 100000 plain.gz >cut.gz").0, 0);
    assert!(folder.refusal("run --pcap plain.gz --dry-run").contains("over the limit of 100 MB"));
    assert!(folder.refusal("recv pcap:cut.gz").contains("gzip data is cut off"));
}

#[test]
fn wireshark_s_dissector_reads_the_signature() {
    let folder = Folder::new();
    folder.write("hopbench.lua", include_str!("../../examples/hopbench.lua"));
    for frames in ["--flows l3:1M", "--proto tcp --vlan 5", "--ipv6 --verify --size 200"] {
        folder.summary(&format!("send pcap:out --count 3 --rate 1kpps {frames}"));
        // Wireshark runs no script as root.
        let (_, output, errors) = folder.shell(
            "chmod a+rx .; [ $(id -u) != 0 ] || user='setpriv --reuid=65534 --regid=65534 --clear-groups'
            HOME=. $user tshark -X lua_script:hopbench.lua -r out -T fields -e hopbench.stream -e hopbench.number -e hopbench.time",
        );
        assert_eq!(output, "1\t0\t0\n1\t1\t1000000\n1\t2\t2000000\n", "{frames}: {errors}");
    }
}

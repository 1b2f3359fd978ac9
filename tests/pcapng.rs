//! The published test files of pcapng, which are not ours to copy. `PCAPNG_TESTS` names their folder, with a table
//! of what each holds. Without it the test is reported as ignored.

#[expect(dead_code, reason = "this test needs only some of it")]
#[path = "commands/support.rs"]
mod support;

use std::fs;
use std::path::Path;

use libtest_mimic::{Arguments, Completion, Trial};
use support::Folder;

fn check(files: &Path, table: &str) {
    let folder = Folder::new();
    assert!(table.lines().count() > 1, "the table is empty");
    for row in table.lines().skip(1) {
        let [file, packets, whole] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        folder.write("in", fs::read(files.join(file)).unwrap());
        let read = folder.summary("recv pcap:in");
        let counts = [
            &read["capture"]["packets"],
            &read["ledger"]["foreign"],
            &read["capture"]["whole_ethernet_frames"],
        ];
        assert_eq!(counts.map(ToString::to_string), [packets, packets, whole], "{file}");
        if whole == "0" {
            assert!(folder.refusal("send pcap:out --pcap in").contains("has no frame to send"));
        } else {
            assert_eq!(
                folder.summary("send pcap:out --pcap in")["ledger"]["sent"].to_string(),
                whole
            );
        }
    }
}

fn main() {
    let test = Trial::ignorable_test("every_pcapng_test_file_reads_as_its_table_says", || {
        let Some(files) = std::env::var_os("PCAPNG_TESTS") else {
            return Ok(Completion::ignored_with("skipped: PCAPNG_TESTS names no folder"));
        };
        let files = Path::new(&files);
        check(files, &fs::read_to_string(files.join("expected.tsv"))?);
        Ok(Completion::Completed)
    });
    libtest_mimic::run(&Arguments::from_args(), vec![test]).exit();
}

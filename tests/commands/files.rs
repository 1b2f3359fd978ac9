//! The user's files and streams: what may be replaced, and what happens when a write fails.

use crate::support::{Folder, stored};

#[test]
fn send_replaces_only_a_capture_that_it_wrote() {
    let folder = Folder::new();
    folder.summary("send pcap:ours --count 50 --size 128");
    let ours = folder.read("ours");
    let mut foreign = ours.clone();
    foreign[ours.len() - 124..].fill(7);
    folder.write("foreign", &foreign);
    // The same frames as tcpdump would have saved them: at a time of day.
    assert_eq!(folder.run("editcap", "-F pcap -t 1700000000 ours captured").0, 0);
    folder.write("notes", "Not a capture at all.");
    for file in ["foreign", "captured", "notes"] {
        let before = folder.read(file);
        let errors = folder.refusal(&format!("send pcap:{file} --count 10"));
        assert!(
            errors.contains("hopbench did not write it") && errors.contains("--pcap"),
            "{errors}"
        );
        assert!(folder.read(file) == before, "{file}");
    }

    folder.write("empty", "");
    folder.summary("send pcap:replayed --pcap foreign");
    for file in ["ours", "replayed", "empty"] {
        folder.summary(&format!("send pcap:{file} --count 10"));
        assert_eq!(folder.summary(&format!("recv pcap:{file}"))["capture"]["packets"], 10);
    }
    // Others still read a capture that has the mark.
    folder.summary("send pcap:replayed --pcap foreign");
    assert_eq!(folder.dissect("replayed", "frame.len").len(), 50);
}

#[test]
fn report_replaces_only_its_own_page_unless_out_names_it() {
    let folder = Folder::new();
    ["a", "b"].iter().for_each(|name| folder.write_run(name, &stored()));
    for file in ["report.html", "report.html.new", "a/report.html"] {
        folder.write(file, "<p>Someone's work");
    }
    for runs in ["a b", "a"] {
        assert!(folder.refusal(&format!("report {runs}")).contains("hopbench did not write it"));
    }
    assert_eq!(folder.read("report.html"), b"<p>Someone's work");
    for arguments in ["report a b --out report.html", "report a b", "report b", "report b"] {
        assert_eq!(folder.hopbench(arguments).0, 0, "{arguments}");
    }
    assert_eq!(
        [folder.read("report.html.new"), folder.read("a/report.html")],
        [b"<p>Someone's work"; 2]
    );
}

#[test]
fn a_file_that_is_replaced_keeps_its_mode_and_its_links() {
    let folder = Folder::new();
    folder.write_run("run", &stored());
    let (status, output, errors) = folder.shell(
        r#"for kind in md pcap; do
            write() { if [ $kind = md ]; then "$hopbench" report run --out $1; else "$hopbench" send pcap:$1 --count $2; fi; }
            write first.$kind 1 && write lone.$kind 1
            [ $kind = pcap ] || echo old | tee first.md lone.md
            chmod 640 first.$kind lone.$kind
            ln first.$kind hard.$kind && ln -s lone.$kind soft.$kind
            write hard.$kind 9 && write soft.$kind 9 && write fresh.$kind 9
            for file in first hard lone; do cmp fresh.$kind $file.$kind; done
        done >&2
        stat --format '%a %h' first.* lone.* && readlink soft.* && ls -A | grep -c '^\.' || true"#,
    );
    assert_eq!(
        (status, output.as_str()),
        (0, "640 2\n640 2\n640 1\n640 1\nlone.md\nlone.pcap\n0\n"),
        "{errors}"
    );
}

#[test]
fn a_failed_write_to_standard_output_is_an_error() {
    let folder = Folder::new();
    folder.write_run("run", &stored());
    for arguments in
        ["send pcap:out --count 1 --json", "schema plan", "run --dry-run", "diff run run", "--help"]
    {
        let (status, _, errors) = folder.shell(&format!("\"$hopbench\" {arguments} >/dev/full"));
        assert!(
            status == 1 && errors.contains("cannot write to standard output"),
            "{arguments}: {errors}"
        );
    }
}

#[test]
fn a_comma_in_a_folder_s_name_is_part_of_its_paths() {
    let (status, output, errors) = Folder::new().shell(
        r#"mkdir 'a, b' && echo actions=port1 | tee 'a, b/one.flows' >'a, b/two.flows'
        echo "rules = 'one.flows, two.flows'" >'a, b/plan.toml'
        flags='--datapath ovs-afxdp --test max --dry-run'
        "$hopbench" run 'a, b/plan.toml' $flags
        "$hopbench" run --rules "port,$PWD/a, b/one.flows,a, b/two.flows" $flags"#,
    );
    assert_eq!(status, 0, "{errors}");
    assert_eq!(
        ["a, b/one.flows", "a, b/two.flows"].map(|path| output.matches(path).count()),
        [2, 2]
    );
}

//! A report is for other people, and holds only what bears on the figures.

use serde_json::json;

use crate::support::{Folder, stored};

#[test]
fn a_report_names_no_host_user_or_folder() {
    let mut run = stored();
    run["host"]["name"] = "private-host".into();
    run["command"] =
        json!(["hopbench", "run", "--out", "/home/private/out", "--dut", "private@private-dut"]);
    run["working_directory"] = "/home/private".into();
    run["plan"] =
        "dut = 'private@private-dut'\nrules = '/home/private/new/fw.flows'\nlabel = 'kept'".into();
    run["testbed"] = json!({
        "tester_ports": [], "datapath_ports": [], "gateways": [], "tune": [], "force": false,
        "dut": { "destination": "private@private-dut", "binary": "hopbench" },
    });
    for (nth, side) in [(6, "old"), (7, "new")] {
        run["results"][nth]["case"]["rules"] = format!("/home/private/{side}/fw.flows").into();
    }
    run["results"][2]["reason"] = "on private@private-dut: /home/private/fwd died".into();
    let folder = Folder::new();
    folder.write_run("run", &run);
    for file in ["report.md", "report.html", "report.csv"] {
        assert_eq!(folder.hopbench(&format!("report run --out {file}")).0, 0);
        let text = String::from_utf8(folder.read(file)).unwrap();
        assert!(
            !text.contains("private"),
            "{file}: {:?}",
            text.split("private").next().map(|before| before.rsplit(['\n', '>']).next())
        );
        assert!(
            ["old/fw.flows", "new/fw.flows", "on DUT: ./fwd died"]
                .iter()
                .all(|kept| text.contains(kept)),
            "{file}"
        );
    }
}

#[test]
fn control_characters_reach_no_terminal_and_no_report() {
    const LABEL: &str = "\u{1b}]0;title\u{7}\u{9b}2J";
    let (folder, mut run) = (Folder::new(), stored());
    (run["label"], run["command"][2]) = (LABEL.into(), LABEL.into());
    run["results"][0]["case"]["command"] = LABEL.into();
    folder.write_run("run", &run);
    let mut shown = vec![
        folder.hopbench("diff run run --json").1,
        folder.hopbench(&format!("run --command {LABEL} --label {LABEL} --dry-run")).1,
        folder.hopbench(&format!("report run --out {LABEL}.md")).1,
    ];
    for file in ["report.md", "report.html", "report.csv"] {
        folder.hopbench(&format!("report run --out {file}"));
        shown.push(String::from_utf8(folder.read(file)).unwrap());
    }
    for (nth, text) in shown.iter().enumerate() {
        assert!(
            text.contains("]0;title")
                && !text.contains(|c: char| c.is_control() && !"\n\t".contains(c)),
            "{nth}"
        );
    }
    let rows: serde_json::Value = serde_json::from_str(&shown[0]).unwrap();
    assert_eq!(rows["rows"][0]["case"]["command"], LABEL);
}

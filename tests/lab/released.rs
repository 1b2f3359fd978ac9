//! The files of the first release that only a lab can open.

use std::fs;

use serde_json::Value;

use crate::hosts::{lay_cables, shell};
use crate::pair::in_namespace;
use crate::support::*;

crate::tests![
    a_released_table_is_loaded_whole,
    a_released_testbed_file_names_its_ports,
    a_released_journal_is_undone,
];

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/released-1");

fn add_veths(names: &str) {
    shell(&format!(
        "for name in {names}; do ip link add $name up type veth peer name p$name && ip link set p$name up; done"
    ));
}

fn a_released_table_is_loaded_whole() {
    in_namespace(|| {
        add_veths("eth0 eth1 tap0");
        let flags = format!("--table {FOLDER}/table.toml --duration 100ms --json");
        let run = Hopbench::start(&format!("forward xdp eth0 eth1 tap0 {flags}")).exits(0);
        assert_eq!(serde_json::from_str::<Value>(&run.output()).unwrap()["entries"], 4);
    });
}

fn a_released_testbed_file_names_its_ports() {
    in_namespace(|| {
        add_veths("ens1f0 ens1f1 enp59s0f0 enp59s0f1");
        // Its other host is taken out, so that both sides are here.
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = fs::read_to_string(format!("{FOLDER}/testbed.toml")).unwrap();
        fs::write(&file, text.replace("\ndut =", "\n# dut =")).unwrap();
        let flags = format!("--testbed {} --datapath xdp --dry-run", file.path().display());
        let steps = Hopbench::start(&format!("run {flags}")).exits(0).output();
        for words in ["settings of ens1f1", "settings of enp59s0f0", "promisc on"] {
            assert!(steps.contains(words), "{steps}");
        }
    });
}

fn a_released_journal_is_undone() {
    in_namespace(|| {
        lay_cables();
        let mut entry: Value =
            serde_json::from_slice(&fs::read(format!("{FOLDER}/journal.json")).unwrap()).unwrap();
        entry["home"] = hopbench_port::namespace_cookie().unwrap().into();
        // This kernel may lack some of the offloads and sysctls of the one that it was written on.
        let known = shell("ethtool --show-features d0; ls /proc/sys/net/*/*/d0/*");
        entry["settings"]["all"].as_array_mut().unwrap().retain(|setting| {
            let offload = setting["Ethtool"]
                .as_str()
                .and_then(|words| words.strip_prefix("-K d0 ")?.split(' ').next());
            offload.or(setting["File"][0].as_str()).is_none_or(|name| known.contains(name))
        });
        let lab_name = entry["lab_name"].as_str().unwrap();
        let after = shell(&format!(
            "mount -t tmpfs tmpfs /run && mkdir -p /run/hopbench/journal
            echo '{entry}' >/run/hopbench/journal/entry.json
            ip link set d0 down && ip link set d0 name {lab_name}
            {BINARY} clean >/dev/null && ip address show d0 && ip route && ls /run/hopbench/journal"
        ));
        for words in [
            "mtu 1400",
            "qlen 77",
            "02:00:00:00:07:01",
            "198.18.9.1/24",
            "198.18.7.0/24 via 198.18.9.9",
        ] {
            assert!(after.contains(words), "{after}");
        }
        assert!(!after.contains("entry.json"));
    });
}

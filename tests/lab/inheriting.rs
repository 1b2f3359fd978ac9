//! What a lab would take from its host is set by the lab, or is recorded.

use crate::hosts::{shell, shell_here};
use crate::pair::{in_namespace, with_pair};
use crate::support::*;

crate::tests![
    a_bridge_has_no_netfilter_unless_it_is_asked_for,
    what_a_lab_takes_from_its_host_is_reset_or_recorded,
    only_kernel_arguments_that_bear_on_figures_are_kept,
    a_driver_s_counters_are_read_while_their_number_changes,
];

const BRIEF: &str = "--test verify --count 100";

fn a_bridge_has_no_netfilter_unless_it_is_asked_for() {
    // A new namespace has it on, and stands for such a host.
    in_namespace(|| {
        let observed = &passing(1, &format!("--datapath bridge {BRIEF}"))[0]["observed"];
        assert_eq!([&observed["bridge_netfilter"], &observed["receive_mode"]], ["off", "copy"]);
    });
}

fn what_a_lab_takes_from_its_host_is_reset_or_recorded() {
    // A new namespace copies the values of the first one, which a test must not change.
    let steps =
        Hopbench::start(&format!("run --datapath route {BRIEF} --dry-run")).exits(0).output();
    assert_eq!(
        steps.matches("/proc/sys/net/ipv4/conf the kernel's defaults").count(),
        3,
        "{steps}"
    );

    let script = "cd /proc/sys/net/ipv4/conf; cat all/forwarding all/rp_filter $HOPBENCH_PORT0/rp_filter \
                  default/accept_redirects | tr -d '\n'; exit 1";
    let run = Hopbench::start_command(script, BRIEF).exits(1);
    assert!(run.cases()[0]["reason"].as_str().unwrap().ends_with("0001"), "{}", run.output());
    let host = std::fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control").unwrap();
    assert_eq!(run.results()["host"]["inherited"]["net.ipv4.tcp_congestion_control"], host.trim());

    let folder = run.results_folder().display().to_string();
    let nicer =
        Hopbench::start_with("nice", &format!("-n 5 {BINARY} run --resume {folder}"), |_| ())
            .exits(2);
    assert!(nicer.errors().contains("another niceness"), "{}", nicer.errors());
}

fn only_kernel_arguments_that_bear_on_figures_are_kept() {
    let found = shell_here(&format!(
        "mount -t tmpfs tmpfs /run && cd /run || exit
        echo 'root=UUID=1234 isolcpus=2-5 rd.luks.key=secret spectre_v2=off ip=dhcp nosmt -- idle=init' >cmdline
        mount --bind cmdline /proc/cmdline
        {BINARY} run --datapath none {BRIEF} --repeat 1 --out out >/dev/null
        cat out/results.json"
    ));
    let found: serde_json::Value = serde_json::from_str(&found).unwrap();
    assert_eq!(found["host"]["kernel"]["arguments"], "isolcpus=2-5 spectre_v2=off nosmt");
}

fn a_driver_s_counters_are_read_while_their_number_changes() {
    with_pair("numtxqueues 512 numrxqueues 512", || {
        let flips =
            "for _ in $(seq 150); do ethtool -L in rx 1 tx 1; ethtool -L in rx 512 tx 512; done";
        std::thread::scope(|scope| {
            let flipping = scope.spawn(|| shell(flips));
            let mut lengths = std::collections::BTreeSet::new();
            while !flipping.is_finished() {
                let all = hopbench_port::driver_statistics("in").unwrap();
                assert!(all.iter().all(|(name, _)| !name.is_empty()));
                lengths.insert(all.len());
            }
            assert_eq!(lengths.len(), 2);
        });
    });
}

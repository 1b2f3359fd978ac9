//! Open vSwitch and DPDK from another root or prefix.

use crate::hosts::shell_here;
use crate::support::*;

crate::tests![
    a_root_s_own_programs_run_beside_the_host_s,
    a_release_never_falls_back_on_the_host_s_program
];

/// Its root is a mount of the host's /usr, in a mount namespace of the run's own.
fn a_root_s_own_programs_run_beside_the_host_s() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().display();
    shell_here(&format!(
        "cd {path} && mkdir dev proc run sys tmp usr && ln -s usr/lib lib && ln -s usr/lib64 lib64"
    ));
    let script = format!(
        "mount --bind -o ro /usr {path}/usr && exec {BINARY} run --repeat 1 --test verify --count 2000 \
         --datapath ovs-afxdp,ovs-dpdk,testpmd --release /,{path}"
    );
    let run = Hopbench::start_with("unshare", "--mount sh -c", |command| _ = command.arg(script))
        .exits(0);
    let (cases, inputs) = (run.cases(), run.results()["inputs"].to_string());
    assert_eq!(cases.len(), 6);
    for case in &cases {
        assert_eq!(result_trial(case)["ledger"]["received"], 2000, "{case}");
        assert!(case["observed"]["datapath_version"].as_str().unwrap().contains('.'), "{case}");
    }
    for program in ["bin/dpdk-testpmd", "bin/ovsdb-server", "lib/openvswitch-switch/ovs-vswitchd"] {
        let ran = |folder: &str| {
            inputs.contains(&format!("\"{folder}/usr/{program}"))
                || inputs.contains(&format!("\"{folder}/usr/s{program}"))
        };
        assert!(ran("") && ran(&path.to_string()), "{program}: {inputs}");
    }
}

fn a_release_never_falls_back_on_the_host_s_program() {
    let prefix = tempfile::tempdir().unwrap();
    let path = prefix.path().display();
    shell_here(&format!("mkdir {path}/bin && cp $(command -v dpdk-testpmd) {path}/bin"));
    let flags = format!(
        "run --repeat 1 --test verify --count 2000 --datapath ovs-afxdp,testpmd --release {path},potato"
    );
    let run = Hopbench::start(&flags).exits(3);
    let statuses: Vec<_> = run.cases().iter().map(|case| case["status"].clone()).collect();
    assert_eq!(statuses, ["skipped", "skipped", "ok", "skipped"]);
    let output = run.output();
    assert!(
        output.contains("has no ovsdb-tool") && output.contains("releases fetch potato"),
        "{output}"
    );
    assert!(run.results()["inputs"].to_string().contains(&format!("{path}/bin/dpdk-testpmd")));
}

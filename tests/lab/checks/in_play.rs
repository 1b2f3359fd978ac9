//! What was compared was in play, and the report shows what was measured.

use super::*;

crate::tests![
    a_setting_that_had_no_part_is_not_compared,
    a_pmd_without_packets_ranks_nothing,
    a_run_is_shown_and_repeated_from_its_folder_alone
];

fn a_setting_that_had_no_part_is_not_compared() {
    let run = |flags: &str| {
        Hopbench::start(&format!(
            "run --repeat 1 --datapath ovs-dpdk --test cost --duration 100ms {flags}"
        ))
        .exits(0)
    };
    for (flags, reason, where_it_would) in [
        (
            "--other-config smc-enable=true,false",
            "smc-enable had no part",
            "under --rules learning or l3",
        ),
        (
            "--other-config smc-enable=true,false --rules l3",
            "the EMC held all the flows",
            "thousands of --flows",
        ),
        (
            "--other-config mac-table-size=10,8192",
            "mac-table-size had no part",
            "under --rules learning",
        ),
    ] {
        let output = run(flags).output();
        assert!(
            output.contains(reason)
                && output.contains(where_it_would)
                && !output.contains("ranking"),
            "{output}"
        );
    }
    let output =
        run("--other-config smc-enable=true,false --other-config emc-insert-inv-prob=0 --rules l3")
            .output();
    assert!(!output.contains("no part") && output.contains("ranking the costs"), "{output}");
}

fn a_pmd_without_packets_ranks_nothing() {
    let cpus = allowed_cpus();
    let flags = format!(
        "--datapath ovs-dpdk --test cost --rate 10kpps --pmd-cores 2 --datapath-cpus {}+{}",
        cpus[0], cpus[1]
    );
    assert!(has_fault(&passing(1, &flags)[0], "idle-poller"));
}

fn a_run_is_shown_and_repeated_from_its_folder_alone() {
    let (object, files) = (Compiled::of("examples/forward.bpf.c"), tempfile::tempdir().unwrap());
    let [rules, script] =
        ["my.flows", "up.sh"].map(|name| files.path().join(name).display().to_string());
    std::fs::write(&rules, "cookie=0x2544,in_port=port0,actions=port1\n").unwrap();
    std::fs::write(&script, BRIDGE).unwrap();
    let flags = format!(
        "--datapath command,xdp,ovs-dpdk --rules port,{rules} --xdp-object {}:forward --test cost --duration 100ms",
        object.path()
    );
    let run = Hopbench::start_command(&format!("sh {script}"), &flags).exits(0);
    drop((object, files));

    let page = std::fs::read_to_string(run.results_folder().join("report.html")).unwrap();
    for part in [
        "had the checks frames, time",
        "cookie=0x2544",
        "up.sh",
        "simple match",
        "upcalls",
        "left over",
        "sudo hopbench run repeat.toml",
    ] {
        assert!(page.contains(part), "the report lacks {part}");
    }
    let again = Hopbench::start_with(BINARY, "run repeat.toml --out again", |command| {
        command.current_dir(run.results_folder());
    });
    again.exits(0);
    let digests = |folder: &str| {
        let results =
            hopbench_model::results::Results::open(&run.results_folder().join(folder)).unwrap();
        let copied = results.inputs.into_iter().filter(|input| input.copy.is_some());
        (
            results.results.len(),
            copied.map(|input| input.sha256).collect::<std::collections::BTreeSet<_>>(),
        )
    };
    assert_eq!((digests("again"), digests(".").1.len()), (digests("."), 3));
}

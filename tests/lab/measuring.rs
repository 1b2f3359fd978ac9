//! What `run` and `doctor` report when all goes well.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::*;

crate::tests![
    the_quick_comparison_measures_every_datapath,
    the_ledger_closes_when_the_datapath_is_overloaded,
    the_ledger_closes_when_the_tester_is_overloaded,
    verify_counts_every_frame_and_no_other,
    every_datapath_carries_every_kind_of_frame,
    packet_mode_closes_its_ledger_and_has_a_floor,
    repeats_are_fresh_labs_and_interleaved,
    a_cost_has_its_floor_even_unasked,
    a_rate_that_the_tester_cannot_offer_is_flagged,
    a_link_speed_caps_the_top_rate,
    what_ran_is_observed,
    a_shared_core_is_named_and_not_ranked,
    two_runs_at_once_keep_their_counts_apart,
    a_dry_run_prints_the_steps_that_a_run_takes,
    results_belong_to_the_user_behind_sudo,
    doctor_probes_every_datapath,
];

fn the_quick_comparison_measures_every_datapath() {
    let run = Hopbench::start("run --repeat 1 --duration 200ms").exits(0);
    let results = run.results();
    assert_eq!((&results["format"], &results["complete"]), (&1.into(), &true.into()));
    assert_eq!(results["host"]["kernel"]["release"], output_of("uname -r").trim());
    let datapath_cpus = &results["host"]["pinning"]["datapath"];

    let cases = run.cases();
    let name = |case: &Value| format!("{} {}", case["case"]["datapath"], case["case"]["test"]);
    let expected = DATAPATHS.map(|d| ["max", "cost", "latency"].map(|t| format!("{d:?} {t:?}")));
    assert_eq!(cases.iter().map(name).collect::<Vec<_>>(), expected.concat());
    for case in &cases {
        assert_eq!(case["status"], "ok", "{case}");
        assert_eq!(&case["observed"]["datapath_cpus"], datapath_cpus, "{case}");
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
    }

    assert_eq!(cases[0]["limited_by"], "tester");
    assert_eq!(cases[0]["metrics"]["pps"]["bound"], "at-least");
    for tests in cases.chunks(3) {
        let latency = |name| number(&tests[2]["metrics"][format!("latency_{name}_ns")]["median"]);
        assert!(
            0.0 < latency("min") && ["min", "p50", "p99", "p999", "max"].map(latency).is_sorted()
        );
        let trial = result_trial(&tests[2]);
        assert_eq!(trial["latency"]["samples"], trial["ledger"]["received"]);
    }

    // A datapath is charged its receive thread and its poller's busy cycles, but not its spinning.
    let of = |name, test: usize| {
        &cases[3 * DATAPATHS.iter().position(|&other| other == name).unwrap() + test]
    };
    let ovs = of("ovs-afxdp", 1);
    let thread = |case, prefix| {
        let threads = items(&result_trial(case)["cpu"]["threads"]);
        threads.iter().find(|thread| thread["name"].as_str().unwrap().starts_with(prefix)).unwrap()
    };
    for at_a_low_rate in
        ["ovs-afxdp", "ovs-dpdk", "testpmd"].map(|name| &result_trial(of(name, 2))["cpu"])
    {
        let poller =
            items(&at_a_low_rate["threads"]).iter().find(|thread| thread["polls"] == true).unwrap();
        assert!(number(&poller["busy_ns"]) < number(&poller["run_ns"]), "{at_a_low_rate}");
        assert_eq!(at_a_low_rate["poller_counted"], true);
    }
    let (pmd, napi) = (thread(ovs, "pmd-c"), thread(ovs, "napi/d0"));
    assert!(number(&pmd["busy_ns"]) > 0.0, "{pmd}");
    let charged = number(&ovs["metrics"]["cpu_ns_per_packet"]["median"])
        * number(&result_trial(ovs)["ledger"]["received"]);
    assert!(charged + 1.0 >= number(&pmd["busy_ns"]) + number(&napi["busy_ns"]));
    assert!(number(&ovs["metrics"]["memory_bytes"]["median"]) > 10e6);

    assert!(fs::read_to_string(run.results_folder().join("report.html")).unwrap().contains("<svg"));
    let output = run.output();
    assert!(output.contains("Verdict") && output.contains("takes 3 repeats or more"), "{output}");
}

/// Takes `cpu` for 10 ms in every 15, above the lab's real-time threads, until told to stop.
fn hog(cpu: usize, stop: &AtomicBool) {
    let mut set = rustix::thread::CpuSet::new();
    set.set(cpu);
    rustix::thread::sched_setaffinity(None, &set).unwrap();
    let priority = libc::sched_param { sched_priority: 50 };
    // SAFETY: the kernel only reads `priority`, which outlives the call.
    assert_eq!(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) }, 0);

    let deadline = Instant::now() + Duration::from_secs(120);
    while !stop.load(Ordering::Relaxed) && Instant::now() < deadline {
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(10) {}
        thread::sleep(Duration::from_millis(5));
    }
}

/// Floods each datapath while `cpu` keeps stalling, and checks every ledger. The tester alone
/// cannot overload the faster ones.
fn overload(cpu: usize, flags: &str) -> Vec<Value> {
    let stop = AtomicBool::new(false);
    // With a count, a trial sets no slice aside, so its ledger has all that the kernel has counted.
    let mut run = Hopbench::start(&format!(
        "run --test max --repeat 1 --duration 400ms --count 1G --wire veth --xdp-mode native,generic {flags}"
    ));
    thread::scope(|scope| {
        scope.spawn(|| hog(cpu, &stop));
        run.wait();
        stop.store(true, Ordering::Relaxed);
    });
    // Such trials rightly give no figure, and are kept as evidence.
    let run = run.exits(1);
    let cases = run.cases();
    for case in &cases {
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
        let flood = &case["trials"][0]["ledger"];
        assert!(number(&flood["received"]) < 0.9 * number(&flood["offered"]), "{case}");

        // The kernel's own count of what came in. A frame or two more may have pushed others out.
        if ["bridge", "xdp"].contains(&case["case"]["datapath"].as_str().unwrap()) {
            let path = run
                .results_folder()
                .join(case["files"].as_str().unwrap())
                .join("repeat-1/counters.json");
            let raw: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
            let came_in = |when: &str| number(&raw[0][when]["passed"][0]);
            assert!(
                (0.0..=2.0)
                    .contains(&(came_in("after") - came_in("before") - number(&flood["sent"]))),
                "{case}"
            );
        }
    }
    cases
}

fn the_ledger_closes_when_the_datapath_is_overloaded() {
    let cpus = allowed_cpus();
    let cases =
        overload(cpus[1], &format!("--tester-cpus {} --datapath-cpus {}", cpus[0], cpus[1]));
    assert_eq!(cases.len(), DATAPATHS.len() + 3);
    for case in &cases {
        let reason = case["reason"].as_str().unwrap();
        assert!(
            reason.contains("the machine check still failed")
                && reason.contains(&format!("of CPU {}", cpus[1])),
            "{reason}"
        );
    }
}

fn the_ledger_closes_when_the_tester_is_overloaded() {
    let (sends, receives) = (allowed_cpus()[0], allowed_cpus()[1]);
    let flags =
        format!("--datapath bridge,xdp --tester-cpus {sends}+{receives} --datapath-cpus {sends}");
    for case in overload(receives, &flags) {
        assert!(number(&case["trials"][0]["ledger"]["drops"]["tester.wire_ring"]) > 0.0, "{case}");
    }
}

fn verify_counts_every_frame_and_no_other() {
    let run = Hopbench::start(
        "run --test verify --count 20001 --repeat 1 --size 64,1518 --flows l3:5000",
    )
    .exits(0);
    assert_eq!(run.cases().len(), 2 * DATAPATHS.len());
    for case in run.cases() {
        let ledger = &result_trial(&case)["ledger"];
        let counts = ["offered", "received", "foreign"].map(|name| number(&ledger[name]));
        assert_eq!(counts, [20001.0, 20001.0, 0.0], "{case}");
    }
}

fn every_datapath_carries_every_kind_of_frame() {
    for (flags, settings, cases) in [
        (
            "--size imix --vary vlan=1..9 --flows l3:99",
            [("size", "imix"), ("vary", "vlan=1..9")],
            7,
        ),
        (
            "--size 1668 --ipv6 --proto TCP --seed 7 --flows l2:99",
            [("ip", "ipv6"), ("proto", "tcp")],
            7,
        ),
        (
            "--size 68+9018 --vlan 5 --dst-mac 02:01:00:00:00:00",
            [("vlan", "5"), ("dst_mac", "")],
            5,
        ),
    ] {
        let run =
            Hopbench::start(&format!("run --test verify --count 2000 --repeat 1 {flags}")).exits(0);
        assert_eq!(run.cases().len(), cases, "{flags}");
        for case in run.cases() {
            assert_eq!(result_trial(&case)["ledger"]["received"], 2000, "{case}");
            for (name, value) in settings {
                assert_eq!(case["case"][name].as_str().unwrap_or_default(), value);
            }
        }
    }
}

fn packet_mode_closes_its_ledger_and_has_a_floor() {
    let run = Hopbench::start(
        "run --wire veth --mode packet --test max,cost --duration 100ms --repeat 1",
    )
    .exits(0);
    for case in run.cases() {
        assert_eq!(case["observed"]["mode"], "packet");
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
    }
    assert_eq!(run.results()["floors"][0]["case"]["mode"], "auto");
}

fn repeats_are_fresh_labs_and_interleaved() {
    let run = Hopbench::start("run --datapath bridge,xdp --test latency --count 100").exits(0);
    let errors = run.errors();
    let order: Vec<&str> =
        errors.lines().skip(1).map(|line| line.split(", repeat").next().unwrap()).collect();
    assert_eq!(order, ["bridge, xdp latency"; 3]);

    let case = &run.cases()[1];
    assert_eq!(items(&case["metrics"]["latency_p50_ns"]["samples"]).len(), 3);
    let threads =
        items(&case["trials"]).iter().map(|trial| trial["cpu"]["threads"][0]["name"].to_string());
    assert_eq!(threads.collect::<std::collections::HashSet<_>>().len(), 3);
}

fn a_cost_has_its_floor_even_unasked() {
    let results =
        Hopbench::start("run --datapath xdp --test cost --rate 5kpps --count 3200 --repeat 1")
            .exits(0)
            .results();
    let ([case], [floor]) = (items(&results["results"]), items(&results["floors"])) else {
        panic!("{results}");
    };
    assert_eq!(floor["case"]["datapath"], "none");
    assert_eq!(case["metrics"]["floor_ns_per_packet"], floor["metrics"]["cpu_ns_per_packet"]);
    for ledger in [case, floor].map(|case| &result_trial(case)["ledger"]) {
        assert_ledger_closes(ledger);
        assert_eq!(ledger["offered"], 3200);
    }
}

fn a_rate_that_the_tester_cannot_offer_is_flagged() {
    let run = Hopbench::start(
        "run --datapath xdp --test cost --rate 500Mpps --duration 100ms --repeat 1",
    )
    .exits(0);
    let case = &run.cases()[0];
    assert!(has_fault(case, "rate-not-offered") && case["limited_by"] != "none", "{case}");
    assert!(run.output().contains("xdp cannot be ranked by cost"), "{}", run.output());
}

fn a_link_speed_caps_the_top_rate() {
    let run = Hopbench::start(
        "run --datapath xdp --test max --link-speed 1Mbps --duration 1s --repeat 1",
    )
    .exits(0);
    let case = &run.cases()[0];
    assert_eq!(
        (&case["limited_by"], &result_trial(case)["asked_pps"]),
        (&"line-rate".into(), &1488.into())
    );
}

fn what_ran_is_observed() {
    let run = Hopbench::start(
        "run --datapath bridge,xdp,ovs-afxdp --xdp-mode generic,native --bridge-netfilter off \
         --test verify --count 100 --repeat 1",
    );
    let cases = run.exits(0).cases();
    let observed =
        |name| cases.iter().map(|case| case["observed"][name].clone()).collect::<Vec<_>>();
    assert_eq!(observed("xdp_mode")[1..], ["generic", "native", "generic", "native"]);
    assert_eq!(observed("zero_copy"), [false; 5]);
    assert_eq!(observed("bridge_netfilter")[0], "off");
    assert_eq!(observed("datapath_flows")[3..], [1, 1]);
}

fn a_shared_core_is_named_and_not_ranked() {
    let cpu = allowed_cpus()[1];
    let arguments =
        format!("--cpu-list {cpu} {BINARY} run --datapath xdp,bridge --test cost --count 3200");
    let run = Hopbench::start_with("taskset", &arguments, |_| ()).exits(0);
    for case in run.cases() {
        assert!(has_fault(&case, "shared-core"), "{case}");
        assert_eq!(case["observed"]["datapath_cpus"], serde_json::json!([cpu]));
    }
    assert!(run.output().contains("xdp and bridge cannot be ranked by cost"), "{}", run.output());
}

fn two_runs_at_once_keep_their_counts_apart() {
    let folder = tempfile::tempdir().unwrap();
    let runs = [(); 2].map(|()| {
        let arguments = "run --datapath xdp,ovs-afxdp --test verify --count 2000 --repeat 2";
        Hopbench::start_with(BINARY, arguments, |command| {
            command.current_dir(&folder);
        })
    });
    for run in runs {
        let output = run.exits(0).output();
        assert!(output.contains("xdp and ovs-afxdp delivered every frame"), "{output}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

fn a_dry_run_prints_the_steps_that_a_run_takes() {
    /// The steps, less the names that differ from lab to lab.
    fn steps(text: &str) -> Vec<String> {
        let lines: Vec<&str> = text.lines().filter(|line| line.contains("$ ")).collect();
        let tag = &text.split_once(" t0-").unwrap().1[..6];
        lines.iter().map(|line| line.split(" netns ").next().unwrap().replace(tag, "")).collect()
    }
    let arguments = "run --datapath ovs-afxdp --test verify --count 10 --repeat 1";
    let dry = Hopbench::start(&format!("{arguments} --dry-run")).exits(0);
    let run = Hopbench::start(arguments).exits(0);
    let files =
        run.results_folder().join(run.cases()[0]["files"].as_str().unwrap()).join("repeat-1");
    assert_eq!(
        steps(&dry.output()),
        steps(&fs::read_to_string(files.join("commands.txt")).unwrap())
    );
    assert!(fs::read_to_string(files.join("ovs-vswitchd.log")).unwrap().contains("bridge br0"));
}

fn results_belong_to_the_user_behind_sudo() {
    fn assert_owned(path: &std::path::Path) {
        let metadata = path.metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (1234, 5678), "{}", path.display());
        path.read_dir()
            .into_iter()
            .flatten()
            .for_each(|entry| assert_owned(&entry.unwrap().path()));
    }
    let label = "../a \"b\"\n$(c)";
    for out in ["", "--out deep/er"] {
        let arguments = format!("run --datapath none --test verify --count 10 --repeat 1 {out}");
        let run = Hopbench::start_with(BINARY, &arguments, |command| {
            command.args(["--label", label]).env("SUDO_UID", "1234").env("SUDO_GID", "5678");
        });
        let run = run.exits(0);
        assert_owned(&run.results_folder());
        if out.is_empty() {
            assert!(run.results_folder().to_str().unwrap().ends_with("-a-b-c"));
            assert_eq!(run.results()["label"], label);
        }
    }
}

fn doctor_probes_every_datapath() {
    let findings =
        |doctor: Hopbench| -> Value { serde_json::from_str(&doctor.exits(0).output()).unwrap() };
    let whole = findings(Hopbench::start("doctor --json"));
    let of = |findings: &Value, name: &str| {
        items(&findings["datapaths"]).iter().find(|d| d["name"] == name).unwrap().clone()
    };
    assert_eq!(DATAPATHS.map(|name| of(&whole, name)["ok"] == true), [true; DATAPATHS.len()]);
    let kernel = of(&whole, "ovs-kernel");
    assert!(
        kernel["ok"] == true || kernel["reason"] == "this kernel has no openvswitch module",
        "{kernel}"
    );
    let zero_copy = items(&whole["checks"]).iter().find(|check| check["name"] == "zero-copy");
    assert_eq!(zero_copy.unwrap()["ok"], false);

    let without_ovs = Programs::only(&["ip", "bridge", "ethtool"]);
    let lacking = findings(Hopbench::start_among(&without_ovs, "doctor --json"));
    assert_eq!(of(&lacking, "xdp")["ok"], true);
    assert_eq!(of(&lacking, "ovs-afxdp")["remedy"], "sudo apt-get install openvswitch-switch");
}

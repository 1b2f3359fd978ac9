//! Labs that are up at once and take turns, and what their comparisons decide.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use hopbench_host::cpus::Pinned;
use hopbench_model::cpus::CpuId;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

crate::tests![
    cases_take_turns_and_each_keeps_its_exact_ledger,
    a_count_is_sent_exactly_in_slices,
    a_gate_fails_more_work_and_passes_less,
    a_gate_that_runs_out_of_time_or_loses_frames_does_not_pass,
    the_action_s_script_gives_the_verdict_and_a_summary,
    a_program_is_timed_by_itself,
    programs_with_different_verdicts_are_not_compared,
    a_poller_beside_its_receive_thread_has_a_cost_and_no_bound,
    only_one_poller_runs_at_a_time_and_a_kill_leaves_none,
    commands_that_cannot_be_up_together_go_one_after_the_other,
    a_shaper_s_bucket_does_not_fill_between_slices,
    a_stop_costs_a_slice_and_not_a_trial,
    a_neighbour_costs_slices_and_is_never_a_regression,
    idle_cpus_are_kept_awake_unless_asked,
    transactions_and_loops_take_turns_too,
];

fn work(steps: u32) -> Compiled {
    Compiled::with("bench/work.bpf.c", &format!("-DWORK={steps}"))
}

fn comparison<'a>(results: &'a Value, metric: &str) -> &'a Value {
    items(&results["comparisons"])
        .iter()
        .find(|own| own["metric"] == metric)
        .unwrap_or_else(|| panic!("no {metric}"))
}

fn cases_take_turns_and_each_keeps_its_exact_ledger() {
    let run =
        Hopbench::start("run --datapath bridge,route,xdp --duration 100ms --need 2Mpps").exits(0);
    let (results, cases) = (run.results(), run.cases());
    for trial in cases.iter().map(result_trial) {
        assert_ledger_closes(&trial["ledger"]);
        assert!(number(&trial["slices"]["kept"]) > 1.0, "{trial}");
        // Each lab has only its own receive thread, though all ran on one CPU.
        assert_eq!(trial["cpu"]["threads"].to_string().matches("napi/").count(), 1, "{trial}");
    }
    let costs: Vec<&Value> = cases.iter().filter(|case| case["case"]["test"] == "cost").collect();
    for case in &costs {
        assert_eq!(result_trial(case)["ledger"]["offered"], 10_000);
        assert!(median(case, "own_ns_per_packet") < median(case, "cpu_ns_per_packet"), "{case}");
    }
    let floors: Vec<f64> = costs.iter().map(|case| median(case, "floor_ns_per_packet")).collect();
    assert!(floors[0] == floors[1] && floors[1] != floors[2], "{floors:?}");
    for metric in ["cpu_ns_per_packet", "capacity_pps", "latency_p50_ns"] {
        let all: Vec<&Value> =
            items(&results["comparisons"]).iter().filter(|own| own["metric"] == metric).collect();
        assert!(all.len() == 3 && all.iter().any(|own| own["paired"] == true), "{metric}: {all:?}");
    }
    let output = run.output();
    assert!(output.trim_start().starts_with("Answer\n  - Port to port, cheapest: "), "{output}");
    assert!(output.contains("Cores for 2.00 Mpps: "), "{output}");
}

fn a_count_is_sent_exactly_in_slices() {
    for case in passing(4, "--datapath bridge,xdp --test cost,max --count 60001") {
        let trial = result_trial(&case);
        assert_ledger_closes(&trial["ledger"]);
        assert!(
            trial["ledger"]["offered"] == 60_001 && trial["slices"]["run_again"] == 0,
            "{trial}"
        );
    }
}

fn gate(objects: [&str; 2], flags: &str, status: i32) -> Hopbench {
    Hopbench::start(&format!("run --xdp-object {} {flags}", objects.join(","))).exits(status)
}

fn a_gate_fails_more_work_and_passes_less() {
    let (light, heavy) = (work(0), work(2000));
    let flags = "--test cost --duration 100ms --gate 10%";
    let failed = gate([&light.path(), &heavy.path()], flags, 1);
    let results = failed.results();
    let cost = comparison(&results, "cpu_ns_per_packet");
    assert_eq!([&cost["case"], &cost["against"]], [1, 0]);
    assert!(cost["verdict"] == "more" && number(&cost["ratio"]["low"]) > 1.1, "{cost}");
    assert!(
        results["gate"]["outcome"] == "worse" && items(&results["twins"]).len() == 1,
        "{}",
        results["gate"]
    );
    assert!(failed.output().contains("so it is worse by more than 10%"), "{}", failed.output());
    gate([&heavy.path(), &light.path()], flags, 0);
}

fn the_action_s_script_gives_the_verdict_and_a_summary() {
    let (light, heavy) = (work(200), work(2000));
    for (new, status, verdict, summary) in [
        (heavy.path(), 1, "failed", "worse by more than 10"),
        ("absent.o".into(), 2, "error", "measured nothing"),
    ] {
        let step = Hopbench::start_with(
            concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/gate"),
            "",
            |command| {
                command.envs([("GATE_OLD", light.path()), ("GATE_NEW", new)]).envs([
                    ("GATE_KIND", "xdp-object"),
                    ("GATE_MARGIN", "10%"),
                    ("GATE_TEST", "program"),
                    ("GATE_FLAGS", "--label 'two $(words)'"),
                    ("GATE_HOPBENCH", BINARY),
                    ("RUNNER_TEMP", "."),
                    ("GITHUB_OUTPUT", "output"),
                    ("GITHUB_STEP_SUMMARY", "summary"),
                ]);
            },
        )
        .exits(status);
        let read = |name: &str| fs::read_to_string(step.folder.path().join(name)).unwrap();
        assert!(read("output").starts_with(&format!("verdict={verdict}\n")), "{}", read("output"));
        assert!(read("summary").contains(summary), "{}", read("summary"));
        assert_eq!(read("summary").contains("words"), status == 1);
    }
}

fn a_gate_that_runs_out_of_time_or_loses_frames_does_not_pass() {
    let (one, faulty) = (work(0), Compiled::of("tests/lab/programs/faulty.bpf.c"));
    let hurried =
        gate([&one.path(), "builtin"], "--test cost --duration 50ms --gate 3% --budget 10ms", 4);
    assert!(hurried.output().contains("give a longer --budget"), "{}", hurried.output());
    let dropping = format!("{}:filter", faulty.path());
    let lossy = gate([&one.path(), &dropping], "--test cost --duration 50ms --gate 50%", 1);
    assert!(
        lossy.output().contains("loses frames, and its baseline does not"),
        "{}",
        lossy.output()
    );
}

fn a_program_is_timed_by_itself() {
    let (light, heavy) = (work(200), work(2000));
    let run = gate([&light.path(), &heavy.path()], "--test program --flows l3:1000 --gate 10%", 1);
    let ratio = number(&comparison(&run.results(), "program_ns_per_packet")["ratio"]["median"]);
    assert!((5.0..20.0).contains(&ratio), "{ratio}");
    let builtin = &passing(1, "--datapath xdp --test program --count 1000")[0];
    assert_eq!(
        result_trial(builtin)["program"]["verdicts"],
        serde_json::json!({ "redirect": 1000 })
    );
}

fn programs_with_different_verdicts_are_not_compared() {
    let (forwards, drops) = (work(200), Compiled::of("bench/drop.bpf.c"));
    let run = gate([&forwards.path(), &drops.path()], "--test program --gate 3%", 4);
    assert!(run.output().contains("return different verdicts"), "{}", run.output());
}

fn a_poller_beside_its_receive_thread_has_a_cost_and_no_bound() {
    let library = Compiled::with("bench/burn.c", "-shared -fPIC -DBURN_NS=3000");
    let script = format!("{}.sh", library.path());
    fs::write(
        &script,
        format!("#!/bin/sh\nLD_PRELOAD=$LD_PRELOAD:{} exec dpdk-testpmd \"$@\"\n", library.path()),
    )
    .unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let plain = which::which("dpdk-testpmd").unwrap();
    let cpus = allowed_cpus();
    let flags = format!(
        "--datapath testpmd --wire veth --test cost --rate 50kpps --tester-cpus {} --datapath-cpus {}",
        cpus[0], cpus[1]
    );
    let cases = passing(2, &format!("{flags} --binary {},{script}", plain.display()));
    assert!(
        cases.iter().all(|case| case["metrics"]["cpu_ns_per_packet"]["bound"].is_null()),
        "{cases:?}"
    );
    let burnt = median(&cases[1], "cpu_ns_per_packet") - median(&cases[0], "cpu_ns_per_packet");
    assert!((2000.0..4000.0).contains(&burnt), "{burnt}");
}

fn only_one_poller_runs_at_a_time_and_a_kill_leaves_none() {
    let mut run = Hopbench::start(
        "run --datapath testpmd --forwarding io,mac,macswap --test cost --duration 20s",
    );
    run.wait_for_trial("testpmd cost");
    let started = wait_for("two pollers to be frozen", || {
        let all = run.descendants();
        let frozen = all.iter().filter(|process| process.state == 'T');
        assert!(frozen.clone().all(|process| process.comm.contains("testpmd")), "{all:?}");
        (frozen.count() >= 2).then_some(all)
    });
    signal(run.pid(), Signal::KILL);
    run.wait();
    wait_until_gone(&started);
}

fn two_commands(commands: [String; 2], flags: &str) -> Hopbench {
    Hopbench::start_with(BINARY, &format!("run {flags}"), |command| {
        command.args(commands.iter().flat_map(|own| ["--command", own]));
    })
}

fn commands_that_cannot_be_up_together_go_one_after_the_other() {
    let forward = Compiled::of("examples/forward.c");
    let command = |name| {
        format!(
            "flock --nonblock {0}.lock {0} $HOPBENCH_PORT0 $HOPBENCH_PORT1 # {name}",
            forward.path()
        )
    };
    let run = two_commands(["a", "b"].map(command), "--test latency --duration 50ms").exits(0);
    assert_eq!(comparison(&run.results(), "latency_p50_ns")["paired"], false);
    assert!(run.output().contains("ran in whole trials"), "{}", run.output());
}

/// The bucket holds 25 ms of its rate, so slices of 40 ms would pass all of a flood of 149 kpps.
fn a_shaper_s_bucket_does_not_fill_between_slices() {
    let shaped = |name| {
        format!(
            "{}; tc qdisc add dev $HOPBENCH_PORT1 root tbf rate 48mbit burst 150k limit 30k # {name}",
            crate::checks::BRIDGE
        )
    };
    for case in two_commands(["a", "b"].map(shaped), "--test max --repeat 1 --link-speed 100Mbps")
        .exits(0)
        .cases()
    {
        assert!((90e3..112e3).contains(&median(&case, "pps")), "{}", case["metrics"]);
    }
}

fn a_stop_costs_a_slice_and_not_a_trial() {
    let run = Hopbench::start("run --datapath bridge,xdp --test latency --duration 2s --repeat 1");
    run.wait_for_trial("bridge, xdp latency");
    for _ in 0..3 {
        signal(run.pid(), Signal::STOP);
        std::thread::sleep(Duration::from_millis(300));
        signal(run.pid(), Signal::CONT);
        std::thread::sleep(Duration::from_millis(100));
    }
    let cases = run.exits(0).cases();
    let trials = || cases.iter().flat_map(|case| items(&case["trials"]));
    assert!(
        trials().all(|trial| number(&trial["tester"]["longest_pause_ns"]) < 300e6),
        "{cases:?}"
    );
    assert!(trials().any(|trial| number(&trial["slices"]["run_again"]) > 0.0), "{cases:?}");
}

/// The receive thread has priority over the neighbour, and so never waits for it.
fn a_neighbour_costs_slices_and_is_never_a_regression() {
    let beside = |rest: Duration, flags: &str| {
        let cpus = allowed_cpus();
        let mut run = Hopbench::start(&format!(
            "run --datapath bridge,xdp --test cost --rate 20kpps --tester-cpus {} --datapath-cpus {} {flags}",
            cpus[0], cpus[1]
        ));
        let _pinned = Pinned::to(CpuId(cpus[1])).unwrap();
        wait_for("its end", || {
            let began = Instant::now();
            while began.elapsed() < Duration::from_millis(150) {}
            std::thread::sleep(rest);
            run.output().contains("Results:").then_some(())
        });
        run.wait();
        run
    };
    let cases = beside(Duration::from_millis(600), "--repeat 1 --duration 1s").exits(0).cases();
    for trial in cases.iter().map(result_trial) {
        assert!(number(&trial["slices"]["run_again"]) > 10.0, "{trial}");
    }
    let output = beside(Duration::ZERO, "--gate 3% --duration 200ms").exits(4).output();
    assert!(output.contains("the machine check still failed"), "{output}");
}

fn idle_cpus_are_kept_awake_unless_asked() {
    for (flags, idle, spinners) in [("", "awake", 1), ("--cpu-idle sleep", "sleep", 0)] {
        let run = Hopbench::start(&format!(
            "run --datapath bridge --test latency --duration 2s --repeat 1 {flags}"
        ));
        run.wait_for_trial("bridge latency");
        let is_idle_class =
            |process: &&procfs::process::Stat| process.policy == Some(libc::SCHED_IDLE as u32);
        assert_eq!(run.descendants().iter().filter(is_idle_class).count(), spinners);
        assert_eq!(run.exits(0).cases()[0]["observed"]["cpu_idle"], idle);
    }
}

fn transactions_and_loops_take_turns_too() {
    let flags = [
        "--datapath bridge,xdp --test tcp-rr",
        "--datapath testpmd --topology loop --forwarding io,mac",
    ];
    for cases in flags.map(|flags| passing(2, &format!("{flags} --duration 200ms"))) {
        assert!(
            cases.iter().all(|case| number(&case["trials"][0]["slices"]["kept"]) > 1.0),
            "{cases:?}"
        );
        assert_eq!(
            cases[0]["trials"][0]["slices"]["round"],
            cases[1]["trials"][0]["slices"]["round"]
        );
    }
}

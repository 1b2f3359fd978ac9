//! All the CPU time is accounted for.

use super::*;

crate::tests![
    a_cpumap_stage_is_counted_wherever_it_runs,
    a_pmd_is_not_charged_for_its_sleep,
    work_in_a_timer_is_left_over_and_ranks_nothing,
    work_that_rps_passes_on_ranks_nothing
];

fn a_cpumap_stage_is_counted_wherever_it_runs() {
    let [loader, object] = ["cpumap.c", "cpumap.bpf.c"]
        .map(|name| Compiled::of(&format!("tests/lab/programs/{name}")));
    let steer = format!("{} {} steer", loader.path(), object.path());
    let case = &Hopbench::start_command(&steer, "--test cost --rate 50kpps").exits(0).cases()[0];
    let cpu = &result_trial(case)["cpu"];
    let busy_ns = |thread: &Value| number(&thread["busy_ns"]);
    let stage = items(&cpu["threads"])
        .iter()
        .find(|thread| thread["name"].as_str().unwrap().starts_with("cpumap/"));
    assert!(stage.is_some_and(|stage| busy_ns(stage) > 0.0), "{cpu}");
    assert_eq!(items(&cpu["threads"]).iter().map(busy_ns).sum::<f64>(), number(&cpu["busy_ns"]));

    let [tester, datapath] = [allowed_cpus()[0], allowed_cpus()[1]];
    let flags =
        format!("--test cost --rate 20kpps --tester-cpus {tester} --datapath-cpus {datapath}");
    let run = Hopbench::start_command(&format!("HOPBENCH_CPUS={tester} {steer}"), &flags).exits(0);
    assert_says(&run, &format!("ran on CPU {tester}, which it was not given"));
}

/// A cycle takes the same time whether or not the PMD sleeps between its polls. With a count no slice is set aside, so
/// the time and the cycles are those of the same frames.
fn a_pmd_is_not_charged_for_its_sleep() {
    let flags = "--datapath ovs-dpdk --test cost --count 50000 --other-config pmd-maxsleep=0,500";
    let cases = passing(2, flags);
    let [awake, sleeping] = [0, 1].map(|nth| {
        let trial = result_trial(&cases[nth]);
        let pmd =
            items(&trial["cpu"]["threads"]).iter().find(|thread| thread["polls"] == true).unwrap();
        number(&pmd["busy_ns"]) / number(&trial["ovs"]["pmds"][0]["busy_cycles"])
    });
    assert!((sleeping / awake - 1.0).abs() < 0.02, "{awake} and {sleeping} ns a cycle");
}

fn work_in_a_timer_is_left_over_and_ranks_nothing() {
    // The bucket holds one frame, so a timer sends each. Timers that came closer than their own length would keep the
    // receive thread from ending, and be counted in its time.
    let script = format!(
        "{BRIDGE}\ntc qdisc add dev $HOPBENCH_PORT1 root tbf rate 5mbit burst 100 limit 1mb"
    );
    let run = Hopbench::start_command(&script, "--test cost --rate 8kpps").exits(0);
    assert!(has_fault(&run.cases()[0], "time-left-over"), "{}", run.output());
    assert_says(&run, "cannot be ranked");
}

fn work_that_rps_passes_on_ranks_nothing() {
    let [tester, datapath] = [allowed_cpus()[0], allowed_cpus()[1]];
    let script = format!(
        "{BRIDGE}\necho {:x} > /sys/class/net/$HOPBENCH_PORT0/queues/rx-0/rps_cpus",
        1u32 << tester
    );
    let flags =
        format!("--test cost --rate 20kpps --tester-cpus {tester} --datapath-cpus {datapath}");
    assert_says(
        &Hopbench::start_command(&script, &flags).exits(0),
        &format!("RPS passes the datapath's work to CPU {tester}"),
    );
}

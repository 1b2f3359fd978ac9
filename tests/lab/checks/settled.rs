//! The datapath had settled.

use super::*;

crate::tests![
    a_command_s_last_rule_is_in_force,
    a_trial_in_which_a_process_ends_is_run_again,
    a_command_that_keeps_starting_programs_fails,
    the_caches_are_warm
];

fn a_command_s_last_rule_is_in_force() {
    let table = "nft 'add table netdev t; add chain netdev t c { type filter hook ingress device '$HOPBENCH_PORT0' priority 0; }'";
    let last = "nft add rule netdev t c udp dport 2 drop";
    for meanwhile in [
        "for port in $(seq 1000 1300); do nft add rule netdev t c udp dport $port drop; done",
        "sleep 2",
        // One process, which starts no other.
        "awk 'BEGIN { while (turns++ < 3e7) ; }'",
    ] {
        let script = format!("{BRIDGE}\n{table}\n{meanwhile}\n{last}");
        let run =
            Hopbench::start_command(&script, "--test verify --count 1000 --vary dst-port=1..4")
                .exits(1);
        assert_says(&run, "of 1000 frames: 250 lost");
    }
}

fn a_trial_in_which_a_process_ends_is_run_again() {
    let run = Hopbench::start_command(
        &format!("{BRIDGE}\nsleep 100 & sleep 200"),
        "--test latency --duration 3s",
    );
    run.wait_for_trial("command latency");
    signal(run.wait_for_descendant("sleep").pid, rustix::process::Signal::TERM);
    let case = &run.exits(0).cases()[0];
    assert!(was_run_again(case, "processes-changed"), "{case}");
}

fn a_command_that_keeps_starting_programs_fails() {
    // Each child is too brief to be seen, and the shell waits in between without one.
    let script = "mkfifo /run/never; exec 3<>/run/never; for turn in $(seq 200); do read -t 0.7 -u 3; /bin/true; done";
    let run =
        Hopbench::start_command(&format!("{BRIDGE}\nexec bash -c '{script}'"), "--test latency")
            .exits(1);
    assert_says(&run, "the settled check still failed after 4 tries");
}

fn the_caches_are_warm() {
    let flags = "--datapath ovs-dpdk --rules l3 --flows l3:10000 --test cost --rate 50kpps,100kpps";
    for case in passing(2, flags) {
        let trial = result_trial(&case);
        assert!(
            number(&trial["ovs"]["hits"]["emc"]) > 0.2 * number(&trial["ledger"]["received"]),
            "{}",
            trial["ovs"]
        );
    }
}

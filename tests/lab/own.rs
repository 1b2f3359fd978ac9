//! The user's own datapath: the docs' examples, and programs whose faults are known.

use crate::support::*;

crate::tests![
    the_example_program_is_measured,
    the_example_xdp_object_is_measured,
    a_command_may_set_the_kernel_up_and_end,
    a_command_on_the_virtio_wire_that_spins_is_charged_all_its_time,
    a_known_loss_is_counted_exactly,
    a_command_s_whole_tree_is_counted_and_ends_with_the_lab,
    a_command_that_fails_shows_what_it_said,
];

fn the_example_program_is_measured() {
    let program = Compiled::of("examples/forward.c");
    let command = format!("{} $HOPBENCH_PORT0 $HOPBENCH_PORT1", program.path());
    let run = Hopbench::start_command(&command, "--test verify,cost,tcp-rr --count 2000").exits(0);
    let cases = run.cases();
    assert_eq!((cases.len(), median(&cases[0], "verified_frames")), (3, 2000.0));
    let cpu = &result_trial(&cases[1])["cpu"];
    assert!(
        cpu["poller_counted"].is_null() && cpu["threads"].to_string().contains("\"program\""),
        "{cpu}"
    );
    assert!(median(&cases[1], "memory_bytes") > 100e3);
}

fn the_example_xdp_object_is_measured() {
    let object = Compiled::of("examples/forward.bpf.c");
    let flags = "--test verify --count 5000 --direction both --xdp-mode native,generic --repeat 1";
    let run =
        Hopbench::start(&format!("run --xdp-object {},builtin {flags}", object.path())).exits(0);
    let cases = run.cases();
    assert_eq!(cases[0]["case"]["xdp_object"], format!("{}:forward", object.path()));
    assert_eq!(
        cases.iter().map(|case| median(case, "verified_frames")).collect::<Vec<_>>(),
        [5000.0; 4]
    );

    // This one drops every frame, so it cannot have been hopbench's own that ran.
    let object = Compiled::of("bench/drop.bpf.c");
    let run =
        Hopbench::start(&format!("run --xdp-object {} --test verify", object.path())).exits(1);
    assert!(run.output().contains("8 were dropped at port0.xdp_drop"), "{}", run.output());
}

fn a_command_may_set_the_kernel_up_and_end() {
    let script = "ip link add br0 up type bridge mcast_snooping 0
        for port in $HOPBENCH_PORT0 $HOPBENCH_PORT1; do ip link set $port master br0; done";
    let run = Hopbench::start_command(script, "--test verify --count 5000").exits(0);
    assert_eq!(median(&run.cases()[0], "verified_frames"), 5000.0);
}

fn a_command_on_the_virtio_wire_that_spins_is_charged_all_its_time() {
    let script = "dpdk-testpmd --lcores \"(0,1)@($HOPBENCH_CPUS)\" --no-huge -m 256 --no-pci --no-shconf \
        --vdev net_vhost0,iface=$HOPBENCH_PORT0 --vdev net_vhost1,iface=$HOPBENCH_PORT1 \
        -- --total-num-mbufs=8192 --stats-period 100";
    let cases = Hopbench::start_command(script, "--wire virtio --test verify,cost --count 20k")
        .exits(0)
        .cases();
    assert_eq!(median(&cases[0], "verified_frames"), 20_000.0);
    assert!(has_warning(&cases[1], "poller-not-counted"), "{}", cases[1]);
    assert_eq!(cases[1]["metrics"]["cpu_ns_per_packet"]["bound"], "at-most");
}

fn a_known_loss_is_counted_exactly() {
    let known = Compiled::of("bench/known.c");
    let command = format!("{} drop-every 100", known.path());
    let run = Hopbench::start_command(&command, "--test verify --count 30k").exits(1);
    // How many frames the traced trial has depends on the machine's speed.
    let reason = run.cases()[0]["reason"].as_str().unwrap().to_owned();
    assert!(reason.starts_with("of 30000 frames: 300 lost. A traced trial of"), "{reason}");
    assert!(reason.contains("where the kernel saw no drop"), "{reason}");
}

fn a_command_s_whole_tree_is_counted_and_ends_with_the_lab() {
    let known = Compiled::of("bench/known.c");
    // The forwarder becomes an orphan. Beside it, a child holds 50 MB.
    let script = format!("(setsid {} &)\ndd if=/dev/zero bs=50M count=1 | sleep 60", known.path());
    let run = Hopbench::start_command(&script, "--test cost --rate 5kpps --duration 2s");
    let orphan = run.wait_for_descendant("program").pid;
    let case = &run.exits(0).cases()[0];
    let threads = result_trial(case)["cpu"]["threads"].to_string();
    assert!(threads.contains("\"program\""), "{threads}");
    assert!(median(case, "memory_bytes") > 50e6);
    assert!(processes().iter().all(|process| process.pid != orphan));
}

fn a_command_that_fails_shows_what_it_said() {
    for flags in ["--wire veth --test cost", "--wire virtio --test cost", "--test tcp-rr"] {
        let run = Hopbench::start_command("echo no such option >&2; exit 7", flags).exits(1);
        let output = run.output();
        assert!(
            output.contains("command died (exit status: 7)") && output.contains("no such option"),
            "{output}"
        );
    }
}

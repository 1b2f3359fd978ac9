//! Users' programs as they really are: they drop, return, pass and encapsulate, and need their maps filled.

use crate::support::*;

crate::tests![
    a_drop_that_was_meant_is_work_done,
    shares_are_held_to_what_was_expected,
    a_balancer_returns_its_frames_in_a_tunnel,
    what_libbpf_loads_is_measured,
    a_tc_object_filters_and_tags,
    objects_reach_guests,
    debian_s_xdp_filter_is_measured,
    the_stack_s_own_drops_are_no_filter,
];

const VERIFY: &str = "--test verify --count 2000";

fn real() -> Compiled {
    Compiled::of("tests/lab/programs/real.bpf.c")
}

fn a_drop_that_was_meant_is_work_done() {
    let object = Compiled::of("bench/drop.bpf.c");
    let flags = "--expect drop --xdp-mode native,generic --test cost,max --duration 100ms";
    for case in closing(4, &format!("--xdp-object {} {flags}", object.path())) {
        let place = if case["case"]["xdp_mode"] == "native" {
            "port0.xdp_drop"
        } else {
            "datapath.filtered"
        };
        let ledger = ledger(&case);
        assert!(
            ledger["meant"] == ledger["sent"] && ledger["drops"][place] == ledger["sent"],
            "{ledger}"
        );
        assert!(median(&case, "pps") > 0.0 && !has_fault(&case, "own-drops"));
    }
}

fn shares_are_held_to_what_was_expected() {
    let object = real();
    // Of four sources, one gets XDP_DROP and one XDP_TX.
    let fill = "for pair in '1 0 0 0 value 1' '2 0 0 0 value 3'; do bpftool map update pinned $HOPBENCH_MAPS/verdicts key $pair; done";
    let run = |expect: &str| {
        Hopbench::start_set_up(
            fill,
            &format!(
                "--xdp-object {}:by_map --flows l3:4 {VERIFY} --expect {expect}",
                object.path()
            ),
        )
    };
    let case = &run("forward:50%+return:25%+drop:25%").exits(0).cases()[0];
    let [offered, refused, returned, meant] =
        ["offered", "refused", "returned", "meant"].map(|name| number(&ledger(case)[name]));
    assert!(
        offered == 2000.0
            && (500.0 - refused..=500.0).contains(&returned)
            && (500.0 - refused..=500.0).contains(&meant)
    );
    assert_ledger_closes(ledger(case));
    for (expect, reason) in [
        ("return:25%+drop:75%", "frames were forwarded"),
        ("forward:50%+return:10%+drop:40%", "frames were returned"),
    ] {
        let output = run(expect).exits(1).output();
        assert!(output.contains(reason), "{output}");
    }
}

fn a_balancer_returns_its_frames_in_a_tunnel() {
    let object = real();
    let flags =
        format!("--xdp-object {}:balance --flows l3:100 --size imix --mtu 1520", object.path());
    for case in
        closing(3, &format!("{flags} --expect return --test verify,latency,max --duration 100ms"))
    {
        assert_eq!(ledger(&case)["returned"], ledger(&case)["received"]);
    }
    let output = Hopbench::start(&format!("run {flags} {VERIFY}")).exits(1).output();
    assert!(output.contains("verdict tx") && output.contains("--expect"), "{output}");
}

fn what_libbpf_loads_is_measured() {
    let (object, flags) = (real(), format!("{VERIFY} --xdp-object"));
    closing(1, &format!("{flags} {}:calls", object.path()));
    let routed = closing(
        1,
        &format!(
            "{flags} {}:router --rules l3 --vary dst-ip=198.19.1.0/24 --direction both",
            object.path()
        ),
    );
    assert!(!has_warning(&routed[0], "passed-to-stack"));
}

fn a_tc_object_filters_and_tags() {
    let object = real();
    let flags = format!(
        "--tc-object {}:filter --flows l3:2 --expect forward:50%+drop:50% --rules port,l3",
        object.path()
    );
    for case in closing(4, &format!("{flags} --test verify,cost --duration 100ms")) {
        assert_eq!(ledger(&case)["meant"], ledger(&case)["drops"]["datapath.filtered"]);
    }
    closing(1, &format!("--tc-object {}:tag_twice {VERIFY}", object.path()));
}

fn objects_reach_guests() {
    let (example, object) = (Compiled::of("examples/forward.bpf.c"), real());
    closing(2, &format!("--xdp-object {} --topology pv,pvp {VERIFY}", example.path()));
    closing(
        1,
        &format!("--xdp-object {}:balance --topology pv --expect return {VERIFY}", object.path()),
    );
    let flags = "--flows l3:2 --expect forward:50%+drop:50% --topology pv,pvp";
    closing(2, &format!("--tc-object {}:filter {flags} {VERIFY}", object.path()));
}

fn debian_s_xdp_filter_is_measured() {
    let script = "xdp-filter load --features udp $HOPBENCH_PORT0 && xdp-filter port 2";
    let flags = "--datapath bridge --vary dst-port=1..4 --expect forward:75%+drop:25% --test cost --duration 100ms";
    let case = &Hopbench::start_set_up(script, flags).exits(0).cases()[0];
    assert_ledger_closes(ledger(case));
    assert!(
        ledger(case)["meant"] == ledger(case)["drops"]["port0.xdp_drop"]
            && case["observed"]["xdp_mode"] == "native",
        "{case}"
    );
}

fn the_stack_s_own_drops_are_no_filter() {
    let output =
        Hopbench::start_command("true", &format!("--expect drop {VERIFY}")).exits(1).output();
    assert!(output.contains("no program or rule drops the frames"), "{output}");
}

//! `--profile`, `--capture`, and the causes of loss.

use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::support::*;

crate::tests![
    every_datapath_has_a_profile_whose_parts_add_up,
    a_command_s_functions_are_named_and_stay_text,
    a_failed_gate_names_the_function_that_grew,
    a_host_that_forbids_profiling_keeps_its_figures,
    the_kernel_s_drops_are_named_and_counted,
    xdp_s_verdicts_are_counted_by_kind,
    a_frame_that_never_arrives_is_followed,
    a_capture_has_what_entered_and_what_left,
];

fn share(case: &Value, function: &str) -> f64 {
    let found = items(&case["profile"]["functions"]).iter().find(|own| own["name"] == function);
    found.map_or(0.0, |own| number(&own["share"]))
}

fn traced(case: &Value) -> &Value {
    items(&case["trials"]).iter().rfind(|trial| trial["trace"].is_object()).unwrap()
}

fn file_of(run: &Hopbench, case: &Value, name: &str) -> std::path::PathBuf {
    run.results_folder().join(case["files"].as_str().unwrap()).join("repeat-1").join(name)
}

fn every_datapath_has_a_profile_whose_parts_add_up() {
    let run = Hopbench::start("run --repeat 1 --profile --test cost --wire veth --duration 100ms")
        .exits(0);
    for case in run.cases() {
        let parts =
            case["profile"]["parts"].as_object().unwrap_or_else(|| panic!("{}", run.output()));
        assert!((parts.values().map(number).sum::<f64>() - 1.0).abs() < 1e-6, "{parts:?}");
        let own = match case["case"]["datapath"].as_str().unwrap() {
            "bridge" => "bridge",
            "route" => "routing",
            "xdp" => "bpf",
            "ovs-afxdp" | "ovs-dpdk" => "ovs",
            _ => "driver",
        };
        assert!(parts.contains_key(own) && !parts.contains_key("conntrack"), "{parts:?}");
        let polls = !result_trial(&case)["cpu"]["poller_counted"].is_null();
        assert_eq!(case["profile"]["idle"].is_number(), polls);
        assert!(result_trial(&case)["trace"].is_null());
        assert!(
            std::fs::read_to_string(file_of(&run, &case, "stacks.folded"))
                .unwrap()
                .contains(";veth_poll")
        );
    }
}

/// Its symbols are in a file apart, as a debug package has them.
fn a_command_s_functions_are_named_and_stay_text() {
    let program = Compiled::with("tests/lab/programs/known_share.c", "-DHEAVY=9000");
    let path = program.path();
    output_of(&format!("objcopy --only-keep-debug {path} {path}.debug"));
    output_of(&format!("objcopy --strip-all --add-gnu-debuglink={path}.debug {path}"));
    let run = || {
        let flags = "--profile --test cost --rate 10kpps --duration 100ms";
        Hopbench::start_command(&format!("{path} $HOPBENCH_PORT0 $HOPBENCH_PORT1"), flags).exits(0)
    };
    let named = run();
    let case = &named.cases()[0];
    assert!(
        share(case, "<script>heavy") > share(case, "light") && share(case, "light") > 0.0,
        "{}",
        case["profile"]
    );
    let page = std::fs::read_to_string(named.results_folder().join("report.html")).unwrap();
    assert!(page.contains("&lt;script&gt;heavy") && !page.contains("<script"));

    std::fs::remove_file(format!("{path}.debug")).unwrap();
    let case = &run().cases()[0];
    assert!(
        has_warning(case, "unnamed-functions") && share(case, "[program]") > 0.0,
        "{}",
        case["profile"]
    );
}

fn a_failed_gate_names_the_function_that_grew() {
    let [old, new] = [500, 3000].map(|steps| {
        Compiled::with("tests/lab/programs/known_share.bpf.c", &format!("-DHEAVY={steps}"))
    });
    let flags = format!(
        "run --profile --test cost --rate 50kpps --gate 20% --xdp-object {},{}",
        old.path(),
        new.path()
    );
    let run = Hopbench::start(&flags).exits(1);
    assert!(run.output().contains("What grew: bpf:heavy by"), "{}", run.output());
    let trial = traced(&run.cases()[1]).clone();
    let program = &trial["trace"]["programs"][0];
    assert_eq!((&program["name"], &program["runs"]), (&"known".into(), &trial["ledger"]["sent"]));
    assert!(
        number(&program["verified_instructions"]) > 3000.0 && number(&program["maps"][0][1]) > 0.0,
        "{program}"
    );
}

fn a_host_that_forbids_profiling_keeps_its_figures() {
    let rule = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut rules = [
        rule(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        rule(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_perf_event_open as u32),
        rule(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        rule(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let forbid = move || {
        let filter = libc::sock_fprog { len: rules.len() as u16, filter: rules.as_mut_ptr() };
        // SAFETY: the filter outlives the call.
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) };
        Ok(())
    };
    // SAFETY: the closure makes one system call and allocates nothing.
    let change = |command: &mut std::process::Command| _ = unsafe { command.pre_exec(forbid) };
    let run = Hopbench::start_with(
        BINARY,
        "run --repeat 1 --profile --test cost --datapath bridge",
        change,
    )
    .exits(0);
    let case = &run.cases()[0];
    assert!(median(case, "cpu_ns_per_packet") > 0.0 && case["profile"].is_null());
    assert!(
        run.output().contains("there is no profile: cannot sample the CPUs"),
        "{}",
        run.output()
    );
}

/// A router that treats the second of every four flows as `fault` says.
fn router(fault: &str) -> String {
    format!(
        "sysctl -qw net.ipv4.ip_forward=1 && ip address add 198.18.255.1/16 dev $HOPBENCH_PORT0 && \
         ip link set $HOPBENCH_PORT0 address 02:00:00:00:00:77 && ip address add 198.19.255.1/24 dev $HOPBENCH_PORT1 && \
         ip neighbour add 198.19.255.2 lladdr 02:00:00:00:00:02 dev $HOPBENCH_PORT1 && \
         for last in 1 2 3 4; do ip route add 198.19.0.$last via 198.19.255.2; done && {fault} && exec sleep infinity"
    )
}

const ROUTED: &str = "--dst-mac 02:00:00:00:00:77 --vary dst-ip=198.19.0.1..198.19.0.4";

fn rule(text: &str) -> String {
    format!("nft 'table ip t {{ chain c {{ type filter hook prerouting priority 0; {text}; }}; }}'")
}

fn the_kernel_s_drops_are_named_and_counted() {
    for (fault, reason) in [
        (rule("ip daddr 198.19.0.2 drop"), "NETFILTER_DROP"),
        ("ip route delete 198.19.0.2".into(), "IP_INNOROUTES"),
        (rule("ip daddr 198.19.0.2 ip ttl set 1"), "IP_INHDR"),
    ] {
        let run = Hopbench::start_command(
            &router(&fault),
            &format!("{ROUTED} --test verify --count 2000"),
        )
        .exits(1);
        let ledger = &traced(&run.cases()[0])["ledger"].clone();
        assert_ledger_closes(ledger);
        let drops: Vec<_> = ledger["drops"].as_object().unwrap().iter().collect();
        assert!(
            matches!(drops[..], [(place, frames)] if place.contains(reason) && frames == 500),
            "{ledger}"
        );
        assert!(run.output().contains(&format!("500 at kernel: {reason}")), "{}", run.output());
    }
}

fn xdp_s_verdicts_are_counted_by_kind() {
    let object = Compiled::of("tests/lab/programs/faulty.bpf.c");
    let flags = format!(
        "--profile --test cost --rate 20kpps --count 2000 --xdp-object {}:verdicts",
        object.path()
    );
    let trial = traced(&passing(1, &flags)[0]).clone();
    assert_eq!(
        trial["trace"]["xdp_verdicts"],
        json!({"redirect": 1250, "drop": 250, "aborted": 250, "pass": 250})
    );
    assert_ledger_closes(&trial["ledger"]);
    let drops = &trial["ledger"]["drops"];
    assert_eq!([&drops["port0.xdp_drop"], &drops["port0.redirect_failed"]], [500, 250]);
    let failed =
        json!(["could not be redirected by XDP on port0: Invalid argument (os error 22)", 250]);
    assert!(items(&trial["trace"]["events"]).contains(&failed), "{trial}");
}

fn a_frame_that_never_arrives_is_followed() {
    let output =
        Hopbench::start_command(&router(&rule("drop")), &format!("{ROUTED} --test verify"))
            .exits(1)
            .output();
    assert!(
        output.contains(
            "it came to the stack on port0, and was dropped on port0 for NETFILTER_DROP in n"
        ),
        "{output}"
    );
}

fn a_capture_has_what_entered_and_what_left() {
    let run = Hopbench::start(
        "run --repeat 2 --test verify --count 500 --datapath route,testpmd --capture 20",
    )
    .exits(0);
    for (case, ttl) in run.cases().iter().zip([63, 64]) {
        let file = file_of(&run, case, "frames.pcapng");
        let fields = output_of(&format!(
            "tshark -r {} -T fields -e frame.interface_name -e ip.ttl",
            file.display()
        ));
        let mut lines: Vec<&str> = fields.lines().collect();
        lines.sort();
        assert_eq!(lines, [["entered\t64"; 20], [&*format!("left\t{ttl}"); 20]].concat());
    }
}

//! Two hosts, through a real sshd.

use std::time::{Duration, Instant};

use crate::hosts::{Dut, assert_unchanged, settings_of, shell};
use crate::pair::in_namespace;
use crate::support::*;

crate::tests![
    a_plan_runs_unchanged_across_two_hosts,
    a_cut_control_link_leaves_the_far_side_clean_and_the_run_resumable,
    a_host_that_cannot_be_used_gets_the_command_that_mends_it,
    the_other_host_needs_no_lasting_root,
];

fn a_plan_runs_unchanged_across_two_hosts() {
    in_namespace(|| {
        let dut = Dut::start();
        let settings = || shell(&settings_of("t0 t1")) + &dut.shell(&settings_of("d0 d1"));
        let before = settings();
        let plan = dut.file(
            "plan.toml",
            "datapath = ['xdp', 'ovs-afxdp']\ntest = ['verify', 'cost']\nflows = 'l3:100'\ncount = 3200\nrepeat = 1\n",
        );
        let run = dut.hopbench(&format!("run {plan} {}", dut.testbed("admin"))).exits(0);
        let (results, cases) = (run.results(), run.cases());
        assert_eq!(cases.len(), 4);
        for case in &cases {
            assert_eq!(
                (&case["status"], &case["case"]["wire"]),
                (&"ok".into(), &"nic".into()),
                "{case}"
            );
            assert_ledger_closes(&result_trial(case)["ledger"]);
        }
        assert_eq!(median(&cases[0], "verified_frames"), 3200.0);
        assert!(median(&cases[1], "cpu_ns_per_packet") > 0.0);
        assert!(items(&result_trial(&cases[1])["loads"]).iter().any(|load| load["on_dut"] == true));
        assert_eq!(results["dut"]["kernel"], results["host"]["kernel"]);
        assert_eq!(results["testbed"]["datapath_ports"][1]["interface"], "d1");
        assert_unchanged(&settings(), &before);

        // A switch that its owner has set up.
        dut.shell(
            "ip link add br0 up type bridge mcast_snooping 0
            for name in d0 d1; do ip link set $name master br0; done",
        );
        let (before, flags) = (settings(), "--datapath external");
        let run = dut.hopbench(&format!("run {plan} {} {flags}", dut.testbed("root"))).exits(0);
        let cases = run.cases();
        assert_eq!(median(&cases[0], "verified_frames"), 3200.0);
        assert_eq!(cases[1]["metrics"]["cpu_ns_per_packet"]["bound"], "at-least");
        assert_unchanged(&settings(), &before);
        assert!(dut.programs().is_empty());
    });
}

fn a_cut_control_link_leaves_the_far_side_clean_and_the_run_resumable() {
    in_namespace(|| {
        let dut = Dut::start();
        let before = [shell(&settings_of("t0 t1")), dut.shell(&settings_of("d0 d1"))];
        let flags =
            "--datapath ovs-afxdp --test latency --count 300 --rate 10kpps,100pps --repeat 1";
        let mut run = dut.hopbench(&format!("run {flags} {}", dut.testbed("root")));
        wait_for("the first case", || {
            (run.errors().contains("latency") && run.cases().len() == 1).then_some(())
        });
        run.wait_for_trial("ovs-afxdp latency");
        let started = dut.programs();
        assert!(started.iter().any(|process| process.comm == "ovs-vswitchd"));

        shell("ip link set control down");
        let cut = Instant::now();
        wait_until_gone(&started);
        assert!(cut.elapsed() < Duration::from_secs(30));
        assert_unchanged(&dut.shell(&settings_of("d0 d1")), &before[1]);
        assert_eq!(dut.shell("ls /run/hopbench/journal"), "");

        assert_eq!(run.wait(), Some(1));
        assert!(run.errors().contains("the connection to root@dut was lost"), "{}", run.errors());
        assert_unchanged(&shell(&settings_of("t0 t1")), &before[0]);
        let kept = run.cases();
        assert_eq!(kept.len(), 1);

        shell("ip link set control up");
        dut.hopbench(&format!("run --resume {}", run.results_folder().display())).exits(0);
        assert_eq!((&run.cases()[0], &run.cases()[1]["status"]), (&kept[0], &"ok".into()));
    });
}

fn a_host_that_cannot_be_used_gets_the_command_that_mends_it() {
    in_namespace(|| {
        let dut = Dut::start();
        dut.shell(
            r#"cat >/run/old <<'END'
#!/bin/sh
echo '{"hopbench": "0.0.1", "protocol": 0, "path": "/run/old", "is_root": true}'
END
            chmod +x /run/old"#,
        );
        for (user, flags, status, words) in [
            (
                "root",
                "--dut-binary /run/none",
                3,
                ["root@dut has no /run/none", "sudo install hopbench.new /run/none"],
            ),
            (
                "root",
                "--dut-binary /run/old",
                3,
                ["has hopbench 0.0.1", "sudo install hopbench.new /run/old"],
            ),
            ("guest", "", 3, ["run it at a terminal", "NOTAFTER="]),
            ("nobody", "", 1, ["cannot log in to nobody@dut", "Permission denied"]),
            ("root", "--datapath-ports d0,control", 2, ["control carries a connection", "--force"]),
            ("root", "--tester-ports t0,control", 2, ["control carries a connection", "--force"]),
        ] {
            let run = dut.hopbench(&format!("run --datapath xdp {} {flags}", dut.testbed(user)));
            let errors =
                run.exits(status).errors().split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(words.iter().all(|word| errors.contains(word)), "{errors}");
        }
    });
}

fn the_other_host_needs_no_lasting_root() {
    in_namespace(|| {
        let dut = Dut::start();
        let run = format!(
            "run --datapath xdp --test verify --count 100 --repeat 2 {}",
            dut.testbed("guest")
        );
        let asked = dut.hopbench_at_terminal(&run, "sesame\n").exits(0);
        assert_eq!(asked.output().matches("password on").count(), 1);
        assert_eq!(items(&asked.cases()[0]["limited_by_repeat"]).len(), 2);
        let kept = format!("grep -r sesame {} || true", asked.results_folder().display());
        assert!(!asked.output().contains("sesame") && shell(&kept).is_empty());
        let wrong = dut.hopbench_at_terminal(&run, "barley\n").exits(3);
        assert!(wrong.output().contains("Sorry, try again"), "{}", wrong.output());

        // With no terminal, it gives a rule that works, until its time has passed.
        let errors = dut.hopbench(&run).exits(3).errors();
        let rule = errors
            .split('"')
            .find(|part| part.contains("NOTAFTER="))
            .unwrap()
            .trim_end_matches('\\');
        let rule = rule.replace('\\', "").replace("$USER", "guest");
        for (rule, status) in [(rule.clone(), 0), (rule.replace("NOTAFTER=20", "NOTAFTER=19"), 3)] {
            dut.file("sudoers", &format!("Defaults !fqdn\n{rule}\n"));
            dut.hopbench(&run).exits(status);
        }
    });
}

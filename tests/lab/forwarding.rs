//! `hopbench forward`, between two veth pairs: out ─ in [forwarder] next ─ far.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::hosts::{assert_unchanged, settings_of, shell};
use crate::pair::{Container, with_pair};
use crate::support::*;

crate::tests![
    two_interfaces_are_joined_and_a_kill_detaches,
    a_table_is_reloaded_without_losing_a_frame,
    an_interface_that_is_made_again_is_taken_in,
    what_would_lose_frames_is_set_right_and_put_back,
    a_peer_in_another_namespace_that_would_break_frames_is_refused,
    af_xdp_has_a_thread_for_each_queue_and_sleeps_when_idle,
];

const ENGINES: [&str; 2] = ["xdp", "af-xdp"];

fn second_pair(options: &str) {
    output_of(&format!("ip link add next up {options} type veth peer name far {options}"));
    output_of("ip link set far up");
    for device in ["out", "in", "next", "far"] {
        output_of(&format!("ethtool -K {device} gro on txvlan off tx off"));
    }
}

fn started(arguments: &str, word: &str) -> Hopbench {
    let program = Hopbench::start(arguments);
    wait_for(word, || {
        ["error", word].iter().any(|word| program.errors().contains(word)).then_some(())
    });
    assert!(!program.errors().contains("error"), "{}", program.errors());
    program
}

fn forward(engine: &str, flags: &str) -> Hopbench {
    started(&format!("forward {engine} in next --json --duration 100s {flags}"), "forwarding:")
}

/// Sends 1000 frames, and gives how many came through intact.
fn carried(frames: &str) -> Value {
    let recv = started("recv far --json --verify --count 1000 --mode packet", "listening");
    Hopbench::start(&format!("send out --count 1000 --rate 20kpps --verify {frames}")).exits(0);
    recv.exits(0).summary()["ledger"]["received"].clone()
}

/// The counts of `in` and `next`.
fn stop(forwarder: Hopbench) -> [Value; 2] {
    signal(forwarder.pid(), Signal::TERM);
    let summary = forwarder.exits(0).summary();
    [0, 1].map(|nth| summary["ports"][nth].clone())
}

fn two_interfaces_are_joined_and_a_kill_detaches() {
    with_pair("", || {
        second_pair("");
        let before = output_of("ip -details link show");
        for (engine, flags) in
            ENGINES.into_iter().flat_map(|e| [(e, ""), (e, "--xdp-mode generic")])
        {
            let mut first = forward(engine, flags);
            let attached = output_of("ip link show in");
            for other in ["xdp", "af-xdp --xdp-mode generic"] {
                let second =
                    Hopbench::start(&format!("forward {other} in next --duration 1s")).exits(1);
                assert!(
                    second.errors().contains("in already has an XDP program"),
                    "{}",
                    second.errors()
                );
            }
            assert_eq!(output_of("ip link show in"), attached);
            assert_eq!(
                carried("--dst-mac ff:ff:ff:ff:ff:ff --size imix"),
                1000,
                "{engine} {flags}"
            );

            signal(first.pid(), Signal::USR1);
            wait_for("the counts", || first.output().contains('\n').then_some(()));
            let ports = &first.summary()["ports"];
            assert_eq!(
                [&ports[0]["received"], &ports[0]["forwarded"], &ports[1]["sent"]],
                [1000; 3]
            );
            signal(first.pid(), Signal::KILL);
            first.wait();
            wait_for("the detach", || (output_of("ip -details link show") == before).then_some(()));
        }
    });
}

fn a_table_is_reloaded_without_losing_a_frame() {
    with_pair("", || {
        second_pair("");
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |extra: u32, port: &str| {
            let entry = |nth| {
                format!(
                    "[[mac]]\naddress = '02:01:00:00:{:02x}:{:02x}'\nport = '{port}'\n",
                    nth >> 8,
                    nth & 255
                )
            };
            fs::write(file.path(), (0..=extra).map(entry).collect::<String>()).unwrap();
        };
        for engine in ENGINES {
            write(0, "next");
            let forwarder = forward(engine, &format!("--table {}", file.path().display()));
            Hopbench::start("send out --count 300 --rate 20kpps --dst-mac 02:01:00:00:00:09")
                .exits(0);

            let recv = started("recv far --json --verify --count 30k --mode packet", "listening");
            let send = Hopbench::start("send out --count 30k --rate 10kpps --verify");
            for (nth, port) in (1..).zip(["next", "next", "nxet", "next", "next"]) {
                write(1000 * nth, port);
                signal(forwarder.pid(), Signal::HUP);
                let answers = || {
                    ["reloaded", "stays"]
                        .map(|word| forwarder.errors().matches(word).count() as u32)
                };
                wait_for("the reload", || (answers().iter().sum::<u32>() == nth).then_some(()));
            }
            send.exits(0);
            assert_eq!(recv.exits(0).summary()["ledger"]["received"], 30_000, "{engine}");
            let errors = forwarder.errors();
            assert!(
                errors.contains(":3:8")
                    && errors.contains("Did you mean `next`?")
                    && errors.contains("5001 entries"),
                "{errors}"
            );

            assert_eq!(carried("--dst-mac 02:01:00:00:00:09"), 1000, "{engine}");
            let [ingress, egress] = stop(forwarder);
            assert_eq!(
                [&ingress["received"], &ingress["passed"], &egress["sent"]],
                [31_300, 300, 31_000],
                "{engine}"
            );
        }
    });
}

fn an_interface_that_is_made_again_is_taken_in() {
    with_pair("", || {
        second_pair("");
        for engine in ENGINES {
            let forwarder = forward(engine, "");
            assert_eq!(carried(""), 1000);
            output_of("ip link delete next");
            second_pair("");
            wait_for("the change", || {
                forwarder.errors().contains("next has changed").then_some(())
            });
            assert_eq!(carried(""), 1000);
            assert_eq!(stop(forwarder)[0]["forwarded"], 2000, "{engine}");
        }
    });
}

fn a_peer_in_another_namespace_that_would_break_frames_is_refused() {
    with_pair("", || {
        let container = Container::start();
        output_of(&format!(
            "ip link add next up type veth peer name far netns {}",
            container.pid()
        ));
        container.enter(|| output_of("ip link set far up"));
        let refusal = || Hopbench::start("forward xdp in next --duration 1s").exits(3).errors();
        let errors = refusal();
        assert!(errors.contains("unfinished checksums"), "{errors}");
        output_of(errors.split_once("help: sudo ").unwrap().1);
        stop(forward("xdp", ""));

        // The namespace lives on with neither a name nor a process.
        let _held = std::fs::File::open(format!("/proc/{}/ns/net", container.pid())).unwrap();
        drop(container);
        assert!(refusal().contains("cannot see the peer of next"));
        output_of("ethtool -K out gro on");
        stop(forward("xdp", "--keep-offloads"));
    });
}

fn what_would_lose_frames_is_set_right_and_put_back() {
    with_pair("", || {
        // All four have a veth's defaults.
        output_of("ip link add next up type veth peer name far");
        output_of("ip link set far up");
        let settings = || shell(&settings_of("out in next far"));
        let before = settings();
        let forwarder = forward("xdp", "");
        assert_eq!(carried("--vlan 7"), 1000);
        assert!(output_of("ethtool -k out").contains("tx-checksumming: off"));
        stop(forwarder);
        assert_unchanged(&settings(), &before);

        let forwarder = forward("xdp", "");
        let started = forwarder.descendants();
        signal(forwarder.pid(), Signal::KILL);
        wait_until_gone(&started);
        drop(forwarder);
        assert_unchanged(&settings(), &before);

        // What is changed behind its back is counted.
        let forwarder = forward("xdp", "");
        output_of("ethtool -K far gro off");
        Hopbench::start("send out --count 500 --rate 20kpps").exits(0);
        let [ingress, egress] = stop(forwarder);
        assert_eq!(
            [&ingress["forwarded"], &egress["send_drops"]["redirect_failed"], &egress["sent"]],
            [500, 500, 0]
        );

        // A port that takes nothing neither stops it, nor keeps its buffers from the others.
        let forwarder = forward("af-xdp", "");
        output_of("ip link set next down");
        Hopbench::start("send out --count 10k --rate 20kpps").exits(0);
        let [ingress, egress] = stop(forwarder);
        let dropped =
            number(&ingress["drops"]["link_down"]) + number(&egress["send_drops"]["refused"]);
        assert_eq!((dropped, &egress["sent"]), (10_000.0, &0.into()), "{ingress} {egress}");
    });
}

fn af_xdp_has_a_thread_for_each_queue_and_sleeps_when_idle() {
    with_pair("numtxqueues 4 numrxqueues 4", || {
        second_pair("numtxqueues 2 numrxqueues 2");
        for (flags, state) in [("", 'S'), ("--spin", 'R')] {
            let forwarder = forward("af-xdp", flags);
            assert!(
                forwarder.errors().contains("2 threads in copy mode"),
                "{}",
                forwarder.errors()
            );
            assert_eq!(carried("--queues 4 --flows l3:64"), 1000);
            let tasks = || {
                procfs::process::Process::new(forwarder.pid()).unwrap().tasks().unwrap().flatten()
            };
            let states = || {
                tasks()
                    .flat_map(|task| task.stat())
                    .filter(|task| task.comm.starts_with("forward"))
                    .map(|task| task.state)
            };
            wait_for("its threads", || states().eq([state; 2]).then_some(()));
        }
    });
}

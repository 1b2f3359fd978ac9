//! Ways to get a wrong figure, a file for each check. Each must give the right figure, or name the cause.

pub mod frames;
pub mod in_play;
pub mod load;
pub mod machine;
pub mod settled;
pub mod time;

use serde_json::Value;

use crate::support::*;

/// A script that joins the ports by a bridge.
pub const BRIDGE: &str = "ip link add br0 up type bridge mcast_snooping 0
    for port in $HOPBENCH_PORT0 $HOPBENCH_PORT1; do ip link set $port master br0; done";

/// Runs one of the programs in faulty.bpf.c.
fn faulty(program: &str, flags: &str, status: i32) -> Hopbench {
    let object = Compiled::of("tests/lab/programs/faulty.bpf.c");
    Hopbench::start(&format!("run --repeat 1 --xdp-object {}:{program} {flags}", object.path()))
        .exits(status)
}

fn with_rules(flows: &str, flags: &str, status: i32) -> Hopbench {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), flows).unwrap();
    Hopbench::start(&format!("run --repeat 1 --rules {} {flags}", file.path().display()))
        .exits(status)
}

#[track_caller]
fn assert_says(run: &Hopbench, words: &str) {
    assert!(run.output().contains(words), "{}", run.output());
}

/// Whether a trial was run again for that fault.
fn was_run_again(case: &Value, kind: &str) -> bool {
    items(&case["trials"]).iter().any(|trial| trial["role"] == "spoilt" && has_fault(trial, kind))
}

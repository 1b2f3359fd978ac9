//! Runs the target that `TARGET` names under libFuzzer. bench/fuzz builds it.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("TARGET").expect("TARGET names one");
    hopbench_fuzz::TARGETS
        .into_iter()
        .find(|target| target.0 == name)
        .expect("there is such a target")
        .1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

//! The real binary in real labs, with the real Open vSwitch and testpmd. These tests need root and two CPUs.
//!
//! Without those they are skipped, unless `CI` or `HOPBENCH_REQUIRE_LAB` is set: then they fail.
//! Under scripts/in-vm, which boots a second kernel, it runs another set. They assert counts and structure, never speed.

mod cabled;
mod checks;
mod cleanup;
mod comparing;
mod containers;
mod expecting;
mod explaining;
mod faults;
mod forwarding;
mod guarding;
mod hosts;
mod inheriting;
mod installing;
mod jobs;
mod kernel;
mod machines;
mod measuring;
mod methods;
mod nested;
mod other_kernels;
mod own;
mod pair;
mod receiving;
mod released;
mod releases;
mod remote;
mod resuming;
mod rules;
mod sending;
mod sockets;
mod storing;
mod support;
mod switching;
mod users_files;
mod virtio;

use libtest_mimic::{Arguments, Completion, Trial};

/// The tests of a module, with their names.
#[macro_export]
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($test), $test)),+];
    };
}

/// These run on the second kernel too, beside those that only it can run.
const CORE: [&str; 6] = [
    "each_kind_of_frame_meets_its_fate",
    "what_would_lose_frames_is_set_right_and_put_back",
    "a_known_loss_is_counted_exactly",
    "what_ran_is_observed",
    "nothing_is_left_after_sigkill_of_both_sides",
    "send_sends_exactly_what_its_ledger_says",
];

fn obstacle() -> Option<&'static str> {
    if !rustix::process::geteuid().is_root() {
        return Some("needs root: run scripts/test");
    }
    (support::allowed_cpus().len() < 2).then_some("needs two CPUs")
}

fn main() {
    let mut arguments = Arguments::from_args();
    // One lab's load would spoil another's.
    arguments.test_threads = Some(1);
    let required =
        ["CI", "HOPBENCH_REQUIRE_LAB"].iter().any(|name| std::env::var_os(name).is_some());

    let mut all = [
        measuring::TESTS,
        methods::TESTS,
        own::TESTS,
        jobs::TESTS,
        expecting::TESTS,
        containers::TESTS,
        checks::frames::TESTS,
        checks::time::TESTS,
        checks::load::TESTS,
        checks::settled::TESTS,
        checks::in_play::TESTS,
        checks::machine::TESTS,
        switching::TESTS,
        forwarding::TESTS,
        rules::TESTS,
        users_files::TESTS,
        resuming::TESTS,
        faults::TESTS,
        cleanup::TESTS,
        sending::TESTS,
        receiving::TESTS,
        virtio::TESTS,
        machines::TESTS,
        other_kernels::TESTS,
        sockets::TESTS,
        cabled::TESTS,
        guarding::TESTS,
        inheriting::TESTS,
        installing::TESTS,
        storing::TESTS,
        released::TESTS,
        releases::TESTS,
        explaining::TESTS,
        comparing::TESTS,
        remote::TESTS,
    ]
    .concat();
    if std::env::var_os("HOPBENCH_IN_VM").is_some() {
        all.retain(|(name, _)| CORE.contains(name));
        assert_eq!(all.len(), CORE.len());
        all.extend(kernel::TESTS);
        // An emulated arm64 machine has KVM. In an emulated x86-64 one, a guest takes minutes to boot.
        if cfg!(target_arch = "aarch64") {
            all.extend(nested::TESTS);
        }
    }
    let trials = all.into_iter().map(|(name, test)| {
        Trial::ignorable_test(name, move || match obstacle() {
            Some(reason) if required => Err(reason.into()),
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => {
                test();
                Ok(Completion::Completed)
            }
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit();
}

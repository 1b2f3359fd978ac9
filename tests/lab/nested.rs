//! Guests under KVM, in the emulated machine of scripts/on-arm.

use crate::support::*;

crate::tests![frames_are_verified_through_a_guest_under_kvm];

fn frames_are_verified_through_a_guest_under_kvm() {
    let flags = "--guest qemu --accel kvm --topology pvp --test verify --count 2000 --datapath xdp,ovs-dpdk";
    let cases = passing(2, flags);
    for case in &cases {
        let trial = result_trial(case);
        assert_ledger_closes(&trial["ledger"]);
        assert_eq!([&trial["ledger"]["received"], &trial["guests"]["received"][0]], [2000; 2]);
    }
}

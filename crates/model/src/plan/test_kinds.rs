//! The tests, and what each takes. How one measures is in `measure`'s `method`.

use std::time::Duration;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use super::names::Pacing;
use crate::choice::chosen_by_name;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Test {
    Max,
    Cost,
    Latency,
    Verify,
    Ndr,
    Loss,
    BackToBack,
    TcpStream,
    TcpRr,
    TcpCrr,
}

chosen_by_name!(Test: "test");

/// A test's settings, and their values where the plan is silent.
pub struct TestSettings {
    /// It sends at a rate that the user may set. The others find their own.
    pub takes_rate: bool,
    /// Its trials can end at a count.
    pub takes_count: bool,
    pub is_of_rfc2544: bool,
    /// The ends' own network stacks make its traffic.
    pub is_tcp: bool,
    pub pps: Option<u64>,
    /// The same with a virtual machine. Even an emulated one keeps up with it.
    pub pps_to_vm: Option<u64>,
    pub burst: u32,
    pub pacing: Pacing,
    pub duration: Duration,
    /// Its place among the tests of a report, from the top.
    pub report_order: u8,
}

const FLOOD: TestSettings = TestSettings {
    takes_rate: false,
    takes_count: true,
    is_of_rfc2544: false,
    is_tcp: false,
    pps: None,
    pps_to_vm: None,
    burst: 32,
    pacing: Pacing::Smooth,
    duration: Duration::from_millis(500),
    report_order: 0,
};
const RFC2544: TestSettings =
    TestSettings { is_of_rfc2544: true, takes_count: false, report_order: 1, ..FLOOD };
const PACED: TestSettings = TestSettings { takes_rate: true, report_order: 2, ..FLOOD };
const TCP: TestSettings =
    TestSettings { is_tcp: true, duration: Duration::from_secs(2), report_order: 3, ..FLOOD };

impl std::ops::Deref for Test {
    type Target = TestSettings;

    fn deref(&self) -> &TestSettings {
        match self {
            Test::Max => &FLOOD,
            Test::Cost => &TestSettings {
                pps: Some(100_000),
                pps_to_vm: Some(10_000),
                pacing: Pacing::Jittered,
                ..PACED
            },
            // The 10,000 frames that p99.99 needs.
            Test::Latency => {
                &const {
                    TestSettings {
                        pps: Some(10_000),
                        pps_to_vm: Some(2000),
                        burst: 1,
                        duration: Duration::from_secs(1),
                        ..PACED
                    }
                }
            }
            Test::Verify => &PACED,
            Test::Ndr | Test::Loss | Test::BackToBack => &RFC2544,
            Test::TcpStream => &TestSettings { takes_count: false, ..TCP },
            Test::TcpRr | Test::TcpCrr => &TCP,
        }
    }
}

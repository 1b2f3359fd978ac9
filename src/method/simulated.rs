//! A device that stands in for a lab.

use hopbench_traffic::Arrivals;

use super::{Bench, TrialSpec};
use crate::datapath::DatapathId;
use crate::error::Result;
use crate::plan::Plan;
use crate::results::{Counters, CpuUse, Ledger, Sample, TesterUse, Trial};

pub struct Device {
    /// The rate that it delivers, given the rate that it is offered.
    pub delivers: fn(f64) -> f64,
    /// In how many of the next trials the tester stalls for a tenth of the time.
    pub stalls: u32,
}

impl Device {
    pub const TESTER_PPS: f64 = 1e6;
    pub const NS_PER_OFFERED_FRAME: u64 = 700;

    pub fn delivering(delivers: fn(f64) -> f64) -> Device {
        Device { delivers, stalls: 0 }
    }

    pub fn measure(mut self, test: &str, rate: Option<&str>) -> (Result<Sample>, Vec<Trial>) {
        let rates = rate.iter().map(|rate| rate.parse().unwrap()).collect();
        let (datapaths, tests) = (vec![DatapathId::BRIDGE], vec![test.parse().unwrap()]);
        let plan = Plan { datapaths, tests, rates, ..Plan::default() };
        let mut trials = Vec::new();
        (super::measure(&plan.expand().unwrap().0[0], &mut self, &mut trials), trials)
    }
}

impl Bench for Device {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial> {
        let duration = spec.schedule.duration.unwrap();
        let asked_pps = spec.schedule.pace.map(|pace| pace.pps);
        let mut offered_pps = asked_pps.map_or(f64::MAX, |pps| pps as f64).min(Self::TESTER_PPS);
        let idle = duration.mul_f64(1.0 - offered_pps / Self::TESTER_PPS);
        if self.stalls > 0 {
            self.stalls -= 1;
            offered_pps *= 0.9;
        }
        let pps = (self.delivers)(offered_pps);
        let frames = |pps: f64| (pps * duration.as_secs_f64()) as u64;
        let arrivals = Arrivals { received: frames(pps), ..Arrivals::default() };
        Ok(Trial {
            asked_pps,
            offered_pps,
            pps,
            duration_ns: duration.as_nanos() as u64,
            ledger: Ledger::close(frames(offered_pps), 0, arrivals, Counters::new()).unwrap(),
            tester: TesterUse {
                idle_ns: idle.as_nanos() as u64,
                lossy_percent: if pps < offered_pps { 100.0 } else { 0.0 },
                ..TesterUse::default()
            },
            cpu: CpuUse {
                busy_ns: frames(offered_pps) * Self::NS_PER_OFFERED_FRAME,
                ..CpuUse::default()
            },
            ..Trial::default()
        })
    }
}

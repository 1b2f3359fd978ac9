//! A device that stands in for a lab.

use std::time::Duration;

use hopbench_model::error::Result;
use hopbench_model::plan::Plan;
use hopbench_model::results::{
    Counters, CpuLoad, CpuUse, Figure, Ledger, Sample, TesterUse, ThreadUse, Trial,
};
use hopbench_traffic::Arrivals;

use super::{Load, Manner, TrialSpec};

#[track_caller]
pub fn figure(sample: &Sample, name: &str) -> Figure {
    sample.figures.iter().find(|figure| figure.0 == name).unwrap_or_else(|| panic!("no {name}")).1
}

pub struct Device {
    /// The rate that it delivers, given the rate that it is offered.
    pub delivers: Box<dyn FnMut(f64) -> f64>,
    /// The frames of a burst that it holds beyond that.
    pub buffer: u64,
    pub tester_pps: f64,
    /// The rate at which a self-clocked tester gets its frames back, and whether that fills the device's CPU.
    pub self_clocked: (f64, bool),
    /// In how many of the next trials the tester stalls for a tenth of the time.
    pub stalls: u32,
    /// In how many of the next trials a hypervisor takes that share of the datapath's CPU, and frames are lost for it.
    pub thefts: u32,
    pub stolen_share: f64,
}

impl Device {
    pub const TESTER_PPS: f64 = 1e6;
    pub const NS_PER_OFFERED_FRAME: u64 = 700;

    pub fn delivering(delivers: impl FnMut(f64) -> f64 + 'static) -> Device {
        Device {
            delivers: Box::new(delivers),
            buffer: 0,
            tester_pps: Self::TESTER_PPS,
            self_clocked: (1e3, false),
            stalls: 0,
            thefts: 0,
            stolen_share: 0.3,
        }
    }

    /// Measures the first case of a plan such as `test=cost rate=1Mpps`.
    pub fn measure(mut self, plan: &str) -> (Result<Sample>, Vec<Trial>) {
        let case = Plan::of(&format!("datapath=bridge {plan}")).first_case().unwrap();
        super::of(&case, Default::default()).complete(|load| match load {
            Load::Frames(spec) => self.run(spec),
            Load::Tcp(_) | Load::Program(_) => unreachable!("these are tested in real labs"),
        })
    }

    fn run(&mut self, spec: &TrialSpec) -> Result<Trial> {
        let asked_pps = spec.schedule.pace.map(|pace| pace.pps);
        let self_clocked = spec.manner == Manner::SelfClocked;
        let most_pps = if self_clocked { self.self_clocked.0 } else { self.tester_pps };
        let mut offered_pps = asked_pps.unwrap_or(f64::MAX).min(most_pps);
        let burst =
            spec.schedule.count.map(|frames| Duration::from_secs_f64(frames as f64 / offered_pps));
        let duration = spec.schedule.duration.into_iter().chain(burst).min().unwrap();
        let idle = duration.mul_f64(1.0 - offered_pps / self.tester_pps);
        if self.stalls > 0 {
            self.stalls -= 1;
            offered_pps *= 0.9;
        }
        let stolen_share = if self.thefts > 0 { self.stolen_share } else { 0.0 };
        self.thefts = self.thefts.saturating_sub(1);
        let pps = (self.delivers)(offered_pps) * (1.0 - stolen_share);
        let window_ns = duration.as_nanos() as u64;
        let stolen_ns = (stolen_share * window_ns as f64) as u64;
        let frames = |pps: f64| (pps * duration.as_secs_f64()).round() as u64;
        let received = (frames(pps) + burst.map_or(0, |_| self.buffer)).min(frames(offered_pps));
        let arrivals = Arrivals { received, ..Arrivals::default() };
        let is_full = self_clocked && self.self_clocked.1;
        let busy_ns =
            if is_full { window_ns } else { frames(offered_pps) * Self::NS_PER_OFFERED_FRAME };
        Ok(Trial {
            asked_pps,
            self_clocked,
            offered_pps,
            pps,
            duration_ns: duration.as_nanos() as u64,
            ledger: Ledger::close(frames(offered_pps), 0, arrivals, Counters::new()).unwrap(),
            tester: TesterUse {
                idle_ns: idle.as_nanos() as u64,
                lossy_percent: if pps < offered_pps { 100.0 } else { 0.0 },
                ..TesterUse::default()
            },
            loads: vec![CpuLoad {
                cpu: 1,
                of_datapath: true,
                window_ns,
                stolen_ns,
                ..CpuLoad::default()
            }],
            cpu: CpuUse {
                busy_ns,
                threads: vec![ThreadUse {
                    name: "napi".into(),
                    cpu: 1,
                    polls: false,
                    run_ns: busy_ns,
                    busy_ns,
                }],
                ..CpuUse::default()
            },
            ..Trial::default()
        })
    }
}

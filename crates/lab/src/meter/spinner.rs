//! How much of a CPU is left to a user's process: one that reads the clock in a loop, and notes the
//! gaps. It needs none of the kernel's accounts, and so also sees interrupts.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use hopbench_host::channel;
use hopbench_host::channel::{Channel, Requests};
use hopbench_host::cpus::{pin, set_policy};
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::results::SpinnerUse;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

/// The hidden command that runs [`spin`].
pub const SPINNER_COMMAND: &str = "internal-spinner";

/// No interrupt is shorter than this, and no turn of the loop longer, where the clock is quick.
const SHORTEST_GAP: Duration = Duration::from_nanos(400);
/// An idle CPU's own interrupts are all shorter than this.
const STALL: Duration = Duration::from_micros(500);
const LOOK_EVERY: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spinning {
    pub cpus: Vec<CpuId>,
    /// It has a user's priority, and wants its share. Otherwise any other thread gets the CPU at once.
    pub competes: bool,
    /// The side's instructions are counted meanwhile, if the host has a PMU.
    pub counts_instructions: bool,
}

impl Spinning {
    /// It takes only the time in which those CPUs would be idle.
    pub fn when_idle(cpus: Vec<CpuId>) -> Spinning {
        Spinning { cpus, competes: false, counts_instructions: false }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Spun {
    /// What each spinner saw.
    pub each: Vec<Spin>,
    pub instructions: Option<u64>,
}

/// A process on each CPU.
#[derive(Default)]
pub struct Spinners(Vec<Channel>);

impl Spinners {
    pub fn start(how: &Spinning) -> Result<Spinners> {
        let start = |&cpu: &CpuId| {
            let mut spinner = Channel::to_self("the spinner", SPINNER_COMMAND)?;
            spinner.ask::<()>(&(cpu, how.competes), Duration::ZERO).map(|()| spinner)
        };
        how.cpus.iter().map(start).collect::<Result<_>>().map(Spinners)
    }

    pub fn pids(&self) -> Vec<i32> {
        self.0.iter().map(|spinner| spinner.pid().as_raw_pid()).collect()
    }

    /// What each saw.
    pub fn stop(mut self) -> Result<Vec<Spin>> {
        self.0.iter_mut().map(|spinner| spinner.ask(&(), Duration::ZERO)).collect()
    }
}

/// It is told its CPU, and spins until it is told anything more.
pub fn spin() -> Result<()> {
    let Some((cpu, competes)) = Requests::open()?.receive::<(CpuId, bool)>()? else {
        return Ok(());
    };
    let policy = if competes { libc::SCHED_OTHER } else { libc::SCHED_IDLE };
    channel::reply(pin(None, cpu).and_then(|()| set_policy(0, policy, 0)));
    channel::reply(Ok(Spin::until_readable(io::stdin())));
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spin {
    window_ns: u64,
    lost_ns: u64,
    /// The part of that which was in stalls.
    stalled_ns: u64,
}

impl Spin {
    /// Both, one after the other.
    pub fn then(self, later: Spin) -> Spin {
        Spin {
            window_ns: self.window_ns + later.window_ns,
            lost_ns: self.lost_ns + later.lost_ns,
            stalled_ns: self.stalled_ns + later.stalled_ns,
        }
    }

    fn until_readable(file: impl AsFd) -> Spin {
        let turns = (0..100).map(|_| Instant::now().elapsed());
        let shortest_gap = SHORTEST_GAP.max(5 * turns.min().unwrap_or_default());
        let began = Instant::now();

        let (mut last, mut looked, mut lost) = (began, began, Duration::ZERO);
        let (mut quickest_look, mut stalled) = (Duration::MAX, Duration::ZERO);
        loop {
            let now = Instant::now();
            let gap = now - std::mem::replace(&mut last, now);
            lost += if gap > shortest_gap { gap } else { Duration::ZERO };
            stalled += if gap > STALL { gap } else { Duration::ZERO };
            if now - looked > LOOK_EVERY {
                let ready =
                    poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&Timespec::default()));
                looked = Instant::now();
                quickest_look = quickest_look.min(looked - now);
                last += quickest_look;
                if ready != Ok(0) {
                    break;
                }
            }
        }
        Spin {
            window_ns: (last - began).as_nanos() as u64,
            lost_ns: lost.as_nanos() as u64,
            stalled_ns: stalled.as_nanos() as u64,
        }
    }

    /// The time that it lost beyond what an idle CPU always loses. A stall in the `idle` spin is not taken off, as that
    /// would hide as much work.
    pub fn taken_ns(self, idle: Spin) -> u64 {
        let idle_share =
            (idle.lost_ns - idle.stalled_ns) as f64 / (idle.window_ns - idle.stalled_ns) as f64;
        self.lost_ns.saturating_sub((idle_share * self.window_ns as f64) as u64)
    }

    /// What was left during traffic that took `traffic_ns` of this spin, given one with none.
    pub fn beside(self, idle: Spin, traffic_ns: u64) -> SpinnerUse {
        let idle_share = idle.lost_ns as f64 / idle.window_ns as f64;
        let outside_ns = idle_share * self.window_ns.saturating_sub(traffic_ns) as f64;
        let share = (self.lost_ns as f64 - outside_ns) / traffic_ns as f64;
        let left = |share: f64| 100.0 * (1.0 - share).clamp(0.0, 1.0);
        SpinnerUse { idle_left_percent: left(idle_share), left_percent: left(share) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_round_the_traffic_is_taken_as_idle() {
        let idle = Spin { window_ns: 100, lost_ns: 25, stalled_ns: 20 };
        let spin = Spin { window_ns: 1200, lost_ns: 550, stalled_ns: 0 };
        assert_eq!(spin.taken_ns(idle), 550 - 75);
        let used = spin.beside(idle, 1000);
        assert_eq!((used.idle_left_percent, used.left_percent), (75.0, 50.0));
    }
}

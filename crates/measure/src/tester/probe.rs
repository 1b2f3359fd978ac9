//! Checks that frames cross the datapath, and works out where they were lost if they do not.

use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_lab::nics::Nics;
use hopbench_model::error::{Error, Result};
use hopbench_model::modes::Mode;
use hopbench_model::plan::{Expect, Fate};
use hopbench_model::results::{KERNEL_DROP, Ledger, Trial};
use hopbench_port::Transmit;
use hopbench_traffic::{FrameSize, Pace, Schedule, Source, Stream, Traffic, name_headers};

use super::{START_UP, Tester, turns};
use crate::method::TrialSpec;

/// The frames of a probe.
pub(super) const FEW: u64 = 8;
/// So many frames of as many flows miss one of 16 receive queues once in a million times.
const FRAMES_FOR_QUEUES: u64 = 256;

/// Each direction sends a burst of its own.
pub(super) fn probe_schedule(ways: usize) -> Schedule {
    Schedule {
        pace: Some(Pace::even(1e5, FEW as u32)),
        duration: None,
        count: Some(ways as u64 * FEW),
    }
}

impl Tester {
    /// Open vSwitch makes a vhost-user port's buffers only once that is connected, which on a slow host takes many seconds.
    /// The probe's frames wait in the ring meanwhile.
    pub(super) fn first_probe(&mut self, patience: Duration) -> Result<()> {
        let Err(error) = self.probe(patience) else { return Ok(()) };
        let mut pending = || -> u32 {
            let senders = self
                .ports
                .iter_mut()
                .flat_map(|ports| &mut ports.ways)
                .flat_map(|way| &mut way.senders);
            senders.filter(|port| port.facts().is_none()).flat_map(Transmit::flush).sum()
        };
        if pending() == 0
            || interrupt::retry(START_UP, || Ok((pending() == 0).then_some(())))?.is_none()
        {
            return Err(error);
        }
        self.probe(patience)
    }

    pub(super) fn probe(&mut self, patience: Duration) -> Result<()> {
        let traffic = self.traffic.in_turn();
        let (ways, mut tries) = (self.ports.as_ref().map_or(1, |ports| ports.ways.len()), 0);
        let (schedule, may_drop) = (probe_schedule(ways), self.setup.expect.has(Fate::Drop));
        let arrives = || {
            // A datapath that has died is not waited for.
            if std::mem::replace(&mut tries, 1) > 0 {
                self.lab.side.check_alive()?;
            }
            let done = if may_drop {
                self.count(&traffic, schedule)
            } else {
                self.rehearse(&traffic, schedule)
            };
            Ok((done? > 0).then_some(()))
        };
        if interrupt::retry(patience, arrives)?.is_some() {
            return Ok(());
        }
        let (ports, lab, id) = self.next_stream(false)?;
        if let Some(arrived) = ports.last_foreign.take().filter(|_| lab.blueprint.nics().is_none())
        {
            return Err(changed(&traffic, &arrived));
        }
        let spec = TrialSpec::gentle(traffic, schedule);
        let (trial, raw) = turns::alone(Box::new(ports.begin(lab, &spec, id, None)?), false)?;
        match trial.ledger.received {
            0 => {
                let error = diagnose(
                    &trial.ledger,
                    raw.and_then(|raw| raw.after.passed_since(&raw.before)),
                    self.lab.blueprint.nics().map(Nics::likely_cause),
                );
                let error = self.follow_one(error);
                let is_unsaid = error.help.is_none()
                    && self.setup.is_users()
                    && self.setup.expect == Expect::FORWARD;
                Err(if is_unsaid {
                    error.help("if it is meant to drop or return them, say so with --expect")
                } else {
                    error
                })
            }
            _ if ways == 1 => Ok(()),
            _ => Err(Error::failed("probe frames crossed the datapath in only one direction")
                .help("have it forward both ways, or give --direction one")),
        }
    }

    /// A stack drops the frames that nothing has been set up for. That must not pass for a filter's work.
    pub(super) fn check_drops_are_chosen(&mut self) -> Result<()> {
        const UNWANTED: [&str; 3] = ["OTHERHOST", "UNHANDLED_PROTO", "IP_INADDRERRORS"];
        let spec = TrialSpec::gentle(self.traffic.in_turn(), probe_schedule(1));
        // A host may forbid tracing.
        let places = self.trace(&spec).map(|trial| trial.ledger.drops).unwrap_or_default();
        let mut reasons = places.keys().filter_map(|place| place.strip_prefix(KERNEL_DROP));
        match reasons.find(|reason| UNWANTED.iter().any(|unwanted| reason.starts_with(unwanted))) {
            Some(reason) => Err(Error::failed(format!("no program or rule drops the frames: they reach the stack, which discards them for {reason}"))
                .help("set the datapath up to forward what it does not drop")),
            None => Ok(()),
        }
    }

    /// Adds to `error` what becomes of one frame, as far as the kernel tells.
    fn follow_one(&mut self, mut error: Error) -> Error {
        let one = Schedule { pace: Some(Pace::even(1e4, 1)), duration: None, count: Some(1) };
        let Ok(Trial { ledger, trace: Some(trace), .. }) =
            self.trace(&TrialSpec::gentle(self.traffic.in_turn().all_signed(), one))
        else {
            return error;
        };
        let mut steps: Vec<String> = trace.events.into_iter().map(|event| event.0).collect();
        let verdicts = trace
            .xdp_verdicts
            .into_keys()
            .filter(|verdict| !["redirect", "aborted"].contains(&verdict.as_str()));
        steps.splice(..0, verdicts.map(|verdict| format!("got XDP's verdict {verdict}")));
        steps.extend(
            ledger
                .drops
                .into_keys()
                .filter(|place| !place.starts_with(KERNEL_DROP))
                .map(|place| format!("was counted at {place}")),
        );
        if !steps.is_empty() {
            error.message += &format!(". One frame was followed: it {}", steps.join(", and "));
        }
        error
    }

    /// On NICs, sends frames of the largest size on each of the tester's queues. A driver may bind a socket, and then
    /// move nothing on one queue, or only short frames.
    pub(super) fn probe_queues(&mut self) -> Result<()> {
        let Some(nics) = self.lab.blueprint.nics().filter(|nics| nics.has_hardware()) else {
            return Ok(());
        };
        let (workers, cause) = (nics.workers, nics.likely_cause());
        let mut traffic = self.traffic.in_turn().all_signed();
        traffic.sizes = self.traffic.sizes.largest().into();
        let schedule = Schedule {
            pace: Some(Pace::even(1e4, 1)),
            duration: None,
            count: Some(FRAMES_FOR_QUEUES),
        };
        let spec = TrialSpec::gentle(traffic, schedule);
        for queue in 0..workers {
            let mut fault = None;
            for _ in 0..3 {
                let (ports, lab, id) = self.next_stream(false)?;
                let is_zero_copy = ports.modes().any(|mode| mode == Mode::ZeroCopy);
                let ledger =
                    turns::alone(Box::new(ports.begin(lab, &spec, id, None)?), false)?.0.ledger;
                fault = queue_fault(&ledger, is_zero_copy);
                if fault.is_none() {
                    break;
                }
            }
            if let Some(fault) = fault {
                let size = spec.traffic.sizes.largest();
                let error = Error::failed(format!(
                    "of {FRAMES_FOR_QUEUES} probe frames of {size} bytes on the tester's queue {queue}, {fault}"
                ));
                return Err(error.help(cause.unwrap_or(
                    "--mode copy, or fewer --tester-cpus, may work; check the MTU on the way",
                )));
            }
            // The first sender is the one that sends so slowly.
            self.ports
                .iter_mut()
                .flat_map(|ports| &mut ports.ways)
                .for_each(|way| way.senders.rotate_left(1));
        }
        Ok(())
    }
}

/// A datapath may lose some frames. But where no counter has them, the tester's zero-copy sockets may be to blame.
fn queue_fault(ledger: &Ledger, is_zero_copy: bool) -> Option<String> {
    match (ledger.received, ledger.unattributed) {
        (0, _) => Some("none arrived".into()),
        (_, lost @ 1..) if is_zero_copy => Some(format!("{lost} vanished in zero-copy mode")),
        _ => None,
    }
}

/// For frames that `arrived`, in a form in which they cannot be counted.
fn changed(traffic: &Traffic, arrived: &[u8]) -> Error {
    let mut sent = vec![0; FrameSize::MAX.buffer_len()];
    let len = Stream::new(traffic, 0).write_next(&mut sent, 0);
    let [sent, arrived] = [&sent[..len], arrived].map(name_headers);
    Error::failed(format!("the probe frames arrived with no test signature to be found. They left as {sent}; and came as {arrived}"))
        .help("the datapath must leave the payload as it is. It may put a frame behind two VLAN tags, and in VXLAN, Geneve, GRE, IPIP or MPLS")
}

/// `passed` is how many frames the datapath's ports saw come in and go out. On a cable, `cabled` has what its drivers may
/// be to blame for.
fn diagnose(ledger: &Ledger, passed: Option<[u64; 2]>, cabled: Option<Option<&str>>) -> Error {
    let worst_place = ledger.drops.iter().max_by_key(|(_, frames)| **frames);
    let stop = match (worst_place, passed) {
        _ if ledger.sent == 0 => {
            "the wire refused them, so its far side is down or full".to_owned()
        }
        (Some((place, frames)), _) => format!("{frames} were dropped at {place}"),
        (None, Some([0, _])) => "they left the tester, and did not reach port0".to_owned(),
        (None, Some([_, 0])) => {
            "they came in on port0, and the datapath sent none out to the far end".to_owned()
        }
        (None, _) if cabled.is_some() => "they left the tester, and did not come back".to_owned(),
        (None, _) => "they reached the far end, but not the tester's socket".to_owned(),
    };
    let help = cabled.map(|cause| {
        let cause = cause.map(|cause| format!("; {cause}")).unwrap_or_default();
        format!(
            "name both sides' ports in the order of their cables; a router needs --gateway{cause}"
        )
    });
    Error {
        help,
        ..Error::failed(format!("none of {} probe frames arrived: {stop}", ledger.offered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_zero_copy_is_blamed_for_some_of_the_frames() {
        let ledger =
            |received, unattributed| Ledger { received, unattributed, ..Ledger::default() };
        let cases = [
            (ledger(0, 0), false),
            (ledger(9, 3), true),
            (ledger(9, 3), false),
            (ledger(9, 0), true),
        ];
        assert_eq!(
            cases.map(|(ledger, is)| queue_fault(&ledger, is).is_some()),
            [true, true, false, false]
        );
    }

    #[test]
    fn the_first_place_without_frames_is_named() {
        let sent = Ledger { offered: 8, sent: 8, ..Ledger::default() };
        let dropped = Ledger { drops: [("port0.xdp_drop".into(), 8)].into(), ..sent.clone() };
        let refused = Ledger { sent: 0, ..sent.clone() };
        for (ledger, passed, place) in [
            (&refused, [0, 0], "the wire refused them"),
            (&sent, [0, 0], "did not reach port0"),
            (&dropped, [8, 0], "8 were dropped at port0.xdp_drop"),
            (&sent, [8, 0], "none out to the far end"),
            (&sent, [8, 8], "not the tester's socket"),
        ] {
            assert!(diagnose(ledger, Some(passed), None).message.contains(place), "{place}");
        }
    }
}

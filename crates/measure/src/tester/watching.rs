//! Trials that give no figure, and in which the lab is watched: sampled, traced or captured.

use std::time::{Duration, Instant, SystemTime};

use hopbench_host::cpus::Pinned;
use hopbench_host::interrupt;
use hopbench_lab::meter::{Stacks, monotonic_ns};
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::Test;
use hopbench_model::results::{Role, Trial};
use hopbench_port::capture::Pcapng;
use hopbench_port::{Receive, Transmit};
use hopbench_traffic::{Source, Stream};

use super::streams::QUIET;
use super::{Tester, tcp, turns};
use crate::method::{Load, TrialSpec};

impl Tester {
    /// No period is a multiple of a usual burst's.
    fn start_sampling(
        &mut self,
        cpus: &[usize],
    ) -> impl FnOnce(&mut hopbench_lab::Lab) -> Result<()> + use<> {
        let period_ns = match &self.setup.lab_vm {
            // An emulated CPU takes about as long for a sample as the others' period is.
            Some(vm) if vm.is_emulated && !vm.counts_instructions => 1_000_003,
            _ => 61_001,
        };
        let cpus = cpus.to_vec();
        move |lab| lab.side.start_sampling(cpus, period_ns)
    }

    /// The stacks on those CPUs while `load` is sent.
    pub fn sample(&mut self, load: &Load, cpus: &[usize]) -> Result<Stacks> {
        self.prepare(load, false)?;
        let (_pinned, start) =
            (Pinned::to(self.lab.blueprint.placement.tester.first())?, self.start_sampling(cpus));
        if let Load::Tcp(case) = load
            && case.test == Test::TcpStream
        {
            start(&mut self.lab)?;
            let outcome = tcp::stream(&mut self.lab, case);
            return self.lab.side.stop_sampling().and_then(|stacks| outcome.map(|_| stacks));
        }
        let mut open = self.open(load, None)?;
        start(open.lab())?;
        let sent = std::iter::repeat_with(|| open.take_turn())
            .find(|goes_on| !matches!(goes_on, Ok(true)));
        let stacks = open.lab().side.stop_sampling()?;
        sent.transpose()?;
        let (trial, _) = open.finish(None)?;
        drop(open);
        self.end(load, (trial, None)).map(|_| stacks)
    }

    /// The same with no traffic.
    pub fn sample_idle(&mut self, time: Duration, cpus: &[usize]) -> Result<Stacks> {
        self.start_sampling(cpus)(&mut self.lab)?;
        interrupt::sleep(time).and(self.lab.side.stop_sampling())
    }

    /// Runs a trial whose ledger has the kernel's reasons for drops.
    pub fn trace(&mut self, spec: &TrialSpec) -> Result<Trial> {
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        if self.has_replies && spec.traffic.has_churn() {
            self.warm_up(spec, false)?;
        }
        let (ports, lab, id) = self.next_stream(spec.discard)?;
        lab.side.start_tracing()?;
        let outcome =
            ports.begin(lab, spec, id, None).and_then(|open| turns::alone(Box::new(open), false));
        let trace = Some(lab.side.stop_tracing()?);
        Ok(Trial { role: Role::Extra, trace, ..outcome?.0 })
    }

    /// Sends that many frames one at a time, and gives them as pcapng, with the first as many that come back.
    pub fn capture(&mut self, frames: u32) -> Result<Vec<u8>> {
        const GAP: Duration = Duration::from_micros(200);
        if self.ports.is_none() {
            return Err(Error::unsupported("the tester sends no frames of its own in this case"));
        }
        let traffic = self.traffic.steady();
        let (ports, _, id) = self.next_stream(false)?;
        let way = &mut ports.ways[0];
        let mut stream = Stream::new(&traffic.with(&way.macs), id);
        let inboxes =
            way.inbox.iter_mut().chain(ports.back.iter_mut().flat_map(|back| &mut back.inbox));
        let mut queues: Vec<_> = inboxes.flat_map(|inbox| inbox.rx_queues(1)).collect();
        let (mut file, mut room) = (Pcapng::of(&["entered", "left"]), 0..frames);
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for nth in 1..=frames {
            let write = |buffer: &mut [u8]| {
                let len = stream.write_next(buffer, monotonic_ns());
                file.add(0, &buffer[..len], now());
                len
            };
            way.senders[0].send(1, write).cannot("send")?;
            let deadline = Instant::now() + if nth == frames { 5 * QUIET } else { GAP };
            while Instant::now() < deadline {
                way.senders[0].flush().cannot("send")?;
                for queues in &mut queues {
                    queues.poll().cannot("receive")?;
                    queues.receive(|frame| {
                        room.next().into_iter().for_each(|_| file.add(1, frame, now()))
                    });
                }
            }
            interrupt::check()?;
        }
        way.senders[0].take_refused();
        Ok(file.0)
    }
}

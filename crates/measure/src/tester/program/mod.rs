//! A trial of the datapath's XDP program by itself: the kernel runs it on the case's frames, and times each run.
//!
//! The kernel's timing takes longer than a short program does. So each batch is followed by some runs of a program
//! that does nothing, whose time is taken off.

mod tally;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use hopbench_host::cpus::Pinned;
use hopbench_host::{interrupt, links};
use hopbench_lab::Lab;
use hopbench_lab::meter::clock_ns;
use hopbench_model::error::{Error, Result};
use hopbench_model::plan::Case;
use hopbench_model::results::{Counters, LimitedBy, ProgramUse, Slices, Surroundings, Trial};
use hopbench_port::{TestRuns, VERDICTS};
use hopbench_traffic::{FrameSize, Source, Span, Stream};
use rustix::time::ClockId;

use self::tally::{Tally, Timed};
use super::readings::surroundings;
use super::turns::{Open, Outcome};

/// The runs in a slice, of the program and of the empty one.
const BATCH: u64 = 64;
const EMPTY_BATCH: u64 = 24;
/// A slice is run again if the scheduler's account of it is shorter than the clock's by more than this.
const TAKEN: Duration = Duration::from_micros(5);

/// The program that does nothing, with its runs so far. Trials that take turns share one, so that the same
/// time is taken off each, and its error drops out of their ratio.
struct Empty {
    program: TestRuns,
    tally: RefCell<Tally>,
}

impl Empty {
    /// That of the trials that are open, or else a new one.
    fn shared() -> Result<Rc<Empty>> {
        thread_local!(static IN_USE: RefCell<Weak<Empty>> = RefCell::default());
        if let Some(empty) = IN_USE.with_borrow(Weak::upgrade) {
            return Ok(empty);
        }
        let empty = Rc::new(Empty { program: TestRuns::of_nothing()?, tally: RefCell::default() });
        IN_USE.set(Rc::downgrade(&empty));
        Ok(empty)
    }
}

pub struct Runs<'t> {
    lab: &'t mut Lab,
    case: &'t Case,
    program: TestRuns,
    empty: Rc<Empty>,
    stream: Stream,
    frame: Vec<u8>,
    tally: Tally,
    verdicts: Counters,
    duration: Duration,
    slices: Slices,
}

/// What one slice gave.
#[derive(Default)]
struct Batch {
    runs: Vec<Timed>,
    empty_runs: Vec<Timed>,
    verdicts: [u64; VERDICTS.len()],
}

/// Gives the verdict too.
fn timed(program: &TestRuns, frame: &[u8]) -> Result<(usize, Timed)> {
    let began = Instant::now();
    let (verdict, run_ns) = program.run(frame)?;
    Ok((verdict as usize, Timed { run_ns, call_ns: began.elapsed().as_nanos() as u64 }))
}

impl<'t> Runs<'t> {
    /// It first runs the program on each flow, as it may do more for a flow's first frame.
    pub fn begin(lab: &'t mut Lab, case: &'t Case) -> Result<Runs<'t>> {
        let port = &lab.blueprint.ports[0].name;
        let program = lab.enter_datapath(|| {
            let id = links::xdp_id(port)?.ok_or_else(|| {
                Error::failed("the datapath has no XDP program on its first port")
                    .help("--test cost measures any datapath")
            })?;
            Ok(TestRuns::of(id, port)?)
        })?;
        let (stream, frame) =
            (Stream::new(&case.setup.traffic(), 1), vec![0; FrameSize::MAX.buffer_len()]);
        let mut runs = Runs {
            lab,
            case,
            program,
            empty: Empty::shared()?,
            stream,
            frame,
            tally: Tally::default(),
            verdicts: Counters::new(),
            duration: Duration::ZERO,
            slices: Slices::default(),
        };
        let began = Instant::now();
        runs.on_datapath_cpu(|runs| {
            let batches = (0..case.frames_for_all_flows().div_ceil(BATCH))
                .take_while(|_| began.elapsed() < case.longest_trial());
            batches
                .into_iter()
                .try_for_each(|_| interrupt::check().and(runs.batch(BATCH)).map(drop))
        })?;
        Ok(runs)
    }

    fn on_datapath_cpu(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let _pinned = Pinned::to(self.lab.blueprint.placement.datapath.first())?;
        hopbench_host::namespace::enter_at(&self.lab.datapath_namespace(), || work(self))
    }

    fn batch(&mut self, runs: u64) -> Result<Batch> {
        let (mut batch, mut len) = (Batch::default(), 0);
        for _ in 0..runs {
            len = self.stream.write_next(&mut self.frame, 0);
            let (verdict, timed) = timed(&self.program, &self.frame[..len])?;
            batch.runs.push(timed);
            // A driver takes a verdict that it does not know for XDP_ABORTED.
            batch.verdicts[if verdict < VERDICTS.len() { verdict } else { 0 }] += 1;
        }
        for _ in 0..EMPTY_BATCH.min(runs) {
            batch.empty_runs.push(timed(&self.empty.program, &self.frame[..len])?.1);
        }
        Ok(batch)
    }

    /// The runs of the next slice. A trial lasts until every flow has had one.
    fn next_runs(&self) -> u64 {
        let (case, done) = (self.case, self.tally.runs());
        let has_time = self.duration < case.duration.map_or(Span::LONGEST, |span| span.0);
        let lacks_flows =
            done < case.frames_for_all_flows() && self.duration < case.longest_trial();
        if has_time || lacks_flows {
            case.count.map_or(BATCH, |count| BATCH.min(count.0 - done))
        } else {
            0
        }
    }

    fn slice(&mut self, runs: u64) -> Result<()> {
        let (began, ran_ns) = (Instant::now(), clock_ns(ClockId::ThreadCPUTime));
        let batch = self.batch(runs)?;
        let (ran, time) =
            (Duration::from_nanos(clock_ns(ClockId::ThreadCPUTime) - ran_ns), began.elapsed());
        if time > ran + TAKEN + time / 50 && self.slices.run_again < self.slices.kept + 100 {
            self.slices.run_again += 1;
            return Ok(());
        }
        self.tally.add(&batch.runs);
        self.empty.tally.borrow_mut().add(&batch.empty_runs);
        for (name, count) in
            VERDICTS.into_iter().zip(batch.verdicts).filter(|verdict| verdict.1 > 0)
        {
            *self.verdicts.entry(name.into()).or_default() += count;
        }
        (self.duration, self.slices.kept) = (self.duration + time, self.slices.kept + 1);
        Ok(())
    }
}

impl Open for Runs<'_> {
    fn lab(&mut self) -> &mut Lab {
        self.lab
    }

    fn threads(&self) -> Vec<i32> {
        Vec::new()
    }

    fn take_turn(&mut self) -> Result<bool> {
        self.on_datapath_cpu(|runs| {
            // Other labs have had the caches.
            runs.batch(BATCH / 8)?;
            let began = Instant::now();
            while runs.next_runs() > 0 && Some(began.elapsed()) < runs.case.test.slice {
                runs.slice(runs.next_runs())?;
            }
            interrupt::check()
        })?;
        Ok(self.next_runs() > 0)
    }

    fn finish(&mut self, _company: Option<&BTreeSet<i32>>) -> Outcome {
        self.lab.side.check_alive()?;
        let ((ns, interrupted), empty_ns) =
            (self.tally.mean_ns(), self.empty.tally.borrow().usual_mean_ns());
        let used = ProgramUse {
            runs: self.tally.runs(),
            interrupted,
            ns,
            empty_ns,
            verdicts: std::mem::take(&mut self.verdicts),
        };
        let trial = Trial {
            limited_by: LimitedBy::None,
            // It needs no tester.
            surroundings: Surroundings { shared_core: None, ..surroundings(&self.lab.blueprint) },
            duration_ns: self.duration.as_nanos() as u64,
            slices: Some(self.slices),
            program: Some(used),
            ..Trial::default()
        };
        Ok((trial, None))
    }
}

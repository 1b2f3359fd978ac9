//! Lets a method be written as plain steps, and still hand each trial to its caller.
//!
//! A method is an `async fn`, which the compiler makes a state machine. There is no runtime: [`Method::next`] resumes
//! it, and it runs until it asks for a trial.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use hopbench_model::error::Result;
use hopbench_model::results::{Sample, Trial};

use super::spec::Load;

/// What a method wants next.
pub enum Next {
    Run(Load),
    /// It has ended. The trials are all that were run, even if it failed.
    Done(Result<Sample>, Vec<Trial>),
}

#[derive(Default)]
pub(super) struct Exchange {
    wanted: Cell<Option<Load>>,
    outcome: Cell<Option<Result<Trial>>>,
}

impl Exchange {
    /// Suspends the method until its caller has run that trial.
    pub async fn run(&self, load: Load) -> Result<Trial> {
        self.wanted.set(Some(load));
        poll_fn(|_| self.outcome.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

type Steps<'a> = dyn Future<Output = (Result<Sample>, Vec<Trial>)> + 'a;

/// One repeat of a case, as a series of trials that the caller runs.
pub struct Method<'a> {
    steps: Pin<Box<Steps<'a>>>,
    exchange: Rc<Exchange>,
}

impl<'a> Method<'a> {
    pub(super) fn new<F>(steps: impl FnOnce(Rc<Exchange>) -> F) -> Method<'a>
    where
        F: Future<Output = (Result<Sample>, Vec<Trial>)> + 'a,
    {
        let exchange = Rc::<Exchange>::default();
        Method { steps: Box::pin(steps(exchange.clone())), exchange }
    }

    /// `last` is the outcome of the trial that it asked for, or `None` at the start.
    pub fn next(&mut self, last: Option<Result<Trial>>) -> Next {
        self.exchange.outcome.set(last);
        match self.steps.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready((outcome, trials)) => Next::Done(outcome, trials),
            Poll::Pending => Next::Run(
                self.exchange.wanted.take().expect("it was given the trial that it waits for"),
            ),
        }
    }

    /// Takes it to its end, with `run` for each trial.
    pub fn complete(
        mut self,
        mut run: impl FnMut(&Load) -> Result<Trial>,
    ) -> (Result<Sample>, Vec<Trial>) {
        let mut last = None;
        loop {
            match self.next(last) {
                Next::Run(load) => last = Some(run(&load)),
                Next::Done(outcome, trials) => return (outcome, trials),
            }
        }
    }
}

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
    /// It has found its load, and waits until the others have. It holds the round of its best trial so far, if that
    /// took turns.
    Wait(Option<u32>),
    /// It has ended. The trials are all that were run, even if it failed.
    Done(Result<Sample>, Vec<Trial>),
}

#[derive(Default)]
pub(super) struct Exchange {
    wanted: Cell<Option<Next>>,
    outcome: Cell<Option<Result<Trial>>>,
    are_in_step: Cell<Option<bool>>,
}

impl Exchange {
    /// Suspends the method until its caller has run that trial.
    pub async fn run(&self, load: Load) -> Result<Trial> {
        self.wanted.set(Some(Next::Run(load)));
        poll_fn(|_| self.outcome.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Suspends the method until the others of its round have come as far. Returns whether their best trials all ran
    /// together with `best`.
    pub async fn is_in_step(&self, best: &Trial) -> bool {
        self.wanted.set(Some(Next::Wait(best.slices.and_then(|slices| slices.round))));
        poll_fn(|_| self.are_in_step.take().map_or(Poll::Pending, Poll::Ready)).await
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
            Poll::Pending => self.exchange.wanted.take().expect("it was given what it waits for"),
        }
    }

    /// Ends its wait.
    pub fn go_on(&mut self, are_in_step: bool) -> Next {
        self.exchange.are_in_step.set(Some(are_in_step));
        self.next(None)
    }

    /// Takes it to its end, with `run` for each trial.
    #[cfg(test)]
    pub fn complete(
        mut self,
        mut run: impl FnMut(&Load) -> Result<Trial>,
    ) -> (Result<Sample>, Vec<Trial>) {
        let mut next = self.next(None);
        loop {
            next = match next {
                Next::Run(load) => self.next(Some(run(&load))),
                Next::Wait(_) => self.go_on(true),
                Next::Done(outcome, trials) => return (outcome, trials),
            }
        }
    }
}

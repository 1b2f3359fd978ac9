//! Frames that came in order while another was missing, and are not yet in the [`History`].
//!
//! Most missing frames are lost, and then no history is ever needed. So until a frame comes late, only the flow of each
//! frame is kept, and the numbers are kept as runs.

use std::collections::VecDeque;

use crate::reorder::{HISTORY, History};

/// Frames of one stream with consecutive numbers. It lasts until the next begins.
#[derive(Clone, Copy)]
struct Run {
    stream: u16,
    number: u64,
    /// How many frames came before its first.
    place: u64,
}

pub(crate) struct Backlog {
    flows: Box<[u64; HISTORY as usize]>,
    frames: u64,
    runs: VecDeque<Run>,
}

impl Backlog {
    pub fn new() -> Backlog {
        let runs = VecDeque::with_capacity(HISTORY as usize + 1);
        Backlog { flows: crate::filled(0), frames: 0, runs }
    }

    /// Adds a frame that follows the last one.
    #[inline(always)]
    pub fn follow(&mut self, flow: u64) {
        self.flows[(self.frames % HISTORY) as usize] = flow;
        self.frames += 1;
    }

    /// Adds any frame that is not overtaken.
    pub fn push(&mut self, history: &mut History, stream: u16, number: u64, flow: u64) {
        while let Some(&next) = self.runs.get(1).filter(|next| next.place + HISTORY <= self.frames)
        {
            let old = self.runs.pop_front().expect("there are two");
            history.forget(old.stream, old.number + (next.place - old.place) - 1);
        }
        self.runs.push_back(Run { stream, number, place: self.frames });
        self.follow(flow);
    }

    /// `flow_of` gives a frame's flow from its stream, its number and the flow that was kept.
    pub fn empty_into(&mut self, history: &mut History, flow_of: impl Fn(u16, u64, u64) -> u64) {
        while let Some(Run { stream, number, place }) = self.runs.pop_front() {
            let end = self.runs.front().map_or(self.frames, |next| next.place);
            let kept = self.frames.saturating_sub(HISTORY).clamp(place, end);
            if kept > place {
                history.forget(stream, number + (kept - place) - 1);
            }
            for (place, number) in (kept..end).zip(number + (kept - place)..) {
                let flow = flow_of(stream, number, self.flows[(place % HISTORY) as usize]);
                history.observe(stream, flow, number, false);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_frames_are_judged_as_if_each_frame_had_gone_straight_into_the_history() {
        for frames in [1000, HISTORY + 20, 3 * HISTORY] {
            let (mut backlog, mut lazy, mut eager) =
                (Backlog::new(), History::new(), History::new());
            let flow = |number: u64| (number % 70_001).wrapping_mul(crate::filler::ODD);
            for number in (0..frames).filter(|number| number % 5000 != 7) {
                eager.observe(1, flow(number), number, false);
                match number == 0 || number % 5000 == 8 {
                    true => backlog.push(&mut lazy, 1, number, flow(number)),
                    false => backlog.follow(flow(number)),
                }
            }
            backlog.empty_into(&mut lazy, |_, _, flow| flow);
            for late in (7..frames).step_by(5000) {
                assert_eq!(
                    lazy.observe(1, flow(late), late, true),
                    eager.observe(1, flow(late), late, true)
                );
            }
        }
    }
}

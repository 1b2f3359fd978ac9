//! What comes back to the near end: frames that the datapath returns, and the answers in handshakes.

use std::io;

use hopbench_port::{Receive, Transmit};
use hopbench_traffic::{Analyser, Answer, EXACT_ACK, Greets, PollWindow, Source, Stream, Traffic};

use super::Listener;

/// Plays the rest of the handshakes that a stream's greetings begin.
pub struct Handshakes<'p, T> {
    far: &'p mut T,
    id: u16,
    /// Writes the test frame that ends a handshake.
    stream: Stream,
    /// The number of the last of those, which tells the high bits of the next.
    latest: u64,
    /// Those frames then have the time in place of an exact acknowledgement.
    is_timed: bool,
    answers: Vec<Answer>,
    numbers: Vec<u64>,
    /// Whether the far and the near sender may have frames that have not left.
    is_pending: [bool; 2],
    pub refused: u64,
}

impl<'p, T: Transmit> Handshakes<'p, T> {
    pub fn new(far: &'p mut T, traffic: &Traffic, id: u16, is_timed: bool) -> Self {
        /// More than a port gives in one poll.
        const ROOM: usize = 4096;
        let stream = Stream::new(&traffic.clone().greeting(Greets::None), id);
        let (answers, numbers) = (Vec::with_capacity(ROOM), Vec::with_capacity(ROOM));
        Handshakes {
            far,
            id,
            stream,
            latest: 0,
            is_timed,
            answers,
            numbers,
            is_pending: [false; 2],
            refused: 0,
        }
    }

    fn take_in(&mut self, frame: &[u8]) {
        if let Some((_, low)) = Answer::read(frame).filter(|answer| answer.0 == self.id) {
            self.latest = self
                .latest
                .saturating_add_signed((low.wrapping_sub(self.latest as u32) as i32).into());
            self.numbers.push(self.latest);
        }
    }

    fn send(&mut self, near: &mut T, now: u64) -> io::Result<()> {
        let Handshakes { far, stream, answers, numbers, is_pending, .. } = self;
        let time = if self.is_timed { now } else { EXACT_ACK };
        let end = |number, buffer: &mut [u8]| {
            stream.skip_to(number);
            stream.write_next(buffer, time)
        };
        self.refused +=
            send_all(*far, answers, &mut is_pending[0], |answer, buffer| answer.write(buffer))?;
        self.refused += send_all(near, numbers, &mut is_pending[1], end)?;
        Ok(())
    }
}

/// Sends a frame for each of `items`, and gives the number that were refused.
fn send_all<I>(
    port: &mut impl Transmit,
    items: &mut Vec<I>,
    is_pending: &mut bool,
    mut write: impl FnMut(I, &mut [u8]) -> usize,
) -> io::Result<u64> {
    if items.is_empty() && !*is_pending {
        return Ok(0);
    }
    let mut items = items.drain(..);
    port.send(items.len() as u32, |buffer| {
        write(items.next().expect("there is one for each frame"), buffer)
    })?;
    *is_pending = port.flush()? > 0;
    Ok(items.len() as u64 + port.take_refused())
}

pub struct Back<'p, T, R> {
    pub port: R,
    pub handshakes: Option<Handshakes<'p, T>>,
    /// The test frames that have been received here.
    pub returned: u64,
}

impl<T: Transmit, R: Receive> Back<'_, T, R> {
    /// Takes in what the last polls of both ends have found.
    #[inline(never)]
    pub(super) fn receive(
        &mut self,
        near: &mut T,
        far: &mut Listener<R>,
        has_found: bool,
        window: PollWindow,
    ) -> io::Result<()> {
        let (Listener { port, analyser }, handshakes) = (far, &mut self.handshakes);
        if has_found {
            let is_sample = analyser.takes_sample(window.by);
            let observe = |analyser: &mut Analyser, queue, frame: &[u8]| match is_sample {
                true => analyser.inspect(frame, queue, window),
                false => analyser.observe(frame, window),
            };
            port.receive_by_queue(|queue, frame| {
                match handshakes.as_mut().and_then(|own| Some((own, Answer::to(frame)?))) {
                    Some((own, answer)) => own.answers.push(answer),
                    None => observe(analyser, queue, frame),
                }
            });
            let earlier = analyser.arrivals().received;
            self.port.receive(|frame| match handshakes {
                Some(own) if Answer::read(frame).is_some() => own.take_in(frame),
                _ => observe(analyser, 0, frame),
            });
            self.returned += analyser.arrivals().received - earlier;
        }
        handshakes.iter_mut().try_for_each(|own| own.send(near, window.by))
    }
}

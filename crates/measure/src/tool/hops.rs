//! A capture of several interfaces has a frame once for each place that it passed. This sorts those sightings into hops:
//! each frame's first, its second, and so on. So links that stand side by side, as in a bond, are one hop.

use hopbench_port::capture::Place;
use hopbench_traffic::{Clock, ParsedFrame, PollWindow};

use super::receiving::Tally;

/// Further places count as the last of these.
const MOST_PLACES: usize = 64;
const MOST_HOPS: usize = 16;
const REMEMBERED: usize = 1 << 16;

pub(super) struct Hops {
    verify: bool,
    /// Each with its sightings.
    places: Vec<(Place, u64)>,
    /// The latest frames by their names, each with a bit for each place that has seen it.
    seen: Vec<(u64, u64)>,
    hops: Vec<Tally>,
}

impl Hops {
    pub fn new(verify: bool) -> Hops {
        Hops {
            verify,
            places: Vec::new(),
            seen: vec![(0, 0); REMEMBERED],
            hops: vec![Tally::new(verify, Clock::Other)],
        }
    }

    pub fn take(&mut self, time: u64, frame: ParsedFrame, place: Place) {
        let nth = self
            .places
            .iter()
            .position(|known| known.0 == place)
            .unwrap_or(self.places.len())
            .min(MOST_PLACES - 1);
        self.places.extend((nth == self.places.len()).then_some((place, 0)));
        self.places[nth].1 += 1;

        let name = frame.name();
        let slot = &mut self.seen[(name + (name >> 32) * 40_503) as usize % REMEMBERED];
        *slot = (name, if slot.0 == name { slot.1 } else { 0 } | 1 << nth);
        let hop = (slot.1.count_ones() as usize - 1).min(MOST_HOPS - 1);
        if hop >= self.hops.len() {
            self.hops.push(Tally::new(self.verify, Clock::Other));
        }
        self.hops[hop].take(time, |analyser| {
            analyser.count(Some(frame), PollWindow { after: time, by: time })
        });
    }

    /// The last hop, the frames that the first shows to have been sent, and a note for the user.
    pub fn close(mut self) -> (Tally, u64, Option<String>) {
        let name = |&(Place { interface, is_outgoing }, frames): &(Place, u64)| {
            let way = if is_outgoing { "going out" } else { "coming in" };
            format!(
                "{frames} {way}{}",
                interface.map(|index| format!(" on interface {index}")).unwrap_or_default()
            )
        };
        let (first, hops) = (&self.hops[0].analyser, self.hops.len());
        let sent = first.arrivals().distinct() + first.missing();
        let last = self.hops.pop().expect("there is always one");
        let mut notes = Vec::new();
        if hops > 1 {
            let places = self.places.iter().map(name).collect::<Vec<_>>().join(", ");
            notes.push(format!("frames were captured at up to {hops} places on their way, and those that passed {hops} are received: {places}"));
        }
        if last.analyser.arrivals().duplicated > 0
            && self.places.iter().any(|place| place.0.interface.is_none())
        {
            notes.push("the capture does not tell its interfaces apart, so a frame that crossed two counts as duplicated. `tcpdump -y LINUX_SLL2` does".into());
        }
        (last, sent, notes.into_iter().reduce(|all, next| all + "; " + &next))
    }
}

//! The header values of each flow. Flows are computed from their index, never stored.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::churn::Churn;
use crate::column::{Column, ROWS, change};
use crate::field::{Field, MOST_FLOWS, Values};
use crate::popularity::Zipf;
use crate::quantity::{Count, ParseError, refuse};
use crate::shuffle::Shuffle;

/// Flows count through no more source addresses than this.
pub(crate) const SOURCE_ADDRESSES: u64 = 4096;

/// How many flows there are, and in which layer they differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flows {
    /// That many source MACs.
    L2(u64),
    /// That many 5-tuples.
    L3(u64),
}

impl Default for Flows {
    fn default() -> Flows {
        Flows::L2(1)
    }
}

impl Flows {
    pub fn count(self) -> u64 {
        let (Flows::L2(count) | Flows::L3(count)) = self;
        count
    }

    /// The fields that vary, each with its number of values. The one that changes fastest comes
    /// first.
    pub(crate) fn fields(self) -> Vec<(Field, u64)> {
        let most: &[(Field, u64)] = match self {
            Flows::L2(_) => &[(Field::SrcMac, MOST_FLOWS)],
            Flows::L3(_) => {
                &[(Field::SrcIp, SOURCE_ADDRESSES), (Field::SrcPort, 1024), (Field::DstPort, 1024)]
            }
        };
        let mut left = self.count();
        let take = |&(field, most): &(Field, u64)| {
            let values = left.min(most);
            left = left.div_ceil(most);
            (values > 1).then_some((field, values))
        };
        most.iter().filter_map(take).collect()
    }
}

impl FromStr for Flows {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str = "write l2:N for N source MACs, or l3:N for N 5-tuples";
        let Some((layer, count)) = text.split_once(':') else {
            refuse!("{EXPECTED}");
        };
        let Count(count) = count.parse()?;
        if count > MOST_FLOWS {
            refuse!("the limit is 2^32 flows");
        }
        match layer.trim().to_lowercase().as_str() {
            "l2" => Ok(Flows::L2(count)),
            "l3" => Ok(Flows::L3(count)),
            _ => refuse!("{EXPECTED}"),
        }
    }
}

impl fmt::Display for Flows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Flows::L2(count) => write!(f, "l2:{count}"),
            Flows::L3(count) => write!(f, "l3:{count}"),
        }
    }
}

/// One header field that varies between flows. The fields count like the wheels of an odometer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wheel {
    pub values: Values,
    /// The field takes its next value once every `stride` flows.
    stride: u64,
    /// The field returns to its start every `span` flows, even if it has values left.
    span: u64,
}

impl Wheel {
    /// The index into `values` of this field's value in `flow`.
    #[inline]
    pub fn place(&self, flow: u64) -> u64 {
        let place = flow % self.span / self.stride % self.values.count;
        let to_the_end = self.values.count - self.values.start;
        if place < to_the_end { self.values.start + place } else { place - to_the_end }
    }

    /// Its stride, if among that many flows its place is just `flow / stride % values.count`.
    pub fn plain_stride(&self, flows: u64) -> Option<u64> {
        let is_uncut = self.span == flows
            || self.span.is_multiple_of(self.stride.checked_mul(self.values.count)?);
        (is_uncut && self.values.start == 0).then_some(self.stride)
    }
}

/// The flows of a stream. Unless they are drawn by popularity, its frames go through every flow once, and then start again.
#[derive(Clone, Debug)]
pub(crate) struct FlowCycle {
    pub wheels: Vec<Wheel>,
    /// At any one time.
    pub count: u64,
    pub shuffle: Option<Shuffle>,
    pub zipf: Option<Arc<Zipf>>,
    pub churn: Option<Churn>,
}

impl FlowCycle {
    /// The first `count` combinations of `values`. The first field changes fastest.
    pub fn counting(values: &[Values], count: u64) -> FlowCycle {
        let mut stride = 1;
        let wheel = |&values: &Values| {
            let wheel = Wheel { values, stride, span: count };
            stride *= values.count;
            wheel
        };
        FlowCycle {
            wheels: values.iter().map(wheel).collect(),
            count,
            shuffle: None,
            zipf: None,
            churn: None,
        }
    }

    /// Adds a field that counts along with the flows so far, and adds none.
    pub fn accompany(&mut self, values: Values) {
        self.wheels.push(Wheel { values, stride: 1, span: self.count });
    }

    /// Adds a field whose every value is combined with every existing flow.
    pub fn multiply(&mut self, values: Values) -> Result<(), ParseError> {
        let Some(span) = self.count.checked_mul(values.count).filter(|&n| n <= MOST_FLOWS) else {
            refuse!("the ranges multiply to over 2^32 flows, which is the limit");
        };
        self.wheels.push(Wheel { values, stride: self.count, span });
        self.count = span;
        Ok(())
    }

    /// Adds a field that advances with every frame, independently of the other fields.
    pub fn run_beside(&mut self, values: Values) -> Result<(), ParseError> {
        let count = num_integer::lcm(u128::from(self.count), values.count.into());
        let Ok(count) = count.try_into() else {
            refuse!("together the ranges come to over 2^64 flows");
        };
        self.wheels.push(Wheel { values, stride: 1, span: values.count });
        self.count = count;
        Ok(())
    }

    /// All that there are, with those that may begin later.
    pub fn distinct(&self) -> u64 {
        self.wheels.iter().map(|wheel| wheel.span).fold(self.count, u64::max)
    }

    /// Whether a flow comes again after just `count` frames.
    #[inline]
    pub fn takes_turns(&self) -> bool {
        self.zipf.is_none() && self.churn.is_none()
    }

    /// The flow of the frame at `position` in the stream.
    pub fn flow(&self, position: u64) -> u64 {
        let place = |nth: u64| {
            let rank = self.zipf.as_ref().map_or_else(|| nth % self.count, |zipf| zipf.rank(nth));
            self.shuffle.as_ref().map_or(rank, |shuffle| shuffle.of(rank))
        };
        match self.churn {
            None => place(position),
            Some(churn) => churn.flow(position, self.count, place) % MOST_FLOWS,
        }
    }

    /// The low 32 bits of the flows of the frames from `position` on.
    #[inline(always)]
    pub fn fill(&self, flows: &mut Column, position: u64) {
        if self.churn.is_some() || self.count > MOST_FLOWS {
            return self.fill_with(flows, position, &|flow| flow);
        }
        let (turn, last) = (position % self.count, (self.count - 1) as u32);
        if let Some(zipf) = &self.zipf {
            zipf.fill(flows, position);
        } else if turn + ROWS as u64 <= self.count {
            change(flows, |row, _| turn as u32 + row as u32);
        } else {
            let mut turn = turn as u32;
            for flow in flows.iter_mut() {
                (*flow, turn) = (turn, if turn == last { 0 } else { turn + 1 });
            }
        }
        if let Some(shuffle) = &self.shuffle {
            shuffle.apply(flows);
        }
    }

    /// The places of a field in those frames.
    pub fn fill_places(&self, places: &mut Column, wheel: &Wheel, position: u64) {
        let Wheel { values: Values { count, .. }, stride, span } = *wheel;
        // As the ranges of a script do, it may step with every frame from any start.
        if self.shuffle.is_none() && self.takes_turns() && stride == 1 && span == count {
            let mut place = wheel.place(position);
            for own in places {
                (*own, place) = (place as u32, if place + 1 == count { 0 } else { place + 1 });
            }
        } else {
            self.fill_with(places, position, &|flow| wheel.place(flow));
        }
    }

    #[inline(never)]
    fn fill_with(&self, column: &mut Column, position: u64, of_flow: &dyn Fn(u64) -> u64) {
        change(column, |row, _| of_flow(self.flow(position + row as u64)) as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flows_have_one_canonical_spelling() {
        assert_eq!("L2:10k".parse::<Flows>().unwrap().to_string(), "l2:10000");
        for text in ["10", "l4:10", "l2:0", "l3:4294967297"] {
            assert!(text.parse::<Flows>().is_err(), "{text}");
        }
    }
}

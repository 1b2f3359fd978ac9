//! How often each flow comes, when they do not take turns.

use std::fmt;
use std::str::FromStr;

use crate::column::{Column, change};
use crate::filler::ODD;
use crate::quantity::{ParseError, refuse};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Popularity {
    #[default]
    Even,
    /// The flow of rank k has a share of the frames that is proportional to 1 / k to this power.
    Zipf(f64),
}

impl FromStr for Popularity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().to_lowercase();
        let exponent = text.strip_prefix("zipf").and_then(|rest| rest.trim().strip_prefix(':'));
        match exponent.and_then(|number| number.trim().parse().ok()) {
            Some(exponent @ 0.01..=4.0) => Ok(Popularity::Zipf(exponent)),
            Some(_) => refuse!("the exponent must be from 0.01 to 4"),
            None if text == "even" => Ok(Popularity::Even),
            None => refuse!("write even, or zipf:S with its exponent, as in zipf:1.1"),
        }
    }
}

impl fmt::Display for Popularity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Popularity::Even => f.write_str("even"),
            Popularity::Zipf(exponent) => write!(f, "zipf:{exponent}"),
        }
    }
}

/// Neighbouring ranks form a group as long as they are within this part of each other.
const FINENESS: u64 = 256;
/// Enough for the groups of 2^32 flows.
const BINS: usize = 1 << 13;

/// Ranks that are taken to be equally popular.
#[derive(Clone, Copy, Default)]
struct Group {
    first: u32,
    len: u32,
}

/// A bin of Walker's alias method: its own group below `split`, and another from there on.
#[derive(Clone, Copy, Default)]
struct Bin {
    split: u32,
    groups: [Group; 2],
}

/// Draws ranks in constant time and memory. Each group of ranks has its exact share. Within a group, a rank's share is
/// off by up to the exponent over 512.
pub(crate) struct Zipf {
    bins: Box<[Bin; BINS]>,
    seed: u64,
}

impl fmt::Debug for Zipf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Zipf")
    }
}

impl Zipf {
    pub fn new(count: u64, exponent: f64, seed: u64) -> Zipf {
        let (mut groups, mut first) = (Vec::new(), 0);
        while first < count {
            let len = (first / FINENESS).clamp(1, count - first);
            // The middle rank stands for the group, to a few parts in a million.
            let weight = len as f64 * (first as f64 + (len + 1) as f64 / 2.0).powf(-exponent);
            groups.push((Group { first: first as u32, len: len as u32 }, weight));
            first += len;
        }
        groups.resize(BINS, Default::default());
        let each = groups.iter().map(|group| group.1).sum::<f64>() / BINS as f64;
        let (mut light, mut heavy): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|group| group.1 < each);
        let mut bins = crate::filled::<Bin, BINS>(Bin::default());
        for bin in bins.iter_mut() {
            let (own, weight) =
                light.pop().or_else(|| heavy.pop()).expect("there is a group for each bin");
            // Rounding may leave the last bins with no heavy group to fill them up.
            let other = heavy.last_mut().map_or(own, |(group, left)| {
                *left -= (each - weight).max(0.0);
                *group
            });
            light.extend(heavy.pop_if(|group| group.1 < each));
            *bin = Bin { split: (weight / each * 2f64.powi(32)) as u32, groups: [own, other] };
        }
        Zipf { bins, seed: seed.wrapping_mul(ODD) }
    }

    #[inline(never)]
    pub fn fill(&self, ranks: &mut Column, position: u64) {
        change(ranks, |row, _| self.rank(position + row as u64) as u32);
    }

    /// The rank, from 0, of the frame at `position`. The receiver finds it again from the frame's number.
    #[inline(always)]
    pub fn rank(&self, position: u64) -> u64 {
        // As in wyrand: the two halves of a product of a counter with itself.
        let counter = position.wrapping_mul(ODD).wrapping_add(self.seed);
        let product = u128::from(counter) * u128::from(counter ^ 0x8bb8_4b93_962e_acc9);
        let random = (product >> 64) as u64 ^ product as u64;
        let bin = &self.bins[(random >> (64 - BINS.ilog2())) as usize];
        let Group { first, len } = bin.groups[usize::from(random as u32 >= bin.split)];
        u64::from(first) + (((random.wrapping_mul(ODD) >> 32) * u64::from(len)) >> 32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_flows_come_as_often_as_their_ranks_say() {
        const FLOWS: usize = 1_000_000;
        const FRAMES: u64 = 4_000_000;
        for exponent in [0.5, 1.0, 1.3] {
            let (zipf, mut seen) = (Zipf::new(FLOWS as u64, exponent, 1), vec![0.0; FLOWS]);
            (0..FRAMES).for_each(|position| seen[zipf.rank(position) as usize] += 1.0);
            let weights: Vec<f64> = (1..=FLOWS).map(|rank| (rank as f64).powf(-exponent)).collect();
            let scale = FRAMES as f64 / weights.iter().sum::<f64>();
            // Pearson's test, over cells of ranks that each expect 50 frames or more.
            let (mut sum, mut cells, mut got, mut due) = (0.0, 0.0_f64, 0.0, 0.0);
            for (seen, weight) in seen.iter().zip(weights) {
                (got, due) = (got + seen, due + scale * weight);
                if due >= 50.0 {
                    (sum, cells) = (sum + f64::powi(got - due, 2) / due, cells + 1.0);
                    (got, due) = (0.0, 0.0);
                }
            }
            assert!(
                (sum - cells).abs() < 4.0 * (2.0 * cells).sqrt(),
                "{exponent}: {sum} for {cells}"
            );
        }
    }

    #[test]
    fn no_rank_is_past_the_flows() {
        for count in [1, 2, 257, 1 << 32] {
            let zipf = Zipf::new(count, 0.01, 7);
            let highest = (0..100_000).map(|position| zipf.rank(position)).max().unwrap();
            assert!((count - 1 - count / 1000..count).contains(&highest), "{highest} of {count}");
        }
    }

    #[test]
    fn it_has_one_spelling() {
        assert_eq!(" Zipf : 1.10".parse::<Popularity>().unwrap().to_string(), "zipf:1.1");
        for text in ["zipf", "zipf:0", "zipf:nan", "pareto:1"] {
            assert!(text.parse::<Popularity>().is_err(), "{text}");
        }
    }
}

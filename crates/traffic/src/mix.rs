//! The sizes of a stream's frames: one, or a cycle of several.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::FrameSize;
use crate::quantity::{Count, ParseError, refuse};

/// The frame sizes for the letters `a` to `j` of an IMIX genome (RFC 6985). `j` is over our largest
/// frame. `z`, which is not here, stands for a frame that fills the MTU.
const GENES: [u64; 10] = [64, 128, 256, 512, 1024, 1280, 1518, 2112, 9000, 16000];
/// FD.io CSIT's mix.
const IMIX: &str = "64x7+570x4+1518";
const LONGEST_CYCLE: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// The canonical spelling.
    name: String,
    cycle: Arc<[FrameSize]>,
}

impl Sizes {
    pub(crate) fn named(name: String, cycle: Vec<FrameSize>) -> Sizes {
        if cycle.iter().all(|size| *size == cycle[0]) {
            return cycle[0].into();
        }
        Sizes { name, cycle: cycle.into() }
    }

    pub fn cycle(&self) -> &[FrameSize] {
        &self.cycle
    }

    pub fn smallest(&self) -> FrameSize {
        *self.cycle.iter().min().expect("a cycle is never empty")
    }

    pub fn largest(&self) -> FrameSize {
        *self.cycle.iter().max().expect("a cycle is never empty")
    }

    /// The mean size of a frame on the wire, in bits, with preamble and gap.
    pub fn wire_bits(&self) -> f64 {
        self.cycle.iter().map(|size| size.wire_bits()).sum::<u64>() as f64 / self.cycle.len() as f64
    }

    /// Sets each `z` of a genome to the frame size that fills `mtu`.
    pub fn with_mtu(mut self, mtu: usize) -> Sizes {
        let genome = self.name.strip_prefix("imix:").unwrap_or_default();
        for (size, _) in Arc::make_mut(&mut self.cycle)
            .iter_mut()
            .zip(genome.chars())
            .filter(|pair| pair.1 == 'z')
        {
            *size = FrameSize::filling(mtu);
        }
        self
    }

    /// The same, with every size that is below `least` raised to that. A mix keeps its name.
    pub(crate) fn raised_to(&self, least: FrameSize) -> Sizes {
        Sizes::named(self.name.clone(), self.cycle.iter().map(|&size| size.max(least)).collect())
    }

    fn of_range(first: &str, last: &str) -> Result<Sizes, ParseError> {
        let (first, last): (FrameSize, FrameSize) = (first.parse()?, last.parse()?);
        if last < first {
            refuse!("the last size is below the first");
        }
        let cycle = (first.buffer_len()..=last.buffer_len()).map(FrameSize::holding);
        Ok(Sizes::named(format!("{first}..{last}"), cycle.collect()))
    }

    fn of_genome(genome: &str) -> Result<Sizes, ParseError> {
        if !(1..=LONGEST_CYCLE as usize).contains(&genome.len()) {
            refuse!("a genome has from 1 to {LONGEST_CYCLE} letters, as in imix:aaafg");
        }
        let size = |letter: char| match letter {
            'a'..='j' => FrameSize::new(GENES[letter as usize - 'a' as usize]),
            'z' => Ok(FrameSize::STANDARD),
            'A'..='Z' => refuse!(
                "in RFC 6985 capitals stand for sizes of your own. Write imix:{} for its standard \
                 sizes, or give yours, as in 64x3+1020x2",
                genome.to_lowercase()
            ),
            _ => refuse!("`{letter}` is no size in RFC 6985, which has a to j, and z"),
        };
        let cycle = genome.chars().map(size).collect::<Result<_, _>>()?;
        Ok(Sizes { name: format!("imix:{genome}"), cycle })
    }

    /// Each size is spread evenly through the cycle, so that no burst is of one size.
    fn of_weights(text: &str) -> Result<Sizes, ParseError> {
        let (mut places, mut names) = (Vec::new(), Vec::new());
        let terms = || text.split('+').map(|term| (term, term.split_once(['x', 'X', '×', '*'])));
        // In `7x64` only the second number can be a size. Then the weight comes first in every term.
        let is_size = |word: &str| word.parse::<FrameSize>().is_ok();
        let is_turned =
            terms().flat_map(|term| term.1).any(|(one, other)| !is_size(one) && is_size(other));
        for (term, factors) in terms() {
            let (size, weight) = match factors {
                Some((weight, size)) if is_turned => (size, weight),
                factors => factors.unwrap_or((term, "1")),
            };
            let (size, Count(weight)): (FrameSize, Count) = (size.parse()?, weight.parse()?);
            if places.len() as u64 + weight > LONGEST_CYCLE {
                refuse!("the weights may add up to {LONGEST_CYCLE}");
            }
            places.extend((0..weight).map(|nth| ((nth as f64 + 0.5) / weight as f64, size)));
            names.push(if weight == 1 { size.to_string() } else { format!("{size}x{weight}") });
        }
        places.sort_by(|a, b| a.0.total_cmp(&b.0));
        let name = Some(names.join("+")).filter(|name| name != IMIX).unwrap_or("imix".into());
        Ok(Sizes::named(name, places.into_iter().map(|(_, size)| size).collect()))
    }
}

impl From<FrameSize> for Sizes {
    fn from(size: FrameSize) -> Sizes {
        Sizes { name: size.to_string(), cycle: [size].into() }
    }
}

impl FromStr for Sizes {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_imix = |word: &str| word.trim().eq_ignore_ascii_case("imix");
        match text.split_once(':') {
            Some((word, genome)) if is_imix(word) => Sizes::of_genome(genome.trim()),
            _ if is_imix(text) => Sizes::of_weights(IMIX),
            _ if text.contains(',') => refuse!("a mix is written with +, as in 64x7+570x4+1518"),
            _ => match text.split_once("..") {
                Some((first, last)) => Sizes::of_range(first, last),
                None => Sizes::of_weights(text),
            },
        }
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycle(sizes: &Sizes) -> String {
        sizes.cycle().iter().map(FrameSize::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_genome_keeps_its_order() {
        assert_eq!(cycle(&"imix:aaafg".parse().unwrap()), "64 64 64 1280 1518");
        assert_eq!(cycle(&"IMIX:az".parse::<Sizes>().unwrap().with_mtu(4000)), "64 4018");
    }

    #[test]
    fn weights_are_spread_through_the_cycle() {
        let imix: Sizes = "64X7 + 570x4 + 1518".parse().unwrap();
        assert_eq!(cycle(&imix), "64 570 64 64 570 64 1518 570 64 64 570 64");
        assert_eq!((imix.to_string(), imix.wire_bits()), ("imix".into(), 8.0 * 4486.0 / 12.0));
        assert_eq!("7x64+4x570+1x1518".parse(), Ok(imix.clone()));
        assert_eq!("Imix".parse(), Ok(imix));
        assert_eq!(cycle(&"64 .. 67".parse().unwrap()), "64 65 66 67");
        assert_eq!("128x3".parse::<Sizes>().unwrap().to_string(), "128");
    }

    #[test]
    fn a_mix_that_cannot_be_sent_says_why() {
        for (text, reason) in [
            ("imix:AAAGG", "sizes of your own"),
            ("imix:aj", "the largest frame"),
            ("imix:ak", "`k` is no size"),
            ("imix:", "from 1 to"),
            ("7x60", "the smallest Ethernet frame"),
            ("1518..64", "below the first"),
            ("64x1M", "may add up to"),
            ("64,128", "written with +"),
        ] {
            assert!(text.parse::<Sizes>().unwrap_err().0.contains(reason), "{text}");
        }
    }
}

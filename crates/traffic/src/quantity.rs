//! Counts, times and rates: read in the spellings people use, and written in one canonical way.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// Why a piece of text is not the quantity that was wanted, and how to write it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::ParseError(format!($($message)*))) };
}
pub(crate) use refuse;

const PREFIXES: [(&str, u64); 5] =
    [("T", 1_000_000_000_000), ("G", 1_000_000_000), ("M", 1_000_000), ("k", 1_000), ("", 1)];

/// Splits `1_500.5 kpps` into 1500.5 and `kpps`.
fn number_and_unit<'a>(text: &'a str, examples: &str) -> Result<(f64, &'a str), ParseError> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_alphabetic() || "/%".contains(c));
    match number.trim_end().replace('_', "").parse::<f64>() {
        Ok(value) if value > 0.0 => Ok((value, &text[number.len()..])),
        Ok(_) => refuse!("it must be more than zero"),
        Err(_) => refuse!("expected something like {examples}"),
    }
}

/// Takes a leading k, M, G or T off `unit`.
fn split_prefix(unit: &str) -> Result<(f64, &str), ParseError> {
    if unit == "m" {
        refuse!("does `m` mean million or milli? Write `M` for a million");
    }
    let split = PREFIXES.iter().find_map(|&(prefix, factor)| {
        let (head, rest) = unit.split_at_checked(prefix.len())?;
        head.eq_ignore_ascii_case(prefix).then_some((factor as f64, rest))
    });
    Ok(split.unwrap_or((1.0, unit)))
}

/// `value` as a whole number of `things`, from 1 to `most`.
fn whole(value: f64, things: &str, most: u64) -> Result<u64, ParseError> {
    if value > most as f64 {
        refuse!("the limit is {} {things}", Count(most));
    }
    // Decimal fractions are inexact in binary: 1.1 × 10^6 is a hair over 1,100,000.
    if (value - value.round()).abs() > value * 1e-14 {
        refuse!("it must come to a whole number of {things}");
    }
    Ok(value.round() as u64)
}

/// Writes `value` in the largest of `units` that holds it exactly with at most three decimals.
fn write_exact(f: &mut fmt::Formatter, value: u64, units: &[(&str, u64)]) -> fmt::Result {
    let (name, factor) = units
        .iter()
        .find(|(_, factor)| value >= *factor && value.is_multiple_of(factor.div_ceil(1000)))
        .unwrap_or(&("", 1));
    write!(f, "{}{name}", value as f64 / *factor as f64)
}

/// A number of things, at least one: `1000`, `1_000`, `1k`, `1.5M`, `1e9`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Count(pub u64);

impl FromStr for Count {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXAMPLES: &str = "1000, 1_000, 10k or 1.5M";
        let (value, unit) = number_and_unit(text, EXAMPLES)?;
        match split_prefix(unit)? {
            (factor, "") => whole(value * factor, "items", 1_000_000_000_000).map(Count),
            _ => refuse!("expected something like {EXAMPLES}"),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_exact(f, self.0, &PREFIXES)
    }
}

/// A length of time from 1 ms to 24 h: `500ms`, `2s`, `1.5min`, `1h`. A bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span(pub Duration);

impl Span {
    pub const LONGEST: Duration = Duration::from_secs(24 * 3600);
}

impl FromStr for Span {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXAMPLES: &str = "500ms, 2s, 1min or 1h";
        let (value, unit) = number_and_unit(text, EXAMPLES)?;
        let micros = value
            * match unit.to_lowercase().as_str() {
                "us" | "µs" => 1.0,
                "ms" | "msec" => 1e3,
                "" | "s" | "sec" | "secs" | "second" | "seconds" => 1e6,
                "min" | "mins" | "minute" | "minutes" => 60e6,
                "h" | "hour" | "hours" => 3600e6,
                "m" => refuse!("does `{unit}` mean minutes or milliseconds? Write `min` or `ms`"),
                _ => refuse!("expected something like {EXAMPLES}"),
            };
        if !(1e3..=Self::LONGEST.as_micros() as f64).contains(&micros) {
            refuse!("it must be from 1ms to 24h");
        }
        Ok(Span(Duration::from_micros(micros.round() as u64)))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_exact(f, self.0.as_micros() as u64, &[("s", 1_000_000), ("ms", 1_000)])
    }
}

/// Bits a second on the wire, preamble and gap included: `10Gbps`, `2.5Gbit/s`, `25G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BitRate(pub u64);

impl BitRate {
    /// The frames a second that fill this rate, if each takes `wire_bits` on the wire (RFC 2544,
    /// appendix B).
    pub fn pps(self, wire_bits: f64) -> u64 {
        (self.0 as f64 / wire_bits) as u64
    }
}

impl FromStr for BitRate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (value, unit) = number_and_unit(text, "10Gbps or 100Mbps")?;
        let (factor, unit) = split_prefix(unit)?;
        match unit.to_lowercase().as_str() {
            "b" | "bps" | "b/s" if unit.starts_with('B') => {
                refuse!("does `B` mean bytes or bits? Give the rate in bits, as in `100Mbps`")
            }
            // ethtool and sysfs give a speed as a bare number of Mbit/s.
            "" if factor == 1.0 && value <= 2e6 => {
                refuse!("is that bit/s or Mbit/s? Give its unit, as in `{value}Mbps`")
            }
            "" | "b" | "bps" | "b/s" | "bit" | "bit/s" | "bits/s" => {
                whole(value * factor, "bit/s", 2_000_000_000_000).map(BitRate)
            }
            _ => refuse!("unknown unit `{unit}`: frames are counted in pps, and bits in bps"),
        }
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}bps", Count(self.0))
    }
}

/// A part of a whole, in millionths: `0.5%`, or `0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(pub u32);

impl Share {
    pub const ALL: Share = Share(1_000_000);

    pub const fn percent(percent: u32) -> Share {
        Share(percent * 10_000)
    }

    pub fn ratio(self) -> f64 {
        f64::from(self.0) / 1e6
    }
}

impl FromStr for Share {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.trim().trim_end_matches('%').trim_end().parse() == Ok(0.0) {
            return Ok(Share(0));
        }
        match number_and_unit(text, "0.5% or 50%")? {
            (value, "%") if (1e-4..=100.0).contains(&value) => {
                Ok(Share((value * 1e4).round() as u32))
            }
            (_, "%") => refuse!("it must be 0, or from 0.0001% to 100%"),
            (value, "") => refuse!("is {value} a ratio or a percentage? Write it with a % sign"),
            _ => refuse!("expected something like 0.5% or 50%"),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 1e4)
    }
}

/// A rate of traffic: `100kpps`, `10Gbps`, or `50%` of the link. A bare number is frames a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    Frames(f64),
    Bits(BitRate),
    /// Millionths of the link's speed.
    Share(u64),
}

impl Rate {
    /// Frames a second, or `None` for a share of a link whose speed is not known.
    pub fn pps(self, wire_bits: f64, link: Option<BitRate>) -> Option<f64> {
        match self {
            Rate::Frames(pps) => Some(pps),
            Rate::Bits(bits) => Some(bits.0 as f64 / wire_bits),
            Rate::Share(share) => link.map(|link| link.0 as f64 * share as f64 / 1e6 / wire_bits),
        }
    }

    /// That many frames a second, to three decimals.
    pub fn about(pps: f64) -> Rate {
        Rate::Frames((pps * 1e3).round().max(1.0) / 1e3)
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (value, unit) = number_and_unit(text, "100kpps, 1.5Mpps, 10Gbps or 50%")?;
        if unit == "%" {
            if value > 100.0 {
                refuse!("a link cannot carry more than 100%");
            }
            return Ok(Rate::Share((value * 1e4).round().max(1.0) as u64));
        }
        let (factor, base) = split_prefix(unit)?;
        match base.to_lowercase().as_str() {
            "" if factor >= 1e9 => refuse!("is that frames or bits? Write `{unit}bps` for bits"),
            // Just over the line rate of 64-byte frames on 800 Gbit/s Ethernet.
            "" | "pps" | "p/s" | "fps" => match value * factor {
                pps if (1e-3..=1.2e9).contains(&pps) => Ok(Rate::about(pps)),
                _ => refuse!("the limit is 1.2G frames a second, and the least is 0.001"),
            },
            _ => text.parse().map(Rate::Bits),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Rate::Frames(pps) if pps.fract() == 0.0 => write!(f, "{}pps", Count(pps as u64)),
            Rate::Frames(pps) => write!(f, "{pps}pps"),
            Rate::Bits(bits) => bits.fmt(f),
            Rate::Share(share) => write!(f, "{}%", share as f64 / 1e4),
        }
    }
}

/// How many times faster than it was captured a capture is replayed: `1`, `2x`, `0.5`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed(pub f64);

impl FromStr for Speed {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match number_and_unit(text, "1, 2 or 0.5")? {
            (times, "" | "x" | "X") if (1e-3..=1e6).contains(&times) => Ok(Speed(times)),
            _ => refuse!(
                "give a factor from 0.001 to 1000000: 1 keeps the captured gaps, and 2 halves them"
            ),
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn canonical<T: FromStr<Err = ParseError> + fmt::Display>(text: &str) -> String {
        match text.parse::<T>() {
            Ok(value) => value.to_string(),
            Err(error) => format!("refused: {error}"),
        }
    }

    #[test]
    fn spellings_of_one_value_agree() {
        for text in ["100kpps", "100KPPS", " 100 kpps ", "100_000", "0.1mpps", "1e5", "100k"] {
            assert_eq!(canonical::<Rate>(text), "100kpps", "{text}");
        }
        for text in ["10Gbps", "10gbps", "10 Gbit/s", "10000Mb/s", "10GBIT"] {
            assert_eq!(canonical::<Rate>(text), "10Gbps", "{text}");
        }
        for text in ["1.5s", "1500ms", "1500MS", "1.5", "0.025min"] {
            assert_eq!(canonical::<Span>(text), "1.5s", "{text}");
        }
        assert_eq!("1.1M".parse(), Ok(Count(1_100_000)));
        assert_eq!(canonical::<Rate>("12.5 %"), "12.5%");
    }

    #[test]
    fn ambiguous_spellings_ask_which() {
        assert!(canonical::<Count>("1m").contains("million or milli"));
        assert!(canonical::<Span>("1m").contains("minutes or milliseconds"));
        assert!(canonical::<Rate>("100MBps").contains("bytes or bits"));
        assert!(canonical::<BitRate>("10000").contains("bit/s or Mbit/s"));
        assert_eq!(canonical::<BitRate>("10000000000"), "10Gbps");
        assert!(canonical::<Rate>("10G").contains("frames or bits"));
    }

    #[test]
    fn impossible_values_are_refused() {
        for text in ["", "0", "-5", "nan", "inf", "1e999", "101%", "5Gpps", "5 fast", "é"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
        for text in ["0s", "1us", "25h", "2 weeks"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
        assert!("1.5".parse::<Count>().is_err());
    }

    #[test]
    fn line_rates_match_rfc_2544_appendix_b() {
        for (size, pps) in [("64", 14880), ("128", 8445), ("512", 2349), ("1518", 812)] {
            let size: crate::Sizes = size.parse().unwrap();
            assert_eq!(BitRate(10_000_000).pps(size.wire_bits()), pps);
        }
        let half: Rate = "50%".parse().unwrap();
        assert_eq!(half.pps(672.0, Some(BitRate(10_000_000_000))), Some(5e9 / 672.0));
        assert_eq!(half.pps(672.0, None), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn canonical_text_reads_back(digits in 1..1_000_000u64, zeros in 0..4u32) {
            let n = digits * 10u64.pow(zeros);
            for rate in [Rate::Frames(n as f64), Rate::Frames(digits as f64 / 1e3), Rate::Bits(BitRate(n * 1000)), Rate::Share(digits)] {
                prop_assert_eq!(rate.to_string().parse(), Ok(rate));
            }
            let span = Span(Duration::from_micros(1000 + n));
            prop_assert_eq!(span.to_string().parse(), Ok(span));
        }
    }
}

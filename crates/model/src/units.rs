//! Measured values as people read them, to three significant digits.

/// A unit's name and size.
pub type Unit = (&'static str, f64);

/// The units of one quantity, the largest first.
#[derive(Clone, Copy)]
pub struct Scale(&'static [Unit]);

pub const PPS: Scale = Scale(&[("Mpps", 1e6), ("kpps", 1e3), ("pps", 1.0)]);
pub const GBPS: Scale = Scale(&[("Gbit/s", 1.0), ("Mbit/s", 1e-3), ("kbit/s", 1e-6)]);
pub const TIME: Scale = Scale(&[("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1.0)]);
pub const BYTES: Scale = Scale(&[("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0)]);

pub const COUNT: Scale = Scale(&[("", 1.0)]);
pub const PERCENT: Scale = Scale(&[("%", 1.0)]);
pub const TIMES: Scale = Scale(&[("x", 1.0)]);
/// A ratio, shown in percent.
pub const RATIO: Scale = Scale(&[("%", 0.01)]);

impl Scale {
    fn unit_for(self, value: f64) -> Unit {
        let smallest = self.0[self.0.len() - 1];
        self.0.iter().copied().find(|(_, size)| value >= 0.9995 * size).unwrap_or(smallest)
    }

    pub fn show(self, value: f64) -> String {
        let (name, size) = self.unit_for(value);
        match name {
            "%" => percent(value / size),
            "" => format!("{value:.0}"),
            "x" => number(value) + name,
            _ => format!("{} {name}", number(value / size)),
        }
    }

    /// Formats a range in the unit that suits `low`, as in "950–1210 ns".
    pub fn range(self, low: f64, high: f64) -> String {
        let (name, size) = self.unit_for(low);
        format!("{}–{} {name}", number(low / size), number(high / size)).trim_end().into()
    }
}

pub fn number(value: f64) -> String {
    let decimals = match value {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn pps(value: f64) -> String {
    PPS.show(value)
}

/// Formats a percentage. A tiny non-zero value is shown as "< 0.01%", never as zero.
pub fn percent(value: f64) -> String {
    if value > 0.0 && value < 0.01 { "< 0.01%".into() } else { format!("{}%", number(value)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_three_digits_in_a_unit_that_suits() {
        assert_eq!([pps(412_345.0), pps(999_999.0), pps(0.0)], ["412 kpps", "1.00 Mpps", "0 pps"]);
        assert_eq!(TIME.range(950.0, 1210.0), "950–1210 ns");
        assert_eq!([percent(0.001), percent(12.34)], ["< 0.01%", "12.3%"]);
    }
}

//! One number for each frame of a block. A loop over a column has a fixed length, so the compiler makes vector code of it.

pub(crate) const ROWS: usize = 64;

pub(crate) type Column = [u32; ROWS];

#[inline(always)]
pub(crate) fn change(column: &mut Column, mut to: impl FnMut(usize, u32) -> u32) {
    #[expect(
        clippy::needless_range_loop,
        reason = "with an iterator, the compiler loses sight of the fixed length"
    )]
    for row in 0..ROWS {
        column[row] = to(row, column[row]);
    }
}

/// Divides by a shift, or by a multiplication (Lemire, Kaser and Kurz: "Faster remainder by direct computation").
#[derive(Clone, Copy)]
pub(crate) struct Divisor {
    by: u32,
    inverse: u64,
}

impl Divisor {
    pub fn new(by: u64) -> Option<Divisor> {
        Some(Divisor { by: by.try_into().ok()?, inverse: (u64::MAX / by).wrapping_add(1) })
    }

    #[inline(always)]
    fn quotient(self, value: u32) -> u32 {
        ((u128::from(self.inverse) * u128::from(value)) >> 64) as u32
    }

    #[inline(always)]
    pub fn divide(self, column: &mut Column) {
        match self.by.is_power_of_two() {
            true if self.by == 1 => {}
            true => change(column, |_, value| value >> self.by.trailing_zeros()),
            false => change(column, |_, value| self.quotient(value)),
        }
    }

    #[inline(always)]
    pub fn keep_remainders(self, column: &mut Column) {
        match self.by.is_power_of_two() {
            true => change(column, |_, value| value & (self.by - 1)),
            false => change(column, |_, value| value - self.quotient(value) * self.by),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn division_is_exact(by in prop_oneof![1..70u32, 1..=u32::MAX], first: u32) {
            let values: Column = std::array::from_fn(|row| if row == 0 { u32::MAX } else { first.rotate_left(row as u32) });
            let (divisor, mut quotients, mut remainders) = (Divisor::new(by.into()).unwrap(), values, values);
            divisor.divide(&mut quotients);
            divisor.keep_remainders(&mut remainders);
            prop_assert_eq!((quotients, remainders), (values.map(|value| value / by), values.map(|value| value % by)));
        }
    }
}

//! Welch's interval for the difference between two means.

/// The mean, its variance, and its degrees of freedom.
fn moments(values: &[f64]) -> (f64, f64, f64) {
    let (count, mean) = (values.len() as f64, mean(values));
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, squares / (count - 1.0) / count, count - 1.0)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The confidence interval for mean(`new`) − mean(`old`), at confidence 1 − `risk`. `None` if
/// either side has fewer than two values.
pub fn interval(old: &[f64], new: &[f64], risk: f64) -> Option<[f64; 2]> {
    if old.len().min(new.len()) < 2 {
        return None;
    }
    let ((a, spread_a, free_a), (b, spread_b, free_b)) = (moments(old), moments(new));
    let variance = spread_a + spread_b;
    let freedom = variance.powi(2) / (spread_a.powi(2) / free_a + spread_b.powi(2) / free_b);
    let reach = if variance > 0.0 {
        distrs::StudentsT::ppf(1.0 - risk / 2.0, freedom) * variance.sqrt()
    } else {
        0.0
    };
    Some([b - a - reach, b - a + reach])
}

#[cfg(test)]
mod tests {
    /// There are 4 degrees of freedom, so t is 2.7764.
    #[test]
    fn the_interval_is_welch_s() {
        let [low, high] = super::interval(&[-1.0, 0.0, 1.0], &[1.0, 2.0, 3.0], 0.05).unwrap();
        let reach = 2.7764 * (2.0f64 / 3.0).sqrt();
        assert!((low - (2.0 - reach)).abs() < 1e-3 && (high - (2.0 + reach)).abs() < 1e-3);
    }
}

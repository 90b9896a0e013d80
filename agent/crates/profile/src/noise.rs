//! Whether two estimates differ by more than chance would make them.
//!
//! A sum of samples varies from run to run even if the program does the same. Taking each sample for
//! an independent event, the sum's variance is the sum of the squares of their weights.

/// So many standard deviations. Chance alone goes further in one comparison of 370.
const DEVIATIONS: f64 = 3.0;

/// Of a weight that is the sum of `count` samples.
pub fn variance(weight: f64, count: u64) -> f64 {
    weight * weight / count.max(1) as f64
}

/// The largest change that counts as noise, given the sum of both sides' variances.
pub fn margin(variance: f64) -> f64 {
    DEVIATIONS * variance.sqrt()
}

//! Whether two profilers agree on a function's share.

pub const LEAST_PER_FUNCTION: usize = 200;
pub const MOST_STANDARD_ERRORS: f64 = 4.0;

/// By how many the second share exceeds the first. Each is a count, and the count of all samples.
pub fn standard_errors(first: (usize, usize), second: (usize, usize)) -> f64 {
    let share = |(count, all)| count as f64 / all as f64;
    let variance = |of: (usize, usize)| share(of) * (1.0 - share(of)) / of.1 as f64;
    (share(second) - share(first)) / (variance(first) + variance(second)).sqrt()
}

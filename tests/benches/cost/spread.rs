//! Medians, and how far the rounds were apart.

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quartiles(values)[1]
}

/// The median with its quartiles. Of up to four values, those are the least and the most.
pub fn spread(values: impl IntoIterator<Item = f64>, digits: usize) -> String {
    let [low, median, high] = quartiles(values);
    format!("{median:.digits$} ({low:.digits$} to {high:.digits$})")
}

/// Each round's figure over that of the same round alone.
pub fn ratios<'a>(with: &'a [f64], alone: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
    with.iter().zip(alone).map(|(with, alone)| with / alone)
}

fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let last = values.len().saturating_sub(1);
    let at = |index: usize| values.get(index).copied().unwrap_or(f64::NAN);
    [at(last / 4), at(last / 2).midpoint(at(last.div_ceil(2))), at(last - last / 4)]
}

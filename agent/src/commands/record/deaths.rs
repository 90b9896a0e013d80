//! Prints the stack of each crash and OOM kill.

use cairn_profile::{Profile, Sample, backtrace};

use crate::output::death;

const MAX_DEATHS: usize = 10;
const MAX_LINES: usize = 100;

pub fn describe(Profile { samples, .. }: &Profile) -> Vec<String> {
    let one = |sample: &Sample| {
        let stack = backtrace::lines(sample.stack.leaf_first(), MAX_LINES);
        format!("cairn: {}:\n    {}", death::headline(sample), stack.join("\n    "))
    };
    let more = samples.len().checked_sub(MAX_DEATHS).filter(|&more| more > 0);
    let more = more.map(|more| format!("cairn: the profile has {more} more"));
    samples.iter().take(MAX_DEATHS).map(one).chain(more).collect()
}

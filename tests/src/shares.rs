//! Whether two profilers agree on a function's share.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};

use crate::profile::{Frame, Profile};

pub const LEAST_PER_FUNCTION: usize = 200;
pub const MOST_STANDARD_ERRORS: f64 = 4.0;

/// By how many the second share exceeds the first. Each is a count, and the count of all samples.
pub fn standard_errors(first: (usize, usize), second: (usize, usize)) -> f64 {
    let share = |(count, all)| count as f64 / all as f64;
    let variance = |of: (usize, usize)| share(of) * (1.0 - share(of)) / of.1 as f64;
    (share(second) - share(first)) / (variance(first) + variance(second)).sqrt()
}

/// Samples by function.
pub type Counts = HashMap<String, usize>;

/// Counts each sample for its innermost frame that has a key.
pub fn innermost(profile: &Profile, key: impl Fn(&Frame) -> Option<String>) -> Counts {
    let mut counts = Counts::new();
    for sample in &profile.samples {
        if let Some(key) = sample.frames.iter().find_map(&key) {
            *counts.entry(key).or_default() += sample.count as usize;
        }
    }
    counts
}

/// Each function's samples with its callees', and the number of all.
pub type Totals = (Counts, usize);

pub fn totals(profile: &Profile, is_wanted: fn(&Frame) -> bool) -> Totals {
    let mut totals = Totals::default();
    for sample in &profile.samples {
        let frames = sample.frames.iter().filter(|it| is_wanted(it));
        add_stack(&mut totals, frames.map(|it| it.function.as_str()), sample.count as usize);
    }
    totals
}

/// The same from folded stacks.
pub fn folded_totals(folded: &str, is_wanted: fn(&str) -> bool) -> Result<Totals> {
    let mut totals = Totals::default();
    for line in folded.lines() {
        let (stack, count) = line.rsplit_once(' ').context("no count")?;
        add_stack(&mut totals, stack.split(';').filter(|it| is_wanted(it)), count.parse()?);
    }
    Ok(totals)
}

fn add_stack<'a>((counts, all): &mut Totals, stack: impl Iterator<Item = &'a str>, count: usize) {
    for function in HashSet::<_>::from_iter(stack) {
        *counts.entry(function.to_owned()).or_default() += count;
    }
    *all += count;
}

/// Compares the functions to which the peer gives from a tenth to nine tenths of its samples.
pub fn ensure_totals_agree(peer: &str, (mut theirs, all): Totals, ours: Totals) -> Result<()> {
    theirs.retain(|_, count| (all / 10..all * 9 / 10).contains(count));
    ensure_agreement_among(peer, (&theirs, all), (&ours.0, ours.1))
}

/// Prints and compares the shares of the peer's hottest functions.
pub fn ensure_agreement(peer: &str, theirs: &Counts, ours: &Counts) -> Result<()> {
    ensure_agreement_among(peer, (theirs, theirs.values().sum()), (ours, ours.values().sum()))
}

/// The same, where a sample may count for many functions. Each side comes with its number of samples.
pub fn ensure_agreement_among(
    peer: &str,
    (theirs, all_theirs): (&Counts, usize),
    (ours, all_ours): (&Counts, usize),
) -> Result<()> {
    println!("\n{peer} took {all_theirs} samples and Cairn {all_ours}");
    let hottest = Vec::from_iter(theirs.iter().filter(|it| *it.1 >= LEAST_PER_FUNCTION));
    let apart = hottest.iter().filter(|&&(name, &count)| {
        let own = ours.get(name).copied().unwrap_or(0);
        let errors = standard_errors((count, all_theirs), (own, all_ours));
        println!("{count:6} {own:6} {errors:+6.1}  {name}");
        errors.abs() > MOST_STANDARD_ERRORS
    });
    let apart = apart.count();
    ensure!(hottest.len() >= 5 && apart == 0, "{apart} of {} functions differ", hottest.len());
    Ok(())
}

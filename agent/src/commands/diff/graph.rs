//! A differential flame graph: the second profile, coloured by how it differs from the first.

use std::collections::BTreeMap;

use anyhow::ensure;
use cairn_profile::encode::{folded, svg};
use cairn_profile::text::shortened;
use inferno::flamegraph;

use super::comparison::{Comparison, Pair};

const MAX_NAME_BYTES: usize = 1000;
const MAX_TEXT_BYTES: usize = 1 << 30;
const MAX_DEPTH: usize = 4096;
/// inferno multiplies values by up to 150, in 64 bits.
const MAX_TOTAL: i128 = 1 << 55;

pub fn render(comparison: &Comparison) -> anyhow::Result<Vec<u8>> {
    let (kind, [first, second]) = (&comparison.kind, &comparison.files);
    let [before, after] = comparison.totals();
    let refusal = |why: &str| format!("cannot draw a flame graph: {why}; leave -o out for a table");
    ensure!(!comparison.has_negatives(), refusal("a profile has negative values"));
    ensure!(after > 0, refusal(&format!("{second} has no samples")));
    ensure!(before.max(after) <= MAX_TOTAL, refusal("the values are too large"));

    let names = comparison.functions.iter().map(|name| shortened(name, MAX_NAME_BYTES));
    let names = Vec::from_iter(names.map(|name| folded::field(&name)));
    let (mut stacks, mut bytes) = (BTreeMap::<Vec<&str>, Pair>::new(), 0);
    for (stack, pair) in &comparison.stacks {
        ensure!(stack.len() <= MAX_DEPTH, refusal("a stack is too deep"));
        let stack = Vec::from_iter(stack.iter().map(|&id| names[id as usize].as_str()));
        bytes += stack.iter().map(|name| name.len() + size_of::<&str>()).sum::<usize>();
        ensure!(bytes <= MAX_TEXT_BYTES, refusal("the profiles are too large"));
        let sum = stacks.entry(stack).or_default();
        *sum = [sum[0] + pair[0], sum[1] + pair[1]];
    }
    let gone: i128 = stacks.values().filter(|pair| pair[1] == 0).map(|pair| pair[0]).sum();
    let lines = stacks.into_iter().map(|(stack, [a, b])| format!("{} {a} {b}", stack.join(";")));
    let lines = Vec::from_iter(lines);

    let mut options = svg::options(kind.known_unit());
    options.title = comparison.summary();
    let mut subtitle = format!("Widths are those of {second}. Red grew and blue shrank.");
    if gone > 0 {
        let share = 100.0 * gone as f64 / before as f64;
        subtitle += &format!(" {share:.1}% of {first} is in stacks that are gone.");
    }
    options.subtitle = Some(subtitle);
    // A chart is drawn last line first, and is not sorted. As text, `f.cold` would split `f` in two.
    options.flame_chart = true;
    let mut image = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut image)?;
    Ok(image)
}

//! The functions that changed the most, as text.

use std::cmp::Reverse;

use cairn_profile::text::{columns, shortened};

use super::comparison::{Comparison, Pair};
use crate::commands::top::Order;

const HEAD: [&str; 8] =
    ["SELF A", "SELF B", "CHANGE", "TOTAL A", "TOTAL B", "CHANGE", "OF A", "FUNCTION"];
const MAX_NAME_BYTES: usize = 1000;

#[derive(Clone, Copy, Default)]
struct Sums {
    own: Pair,
    total: Pair,
    /// So that a recursive function counts once in each stack.
    last_stack: Option<usize>,
}

pub fn render(comparison: &Comparison, order: Order, lines: usize) -> String {
    let change = |[before, after]: Pair| after - before;
    let changes = |sums: &Sums| match order {
        Order::Own => [change(sums.own), change(sums.total)],
        Order::Total => [change(sums.total), change(sums.own)],
    };
    let mut rows = Vec::from_iter(comparison.functions.iter().zip(sums(comparison)));
    rows.retain(|(_, sums)| changes(sums) != [0, 0]);
    rows.sort_unstable_by_key(|&(name, sums)| (Reverse(changes(&sums).map(i128::abs)), name));

    let summary = comparison.summary();
    if rows.is_empty() {
        return format!("{summary}\nNo function has changed.\n");
    }
    let (kind, totals) = (&comparison.kind, comparison.totals());
    let body = rows.iter().take(lines).map(|(name, sums)| {
        let figures =
            |pair: Pair| [kind.show(pair[0]), kind.show(pair[1]), kind.show_change(change(pair))];
        let share = Comparison::percent(changes(sums)[0], totals);
        let figures = figures(sums.own).into_iter().chain(figures(sums.total));
        figures.chain([share, shortened(name, MAX_NAME_BYTES).into()]).collect()
    });
    let head = HEAD.map(String::from).into();
    let table = columns(7, [head].into_iter().chain(body).collect());
    match rows.len().saturating_sub(lines) {
        0 => format!("{summary}\n{table}"),
        more => format!("{summary}\n{table}and {more} more; -n shows them\n"),
    }
}

/// By function.
fn sums(comparison: &Comparison) -> Vec<Sums> {
    let add = |sum: &mut Pair, pair: &Pair| *sum = [sum[0] + pair[0], sum[1] + pair[1]];
    let mut all = vec![Sums::default(); comparison.functions.len()];
    for (number, (stack, pair)) in comparison.stacks.iter().enumerate() {
        for &function in stack {
            let sums = &mut all[function as usize];
            if sums.last_stack.replace(number) != Some(number) {
                add(&mut sums.total, pair);
            }
        }
        if let Some(&leaf) = stack.last() {
            add(&mut all[leaf as usize].own, pair);
        }
    }
    all
}

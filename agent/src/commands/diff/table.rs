//! The functions that changed the most, as text.

use std::cmp::Reverse;

use cairn_profile::text::{columns, shortened};

use super::comparison::{Comparison, Pair};
use crate::commands::top::Order;

const HEAD: [&str; 8] =
    ["SELF A", "SELF B", "CHANGE", "TOTAL A", "TOTAL B", "CHANGE", "OF A", "FUNCTION"];
const MAX_NAME_BYTES: usize = 1000;

#[derive(Clone, Copy)]
struct Sums {
    own: Pair,
    total: Pair,
}

pub fn render(comparison: &Comparison, order: Order, lines: usize) -> String {
    let change = |[before, after]: Pair| after - before;
    let changes = |sums: &Sums| match order {
        Order::Own => [change(sums.own), change(sums.total)],
        Order::Total => [change(sums.total), change(sums.own)],
    };
    let mut rows =
        Vec::from_iter(comparison.names.all.iter().map(|name| &name.text).zip(sums(comparison)));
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

/// In the order of the names.
fn sums(comparison: &Comparison) -> impl Iterator<Item = Sums> {
    let add = |sum: &mut Pair, more: Pair| *sum = [sum[0] + more[0], sum[1] + more[1]];
    let names = &comparison.names;
    let mut own = vec![Pair::default(); names.all.len()];
    for (stack, pair) in comparison.stacks() {
        if let Some(leaf) = stack.functions_leaf_first().next() {
            add(&mut own[names.position(leaf)], pair);
        }
    }
    own.into_iter()
        .zip(names.totals(comparison.stacks(), add))
        .map(|(own, total)| Sums { own, total })
}

//! The table of the hottest functions.

use std::cmp::Reverse;

use cairn_profile::{Names, Profile};

use super::{share, weight};
use crate::commands::top::Order;

/// The first is the head.
pub fn rows(profile: &Profile, order: Order) -> Vec<Vec<String>> {
    let Profile { event, samples, .. } = profile;
    let names = Names::new(samples.iter().map(|sample| &sample.stack));
    let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
    let totals = names.totals(samples.iter().map(|it| (&*it.stack, it.weight)), add);
    let mut own = vec![0; totals.len()];
    for sample in samples {
        if let Some(location) = sample.self_frame(event) {
            add(&mut own[names.position(location.function())], sample.weight);
        }
    }
    let mut ranked = Vec::from_iter((0..totals.len()).filter(|&at| totals[at] > 0));
    ranked.sort_by_key(|&at| match order {
        Order::Own => Reverse((own[at], totals[at])),
        Order::Total => Reverse((totals[at], own[at])),
    });
    let whole = weight(profile);
    let body = ranked.into_iter().map(|at| {
        let figures = [own[at], totals[at]].map(|it| [share(it, whole), event.unit().show(it)]);
        figures.into_iter().flatten().chain([names.all[at].text.clone()]).collect()
    });
    [["SELF", "", "TOTAL", "", "FUNCTION"].map(String::from).into()]
        .into_iter()
        .chain(body)
        .collect()
}

//! How each function has changed, and whether by more than chance.

use std::cmp::Reverse;

use cairn_profile::noise;

use super::comparison::{Comparison, Pair};
use crate::commands::top::Order;

/// The functions that have changed, those that changed the most first.
pub struct Changes<'a> {
    pub functions: Vec<Change<'a>>,
    pub order: Order,
    /// In percent of the total before.
    pub limit: Option<f64>,
}

pub struct Change<'a> {
    pub name: &'a str,
    pub own: Figure,
    pub total: Figure,
    /// Whether either figure has grown beyond both the noise and the limit.
    pub is_regression: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Figure {
    pub values: Pair,
    variance: f64,
}

impl Figure {
    pub fn change(self) -> i128 {
        self.values[1] - self.values[0]
    }

    pub fn is_noise(self) -> bool {
        self.change().abs() as f64 <= noise::margin(self.variance)
    }

    fn add(&mut self, more: Self) {
        self.values = [0, 1].map(|side| self.values[side] + more.values[side]);
        self.variance += more.variance;
    }
}

impl Change<'_> {
    /// The figure that ranks it, and then the other.
    pub fn figures(&self, order: Order) -> [Figure; 2] {
        if order == Order::Own { [self.own, self.total] } else { [self.total, self.own] }
    }
}

impl<'a> Changes<'a> {
    pub fn of(comparison: &'a Comparison, order: Order, limit: Option<f64>) -> Self {
        let names = &comparison.names;
        let stacks = || {
            comparison
                .stacks()
                .map(|(stack, values, variance)| (stack, Figure { values, variance }))
        };
        let mut own = vec![Figure::default(); names.all.len()];
        for (stack, figure) in stacks() {
            if let Some(leaf) = stack.functions_leaf_first().next() {
                own[names.position(leaf)].add(figure);
            }
        }
        let allowed =
            limit.map_or(f64::INFINITY, |limit| limit / 100.0 * comparison.totals()[0] as f64);
        let is_excess = |figure: Figure| figure.change() as f64 > allowed && !figure.is_noise();
        let functions = names.all.iter().zip(own).zip(names.totals(stacks(), Figure::add));
        let mut functions = Vec::from_iter(functions.map(|((name, own), total)| {
            let [own, total] =
                [own, total].map(|it| Figure { values: comparison.scaled(it.values), ..it });
            Change {
                name: &name.text,
                own,
                total,
                is_regression: is_excess(own) || is_excess(total),
            }
        }));
        functions.retain(|it| it.own.change() != 0 || it.total.change() != 0);
        functions.sort_by_key(|it| Reverse(it.figures(order).map(|figure| figure.change().abs())));
        Self { functions, order, limit }
    }

    pub fn regressions(&self) -> impl Iterator<Item = &Change<'a>> {
        self.functions.iter().filter(|function| function.is_regression)
    }

    /// A sentence on the limit, if there is one.
    pub fn verdict(&self, comparison: &Comparison) -> Option<String> {
        let limit = format!("by more than {}% of the total, beyond sampling noise", self.limit?);
        let Some(worst) = self.regressions().max_by_key(|it| (it.own.change(), it.total.change()))
        else {
            return Some(format!("No function grew {limit}."));
        };
        let growth =
            Comparison::percent(worst.own.change().max(worst.total.change()), comparison.totals());
        let others = match self.regressions().count() - 1 {
            0 => String::new(),
            others => format!(" and {others} more"),
        };
        Some(format!("Regression: {} ({growth}){others} grew {limit}.", worst.name))
    }
}

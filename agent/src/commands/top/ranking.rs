//! Adds a window's stacks up by function.

use std::cmp::Reverse;
use std::collections::HashMap;

use clap::ValueEnum;

use super::names::Name;
use super::window::{Snapshot, Stack};

/// Whose samples share a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Grouping {
    Node,
    Container,
    Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// What a function costs without its callees
    #[value(name = "self")]
    Own,
    /// What it costs with them
    Total,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub grouping: Grouping,
    pub order: Order,
    /// A part of a row's function, file or group, in any case.
    pub search: String,
}

/// A function in one container or process, or on the whole node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    pub group: Option<Name>,
    pub function: Name,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub spot: Spot,
    pub own: u64,
    pub total: u64,
}

/// A function and its neighbours. A neighbour's total is what passes between the two.
pub struct Calls {
    pub centre: Row,
    pub callers: Vec<Row>,
    pub callees: Vec<Row>,
}

impl Row {
    pub fn weight(&self, order: Order) -> u64 {
        if order == Order::Own { self.own } else { self.total }
    }
}

impl Grouping {
    pub const ALL: [Self; 3] = [Self::Node, Self::Container, Self::Process];

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Container => "container",
            Self::Process => "process",
        }
    }

    fn of(self, stack: &Stack) -> Option<&Name> {
        match self {
            Self::Node => None,
            Self::Container => Some(&stack.container),
            Self::Process => Some(&stack.process),
        }
    }
}

pub fn rank(snapshot: &Snapshot, query: &Query) -> Vec<Row> {
    let mut sums = Sums::default();
    for (number, (stack, weight)) in snapshot.stacks().enumerate() {
        let group = query.grouping.of(stack);
        for (position, function) in stack.functions.iter().enumerate() {
            sums.add((group, function), number, weight, position == stack.self_frame);
        }
    }
    let mut rows = sums.rows(query.order);
    if !query.search.is_empty() {
        let wanted = query.search.to_lowercase();
        rows.retain(|Row { spot, .. }| {
            let group = spot.group.as_ref().map(|group| &group.name);
            let mut texts = [&spot.function.name, &spot.function.file].into_iter().chain(group);
            texts.any(|text| text.to_lowercase().contains(&wanted))
        });
    }
    rows
}

pub fn calls(snapshot: &Snapshot, grouping: Grouping, spot: &Spot) -> Calls {
    let (mut centre, mut callers, mut callees) = <(Sums, Sums, Sums)>::default();
    let group = spot.group.as_ref();
    let stacks = snapshot.stacks().filter(|(stack, _)| grouping.of(stack) == group);
    for (number, (stack, weight)) in stacks.enumerate() {
        let functions = &stack.functions;
        for position in (0..functions.len()).filter(|&at| functions[at] == spot.function) {
            let is_own = position == stack.self_frame;
            centre.add((group, &spot.function), number, weight, is_own);
            if let Some(caller) = functions.get(position + 1) {
                callers.add((group, caller), number, weight, is_own);
            }
            if let Some(below) = position.checked_sub(1) {
                callees.add((group, &functions[below]), number, weight, below == stack.self_frame);
            }
        }
    }
    let cold = || Row { spot: spot.clone(), own: 0, total: 0 };
    Calls {
        centre: centre.rows(Order::Total).pop().unwrap_or_else(cold),
        callers: callers.rows(Order::Total),
        callees: callees.rows(Order::Total),
    }
}

#[derive(Default)]
struct Sums<'a>(HashMap<(Option<&'a Name>, &'a Name), Sum>);

#[derive(Default)]
struct Sum {
    own: u64,
    total: u64,
    /// So that a recursive function counts once in each stack.
    last_stack: Option<usize>,
}

impl<'a> Sums<'a> {
    fn add(&mut self, key: (Option<&'a Name>, &'a Name), stack: usize, weight: u64, is_own: bool) {
        let sum = self.0.entry(key).or_default();
        if sum.last_stack.replace(stack) != Some(stack) {
            sum.total = sum.total.saturating_add(weight);
        }
        if is_own {
            sum.own = sum.own.saturating_add(weight);
        }
    }

    fn rows(self, order: Order) -> Vec<Row> {
        let mut sums = Vec::from_iter(self.0);
        sums.sort_unstable_by_key(|&((group, function), Sum { own, total, .. })| {
            let weights = if order == Order::Own { (own, total) } else { (total, own) };
            (Reverse(weights), &**function, group.map(|group| &**group))
        });
        let rows = sums.into_iter().map(|((group, function), Sum { own, total, .. })| Row {
            spot: Spot { group: group.cloned(), function: function.clone() },
            own,
            total,
        });
        rows.collect()
    }
}

//! Adds a window's stacks up by function.

use std::cmp::Reverse;

use cairn_profile::text::printable;
use cairn_profile::tree::Label;
use cairn_profile::{FrameKind, Names, Text};
use clap::ValueEnum;
use foldhash::HashMap;

use super::window::{Entry, Snapshot};

/// Whose samples share a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Grouping {
    Node,
    Container,
    Process,
    Thread,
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

/// A function as a row shows it. Its text is safe to show.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    pub name: String,
    pub file: String,
}

/// A function in one container, process or thread, or on the whole node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowKey {
    pub group: Option<Text>,
    pub function: Function,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub key: RowKey,
    pub own: u64,
    pub total: u64,
}

/// A function with its callers and callees. The total of each is the cost of the calls between it
/// and the function.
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
    pub const ALL: [Self; 4] = [Self::Node, Self::Container, Self::Process, Self::Thread];

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Container => "container",
            Self::Process => "process",
            Self::Thread => "thread",
        }
    }

    fn of(self, entry: &Entry) -> Option<&Text> {
        match self {
            Self::Node => None,
            Self::Container => Some(&entry.container),
            Self::Process => Some(&entry.process),
            Self::Thread => Some(&entry.thread),
        }
    }
}

impl Function {
    fn of(names: &Names, label: Label<'_>) -> Self {
        let file = match label {
            Label::Function(at) if names.all[at].function.kind == FrameKind::Kernel => "[kernel]",
            Label::Function(at) => names.all[at].function.binary.as_deref().unwrap_or_default(),
            _ => "",
        };
        let file = file.rsplit('/').next().unwrap_or_default();
        Self { name: label.text(names).into(), file: printable(file).into() }
    }
}

/// An entry's functions, leaf first. A tag is a leaf below its stack.
fn labels<'a>(names: &'a Names, entry: &'a Entry) -> impl Iterator<Item = Label<'static>> {
    let functions =
        entry.sample.stack.functions_leaf_first().map(|it| Label::Function(names.position(it)));
    entry.sample.attributes.tag.map(Label::Tag).into_iter().chain(functions)
}

pub fn rank(snapshot: &Snapshot, query: &Query) -> Vec<Row> {
    let mut sums = Sums::default();
    for (number, (entry, weight)) in snapshot.entries().enumerate() {
        let group = query.grouping.of(entry);
        for (position, label) in labels(&snapshot.names, entry).enumerate() {
            sums.add((group, label), number, weight, position == entry.self_frame);
        }
    }
    let mut rows = sums.rows(&snapshot.names, query.order);
    if !query.search.is_empty() {
        let wanted = query.search.to_lowercase();
        rows.retain(|Row { key, .. }| {
            let mut texts =
                [&*key.function.name, &key.function.file].into_iter().chain(key.group.as_deref());
            texts.any(|text| text.to_lowercase().contains(&wanted))
        });
    }
    rows
}

pub fn calls(snapshot: &Snapshot, grouping: Grouping, key: &RowKey) -> Calls {
    let (mut centre, mut callers, mut callees) = <(Sums, Sums, Sums)>::default();
    let (names, group) = (&*snapshot.names, key.group.as_ref());
    let mut verdicts = HashMap::default();
    let mut is_centre = |label| {
        *verdicts.entry(label).or_insert_with(|| Function::of(names, label) == key.function)
    };
    let entries = snapshot.entries().filter(|(entry, _)| grouping.of(entry) == group);
    for (number, (entry, weight)) in entries.enumerate() {
        let labels = Vec::from_iter(labels(names, entry));
        for position in (0..labels.len()).filter(|&at| is_centre(labels[at])) {
            let is_own = position == entry.self_frame;
            centre.add((group, labels[position]), number, weight, is_own);
            if let Some(&caller) = labels.get(position + 1) {
                callers.add((group, caller), number, weight, is_own);
            }
            if let Some(below) = position.checked_sub(1) {
                callees.add((group, labels[below]), number, weight, below == entry.self_frame);
            }
        }
    }
    let cold = || Row { key: key.clone(), own: 0, total: 0 };
    Calls {
        centre: centre.rows(names, Order::Total).pop().unwrap_or_else(cold),
        callers: callers.rows(names, Order::Total),
        callees: callees.rows(names, Order::Total),
    }
}

#[derive(Default)]
struct Sums<'a>(HashMap<(Option<&'a Text>, Label<'a>), Sum>);

#[derive(Default)]
struct Sum {
    own: u64,
    total: u64,
    /// So that a recursive function counts once in each stack.
    last_stack: Option<usize>,
}

impl<'a> Sums<'a> {
    fn add(&mut self, key: (Option<&'a Text>, Label<'a>), stack: usize, weight: u64, is_own: bool) {
        let sum = self.0.entry(key).or_default();
        if sum.last_stack.replace(stack) != Some(stack) {
            sum.total = sum.total.saturating_add(weight);
        }
        if is_own {
            sum.own = sum.own.saturating_add(weight);
        }
    }

    fn rows(self, names: &Names, order: Order) -> Vec<Row> {
        let mut sums = Vec::from_iter(self.0);
        sums.sort_unstable_by_key(|&((group, label), Sum { own, total, .. })| {
            let weights = if order == Order::Own { (own, total) } else { (total, own) };
            (Reverse(weights), label, group.map(|group| &**group))
        });
        let rows = sums.into_iter().map(|((group, label), Sum { own, total, .. })| Row {
            key: RowKey { group: group.cloned(), function: Function::of(names, label) },
            own,
            total,
        });
        rows.collect()
    }
}

//! Decides which functions are one function to a reader, and what to call each.
//!
//! Two functions of one profile may share a name. Each then gets as much of its place as tells them
//! apart: `process (orders.py)` and `process (billing.py)`, or `get (orders/views.py)`. Other names
//! stay bare. In a comparison, a place counts only if one side needs it, so that the functions of
//! two releases match although their paths differ.

use foldhash::{HashMap, HashSet};

use crate::frame::FrameKind;
use crate::id::Id;
use crate::stack::{Function, Stack};
use crate::text::{printable, shortened};

const MAX_NAME_BYTES: usize = 1024;
/// The most folders of a path that are tried, before the whole path is shown.
const MAX_PARTS: usize = 8;

/// A function as every view shows it.
pub struct Name {
    /// Safe to show.
    pub text: String,
    /// One of the dictionary's functions that go by this name.
    pub function: Id<Function>,
}

/// The names of all functions in some stacks, in alphabetical order.
#[derive(Default)]
pub struct Names {
    pub all: Vec<Name>,
    positions: HashMap<Id<Function>, usize>,
}

/// Where a function comes from: its source file and its binary, either of which may be empty.
type Place<'a> = (&'a str, &'a str);

/// A function, with the side of a comparison that it belongs to.
type Member<'a> = (usize, &'a Id<Function>);

impl Names {
    pub fn new<'a>(stacks: impl IntoIterator<Item = &'a Id<Stack>>) -> Self {
        Self::of_sides(stacks.into_iter().map(|stack| (0, stack)))
    }

    /// For a comparison. Each stack comes with the number of its side.
    pub fn of_sides<'a>(stacks: impl IntoIterator<Item = (usize, &'a Id<Stack>)>) -> Self {
        let (mut links, mut members) = (HashSet::default(), HashSet::<Member>::default());
        for (side, stack) in stacks {
            let callers = std::iter::successors(Some(stack), |link| link.callers());
            for link in callers.take_while(|link| links.insert((side, link.number()))) {
                let lines = link.own_frames().flat_map(|location| &location.lines);
                members.extend(lines.map(|line| (side, &line.function)));
            }
        }
        let mut members = Vec::from_iter(members);
        members.sort_unstable_by_key(|(_, function)| function.name.number());

        let groups = members.chunk_by(|a, b| a.1.name == b.1.name);
        let mut named = Vec::from_iter(groups.flat_map(tell_apart));
        let is_kernel = |function: &Function| function.kind == FrameKind::Kernel;
        named.sort_unstable_by(|a, b| (&a.0, is_kernel(a.1)).cmp(&(&b.0, is_kernel(b.1))));
        let mut names = Self::default();
        for (text, function) in named {
            let last = names.all.last().map(|last| (&last.text, is_kernel(&last.function)));
            if last != Some((&text, is_kernel(function))) {
                names.all.push(Name { text, function: function.clone() });
            }
            names.positions.insert(function.clone(), names.all.len() - 1);
        }
        names
    }

    /// The position in [`Self::all`] of a function of those stacks.
    pub fn position(&self, function: &Id<Function>) -> usize {
        self.positions.get(function).copied().unwrap_or_default()
    }

    /// Adds up a value for each function, over some stacks. A stack counts once for a function,
    /// however often the function calls itself.
    pub fn totals<'a, T: Copy + Default>(
        &self,
        stacks: impl IntoIterator<Item = (&'a Stack, T)>,
        add: impl Fn(&mut T, T),
    ) -> Vec<T> {
        let (mut totals, mut last_stack) =
            (vec![T::default(); self.all.len()], vec![0; self.all.len()]);
        for ((stack, value), number) in stacks.into_iter().zip(1_usize..) {
            for position in stack.functions_leaf_first().map(|function| self.position(function)) {
                if std::mem::replace(&mut last_stack[position], number) != number {
                    add(&mut totals[position], value);
                }
            }
        }
        totals
    }
}

/// The text for each of the functions that share one name.
fn tell_apart<'a>(group: &[Member<'a>]) -> Vec<(String, &'a Id<Function>)> {
    let places = places(group);
    let distinct = HashSet::from_iter(group.iter().map(|member| member.0).zip(&places));
    let tells_all_apart = |&detail: &usize| {
        let shown = distinct.iter().map(|&(side, place)| (side, qualifier(place, detail)));
        HashSet::from_iter(shown).len() == distinct.len()
    };
    let detail = (0..MAX_PARTS + 2).find(tells_all_apart).unwrap_or(usize::MAX);
    let texts = group.iter().zip(&places).map(|(&(_, function), place)| {
        let name = shortened(&printable(&function.name), MAX_NAME_BYTES).into_owned();
        match qualifier(place, detail) {
            // Every view marks the kernel's functions in a way of its own.
            shown if shown.is_empty() || place.1 == "[kernel]" => (name, function),
            shown => (format!("{name} ({})", shortened(&printable(&shown), 255)), function),
        }
    });
    texts.collect()
}

/// Debug information may lack a line for some of a function's addresses. Those belong to the source
/// file of the others, if the binary has only one for this name.
fn places<'a>(group: &[Member<'a>]) -> Vec<Place<'a>> {
    let place = |function: &'a Function| {
        let source = function.declared_in.as_deref().or(function.source.as_deref());
        (source.unwrap_or_default(), function.binary.as_deref().unwrap_or_default())
    };
    let mut sole_sources = HashMap::default();
    for (side, (source, binary)) in group.iter().map(|&(side, function)| (side, place(function))) {
        if !source.is_empty() {
            let sole = sole_sources.entry((side, binary)).or_insert(source);
            *sole = if *sole == source { source } else { "" };
        }
    }
    let places = group.iter().map(|&(side, function)| match place(function) {
        ("", binary) => (sole_sources.get(&(side, binary)).copied().unwrap_or_default(), binary),
        known => known,
    });
    places.collect()
}

/// What is added to a name to tell it apart. As `detail` rises, that is nothing, then more and more
/// of the source file's path, then the binary, and at last both.
fn qualifier(&(source, binary): &Place, detail: usize) -> String {
    let path = if source.is_empty() { binary } else { source };
    match detail {
        0 => String::new(),
        1..=MAX_PARTS => {
            let start = path.rmatch_indices('/').nth(detail - 1).map_or(0, |(at, _)| at + 1);
            path[start..].to_owned()
        }
        _ if detail == MAX_PARTS + 1 || source.is_empty() => binary.to_owned(),
        _ if binary.is_empty() => source.to_owned(),
        _ => format!("{source} in {binary}"),
    }
}

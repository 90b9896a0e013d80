//! Decides which functions are one function to a reader, and what to call each.
//!
//! Two functions of one profile may share a name. Each then gets as much of its place as tells them
//! apart: `process (orders.py)` and `process (billing.py)`, or `get (orders/views.py)`. Other names
//! stay bare. In a comparison, each function of the first side takes the place of the likeliest
//! one of the second, so that two releases match although their paths differ.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::frame::FrameKind;
use crate::id::Id;
use crate::stack::{Function, Stack};
use crate::text::{printable, shortened};

const MAX_NAME_BYTES: usize = 1024;
/// The most folders of a path that are tried, before the whole path is shown.
const MAX_PARTS: usize = 8;

/// With more pairs of places than this for one name, only equal places match.
const MAX_PAIRS: usize = 1 << 16;

/// How much of a place is shown: so many parts of its path, and perhaps its binary.
#[derive(Clone, Copy)]
struct Detail {
    parts: usize,
    has_binary: bool,
}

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
    let mut places = places(group);
    let of_side = |side| {
        let own = group.iter().zip(&places).filter(|(member, _)| member.0 == side);
        BTreeSet::from_iter(own.map(|(_, &place)| place))
    };
    let counterparts = counterparts(&of_side(0), &of_side(1));
    for (_, place) in group.iter().zip(&mut places).filter(|(member, _)| member.0 == 0) {
        *place = counterparts.get(place).copied().unwrap_or(*place);
    }
    let distinct = HashSet::from_iter(&places);
    let tells_all_apart = |&detail: &Detail| {
        HashSet::from_iter(distinct.iter().map(|place| qualifier(place, detail))).len()
            == distinct.len()
    };
    let with_binary = |has_binary| (0..=MAX_PARTS).map(move |parts| Detail { parts, has_binary });
    let detail = with_binary(false).chain(with_binary(true)).find(tells_all_apart);
    let detail = detail.unwrap_or(Detail { parts: usize::MAX, has_binary: true });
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

/// For places of the first side, those of the second that are the same but for their release.
fn counterparts<'a>(
    before: &BTreeSet<Place<'a>>,
    after: &BTreeSet<Place<'a>>,
) -> HashMap<Place<'a>, Place<'a>> {
    let is_sole = before.len() == 1 && after.len() == 1;
    let (gone, new) = (Vec::from_iter(before - after), Vec::from_iter(after - before));
    let candidates = if gone.len() * new.len() <= MAX_PAIRS { &new[..] } else { &[] };
    let pairs = gone.iter().flat_map(|&old| candidates.iter().map(move |&new| (old, new)));
    let scored = pairs.map(|(old, new)| {
        let ends = path(&old).rsplit('/').zip(path(&new).rsplit('/'));
        let common_end = ends.clone().take_while(|(old, new)| old == new).count();
        ((common_end, old.1 == new.1, ends.filter(|(old, new)| old == new).count()), old, new)
    });
    let mut scored =
        Vec::from_iter(scored.filter(|&((common_end, ..), ..)| is_sole || common_end > 0));
    scored.sort_by_key(|&(score, ..)| Reverse(score));
    let (mut matched, mut taken) = (HashMap::default(), HashSet::default());
    for (_, old, new) in scored {
        if !matched.contains_key(&old) && taken.insert(new) {
            matched.insert(old, new);
        }
    }
    matched
}

fn path<'a>(&(source, binary): &Place<'a>) -> &'a str {
    if source.is_empty() { binary } else { source }
}

fn qualifier(place: &Place, Detail { parts, has_binary }: Detail) -> String {
    let (path, binary) = (path(place), if has_binary { place.1 } else { "" });
    let Some(folders) = parts.checked_sub(1) else { return binary.to_owned() };
    let end = &path[path.rmatch_indices('/').nth(folders).map_or(0, |(at, _)| at + 1)..];
    if binary.is_empty() || place.0.is_empty() {
        end.to_owned()
    } else {
        format!("{end} in {binary}")
    }
}

//! Walks the call tree of some stacks without building it.
//!
//! A tree can have as many nodes as all its stacks have frames. The walk needs only a cursor for
//! each stack: it sorts the stacks by their first function, then each group by its second, and so on.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::AddAssign;

use cairn_ebpf::sampling::Tag;
use serde::Serialize;

use crate::names::Names;
use crate::stack::Stack;

/// An amount in the profile, and in the one that it is compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Weights {
    pub range: u64,
    pub baseline: u64,
}

impl Weights {
    /// The greater of its two shares of `whole`, in units of 2⁻⁶³.
    pub fn share_of(self, whole: Self) -> u64 {
        let share = |part: u64, whole: u64| (u128::from(part) << 63) / u128::from(whole.max(1));
        share(self.range, whole.range).max(share(self.baseline, whole.baseline)) as u64
    }
}

impl AddAssign for Weights {
    fn add_assign(&mut self, more: Self) {
        self.range = self.range.saturating_add(more.range);
        self.baseline = self.baseline.saturating_add(more.baseline);
    }
}

/// One stack's way through the tree.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    /// The process or service above the stack.
    pub root: Option<&'a str>,
    pub stack: &'a Stack,
    /// It becomes a leaf below the stack.
    pub tag: Option<Tag>,
    pub weights: Weights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label<'a> {
    Root(&'a str),
    /// A position in [`Names::all`].
    Function(usize),
    Tag(Tag),
}

impl<'a> Label<'a> {
    /// What a graph or a table shows. A tag is in brackets, as in `[waiting]`.
    pub fn text(self, names: &'a Names) -> Cow<'a, str> {
        match self {
            Self::Root(name) => name.into(),
            Self::Function(at) => names.all[at].text.as_str().into(),
            Self::Tag(tag) => format!("[{}]", tag.label().1).into(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub label: Label<'a>,
    /// Zero at the top.
    pub depth: usize,
    /// The `range` weight of all that lies to its left.
    pub start: u64,
    pub total: Weights,
    /// Of the stacks that end here.
    pub own: Weights,
}

/// Visits each node before its callees, and callees in the order of their names.
pub fn walk<'a, E>(
    names: &'a Names,
    paths: impl IntoIterator<Item = Path<'a>>,
    mut visit: impl FnMut(Node<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let paths = paths.into_iter().filter(|path| path.weights != Weights::default());
    let (mut cursors, weights): (Vec<_>, Vec<_>) = paths
        .map(|Path { root, stack, tag, weights }| {
            let functions =
                stack.functions_root_first().map(|it| Label::Function(names.position(it)));
            (root.map(Label::Root).into_iter().chain(functions).chain(tag.map(Label::Tag)), weights)
        })
        .unzip();
    // For each stack, its label at the depth that the walk has reached, and its number.
    let mut heads = Vec::from_iter((0..cursors.len()).map(|path| (cursors[path].next(), path)));
    heads.sort_unstable();

    // For each depth, the end of the stacks that are being walked there.
    let (mut ends, mut first, mut start) = (vec![heads.len()], 0, 0_u64);
    while let Some(&end) = ends.last() {
        let Some(&(Some(label), _)) = heads[..end].get(first) else {
            // Either this depth is done, or the stack has ended.
            if first == end {
                _ = ends.pop()
            } else {
                first += 1
            }
            continue;
        };
        let length = heads[first..end].iter().take_while(|head| head.0 == Some(label)).count();
        let (total, own) = Default::default();
        let mut node = Node { label, depth: ends.len() - 1, start, total, own };
        let group = &mut heads[first..first + length];
        for (label, path) in &mut *group {
            *label = cursors[*path].next();
            node.total += weights[*path];
            if label.is_none() {
                node.own += weights[*path];
            }
        }
        group.sort_unstable();
        start = start.saturating_add(node.own.range);
        ends.push(first + length);
        visit(node)?;
    }
    Ok(())
}

/// The `max_nodes` widest nodes in the order of the walk, and the number of those left out.
///
/// A caller is at least as wide as its callee and is less deep, so no node loses its caller.
pub fn widest<'a>(
    names: &'a Names,
    paths: &[Path<'a>],
    max_nodes: usize,
) -> (Vec<Node<'a>>, usize) {
    let mut whole = Weights::default();
    paths.iter().for_each(|path| whole += path.weights);
    let (mut kept, mut walked, mut narrowest) = (Vec::new(), 0, None);
    let Ok(()) = walk(names, paths.iter().copied(), |node| {
        let rank = (Reverse(node.total.share_of(whole)), node.depth, walked);
        walked += 1;
        if narrowest.is_none_or(|narrowest| rank < narrowest) {
            kept.push((rank, node));
        }
        if kept.len() > 2 * max_nodes {
            narrowest = Some(kept.select_nth_unstable_by_key(max_nodes, |it| it.0).1.0);
            kept.truncate(max_nodes);
        }
        Ok::<_, std::convert::Infallible>(())
    });
    kept.sort_unstable_by_key(|&(rank, _)| rank);
    kept.truncate(max_nodes);
    kept.sort_unstable_by_key(|&((.., order), _)| order);
    let omitted = walked - kept.len();
    (kept.into_iter().map(|(_, node)| node).collect(), omitted)
}

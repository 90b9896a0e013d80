//! The widest frames of a flame graph.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::sides::Sides;
use crate::daemon::history::{CallId, Snapshot, Total};

/// The service or process at the root of some stacks, or one of their calls.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub root: &'a str,
    pub call: Option<CallId>,
    pub weight: Sides,
    depth: usize,
}

pub struct Tree<'a> {
    /// A caller comes before its callees.
    pub frames: Vec<Frame<'a>>,
    pub omitted: usize,
}

impl<'a> Tree<'a> {
    /// The whole tree is never in memory: only one root's calls are, and twice `max_frames`.
    pub fn new(
        snapshot: &Snapshot,
        totals: impl Iterator<Item = (&'a Total<'a>, Sides)>,
        root_of: impl Fn(&Total<'a>) -> &'a str,
        max_frames: usize,
    ) -> Self {
        let (mut by_root, mut whole) = (BTreeMap::<_, Vec<_>>::new(), Sides::default());
        for (total, weight) in totals {
            by_root.entry(root_of(total)).or_default().push((total.stack, weight));
            whole += weight;
        }
        let mut tree = Self { frames: Vec::new(), omitted: 0 };
        let mut add = |frame| {
            tree.frames.push(frame);
            if tree.frames.len() >= 2 * max_frames {
                tree.keep_widest(max_frames, whole);
            }
        };
        let mut weights = vec![Sides::default(); snapshot.calls.places()];
        let (mut path, mut reached) = (Vec::new(), Vec::new());
        for (root, stacks) in by_root {
            let mut sum = Sides::default();
            for (stack, weight) in stacks {
                sum += weight;
                path.extend(snapshot.calls(stack).map(|(call, _)| call));
                for (call, depth) in path.drain(..).rev().zip(1..) {
                    if weights[call.place()].is_zero() {
                        reached.push((call, depth));
                    }
                    weights[call.place()] += weight;
                }
            }
            add(Frame { root, call: None, weight: sum, depth: 0 });
            for (call, depth) in reached.drain(..) {
                let weight = std::mem::take(&mut weights[call.place()]);
                add(Frame { root, call: Some(call), weight, depth });
            }
        }
        tree.keep_widest(max_frames, whole);
        tree
    }

    /// A caller is as wide as its callee or wider, and less deep, so no frame loses its caller.
    fn keep_widest(&mut self, max_frames: usize, whole: Sides) {
        self.frames
            .sort_by_cached_key(|frame| (Reverse(frame.weight.share_of(whole)), frame.depth));
        self.omitted += self.frames.len().saturating_sub(max_frames);
        self.frames.truncate(max_frames);
    }
}

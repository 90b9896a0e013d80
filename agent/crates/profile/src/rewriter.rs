//! Rewrites the locations of stacks.

use foldhash::HashMap;

use crate::dictionary::Dictionary;
use crate::id::Id;
use crate::stack::{Location, Stack};

/// Applies a function to each location of a stack. It caches the results, so the function runs once
/// for each distinct location.
pub struct StackRewriter<'a, F> {
    dictionary: &'a Dictionary,
    change: F,
    changed: HashMap<Id<Location>, Id<Location>>,
}

impl<'a, F: FnMut(&Id<Location>) -> Id<Location>> StackRewriter<'a, F> {
    pub fn new(dictionary: &'a Dictionary, change: F) -> Self {
        Self { dictionary, change, changed: HashMap::default() }
    }

    /// `frames` are leaf first.
    pub fn rewrite<'b>(&mut self, frames: impl IntoIterator<Item = &'b Id<Location>>) -> Id<Stack> {
        let frames = frames.into_iter().map(|location| {
            self.changed.entry(location.clone()).or_insert_with_key(&mut self.change).clone()
        });
        self.dictionary.stack(&Vec::from_iter(frames))
    }
}

//! How far stacks can be trusted. Every figure is a number of samples.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use cairn_profile::text::printable;
use cairn_profile::{Event, Function, Sample};
use serde::Serialize;

use crate::profiler::runtimes;

const MAX_FILES: usize = 20;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub samples: u64,
    /// With a symbol for their self frame.
    named: u64,
    whole: u64,
}

#[derive(Serialize)]
pub struct Quality<'a> {
    #[serde(flatten)]
    tally: Tally,
    truncations: BTreeMap<&'static str, u64>,
    files: Vec<File<'a>>,
    omitted_files: usize,
    /// What a runtime in these stacks seems to lack.
    hints: Vec<String>,
}

/// A file that lacks symbols.
#[derive(Default, Serialize)]
struct File<'a> {
    path: Cow<'a, str>,
    innermost: u64,
    anywhere: u64,
    #[serde(skip)]
    last_stack: usize,
}

impl Tally {
    pub fn add(&mut self, event: &Event, sample: &Sample) {
        self.samples += sample.count;
        if sample.self_frame(event).is_some_and(|location| location.function().named) {
            self.named += sample.count;
        }
        if sample.attributes.truncation.is_none() {
            self.whole += sample.count;
        }
    }
}

impl<'a> Quality<'a> {
    pub fn new(event: &Event, samples: &'a [Sample]) -> Self {
        let lacking =
            |function: &'a Function| function.binary.as_deref().filter(|_| !function.named);
        let (mut tally, mut truncations) = (Tally::default(), BTreeMap::new());
        let mut files = HashMap::new();
        for (sample, number) in samples.iter().filter(|sample| sample.count > 0).zip(1..) {
            tally.add(event, sample);
            if let Some(reason) = sample.attributes.truncation {
                *truncations.entry(reason.name()).or_default() += sample.count;
            }
            let innermost = sample.self_frame(event).and_then(|it| lacking(it.function()));
            for path in sample.stack.leaf_first().filter_map(|it| lacking(it.function())) {
                let file = files
                    .entry(path)
                    .or_insert_with(|| File { path: printable(path), ..File::default() });
                if std::mem::replace(&mut file.last_stack, number) != number {
                    file.anywhere += sample.count;
                    file.innermost += if innermost == Some(path) { sample.count } else { 0 };
                }
            }
        }
        let mut files = Vec::from_iter(files.into_values());
        files.sort_by_cached_key(|file| {
            (Reverse((file.innermost, file.anywhere)), file.path.clone())
        });
        let omitted_files = files.len().saturating_sub(MAX_FILES);
        files.truncate(MAX_FILES);
        Self { tally, truncations, files, omitted_files, hints: runtimes::hints(samples) }
    }
}

//! How far stacks can be trusted. Every figure is a number of samples.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::daemon::history::{FunctionId, Snapshot, Total};
use crate::profiler::runtimes::Symptoms;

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
    path: &'a str,
    innermost: u64,
    anywhere: u64,
    #[serde(skip)]
    last_stack: usize,
}

impl Tally {
    pub fn add(&mut self, snapshot: &Snapshot, total: &Total<'_>) {
        self.samples += total.count;
        if snapshot.functions.get(total.self_frame).is_some_and(|self_frame| self_frame.named) {
            self.named += total.count;
        }
        if total.origin.truncation.is_none() {
            self.whole += total.count;
        }
    }
}

impl<'a> Quality<'a> {
    pub fn new(snapshot: &'a Snapshot, totals: &[Total<'_>]) -> Self {
        let lacking = |function: FunctionId| {
            snapshot.functions.get(function).filter(|function| !function.named)?.file.as_deref()
        };
        let (mut tally, mut truncations) = (Tally::default(), BTreeMap::new());
        let mut files = HashMap::new();
        for (total, number) in totals.iter().filter(|total| total.count > 0).zip(1..) {
            tally.add(snapshot, total);
            if let Some(reason) = total.origin.truncation {
                *truncations.entry(reason.name()).or_default() += total.count;
            }
            for path in snapshot.calls(total.stack).filter_map(|(_, function)| lacking(function)) {
                let file = files.entry(path).or_insert(File { path, ..File::default() });
                if std::mem::replace(&mut file.last_stack, number) != number {
                    file.anywhere += total.count;
                    if lacking(total.self_frame) == Some(path) {
                        file.innermost += total.count;
                    }
                }
            }
        }
        let mut files = Vec::from_iter(files.into_values());
        files.sort_unstable_by_key(|file| (Reverse((file.innermost, file.anywhere)), file.path));
        let omitted_files = files.len().saturating_sub(MAX_FILES);
        files.truncate(MAX_FILES);
        Self { tally, truncations, files, omitted_files, hints: hints(snapshot, totals) }
    }
}

fn hints(snapshot: &Snapshot, totals: &[Total<'_>]) -> Vec<String> {
    let mut symptoms = Symptoms::default();
    for total in totals {
        let functions =
            snapshot.calls(total.stack).filter_map(|(_, it)| snapshot.functions.get(it));
        let frames = functions.map(|it| (it.kind, it.named, it.file.as_deref()));
        symptoms.add(frames, total.origin.truncation.is_some(), total.count);
    }
    symptoms.hints()
}

//! Names the stacks of a round.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::kernel::{KernelCodeChange, KernelSymbols};
use crate::files::{Files, Names, Symbol};
use crate::join::{Ledger, Location, Source};
use crate::profile::{Frame, FrameKind, Line, Module, Sample, Stack, Truncation};
use crate::units::{FileOffset, Timestamp};

/// What has happened to the kernel's code since the last round.
#[derive(Default)]
pub struct KernelNews {
    changes: Vec<KernelCodeChange>,
    lost_before: Option<Timestamp>,
}

impl KernelNews {
    const MAX_CHANGES: usize = 4096;

    pub fn add(&mut self, change: KernelCodeChange) {
        if self.changes.len() < Self::MAX_CHANGES {
            self.changes.push(change);
        } else {
            self.lose(change.time);
        }
    }

    pub fn lose(&mut self, before: Timestamp) {
        self.lost_before = self.lost_before.max(Some(before));
    }
}

pub struct Namer {
    files: Files,
    kernel: KernelSymbols,
}

impl Namer {
    pub fn new(files: Files) -> Self {
        Self {
            files,
            kernel: KernelSymbols::new(),
        }
    }

    /// Blocks while files are parsed. `span` is when the round's samples were taken.
    pub fn name(
        &mut self,
        ledger: Ledger,
        span: Range<Timestamp>,
        news: KernelNews,
    ) -> Vec<Sample> {
        news.changes
            .into_iter()
            .for_each(|change| self.kernel.observe(change));
        if let Some(time) = news.lost_before {
            self.kernel.observe_loss(time);
        }
        let frames = self.frames(&ledger, span);
        let unknown = Arc::new(Frame::unknown(FrameKind::Native));
        let mut marks: HashMap<Truncation, Arc<Frame>> = HashMap::new();

        let samples = ledger.totals.into_iter().map(|(trace, totals)| {
            let mark = trace.truncation.map(|reason| {
                &*marks
                    .entry(reason)
                    .or_insert_with(|| Frame::truncated(reason).into())
            });
            let named = trace
                .frames
                .iter()
                .map(|location| frames.get(location).unwrap_or(&unknown));
            let lone = (trace.frames.is_empty() && mark.is_none()).then_some(&unknown);
            Sample {
                process: Arc::clone(&trace.process),
                stack: Stack {
                    frames: named.chain(mark).chain(lone).cloned().collect(),
                    truncation: trace.truncation,
                },
                count: totals.samples,
                weight: totals.weight,
            }
        });
        samples.collect()
    }

    /// Looks each distinct location up once, and each file's locations together.
    fn frames(&mut self, ledger: &Ledger, span: Range<Timestamp>) -> HashMap<Location, Arc<Frame>> {
        let mut in_kernel = BTreeSet::new();
        let mut in_files = vec![BTreeSet::new(); ledger.sources.len()];
        for location in ledger.totals.keys().flat_map(|trace| &trace.frames) {
            match *location {
                Location::Kernel(address) => in_kernel.insert(address),
                Location::File { source, offset } => in_files[source as usize].insert(offset),
                Location::Unknown => continue,
            };
        }

        let addresses = Vec::from_iter(in_kernel);
        let kernel_frames = self.kernel.name(&addresses, span).into_iter().map(Arc::new);
        let mut frames: HashMap<_, _> = addresses
            .iter()
            .copied()
            .map(Location::Kernel)
            .zip(kernel_frames)
            .collect();
        // Later rounds wait for this one. What it has no time for, they will get to.
        let deadline = Instant::now() + self.files.patience();
        for ((source, offsets), index) in ledger.sources.iter().zip(in_files).zip(0..) {
            let offsets = Vec::from_iter(offsets);
            let locations = offsets.iter().map(|&offset| Location::File {
                source: index,
                offset,
            });
            frames.extend(locations.zip(self.frames_in(source, &offsets, deadline)));
        }
        frames
    }

    fn frames_in(
        &self,
        source: &Source,
        offsets: &[FileOffset],
        deadline: Instant,
    ) -> Vec<Arc<Frame>> {
        let Names { build_id, symbols } = match &source.file {
            Some(file) if Instant::now() > deadline => self.files.name_from_cache(file, offsets),
            Some(file) if !offsets.is_empty() => self.files.name(file, offsets),
            _ => Names {
                build_id: None,
                symbols: vec![Symbol::Unnamed { function: None }; offsets.len()],
            },
        };
        let module = Arc::new(Module {
            path: source.path.to_string_lossy().into_owned(),
            build_id,
        });
        let file_name = source
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let frames = offsets.iter().zip(symbols).map(|(&offset, symbol)| {
            let (lines, named) = match symbol {
                Symbol::Named(lines) => (lines, true),
                Symbol::Unnamed { function } => (
                    vec![Line::function(format!(
                        "{file_name}+{:#x}",
                        function.unwrap_or(offset).0
                    ))],
                    false,
                ),
            };
            Arc::new(Frame {
                kind: FrameKind::Native,
                module: Some(Arc::clone(&module)),
                address: offset.0,
                lines,
                named,
            })
        });
        frames.collect()
    }
}

//! A decoded pprof, and the questions that tests ask of it.

mod decode;
pub mod wire;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use decode::decompress;

use crate::pace;

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub samples: Vec<Sample>,
    /// Each as `type/unit`.
    pub sample_types: Vec<String>,
    pub period_type: Option<String>,
    pub period: u64,
    pub time_nanos: i64,
    pub duration: Duration,
    /// The file of the first mapping.
    pub main_file: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// Leaf first, with a frame for each inlined call.
    pub frames: Vec<Frame>,
    /// The first value.
    pub count: u64,
    /// The last value.
    pub weight: u64,
    pub values: Vec<u64>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub function: String,
    pub source: String,
    pub line: i64,
    /// Whether it was inlined into the next frame.
    pub inlined: bool,
    pub mapping: Option<Arc<Mapping>>,
    /// In the mapping's file.
    pub offset: u64,
    /// Its `profile.frame.type`, which only OTLP has.
    pub kind: String,
}

#[derive(Debug)]
pub struct Mapping {
    pub path: String,
    pub build_id: String,
}

impl Frame {
    pub fn path(&self) -> &str {
        self.mapping.as_ref().map_or("", |mapping| &mapping.path)
    }

    pub fn file_name(&self) -> &str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    pub fn is_kernel(&self) -> bool {
        self.path().starts_with("[kernel") || self.offset >> 63 == 1
    }

    /// Not a marker, nor a stand-in such as `libfoo.so+0x1a2b`.
    pub fn is_named(&self) -> bool {
        !self.function.starts_with('[') && !self.function.contains("+0x")
    }
}

impl Sample {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// Leaf first, without inlined calls.
    pub fn user_frames(&self) -> impl DoubleEndedIterator<Item = &Frame> {
        let frames = self.frames.iter();
        frames.filter(|frame| !frame.is_kernel() && !frame.inlined)
    }

    pub fn root(&self) -> &str {
        self.frames.last().map_or("", |frame| &frame.function)
    }

    /// Whether it is rooted where the C library starts a program or a thread.
    pub fn reaches_its_threads_start(&self) -> bool {
        let is_start = |root: &Frame| root.function == "_start" || root.file_name() == "libc.so.6";
        // A stripped program's `_start` has no name.
        !self.root().starts_with("[truncated") && self.frames.iter().rev().take(2).any(is_start)
    }

    /// Whether it is whole, and not of the main thread. An arm64 guest's C library is stripped.
    pub fn is_of_started_thread(&self) -> bool {
        let [.., start, root] = &self.frames[..] else { return false };
        root.file_name() == "libc.so.6" && (start.function == "start_thread" || !start.is_named())
    }

    pub fn has(&self, function: &str) -> bool {
        self.frames.iter().any(|frame| frame.function == function)
    }

    /// Whether each of these functions directly calls the next.
    pub fn has_chain(&self, callers_first: &[&str]) -> bool {
        let frames = self.frames.iter().rev().filter(|frame| !frame.inlined);
        let names: Vec<&str> = frames.map(|frame| frame.function.as_str()).collect();
        names.windows(callers_first.len()).any(|window| window == callers_first)
    }

    /// Whether these functions are in the stack in this order, perhaps with others between them.
    pub fn passes(&self, callers_first: &[&str]) -> bool {
        let mut frames = self.frames.iter().rev();
        let mut wanted = callers_first.iter();
        wanted.all(|&name| frames.any(|frame| frame.function == name))
    }

    /// Whether it was taken inside execve or exit, where a process has no user stack.
    pub fn is_between_programs(&self) -> bool {
        let between =
            |frame: &Frame| frame.function == "do_exit" || frame.function.contains("sys_execve");
        self.user_frames().next().is_none() && self.frames.iter().any(between)
    }

    /// The K of the function `step_K`, or `stepK`, that the sample is in.
    pub fn step(&self) -> Option<char> {
        self.frames.iter().find_map(|frame| {
            let digit = frame.function.rsplit_once("step")?.1.trim_start_matches('_').parse().ok();
            digit.filter(char::is_ascii_digit)
        })
    }

    /// Root first, as in a folded file.
    pub fn folded(&self) -> String {
        let names = self.frames.iter().rev().map(|frame| frame.function.as_str());
        names.collect::<Vec<_>>().join(";")
    }
}

/// Whether a label's value is the span of this step. Step K has span K + 1.
pub fn is_span(value: &str, step: char) -> bool {
    value == format!("{:016x}", step as u8 - b'0' + 1)
}

impl Profile {
    pub fn count(&self) -> u64 {
        self.count_of(|_| true)
    }

    pub fn count_of(&self, wanted: impl Fn(&Sample) -> bool) -> u64 {
        let samples = self.samples.iter().filter(|sample| wanted(sample));
        samples.map(|sample| sample.count).sum()
    }

    pub fn weight_of(&self, wanted: impl Fn(&Sample) -> bool) -> u64 {
        let samples = self.samples.iter().filter(|sample| wanted(sample));
        samples.map(|sample| sample.weight).sum()
    }

    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.weight_of(|_| true))
    }

    pub fn only(&self, wanted: impl Fn(&Sample) -> bool) -> Self {
        let samples = self.samples.iter().filter(|sample| wanted(sample)).cloned().collect();
        let (sample_types, period_type, main_file) =
            (self.sample_types.clone(), self.period_type.clone(), self.main_file.clone());
        Self { samples, sample_types, period_type, main_file, ..*self }
    }

    pub fn of_process(&self, name: &str) -> Self {
        self.only(|sample| sample.label("process") == name)
    }

    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.samples.iter().flat_map(|sample| &sample.frames)
    }

    /// Requires that over 2% of the samples have matching callers, and that none has a wrong one.
    pub fn ensure_callers_match(&self, caller: &str, callee: &str) -> Result<()> {
        let right = self.matching_callers(caller, callee)?;
        eprintln!("{right} right names in {} samples", self.count());
        ensure!(right * 50 > self.count(), "{self}");
        Ok(())
    }

    /// Counts the samples in which a name has one of these starts and then a digit, and its callee
    /// has the same. Different digits are an error.
    pub fn matching_callers(&self, caller: &str, callee: &str) -> Result<u64> {
        let digit = |frame: &Frame, start: &str| {
            frame.function.strip_prefix(start)?.chars().next().filter(char::is_ascii_digit)
        };
        let is_match = |sample: &Sample| {
            let mut pairs = sample.frames.windows(2);
            pairs.find_map(|pair| Some(digit(&pair[0], callee)? == digit(&pair[1], caller)?))
        };
        let wrong = self.only(|sample| is_match(sample) == Some(false));
        let leaves = Vec::from_iter(wrong.samples.iter().take(8).map(|sample| {
            Vec::from_iter(sample.frames.iter().take(6).map(|frame| &frame.function))
        }));
        ensure!(leaves.is_empty(), "{} wrong, with the innermost frames {leaves:?}", wrong.count());
        Ok(self.count_of(|sample| is_match(sample) == Some(true)))
    }

    /// Requires `wanted` of over `percent` of the samples that can have user frames. A failure
    /// shows the commonest of the others.
    pub fn ensure_share(
        &self,
        what: &str,
        percent: u64,
        wanted: impl Fn(&Sample) -> bool,
    ) -> Result<()> {
        let all = self.only(|sample| !sample.is_between_programs());
        pace::ensure_share(what, all.count_of(&wanted), all.count(), percent)
            .with_context(|| format!("the others are:\n{}", all.only(|sample| !wanted(sample))))
    }
}

/// The commonest stacks.
impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut counts = BTreeMap::<_, u64>::new();
        for sample in &self.samples {
            let mut stack = sample.folded();
            // Its root says whether it is whole, and its leaf where it was.
            if stack.len() > 500 {
                let ends = [100, stack.len() - 400].map(|at| stack.floor_char_boundary(at));
                stack.replace_range(ends[0]..ends[1], "…");
            }
            let stack = format!("{}: {stack}", sample.label("process"));
            *counts.entry(stack).or_default() += sample.count;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let mut commonest = counts.iter().take(8);
        commonest.try_for_each(|(stack, count)| writeln!(out, "{count:6} {stack}"))
    }
}

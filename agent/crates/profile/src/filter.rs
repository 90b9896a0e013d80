//! Chooses some of a profile's samples, and some of their frames.

use std::ops::Range;

use foldhash::HashMap;

use crate::context::Span;
use crate::dictionary::Dictionary;
use crate::frame::{Frame, FrameKind};
use crate::id::Id;
use crate::idle::is_idle;
use crate::pprof;
use crate::sample::Sample;
use crate::stack::{Function, Location, Stack};

/// A sample passes if it matches one value of each list that is not empty, and every label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Names, scripts or PIDs.
    pub processes: Vec<String>,
    /// Names or IDs.
    pub threads: Vec<String>,
    pub labels: Vec<(String, String)>,
    /// The IDs of spans or of traces.
    pub spans: Vec<u128>,
    /// Parts of the name of any function in the stack, in any case.
    pub functions: Vec<String>,
    /// In Unix nanoseconds.
    pub time: Option<Range<u64>>,
    /// Whether the waits of threads that have nothing to do are left out.
    pub hides_idle: bool,
    pub frames: Frames,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    #[default]
    All,
    /// All but the kernel's.
    User,
    /// Those in the language of an interpreter or a VM.
    Interpreter,
}

impl Filter {
    pub fn parse_label(text: &str) -> Result<(String, String), String> {
        let pair =
            text.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()));
        pair.ok_or_else(|| format!("expected a label as KEY=VALUE, not {text:?}"))
    }

    pub fn parse_span(text: &str) -> Result<u128, String> {
        let id = u128::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok();
        id.filter(|&id| id != 0).ok_or_else(|| {
            format!(
                "expected the ID of a span or a trace in up to 32 hexadecimal digits, not {text:?}"
            )
        })
    }

    /// Samples that come to have equal stacks are not added up.
    pub fn apply(&self, samples: &mut Vec<Sample>, dictionary: &Dictionary) {
        samples.retain(self.matcher());
        self.frames.apply(samples, dictionary);
    }

    /// Says whether a sample passes. It looks at each function only once.
    pub fn matcher(&self) -> impl FnMut(&Sample) -> bool {
        let wanted = Vec::from_iter(self.functions.iter().map(|part| part.to_lowercase()));
        let mut verdicts = HashMap::default();
        move |sample| {
            let mut is_wanted = |function: &Id<Function>| {
                *verdicts.entry(function.clone()).or_insert_with(|| {
                    let name = function.name.to_lowercase();
                    wanted.iter().any(|part| name.contains(part))
                })
            };
            self.passes(sample)
                && (wanted.is_empty() || sample.stack.functions_leaf_first().any(&mut is_wanted))
        }
    }

    fn passes(&self, sample: &Sample) -> bool {
        let (process, context) = (sample.process(), sample.context());
        let thread = sample.attributes.thread.as_ref();
        let is_thread = |text: &str| thread.is_some_and(|it| is_called(text, &it.name, it.tid.0));
        // In a folded file, a process is the root of its stacks.
        let root = || sample.stack.functions_root_first().next().map(|function| &*function.name);
        let is_process = |text: &str| match &*process.name {
            "" => root() == Some(text),
            name => is_called(text, name, process.pid.0) || process.script.as_deref() == Some(text),
        };
        let is_span = |span: Span| {
            self.spans.contains(&span.trace_id) || self.spans.contains(&span.span_id.get().into())
        };
        let has_label = |wanted: &(String, String)| {
            let is_wanted = |(key, text, number): &pprof::Label<'_>| {
                *key == wanted.0
                    && (*text == wanted.1 || text.is_empty() && wanted.1.parse() == Ok(*number))
            };
            context.labels().contains(wanted)
                || pprof::labels_of(sample, true, true).iter().any(is_wanted)
        };
        any(&self.processes, is_process)
            && any(&self.threads, is_thread)
            && (self.spans.is_empty() || context.span.is_some_and(is_span))
            && self.labels.iter().all(has_label)
            && self.time.as_ref().is_none_or(|it| context.time.is_some_and(|at| it.contains(&at)))
            && !(self.hides_idle && is_idle(sample))
    }
}

fn any(values: &[String], matches: impl Fn(&str) -> bool) -> bool {
    values.is_empty() || values.iter().any(|value| matches(value))
}

fn is_called(text: &str, name: &str, id: u32) -> bool {
    text == name || id != 0 && text.parse() == Ok(id)
}

impl Frames {
    #[expect(clippy::mutable_key_type, reason = "a memo is not a part of the hash")]
    pub fn apply(self, samples: &mut [Sample], dictionary: &Dictionary) {
        let mut shown = HashMap::default();
        for sample in samples.iter_mut().filter(|_| self != Self::All) {
            let stack = shown.entry(sample.stack.clone());
            sample.stack = stack.or_insert_with_key(|it| self.of(it, dictionary)).clone();
        }
    }

    /// A stack with none of these frames gets a marker, so that its weight still shows.
    fn of(self, stack: &Stack, dictionary: &Dictionary) -> Id<Stack> {
        let is_marker = |location: &Location| location.function().kind == FrameKind::Marker;
        let is_shown = |location: &Location| match self {
            Self::All => true,
            Self::User => location.function().kind != FrameKind::Kernel,
            Self::Interpreter => location.is_managed() || is_marker(location),
        };
        let mut frames = Vec::from_iter(stack.leaf_first().filter(|it| is_shown(it)).cloned());
        if frames.iter().all(|location| is_marker(location)) {
            let text = if self == Self::User { "[kernel]" } else { "[native code]" };
            frames.insert(0, dictionary.location(&Frame::marker(text)));
        }
        dictionary.stack(&frames)
    }
}

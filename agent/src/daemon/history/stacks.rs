//! Stacks of functions, as a tree in which they share their callers.
//!
//! Addresses and lines are left out, since they would multiply the number of distinct stacks.

use std::sync::Arc;

use cairn_profile::text::{printable, shortened};
use cairn_profile::{Event, Frame, FrameKind, Line, Sample, Tag};
use foldhash::HashMap;

use super::table::{Id, Interned, Table};

const MAX_TEXT_BYTES: usize = 1024;
/// The counts of an `Arc`, and the allocator's headers for it and for two strings.
pub const SHARED_OVERHEAD: usize = 64;

pub type FunctionId = Id<Arc<Function>>;
/// The innermost call of a stack, and so the whole stack.
pub type CallId = Id<Call>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Box<str>,
    /// The path of a file that lacks the function's symbol. Otherwise only the file's name, so
    /// that two releases of a program can be compared.
    pub file: Option<Box<str>>,
    pub kind: FrameKind,
    pub named: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Call {
    pub caller: Option<CallId>,
    pub function: FunctionId,
}

impl Function {
    fn new(frame: &Frame, line: &Line) -> Self {
        let path = frame.module.as_ref().map(|module| module.path.trim_end_matches(" (deleted)"));
        let file = if frame.named { path.and_then(|path| path.rsplit('/').next()) } else { path };
        Self {
            name: text(&line.function),
            file: file.map(text),
            kind: frame.kind,
            named: frame.named,
        }
    }

    fn of_tag(tag: Tag) -> Self {
        let name = format!("[{}]", tag.label().1).into();
        Self { name, file: None, kind: FrameKind::Marker, named: false }
    }
}

pub fn text(text: &str) -> Box<str> {
    shortened(&printable(text), MAX_TEXT_BYTES).into()
}

impl Interned for Arc<Function> {
    fn heap_bytes(&self) -> usize {
        let text = self.name.len() + self.file.as_deref().map_or(0, str::len);
        SHARED_OVERHEAD + size_of::<Function>() + text
    }
}

impl Interned for Call {
    fn heap_bytes(&self) -> usize {
        0
    }
}

/// A call holds its caller and its function.
#[derive(Default)]
pub struct Stacks {
    pub calls: Table<Call>,
    pub functions: Table<Arc<Function>>,
    /// Holds the functions of the frames of one batch, innermost first, to read each frame once.
    seen: HashMap<usize, Vec<FunctionId>>,
}

impl Stacks {
    pub fn bytes(&self) -> u64 {
        self.calls.bytes() + self.functions.bytes()
    }

    /// Holds the sample's stack, with its tag as the leaf. Also returns its self frame.
    ///
    /// Frames are known by their addresses, so they must live until [`Self::end_batch`].
    pub fn hold(&mut self, sample: &Sample, event: &Event) -> Option<(CallId, FunctionId)> {
        let self_frame = *self.functions_of(sample.self_frame(event)?).first()?;
        let mut path = Vec::new();
        for frame in sample.stack.frames.iter().rev() {
            path.extend(self.functions_of(frame).iter().rev());
        }
        let tag = sample.tag.map(|tag| self.functions.hold(Function::of_tag(tag).into()).0);
        let mut stack = None;
        for function in path.into_iter().chain(tag) {
            let (call, is_new) = self.calls.hold(Call { caller: stack, function });
            if is_new {
                self.functions.hold_again(function);
            } else if let Some(caller) = stack {
                self.calls.release(caller);
            }
            stack = Some(call);
        }
        if let Some(tag) = tag {
            self.functions.release(tag);
        }
        Some((stack?, self_frame))
    }

    pub fn release(&mut self, stack: CallId) {
        let mut next = Some(stack);
        while let Some(call) = next.and_then(|call| self.calls.release(call)) {
            self.functions.release(call.function);
            next = call.caller;
        }
    }

    pub fn end_batch(&mut self) {
        for function in std::mem::take(&mut self.seen).into_values().flatten() {
            self.functions.release(function);
        }
    }

    fn functions_of(&mut self, frame: &Frame) -> &[FunctionId] {
        self.seen.entry(std::ptr::from_ref(frame).addr()).or_insert_with(|| {
            let hold = |line| self.functions.hold(Function::new(frame, line).into()).0;
            frame.lines.iter().map(hold).collect()
        })
    }
}

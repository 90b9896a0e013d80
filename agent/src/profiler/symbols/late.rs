//! Symbolizes generated code, and at a recording's end asks again for the names that came too late.
//!
//! Node.js keeps its jitdump in a buffer until it exits, and a JVM may write its map only then.

use std::sync::Arc;

use cairn_profile::{Dictionary, Frame, FrameKind, Id, Line, Location, Sample, StackRewriter};
use parking_lot::Mutex;

use crate::profiler::runtimes::{GeneratedCode, GeneratedFrame, VmNames};

const MAX_WAITING: usize = 1 << 20;

#[derive(Clone)]
pub struct LateNames {
    runtimes: Vec<Arc<dyn GeneratedCode>>,
    labels: VmNames,
    dictionary: Dictionary,
    /// `None` unless this is a recording. The location of a frame that waits has the frame's
    /// position in this list, plus one, as its address.
    waiting: Option<Arc<Mutex<Vec<GeneratedFrame>>>>,
}

impl LateNames {
    pub fn new(
        runtimes: Vec<Arc<dyn GeneratedCode>>,
        labels: VmNames,
        dictionary: Dictionary,
        is_recording: bool,
    ) -> Self {
        Self { runtimes, labels, dictionary, waiting: is_recording.then(Arc::default) }
    }

    /// A location for each frame. Blocks, for a bounded time.
    pub(super) fn locations(&self, frames: &[GeneratedFrame]) -> Vec<Id<Location>> {
        let lines = self.ask(frames);
        let mut waiting = self.waiting.as_ref().map(|waiting| waiting.lock());
        let locations = frames.iter().zip(lines).map(|(&generated, line)| {
            let is_named = line.is_some();
            let mut frame =
                Frame::of_line(FrameKind::Generated, line.or_else(|| self.label(&generated)));
            if let Some(waiting) = waiting.as_mut().filter(|it| !is_named && it.len() < MAX_WAITING)
            {
                waiting.push(generated);
                frame.address = waiting.len() as u64;
            }
            self.dictionary.location(&frame)
        });
        locations.collect()
    }

    pub fn apply(&self, samples: &mut [Sample]) {
        let waiting = self.waiting.as_ref().map(|waiting| std::mem::take(&mut *waiting.lock()));
        let Some(waiting) = waiting.filter(|waiting| !waiting.is_empty()) else { return };
        let mut lines = self.ask(&waiting);
        let mut rewriter = StackRewriter::new(&self.dictionary, |location| {
            let is_generated = location.function().kind == FrameKind::Generated;
            let position = location.address.checked_sub(1).filter(|_| is_generated);
            match position.and_then(|position| lines.get_mut(position as usize)) {
                Some(line) => {
                    let line = line
                        .take()
                        .or_else(|| location.function().named.then(|| outer_line(location)));
                    self.dictionary.location(&Frame::of_line(FrameKind::Generated, line))
                }
                None => location.clone(),
            }
        });
        samples.iter_mut().for_each(|it| it.stack = rewriter.rewrite(it.stack.leaf_first()));
    }

    fn label(&self, frame: &GeneratedFrame) -> Option<Line> {
        Some(outer_line(&self.labels.get(frame.label?).ok()?))
    }

    /// The first runtime that knows a frame names it.
    fn ask(&self, frames: &[GeneratedFrame]) -> Vec<Option<Line>> {
        self.runtimes.iter().fold(vec![None; frames.len()], |lines, runtime| {
            lines.into_iter().zip(runtime.symbolize(frames)).map(|(old, new)| old.or(new)).collect()
        })
    }
}

fn outer_line(location: &Id<Location>) -> Line {
    let function = location.function();
    Line { file: function.source.as_deref().map(str::to_owned), ..Line::function(&*function.name) }
}

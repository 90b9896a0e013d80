//! A stack that no longer depends on an address space, and has yet to be symbolized.

use std::hash::{BuildHasher, Hash, Hasher};

use cairn_ebpf::runtimes::{CodeId, InterpretedFrame};
use cairn_profile::units::{FileOffset, KernelAddress};
use cairn_profile::{Attributes, Dictionary, Id, Stack, Text, Truncation};
use foldhash::fast::FixedState;
use parking_lot::Mutex;

use crate::profiler::files::{File, FileId};
use crate::profiler::runtimes::GeneratedFrame;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Kernel(KernelAddress),
    /// `source` is a position in [`Frames::sources`].
    File {
        source: u32,
        offset: FileOffset,
    },
    Interpreted(InterpretedFrame),
    Vm(CodeId),
    /// A position in [`Frames::generated`].
    Generated(u32),
    /// In place of so many.
    LeftOut(u32),
    Unknown,
}

/// A file that a stack has frames in.
#[derive(Clone, Debug)]
pub struct Source {
    pub path: Text,
    /// `None` if the file was not found.
    pub file: Option<File>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frames {
    /// Leaf first.
    pub raw: Vec<RawFrame>,
    pub sources: Vec<Source>,
    pub generated: Vec<GeneratedFrame>,
    /// For a page fault, the mapping that it touched.
    pub fault_mapping: Option<Box<str>>,
}

#[derive(Debug)]
pub struct Trace {
    /// A position among the profiler's events.
    pub event: usize,
    pub attributes: Id<Attributes>,
    pub frames: Frames,
    /// The symbolizer caches its result here. The hash is of the files' revisions at that time, so
    /// that a changed file invalidates the result.
    pub symbolized: Mutex<Option<(u64, Id<Stack>)>>,
    hash: u64,
}

impl Trace {
    pub fn new(event: usize, attributes: Id<Attributes>, mut frames: Frames) -> Self {
        frames.raw.shrink_to_fit();
        let hash = FixedState::default().hash_one((event, &attributes, &frames));
        Self { event, attributes, frames, symbolized: Mutex::default(), hash }
    }

    pub fn without_user_frames(&self, dictionary: &Dictionary) -> Self {
        let kernel =
            self.frames.raw.iter().take_while(|frame| matches!(frame, RawFrame::Kernel(_)));
        let frames = Frames {
            raw: kernel.copied().chain([RawFrame::Unknown]).collect(),
            fault_mapping: self.frames.fault_mapping.clone(),
            ..Frames::default()
        };
        let truncation = Some(Truncation::UnknownCode);
        let attributes = Attributes { truncation, ..Attributes::clone(&self.attributes) };
        Self::new(self.event, dictionary.intern(attributes), frames)
    }
}

impl PartialEq for Trace {
    fn eq(&self, other: &Self) -> bool {
        (self.event, &self.attributes, &self.frames)
            == (other.event, &other.attributes, &other.frames)
    }
}

impl Eq for Trace {}

impl Hash for Trace {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl Source {
    fn key(&self) -> (&Text, Option<FileId>) {
        (&self.path, self.file.as_ref().map(File::id))
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

//! One copy of each string, function, location and stack, for as long as anything refers to it.
//!
//! Each [`Id`] counts as a reference. So a profile, the page's history and a queue can share entries
//! without knowing of one another, and [`Dictionary::sweep`] finds the unused entries by their counts.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;

use std::sync::Arc;

use cairn_ebpf::sampling::Tag;
use foldhash::HashSet;
use parking_lot::Mutex;

use crate::context::Labels;
use crate::frame::{Frame, Module};
use crate::id::{Id, Text};
use crate::sample::{Attributes, Process, Sample};
use crate::stack::{Function, LINK, Location, SourceLine, Stack};

/// The counts of an `Arc`, the allocator's header and a slot in a half-full table.
const ENTRY_OVERHEAD: usize = 48;

/// What the dictionary can hold.
pub trait Entry: Hash + Eq {
    fn table(tables: &mut Tables) -> &mut Table<Self>;

    /// The memory that the entry owns beyond its own size. Other entries are not a part of it.
    fn heap_bytes(&self) -> usize;

    fn bytes(&self) -> u64 {
        (ENTRY_OVERHEAD + size_of_val(self) + self.heap_bytes()) as u64
    }
}

macro_rules! tables {
    ($($table:ident: $type:ty => $heap_bytes:expr,)*) => {
        #[derive(Default)]
        pub struct Tables {
            $($table: Table<$type>,)*
            bytes: u64,
            bytes_after_sweep: u64,
        }

        $(impl Entry for $type {
            fn table(tables: &mut Tables) -> &mut Table<Self> {
                &mut tables.$table
            }

            fn heap_bytes(&self) -> usize {
                $heap_bytes(self)
            }
        })*

        impl Tables {
            fn sweep(&mut self) {
                self.sweep_stacks();
                $(self.bytes -= self.$table.sweep();)*
                self.bytes_after_sweep = self.bytes;
            }
        }
    };
}

// An entry refers to entries further down, so one sweep in this order frees all it can. Only a
// location's form without an address has to wait for the next sweep.
tables! {
    stacks: Stack => |_| 0,
    attributes: Attributes => |_| 0,
    labels: Labels => Labels::heap_bytes,
    processes: Process => Process::text_bytes,
    locations: Location => |location: &Location| size_of_val(&*location.lines),
    functions: Function => |_| 0,
    modules: Module => |module: &Module| module.path.len() + ENTRY_OVERHEAD,
    strings: str => |_| 0,
}

pub struct Table<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Table<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<T: Entry + ?Sized> Table<T> {
    /// Returns the bytes that it has freed.
    fn sweep(&mut self) -> u64 {
        let unused = self.0.extract_if(|entry| Arc::strong_count(entry) == 1);
        let bytes = unused.map(|entry| entry.bytes()).sum();
        self.0.shrink_to(2 * self.0.len());
        bytes
    }
}

impl Tables {
    /// A stack refers to the stack of its callers, which may become unused with it.
    #[expect(clippy::mutable_key_type, reason = "a memo is not a part of the hash")]
    fn sweep_stacks(&mut self) {
        let stacks = &mut self.stacks.0;
        for mut stack in Vec::from_iter(stacks.extract_if(|it| Arc::strong_count(it) == 1)) {
            loop {
                self.bytes -= stack.bytes();
                let Some(Id(callers)) = Arc::into_inner(stack).and_then(Stack::into_callers) else {
                    break;
                };
                if Arc::strong_count(&callers) > 2 || !stacks.remove(&callers) {
                    break;
                }
                stack = callers;
            }
        }
    }

    fn intern<T: Entry>(&mut self, entry: T) -> Id<T> {
        let known = T::table(self).0.get(&entry).cloned();
        known.map_or_else(|| self.insert(Arc::new(entry)), Id)
    }

    fn insert<T: Entry + ?Sized>(&mut self, entry: Arc<T>) -> Id<T> {
        self.bytes += entry.bytes();
        T::table(self).0.insert(Arc::clone(&entry));
        Id(entry)
    }
}

/// A handle, whose clones share one dictionary.
#[derive(Clone, Default)]
pub struct Dictionary(Arc<Mutex<Tables>>);

impl Dictionary {
    pub fn intern<T: Entry>(&self, entry: T) -> Id<T> {
        self.0.lock().intern(entry)
    }

    pub fn text(&self, text: &str) -> Text {
        let mut tables = self.0.lock();
        let known = tables.strings.0.get(text).cloned();
        known.map_or_else(|| tables.insert(text.into()), Id)
    }

    pub fn location(&self, frame: &Frame) -> Id<Location> {
        let module = frame.module.as_deref();
        let binary =
            module.map(|it| self.text(if frame.named { it.file_name() } else { it.file_path() }));
        let text = |text: &Option<String>| text.as_deref().map(|text| self.text(text));
        let lines = frame.lines.iter().map(|line| SourceLine {
            function: self.intern(Function {
                name: self.text(&line.function),
                source: text(&line.file),
                declared_in: text(&line.declared_in),
                start_line: line.start_line.unwrap_or(0),
                binary: binary.clone(),
                kind: frame.kind,
                runtime: frame.runtime,
                named: frame.named,
            }),
            number: line.line.unwrap_or(0),
        });
        let module = module.map(|module| self.intern(module.clone()));
        self.intern(Location::new(module, frame.address, lines.collect()))
    }

    /// `frames` are leaf first.
    pub fn stack(&self, frames: &[impl Borrow<Id<Location>>]) -> Id<Stack> {
        let mut tables = self.0.lock();
        let mut link = |callers, frames| tables.intern(Stack::link(callers, frames));
        let stack = frames.rchunks(LINK).fold(None, |callers, frames| Some(link(callers, frames)));
        stack.unwrap_or_else(|| link(None, &[]))
    }

    /// The same functions with no addresses and no line numbers, which multiply distinct stacks.
    pub fn without_addresses(&self, stack: &Stack) -> Id<Stack> {
        let frames = stack.leaf_first().map(|location| {
            if location.address == 0 && location.lines.iter().all(|line| line.number == 0) {
                return location;
            }
            location.without_address.0.get_or_init(|| self.intern(location.functions_only()))
        });
        self.stack(&Vec::from_iter(frames))
    }

    /// `None` if there are none.
    pub fn labels(&self, pairs: Vec<(String, String)>) -> Option<Id<Labels>> {
        Labels::new(pairs).map(|labels| self.intern(labels))
    }

    /// A sample of the same stack, process and context, with this tag and no values.
    pub fn with_tag(&self, sample: &Sample, tag: Option<Tag>) -> Sample {
        let attributes = Attributes { tag, ..Attributes::clone(&sample.attributes) };
        let mut tagged = sample.blank();
        tagged.attributes = self.intern(attributes);
        tagged
    }

    /// Includes the entries that have become unused since the last sweep.
    pub fn bytes(&self) -> u64 {
        self.0.lock().bytes
    }

    /// Frees the entries that nothing refers to.
    pub fn sweep(&self) {
        self.0.lock().sweep();
    }

    /// Sweeps only once the dictionary has grown by a quarter, so that the cost of sweeping follows
    /// what was added and not what is held.
    pub fn sweep_if_grown(&self) {
        let mut tables = self.0.lock();
        if tables.bytes > tables.bytes_after_sweep + tables.bytes_after_sweep / 4 {
            tables.sweep();
        }
    }
}

impl fmt::Debug for Dictionary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a dictionary of {} bytes", self.bytes())
    }
}

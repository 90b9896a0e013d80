//! Functions, locations and stacks, as the dictionary holds them.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::iter;
use std::sync::OnceLock;

use cairn_ebpf::runtimes::RuntimeId;

use crate::frame::{FrameKind, Module};
use crate::id::{Id, Text};

/// The frames in one link of a stack.
pub(crate) const LINK: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Text,
    /// The source file that its line numbers refer to.
    pub source: Option<Text>,
    /// The source file that declares it, if that is another.
    pub declared_in: Option<Text>,
    /// Zero if it is not known.
    pub start_line: u32,
    /// The name of the file that holds its code, which two releases of a program share. For a
    /// function with no symbol it is the whole path, so that users can find the file.
    pub binary: Option<Text>,
    pub kind: FrameKind,
    /// The interpreter or VM that has named it.
    pub runtime: Option<RuntimeId>,
    /// Whether `name` is a symbol, and not a stand-in such as `libfoo.so+0x1a2b`.
    pub named: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub function: Id<Function>,
    /// Zero if it is not known.
    pub number: u32,
}

/// One address in a stack: a [`Frame`] that has been interned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub module: Option<Id<Module>>,
    pub address: u64,
    /// The innermost inlined call first and the enclosing function last. Never empty.
    pub lines: Box<[SourceLine]>,
    pub(crate) without_address: Memo<Id<Location>>,
}

/// A result that is worked out once. It is no part of what makes two values equal.
#[derive(Clone, Debug)]
pub(crate) struct Memo<T>(pub OnceLock<T>);

impl<T> PartialEq for Memo<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Memo<T> {}

impl<T> Hash for Memo<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Location {
    pub fn new(module: Option<Id<Module>>, address: u64, lines: Box<[SourceLine]>) -> Self {
        Self { module, address, lines, without_address: Memo(OnceLock::new()) }
    }

    /// The same functions, with no address and no line numbers.
    pub(crate) fn functions_only(&self) -> Self {
        let lines = self.lines.iter().map(|line| SourceLine { number: 0, ..line.clone() });
        Self::new(self.module.clone(), 0, lines.collect())
    }

    /// The address as the linker gave it, by which a tool finds the instruction in the file.
    pub fn linked_address(&self) -> u64 {
        let code = self.module.as_ref().and_then(|module| module.code);
        self.address.saturating_add(code.unwrap_or_default().bias)
    }

    /// The innermost function.
    pub fn function(&self) -> &Id<Function> {
        &self.lines[0].function
    }

    /// Whether it is in the language of an interpreter or a VM. Of those, only .NET has files of
    /// machine code.
    pub fn is_managed(&self) -> bool {
        matches!(self.function().kind, FrameKind::Interpreted | FrameKind::Generated)
            || self.module.as_ref().is_some_and(|module| module.file_name().ends_with(".dll"))
    }

    pub(crate) fn is_in_c_library(&self) -> bool {
        let starts = ["libc.so", "libc-2.", "libpthread", "ld-linux", "ld-musl-"];
        let file = self.module.as_ref().map_or("", |module| module.file_name());
        starts.iter().any(|start| file.starts_with(start))
    }

    /// Whether it is in a part of C++'s or Rust's library that allocates on behalf of its caller.
    pub(crate) fn only_allocates(&self) -> bool {
        let files = ["libstdc++", "libc++"];
        let names = [
            "operator new",
            "std::_",
            "std::vector<",
            "__gnu_cxx::",
            "__rust",
            "__rdl_",
            "alloc::",
        ];
        let file = self.module.as_ref().map_or("", |module| module.file_name());
        let name = self.lines.last().map_or("", |line| &line.function.name);
        let name = name.trim_start_matches("void ").trim_start_matches('<');
        files.iter().any(|start| file.starts_with(start))
            || names.iter().any(|it| name.starts_with(it))
    }
}

/// A stack's innermost frames, and a link to the rest.
///
/// Stacks are cut into links from the root, so two stacks with the same callers share those links.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Leaf first. Only the leaf's link may have room left.
    frames: [Option<Id<Location>>; LINK],
    callers: Option<Id<Stack>>,
}

impl Stack {
    /// At most [`LINK`] frames, leaf first.
    pub(crate) fn link(callers: Option<Id<Self>>, frames: &[impl Borrow<Id<Location>>]) -> Self {
        Self {
            frames: std::array::from_fn(|at| frames.get(at).map(|it| it.borrow().clone())),
            callers,
        }
    }

    pub fn leaf_first(&self) -> impl Iterator<Item = &Id<Location>> + Clone {
        self.links().flat_map(Self::own_frames)
    }

    /// Inlined calls included.
    pub fn functions_leaf_first(&self) -> impl Iterator<Item = &Id<Function>> + Clone {
        self.leaf_first().flat_map(|location| &location.lines).map(|line| &line.function)
    }

    /// Looks for each link anew, so that many of these iterators at once take little memory.
    pub fn functions_root_first(&self) -> impl Iterator<Item = &Id<Function>> {
        let links = (0..self.links().count()).rev().filter_map(|depth| self.links().nth(depth));
        let locations = links.flat_map(|link| link.own_frames().rev());
        locations.flat_map(|location| location.lines.iter().rev()).map(|line| &line.function)
    }

    pub(crate) fn own_frames(&self) -> impl DoubleEndedIterator<Item = &Id<Location>> + Clone {
        self.frames.iter().flatten()
    }

    pub(crate) fn callers(&self) -> Option<&Id<Self>> {
        self.callers.as_ref()
    }

    pub(crate) fn into_callers(self) -> Option<Id<Self>> {
        self.callers
    }

    fn links(&self) -> impl Iterator<Item = &Self> + Clone {
        iter::successors(Some(self), |link| link.callers.as_deref())
    }
}

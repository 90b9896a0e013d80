//! The description of a function whose names the sampler can read, and whose lines it can find.

use bytemuck::{Pod, Zeroable};

/// A longer name or path is cut.
pub const NAME_BYTES: usize = 256;

/// Follows a `DescriptionHeader`, whose ID is a hash of it. A frame's position is its line, less
/// `first_line`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FunctionRecord {
    pub first_line: u32,
    /// In the runtime's own terms.
    pub kind: u32,
    /// In the order of [`Part`].
    pub names: [Name; 3],
}

#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// The class or the package.
    Scope,
    Function,
    File,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Name {
    /// Of the whole name. Zero if there is none, or it could not be read.
    pub bytes: u64,
    pub words: [u64; NAME_BYTES / 8],
}

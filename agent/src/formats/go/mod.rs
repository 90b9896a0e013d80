//! The table of functions that the Go runtime keeps in every binary.

use crate::profile::Line;
use crate::units::FileOffset;

/// An index of a Go binary. Each method takes the bytes that `parse` was given.
pub struct GoTable {}

impl GoTable {
    pub fn parse(_data: &[u8]) -> Option<Self> {
        None
    }

    /// The innermost inlined call first and the enclosing function last.
    pub fn lines(&self, _data: &[u8], _offset: FileOffset) -> Option<Vec<Line>> {
        None
    }
}

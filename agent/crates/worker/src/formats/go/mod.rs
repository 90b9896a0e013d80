//! The table of functions that the Go runtime keeps in every binary, from Go 1.18 on.

mod function;
mod locate;
#[cfg(test)]
mod tests;

use std::ops::Range;

use cairn_profile::Line;
use cairn_profile::units::FileOffset;

pub use self::function::Function;
use super::elf::{Elf, Layout};

/// An index of a Go binary. Each method takes the bytes that `parse` was given.
pub struct GoTable {
    layout: Layout,
    header: Header,
    /// The address from which functions are counted.
    text: u64,
    /// The address from which the data of functions, such as their inlined calls, is counted.
    function_data: Option<u64>,
}

/// The first release of Go to use a layout.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Go118,
    Go120,
}

/// The runtime's `pcHeader`, with the place of each table in the file.
#[derive(Clone, Copy)]
struct Header {
    version: Version,
    /// The unit of distances in code.
    quantum: u8,
    function_count: usize,
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
}

impl GoTable {
    pub fn parse(data: &[u8]) -> Option<Self> {
        Self::find(&Elf::parse(data).ok()?)
    }

    /// The innermost inlined call first and the enclosing function last.
    pub fn lines(&self, data: &[u8], offset: FileOffset) -> Option<Vec<Line>> {
        let address = self.layout.code_address(offset)?;
        let function = self.function_at(data, address)?;
        function.lines(address.max(function.addresses.start))
    }

    /// The function whose code holds `address`. The last byte of padding goes to the function
    /// after it: only the return address of a signal handler leads there.
    pub(super) fn function_at<'a>(&'a self, data: &'a [u8], address: u64) -> Option<Function<'a>> {
        let mut near = self.functions(data, address..address + 2);
        let function = near.next()?;
        if function.holds(address) {
            return Some(function);
        }
        near.next().filter(|next| next.is_signal_return())
    }

    /// The functions that overlap `addresses`, in order.
    pub(super) fn functions<'a>(
        &'a self,
        data: &'a [u8],
        addresses: Range<u64>,
    ) -> impl Iterator<Item = Function<'a>> {
        let count = self.header.function_count;
        let first = super::last_at_or_before(count, addresses.start, |at| self.entry(data, at));
        (first..count)
            .map_while(move |position| self.function(data, position))
            .take_while(move |function| function.addresses.start < addresses.end)
            .filter(move |function| function.addresses.end > addresses.start)
    }

    fn function<'a>(&'a self, data: &'a [u8], position: usize) -> Option<Function<'a>> {
        let addresses = self.entry(data, position)?..self.entry(data, position + 1)?;
        let table = data.get(self.header.functions..)?;
        let record = table.get(u32_at(table, 8 * position + 4)? as usize..)?;
        (addresses.start <= addresses.end).then(|| Function::new(self, data, record, addresses))
    }

    /// Where a function starts. The position after the last gives the end of them all.
    fn entry(&self, data: &[u8], position: usize) -> Option<u64> {
        let offset = u32_at(data, self.header.functions + 8 * position)?;
        Some(self.text + u64::from(offset))
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

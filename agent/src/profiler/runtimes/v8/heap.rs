//! V8's objects: their types, small integers, arrays and strings.

use cairn_ebpf::runtimes::v8::OBJECT_TAG;
use cairn_worker::protocol::MAX_TEXT_BYTES;

use super::build::Build;
use crate::profiler::runtimes::vm::Memory;

/// Set in a weak reference.
const WEAK_TAG: u64 = 2;
const ARRAY_LENGTH: u64 = 8;
const ARRAY_DATA: u64 = 16;

// A string's instance type is below the first, and has these bits.
const NOT_A_STRING: u16 = 0x80;
const ONE_BYTE: u16 = 0x08;
const UNCACHED: u16 = 0x10;
const SHAPE: u16 = 0x07;

const STRING_LENGTH: u64 = 12;
/// A string's characters begin here, or it has two words that lead to them.
const STRING_FIRST: u64 = 16;
const STRING_SECOND: u64 = 24;
const MAX_STRING_PARTS: usize = 64;

/// A tagged pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object(pub u64);

/// Characters that lie side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Characters {
    pub address: u64,
    pub count: u32,
    /// The bytes of each: Latin-1 has one, and UTF-16 two.
    pub width: u8,
}

impl Characters {
    pub fn units(self, bytes: &[u8]) -> impl Iterator<Item = u16> {
        let unit = |bytes: &[u8]| u16::from_le_bytes([bytes[0], *bytes.get(1).unwrap_or(&0)]);
        bytes.chunks_exact(self.width.into()).map(unit)
    }
}

pub struct Heap<'a, 'b> {
    pub memory: &'a mut Memory<'b>,
    pub build: &'a Build,
    has_met_moved: bool,
}

impl<'a, 'b> Heap<'a, 'b> {
    pub fn new(memory: &'a mut Memory<'b>, build: &'a Build) -> Self {
        Self { memory, build, has_met_moved: false }
    }

    /// What `read` gives, unless it has met an object that the collector is moving. It would take
    /// such a name, or such a list of inlined calls, for one that does not exist.
    pub fn at_rest<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.has_met_moved = false;
        read(self).filter(|_| !self.has_met_moved)
    }

    pub fn raw<T: bytemuck::Pod>(&mut self, object: Object, offset: impl Into<u64>) -> Option<T> {
        self.memory.get(object.0.wrapping_sub(OBJECT_TAG), offset)
    }

    pub fn object(&mut self, object: Object, offset: impl Into<u64>) -> Option<Object> {
        let word: u64 = self.raw(object, offset)?;
        (word & OBJECT_TAG != 0).then_some(Object(word & !WEAK_TAG))
    }

    pub fn integer(&mut self, object: Object, offset: impl Into<u64>) -> Option<i32> {
        let [tag, value] = self.raw(object, offset)?;
        (tag == 0).then_some(value)
    }

    pub fn type_of(&mut self, object: Object) -> Option<u16> {
        // In an object that has moved, the map has given way to the new address, which is not tagged.
        let has_moved = self.raw::<u64>(object, 0_u64)? & OBJECT_TAG == 0;
        self.has_met_moved |= has_moved;
        (!has_moved).then(|| self.build.sampler_layout().type_of(self.memory, object.0))
    }

    pub fn is(&mut self, object: Object, instance_type: u16) -> bool {
        self.type_of(object) == Some(instance_type)
    }

    /// A field that must hold an object of this type.
    pub fn typed(&mut self, object: Object, offset: impl Into<u64>, wanted: u16) -> Option<Object> {
        self.object(object, offset).filter(|&found| self.is(found, wanted))
    }

    /// The offset of an array's element.
    pub fn element(&mut self, array: Object, index: impl Into<u64>) -> Option<u64> {
        let (index, length) = (index.into(), self.length(array)?);
        (index < length as u64).then(|| ARRAY_DATA + 8 * index)
    }

    pub fn object_at(&mut self, array: Object, index: impl Into<u64>) -> Option<Object> {
        let offset = self.element(array, index)?;
        self.object(array, offset)
    }

    fn length(&mut self, array: Object) -> Option<usize> {
        self.integer(array, ARRAY_LENGTH)?.try_into().ok()
    }

    pub fn byte_array(&mut self, array: Object) -> Option<Vec<u8>> {
        let instance_type = self.type_of(array)?;
        self.build.byte_array_types.contains(&instance_type).then_some(())?;
        self.bytes_from(array, ARRAY_DATA)
    }

    /// A byte array's contents, from an index on.
    pub fn stream(&mut self, array: Object, from: u64) -> Option<impl Iterator<Item = u8>> {
        let left = self.length(array)?.checked_sub(from as usize)?;
        Some(self.memory.stream(array.0.wrapping_add(ARRAY_DATA - OBJECT_TAG + from)).take(left))
    }

    /// The bytes of an array that has them at this offset.
    pub fn bytes_from(&mut self, array: Object, offset: impl Into<u64>) -> Option<Vec<u8>> {
        let length = self.length(array)?;
        self.memory.bytes(array.0.wrapping_sub(OBJECT_TAG).wrapping_add(offset.into()), length)
    }

    /// Where a string's characters are, in order.
    pub fn characters(&mut self, string: Object) -> Option<Vec<Characters>> {
        // Each is a string, and a stretch of it.
        let mut todo = vec![(string, 0_u32, self.raw::<u32>(string, STRING_LENGTH)?)];
        let mut found = Vec::new();
        for _ in 0..MAX_STRING_PARTS {
            let Some((string, skip, count)) = todo.pop() else { return Some(found) };
            let kind = self.type_of(string).filter(|&kind| kind < NOT_A_STRING)?;
            (skip.checked_add(count)? <= self.raw(string, STRING_LENGTH)?).then_some(())?;
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            let mut add = |start: u64| {
                let address = start.wrapping_add(u64::from(skip) * u64::from(width));
                found.push(Characters { address, count, width });
            };
            match kind & SHAPE {
                // Sequential.
                0 => add(string.0.wrapping_add(STRING_FIRST - OBJECT_TAG)),
                // Two strings that have been joined.
                1 => {
                    let first = self.object(string, STRING_FIRST)?;
                    let length: u32 = self.raw(first, STRING_LENGTH)?;
                    let in_first = length.saturating_sub(skip).min(count);
                    let second = self.object(string, STRING_SECOND)?;
                    todo.push((second, skip.saturating_sub(length), count - in_first));
                    todo.push((first, skip.min(length), in_first));
                }
                // External.
                2 if kind & UNCACHED == 0 => add(self.raw(string, STRING_SECOND)?),
                // A slice of another.
                3 => {
                    let start = u32::try_from(self.integer(string, STRING_SECOND)?).ok()?;
                    todo.push((
                        self.object(string, STRING_FIRST)?,
                        start.checked_add(skip)?,
                        count,
                    ));
                }
                // Another in disguise.
                5 => todo.push((self.object(string, STRING_FIRST)?, skip, count)),
                _ => return None,
            }
        }
        None
    }

    /// A name or a path. A long one is cut.
    pub fn text(&mut self, string: Object) -> Option<String> {
        let (mut units, mut length) = (Vec::new(), 0);
        for part in self.characters(string)? {
            let count = (part.count as usize).min(MAX_TEXT_BYTES - units.len());
            let bytes = self.memory.bytes(part.address, count * usize::from(part.width))?;
            units.extend(part.units(&bytes));
            length += part.count as usize;
        }
        let ellipsis = if length > units.len() { "…" } else { "" };
        Some(String::from_utf16_lossy(&units) + ellipsis)
    }
}

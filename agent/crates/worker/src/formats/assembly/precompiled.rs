//! Says which method a piece of precompiled (ReadyToRun) code is.
//!
//! The file has a sorted list of pieces, and tables that lead from each method to its first. The
//! method's handlers follow that piece.

use std::ops::Range;

use cairn_profile::units::FileOffset;

use super::reader::{Reader, word};
use super::{PeFile, RUNTIME};

// The types of the sections that its header lists.
const PIECES: u32 = 102;
const METHODS: u32 = 103;
const INSTANTIATIONS: u32 = 109;
const COLD_PIECES: u32 = 120;

/// Linux's files have their machine's number with these bits flipped.
const ARM64: u16 = 0xaa64 ^ 0x7b79;
/// In place of a row: a method that is not this assembly's, and a piece that no table leads to.
const FOREIGN: u32 = u32::MAX;
const HANDLER: u32 = 0;

const MAX_TYPE_DEPTH: u32 = 32;
const MAX_SIGNATURE_BYTES: usize = 4096;
const MAX_ENTRIES: usize = 1 << 22;

/// For each piece, its method's row.
pub struct Owners {
    rows: Vec<u32>,
    /// Whether a piece that no table leads to is sure to belong to the one before.
    has_only_handlers_left: bool,
}

impl Owners {
    pub fn read(file: &PeFile) -> Option<Self> {
        let mut rows = vec![HANDLER; pieces(file)?.len().min(MAX_ENTRIES)];
        let mut note = |row: u32, mut entry: Reader| {
            // The lowest bit says whether flags and fix-ups come with it.
            let piece = entry.native().map(|it| it >> (1 + (it & 1)))?;
            rows.get_mut(piece as usize).map(|slot| *slot = row)
        };
        let methods = section(file, METHODS)?;
        let mut table = Reader(methods);
        let header = table.native()?;
        for index in 0..(header >> 2).min(MAX_ENTRIES as u32) {
            element(table.0, 1 << (header & 3), index).and_then(|entry| note(index + 1, entry));
        }
        let mut is_complete = section(file, COLD_PIECES).is_none();
        for mut entry in section(file, INSTANTIATIONS).into_iter().flat_map(entries).flatten() {
            is_complete &= method(&mut entry).and_then(|row| note(row, entry)).is_some();
        }
        Some(Self { rows, has_only_handlers_left: is_complete })
    }

    pub fn row(&self, file: &PeFile, offset: FileOffset) -> Option<u32> {
        let index = piece_at(file, offset)?;
        let back = if self.has_only_handlers_left { 1024 } else { 1 };
        let mut rows = self.rows.get(..=index)?.iter().rev().take(back).copied();
        let is_within = offsets_of(file, index)?.contains(&offset);
        rows.find(|&row| row != HANDLER).filter(|&row| row != FOREIGN && is_within)
    }
}

/// The pieces from the last one that starts no later than `offset`.
pub fn pieces_from(file: &PeFile, offset: FileOffset) -> impl Iterator<Item = Range<FileOffset>> {
    (piece_at(file, offset).unwrap_or(0)..).map_while(|index| offsets_of(file, index))
}

/// The last that starts no later.
fn piece_at(file: &PeFile, offset: FileOffset) -> Option<usize> {
    let (address, pieces) = (file.address_of(offset)?, pieces(file)?);
    let starts_before =
        |index| pieces.clone().nth(index).is_some_and(|it| word(it, 0) <= Some(address));
    Some(
        (0..22)
            .rev()
            .fold(0, |index, bit| index | usize::from(starts_before(index | 1 << bit)) << bit),
    )
}

fn offsets_of(file: &PeFile, index: usize) -> Option<Range<FileOffset>> {
    let piece = pieces(file)?.nth(index)?;
    let (start, second) = (word(piece, 0)?, word(piece, 4)?);
    // On arm64 the unwind information has the length.
    let bytes = match file.machine {
        ARM64 => (word(file.at(second)?, 0)? & 0x3_ffff) * 4,
        _ => second.checked_sub(start)?,
    };
    let start = (file.bytes.len() - file.at(start)?.len()) as u64;
    Some(FileOffset(start)..FileOffset(start + u64::from(bytes)))
}

/// From its start to the file's end, since the tables point beyond their own lengths.
fn section<'a>(file: &PeFile<'a>, wanted: u32) -> Option<&'a [u8]> {
    file.at(word(section_entry(file, wanted)?, 0)?)
}

fn section_entry<'a>(file: &PeFile<'a>, wanted: u32) -> Option<&'a [u8]> {
    let header = file.part(file.directory(RUNTIME)?.get(64..)?)?.strip_prefix(b"RTR\0")?;
    let mut sections =
        header.get(12..)?.as_chunks::<12>().0.iter().take(word(header, 8)?.min(64) as usize);
    sections.find(|section| word(*section, 0) == Some(wanted)).map(|section| &section[4..])
}

fn pieces<'a>(file: &PeFile<'a>) -> Option<std::slice::ChunksExact<'a, u8>> {
    Some(file.part(section_entry(file, PIECES)?)?.chunks_exact(if file.machine == ARM64 {
        8
    } else {
        12
    }))
}

/// A sparse array has an offset for each 16 elements, and there a tree with a level for each bit.
fn element(array: &[u8], offset_bytes: usize, index: u32) -> Option<Reader<'_>> {
    let mut at = Reader(array.get(index as usize / 16 * offset_bytes..)?)
        .fixed(offset_bytes.min(4))? as usize;
    for bit in [8, 4, 2, 1] {
        let mut behind = Reader(array.get(at..)?);
        let node = behind.native()?;
        match index & bit {
            0 if node & 1 != 0 => at = array.len() - behind.0.len(),
            1.. if node & 2 != 0 => at += node as usize >> 2,
            // A subtree with a single element.
            _ => return (node == (index % 16) << 2).then_some(behind),
        }
    }
    array.get(at..).map(Reader)
}

/// A hash table has the offset of each bucket. An entry there is a byte of its hash, and a distance.
fn entries(table: &[u8]) -> Option<impl Iterator<Item = Reader<'_>>> {
    let (&header, body) = table.split_first()?;
    let (buckets, offset_bytes) =
        (1_usize.checked_shl(u32::from(header) >> 2)?, 1 << (header & 3).min(2));
    let bound =
        |bucket: usize| Reader(body.get(bucket.checked_mul(offset_bytes)?..)?).fixed(offset_bytes);
    let (mut at, end) = (bound(0)? as usize, bound(buckets)? as usize);
    let next = move || {
        let mut distance = Reader(body.get(at + 1..).filter(|_| at < end)?);
        let entry = body.get((at + 1).checked_add_signed(distance.native_signed()? as isize)?..)?;
        at = body.len() - distance.0.len();
        Some(Reader(&entry[..entry.len().min(MAX_SIGNATURE_BYTES)]))
    };
    Some(std::iter::from_fn(next).take(MAX_ENTRIES))
}

/// Reads the signature of an instantiation, and returns its generic method's row.
fn method(signature: &mut Reader) -> Option<u32> {
    const HAS_ARGUMENTS: u32 = 0x04;
    const IS_NO_ROW: u32 = 0x18;
    const HAS_CONSTRAINT: u32 = 0x20;
    const HAS_OWNER: u32 = 0x40;
    const HAS_MODULE: u32 = 0x80;
    let flags = signature.compressed()?;
    let mut is_foreign = flags & (HAS_MODULE | IS_NO_ROW) != 0;
    if flags & HAS_MODULE != 0 {
        signature.compressed()?;
    }
    if flags & HAS_OWNER != 0 {
        is_foreign |= matches!(signature.0, [IN_MODULE, ..] | [INSTANCE, IN_MODULE, ..]);
        skip_type(signature, 0)?;
    }
    let row = signature.compressed()?;
    let arguments = if flags & HAS_ARGUMENTS != 0 { signature.compressed()? } else { 0 };
    (0..arguments + u32::from(flags & HAS_CONSTRAINT != 0))
        .try_for_each(|_| skip_type(signature, 0))?;
    Some(if is_foreign { FOREIGN } else { row })
}

const INSTANCE: u8 = 0x15;
const IN_MODULE: u8 = 0x3f;

fn skip_type(signature: &mut Reader, depth: u32) -> Option<()> {
    let types = |signature: &mut Reader, count: u32| {
        (0..count).try_for_each(|_| skip_type(signature, depth + 1))
    };
    let numbers = |signature: &mut Reader, count: u32| {
        (0..count).try_for_each(|_| signature.compressed().map(drop))
    };
    match signature.bytes(1).filter(|_| depth < MAX_TYPE_DEPTH)?[0] {
        // The primitive types, `object`, and the stand-in for any class.
        0x01..=0x0e | 0x16 | 0x18 | 0x19 | 0x1c | 0x3e => Some(()),
        // Pointers, references and vectors.
        0x0f | 0x10 | 0x1d | 0x3d | 0x45 => types(signature, 1),
        // Named types, and parameters.
        0x11..=0x13 | 0x1e | 0x3b => numbers(signature, 1),
        // Modified types.
        0x1f | 0x20 | IN_MODULE => numbers(signature, 1).and_then(|()| types(signature, 1)),
        INSTANCE => types(signature, 1)
            .and_then(|()| signature.compressed())
            .and_then(|it| types(signature, it)),
        // An array: its element, its rank, and two lists of bounds.
        0x14 => {
            types(signature, 1).and_then(|()| numbers(signature, 1))?;
            (0..2).try_for_each(|_| signature.compressed().and_then(|it| numbers(signature, it)))
        }
        // A pointer to a function: its convention, its result and its parameters.
        0x1b => signature
            .bytes(1)
            .and_then(|_| signature.compressed())
            .and_then(|it| types(signature, it + 1)),
        _ => None,
    }
}

//! A section of DWARF, of which only the blocks that were read lately are in memory.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use gimli::{Error, LittleEndian, ReaderOffsetId, Result};
use lru::LruCache;
use object::CompressionFormat;

use super::inflate::Deflated;
use crate::formats::elf::Elf;
use crate::image::Image;

const BLOCK_BYTES: usize = 4 << 10;
/// A section keeps a sixteenth of its blocks, within these limits.
const KEPT_BLOCKS: Range<usize> = 48..2048;

enum Encoding {
    /// At this offset of the file.
    Plain(u64),
    Zlib(Deflated),
    /// The state of this decoder cannot be copied, so all of the section is one block.
    Zstd(Range<usize>),
}

struct Section {
    image: Rc<Image>,
    encoding: Encoding,
    length: usize,
    /// The block that was read last, and where it starts.
    current: (usize, Vec<u8>),
    others: LruCache<usize, Vec<u8>>,
}

impl Section {
    /// The bytes from `at` to the end of their block.
    #[inline]
    fn bytes(&mut self, at: usize) -> Result<&[u8]> {
        if at.wrapping_sub(self.current.0) >= self.current.1.len() {
            self.turn_to(at).ok_or(Error::Io)?;
        }
        self.current.1.get(at - self.current.0..).ok_or(Error::Io)
    }

    #[cold]
    fn turn_to(&mut self, at: usize) -> Option<()> {
        let start = at - at % BLOCK_BYTES;
        let block = match self.others.pop(&start) {
            Some(block) => (start, block),
            None => self.read(start)?,
        };
        let (start, bytes) = std::mem::replace(&mut self.current, block);
        if !bytes.is_empty() {
            self.others.put(start, bytes);
        }
        let limit = (self.length / BLOCK_BYTES / 16).clamp(KEPT_BLOCKS.start, KEPT_BLOCKS.end);
        if self.others.len() > limit {
            self.others.pop_lru();
        }
        Some(())
    }

    fn read(&mut self, start: usize) -> Option<(usize, Vec<u8>)> {
        // Strings are read in any order, and each miss would inflate half of their section.
        let is_small = matches!(self.encoding, Encoding::Zlib(_))
            && self.length <= KEPT_BLOCKS.start * BLOCK_BYTES;
        let (start, length) = if is_small { (0, self.length) } else { (start, BLOCK_BYTES) };
        let mut block = vec![0; length.min(self.length.checked_sub(start)?)];
        match &mut self.encoding {
            Encoding::Plain(offset) => self.image.read(*offset + start as u64, &mut block)?,
            Encoding::Zlib(stream) => stream.read(&self.image, start, &mut block)?,
            Encoding::Zstd(input) => {
                let (input, mut all) = (&self.image.bytes()[input.clone()], vec![0; self.length]);
                let length = zstd::bulk::decompress_to_buffer(input, &mut all).ok()?;
                return (length == self.length).then_some((0, all));
            }
        }
        Some((start, block))
    }
}

/// A range of a section, as gimli reads it.
#[derive(Clone)]
pub struct Reader {
    section: Rc<RefCell<Section>>,
    start: usize,
    end: usize,
}

impl Reader {
    /// All of the section `.debug_NAME`. It is empty if the file has none.
    pub fn open(image: &Rc<Image>, elf: Option<&Elf>, name: &str) -> Self {
        let found = elf.and_then(|elf| elf.debug_section(name)).and_then(|section| {
            let start = section.data.as_ptr().addr().checked_sub(image.bytes().as_ptr().addr())?;
            let end = start + section.data.len();
            let length = u64::min(section.uncompressed_size, 1 << 40) as usize;
            let encoding = match section.format {
                CompressionFormat::None => Encoding::Plain(start as u64),
                CompressionFormat::Zlib => {
                    Encoding::Zlib(Deflated::new(start as u64..end as u64, length))
                }
                _ => Encoding::Zstd(start..end),
            };
            Some((encoding, length))
        });
        let (encoding, length) = found.unwrap_or((Encoding::Plain(0), 0));
        let (image, current, others) = (Rc::clone(image), (0, Vec::new()), LruCache::unbounded());
        let section = Section { image, encoding, length, current, others };
        Self { section: Rc::new(RefCell::new(section)), start: 0, end: length }
    }

    /// Frees what is cheap to get again.
    pub fn rest(&self) {
        let section = &mut *self.section.borrow_mut();
        match &mut section.encoding {
            Encoding::Plain(_) => {
                section.others.clear();
                section.current = (0, Vec::new());
            }
            Encoding::Zlib(stream) => stream.rest(),
            Encoding::Zstd(_) => {}
        }
    }

    #[inline]
    fn require(&self, length: usize) -> Result<()> {
        match length <= self.end - self.start {
            true => Ok(()),
            false => Err(Error::UnexpectedEof(ReaderOffsetId(self.start as u64))),
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.start..self.end).fmt(f)
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.require(length).map(|()| self.end = self.start + length)
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, wanted: u8) -> Result<usize> {
        let (mut section, mut length) = (self.section.borrow_mut(), 0);
        loop {
            self.require(length + 1)?;
            let bytes = section.bytes(self.start + length)?;
            match bytes.iter().position(|&byte| byte == wanted) {
                Some(at) => return self.require(length + at + 1).map(|()| length + at),
                None => length += bytes.len(),
            }
        }
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.require(length).map(|()| self.start += length)
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let mut front = self.clone();
        front.truncate(length)?;
        self.start = front.end;
        Ok(front)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len()];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        self.require(1)?;
        let byte = *self.section.borrow_mut().bytes(self.start)?.first().ok_or(Error::Io)?;
        self.start += 1;
        Ok(byte)
    }

    fn read_slice(&mut self, mut out: &mut [u8]) -> Result<()> {
        self.require(out.len())?;
        let mut section = self.section.borrow_mut();
        while !out.is_empty() {
            let bytes = section.bytes(self.start)?;
            let (now, later) = out.split_at_mut(bytes.len().min(out.len()));
            now.copy_from_slice(&bytes[..now.len()]);
            self.start += now.len();
            out = later;
        }
        Ok(())
    }
}

//! The compilation units of one file, which are parsed when they are needed.

use std::cell::{OnceCell, RefCell};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, Reader as _, Result, SectionId, UnitOffset};
use lru::LruCache;

use super::section::Reader;
use crate::formats::elf::Elf;
use crate::image::Image;

const PARSED_UNITS: NonZeroUsize = NonZeroUsize::new(4).unwrap();
const MAX_STRING_BYTES: usize = 64 << 10;

/// Opens an image's sections, and remembers them.
pub struct Sections {
    image: Rc<Image>,
    opened: Vec<Reader>,
}

impl Sections {
    pub fn new(image: &Rc<Image>) -> Self {
        Self { image: Rc::clone(image), opened: Vec::new() }
    }

    /// `suffix` is `.dwo` in split DWARF, where only the indexes have no suffix.
    pub fn open(&mut self, id: SectionId, suffix: &str) -> Result<Reader> {
        let name = id.name().trim_start_matches(".debug_");
        let suffix = if name.ends_with("_index") { "" } else { suffix };
        let elf = Elf::parse(self.image.bytes()).ok();
        let reader = Reader::open(&self.image, elf.as_ref(), &format!("{name}{suffix}"));
        self.opened.push(reader.clone());
        Ok(reader)
    }

    pub fn rest(&self) {
        self.opened.iter().for_each(Reader::rest);
    }
}

pub struct Units {
    pub dwarf: gimli::Dwarf<Reader>,
    /// The file into which `dwz` has moved what several programs have in common.
    supplement: Option<Rc<Units>>,
    starts: OnceCell<Vec<DebugInfoOffset>>,
    parsed: RefCell<LruCache<DebugInfoOffset, Rc<gimli::Unit<Reader>>>>,
}

impl Units {
    pub fn new(dwarf: gimli::Dwarf<Reader>, supplement: Option<Rc<Self>>) -> Rc<Self> {
        let parsed = RefCell::new(LruCache::new(PARSED_UNITS));
        Rc::new(Self { dwarf, supplement, starts: OnceCell::new(), parsed })
    }

    /// Where each unit starts, up to the first whose header is damaged.
    pub fn starts(&self) -> &[DebugInfoOffset] {
        self.starts.get_or_init(|| {
            let headers = self.dwarf.units().map_while(Result::ok);
            headers.filter_map(|header| header.debug_info_offset()).collect()
        })
    }

    pub fn at(self: &Rc<Self>, start: DebugInfoOffset) -> Result<Unit> {
        let parse = || self.dwarf.unit(self.dwarf.unit_header(start)?).map(Rc::new);
        let parsed = Rc::clone(self.parsed.borrow_mut().try_get_or_insert(start, parse)?);
        Ok(Unit { file: Rc::clone(self), parsed })
    }

    fn entry(self: &Rc<Self>, offset: DebugInfoOffset) -> Option<(Unit, UnitOffset)> {
        let before = self.starts().partition_point(|start| start.0 <= offset.0);
        let unit = self.at(self.starts()[before.checked_sub(1)?]).ok()?;
        offset.to_unit_offset(&unit.parsed.header).map(|within| (unit, within))
    }

    pub fn rest(&self) {
        self.parsed.borrow_mut().clear();
        self.supplement.iter().for_each(|supplement| supplement.rest());
    }
}

#[derive(Clone)]
pub struct Unit {
    pub file: Rc<Units>,
    pub parsed: Rc<gimli::Unit<Reader>>,
}

impl Unit {
    /// The entry that an attribute refers to, in this unit or in another.
    pub fn follow(&self, reference: &AttributeValue<Reader>) -> Option<(Self, UnitOffset)> {
        match *reference {
            AttributeValue::UnitRef(offset) => Some((self.clone(), offset)),
            AttributeValue::DebugInfoRef(offset) => match offset.to_unit_offset(&self.parsed) {
                Some(within) => Some((self.clone(), within)),
                None => self.file.entry(offset),
            },
            AttributeValue::DebugInfoRefSup(offset) => self.file.supplement.as_ref()?.entry(offset),
            _ => None,
        }
    }

    pub fn string(&self, value: AttributeValue<Reader>) -> Option<String> {
        let string = match (&value, &self.file.supplement) {
            (&AttributeValue::DebugStrRefSup(offset), Some(shared)) => shared.dwarf.string(offset),
            _ => self.file.dwarf.attr_string(&self.parsed, value),
        };
        let mut string = string.ok().filter(|string| !string.is_empty())?;
        string.truncate(string.len().min(MAX_STRING_BYTES)).ok()?;
        Some(string.to_string_lossy().ok()?.into_owned())
    }

    pub fn attribute(&self, name: gimli::DwAt) -> Option<AttributeValue<Reader>> {
        self.parsed.entry(self.parsed.root_offset()).ok()?.attr_value(name)
    }

    /// The directory in which the compiler ran.
    pub fn directory(&self) -> PathBuf {
        let directory = self.parsed.comp_dir.clone().map(AttributeValue::String);
        let directory = directory.or_else(|| self.attribute(gimli::DW_AT_comp_dir));
        directory.and_then(|it| self.string(it)).unwrap_or_default().into()
    }

    /// The path of a file of the line table. `compiled` is the unit that has the code, since a
    /// unit that `dwz` has made for declarations may not know its directory.
    pub fn path(&self, number: u64, compiled: &Self) -> Option<String> {
        let header = self.parsed.line_program.as_ref()?.header();
        let file = header.file(number).filter(|_| number > 0 || header.version() >= 5)?;
        let mut path = self.directory();
        if path.as_os_str().is_empty() {
            path = compiled.directory();
        }
        if file.directory_index() != 0 {
            path.extend(file.directory(header).and_then(|it| self.string(it)));
        }
        path.push(self.string(file.path_name())?);
        path.into_os_string().into_string().ok()
    }
}

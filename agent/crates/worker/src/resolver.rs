//! blazesym, on one image.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use blazesym::symbolize::{Input, Sym, Symbolizer, source};
use memmap2::MmapMut;
use object::read::elf::FileHeader;
use object::{Object, ObjectSection, SectionKind};
use rustix::fs::{MemfdFlags, memfd_create};

use super::aliases::Aliases;
use super::image::{Elf, Image, LinkedAddress};

/// blazesym does not remember a failure, and each new attempt can take as long as the first.
const MAX_ERRORS: u8 = 16;

pub struct Resolver {
    image: Image,
    aliases: OnceCell<Aliases>,
    opened: OnceCell<Option<Opened>>,
    symbol_errors: Cell<u8>,
    dwarf_errors: Cell<u8>,
}

struct Opened {
    symbolizer: Symbolizer,
    path: PathBuf,
    _copy: Option<Excerpt>,
}

impl Resolver {
    pub fn new(image: Image) -> Self {
        Self {
            image,
            aliases: OnceCell::new(),
            opened: OnceCell::new(),
            symbol_errors: Cell::new(0),
            dwarf_errors: Cell::new(0),
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn is_damaged(&self) -> bool {
        self.symbol_errors.get() > 0 || self.dwarf_errors.get() > 0
    }

    /// The mangled name of the symbol that covers `at`. One of no size covers only what
    /// `is_function_start` says is its function.
    pub fn symbol(
        &self,
        elf: &Elf,
        at: LinkedAddress,
        is_function_start: impl Fn(LinkedAddress) -> bool,
    ) -> Option<String> {
        if let Some(name) = self.aliases.get_or_init(|| Aliases::new(elf)).covering(elf, at) {
            return Some(String::from_utf8_lossy(name).into_owned());
        }
        let symbol = self.look_up(at, false, &self.symbol_errors)?;
        let start = LinkedAddress(symbol.addr);
        let covers = symbol.size.is_some() || start == at || is_function_start(start);
        (covers && !symbol.name.is_empty()).then(|| symbol.name.into_owned())
    }

    pub fn dwarf(&self, at: LinkedAddress) -> Option<Sym<'_>> {
        if !self.image.summary().has_dwarf {
            return None;
        }
        let symbol = self.look_up(at, true, &self.dwarf_errors)?;
        // The linker moves the DWARF of functions that it discards to zero, on top of live code.
        let is_discarded = symbol.addr == 0 && symbol.size.is_some();
        (symbol.code_info.is_some() && !is_discarded).then_some(symbol)
    }

    fn look_up(&self, at: LinkedAddress, debug_syms: bool, errors: &Cell<u8>) -> Option<Sym<'_>> {
        if errors.get() >= MAX_ERRORS {
            return None;
        }
        let Some(opened) = self.opened.get_or_init(|| Opened::new(&self.image).ok()) else {
            errors.set(MAX_ERRORS);
            return None;
        };
        let mut elf = source::Elf::new(&opened.path);
        elf.debug_syms = debug_syms;
        let input = Input::VirtOffset(at.0);
        let found = opened.symbolizer.symbolize_single(&elf.into(), input);
        found.inspect_err(|_| errors.update(|n| n + 1)).ok()?.into_sym()
    }
}

impl Opened {
    /// blazesym takes only paths, and a parser may not open a file that only its owner can read.
    fn new(image: &Image) -> io::Result<Self> {
        let path = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let copy = match File::open(path(image.file())) {
            Ok(_) => None,
            Err(_) => Some(Excerpt::new(image, true).or_else(|_| Excerpt::new(image, false))?),
        };
        let symbolizer =
            Symbolizer::builder().enable_auto_reload(false).enable_demangling(false).build();
        Ok(Self {
            symbolizer,
            path: path(copy.as_ref().map_or(image.file(), |copy| &copy.file)),
            _copy: copy,
        })
    }
}

/// A copy of an image in memory, with holes for the sections that give no names.
struct Excerpt {
    file: File,
    /// Never touched. It makes the copy count against the memory limit.
    _charge: MmapMut,
}

impl Excerpt {
    fn new(image: &Image, with_dwarf: bool) -> io::Result<Self> {
        let elf = image.elf().ok_or(io::ErrorKind::InvalidData)?;
        let (header, endian) = (elf.elf_header(), elf.endian());
        let sections = elf.elf_section_table().iter().as_slice();
        let mut parts = vec![
            (0, size_of_val(header) as u64),
            (header.e_phoff(endian), size_of_val(elf.elf_program_headers()) as u64),
            (header.e_shoff(endian), size_of_val(sections) as u64),
        ];
        let wanted = elf.sections().filter(|section| {
            let name = section.name().unwrap_or_default();
            let is_dwarf = name.starts_with(".debug_") || name.starts_with(".zdebug_");
            let is_program = matches!(
                section.kind(),
                SectionKind::Text | SectionKind::Data | SectionKind::ReadOnlyData
            );
            !is_program && (with_dwarf || !is_dwarf)
        });
        parts.extend(wanted.filter_map(|section| section.file_range()));
        let parts: Vec<(u64, &[u8])> = parts
            .into_iter()
            .filter_map(|(at, size)| {
                Some((at, image.bytes().get(at as usize..)?.get(..size as usize)?))
            })
            .collect();
        let charge = MmapMut::map_anon(parts.iter().map(|(_, bytes)| bytes.len()).sum())?;
        let file = File::from(memfd_create("excerpt", MemfdFlags::CLOEXEC)?);
        file.set_len(image.bytes().len() as u64)?;
        for (at, bytes) in parts {
            file.write_all_at(bytes, at)?;
        }
        Ok(Self { file, _charge: charge })
    }
}

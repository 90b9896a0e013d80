//! The symbol tables of one image, which blazesym reads.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

use blazesym::symbolize::{Input, Sym, Symbolizer, source};
use memmap2::MmapMut;
use object::read::elf::FileHeader;
use object::{Object, ObjectSection};
use rustix::fs::{MemfdFlags, memfd_create};

use super::aliases::Aliases;
use super::image::{Elf, Image, LinkedAddress};
use super::naming::Alias;

/// A failure is not remembered, and each new attempt can take as long as the first.
const MAX_ERRORS: u8 = 16;

/// The sections that blazesym needs. `Aliases` has all that `.dynsym` would add.
const SECTIONS: [&str; 4] = [".symtab", ".gnu_debugdata", ".strtab", ".shstrtab"];

pub struct Resolver {
    image: Rc<Image>,
    /// With whether those are all that the file has.
    aliases: OnceCell<(Aliases, bool)>,
    opened: OnceCell<Option<Opened>>,
    errors: Cell<u8>,
}

struct Opened {
    symbolizer: Symbolizer,
    path: PathBuf,
    _copy: Option<Excerpt>,
}

impl Resolver {
    pub fn new(image: Rc<Image>) -> Self {
        Self { image, aliases: OnceCell::new(), opened: OnceCell::new(), errors: Cell::new(0) }
    }

    pub fn image(&self) -> &Rc<Image> {
        &self.image
    }

    pub fn is_damaged(&self) -> bool {
        self.errors.get() > 0
    }

    /// The symbols that cover `at`, from the best. One of no size covers only what
    /// `is_function_start` says is its function.
    pub fn symbols(
        &self,
        elf: &Elf,
        at: LinkedAddress,
        is_function_start: impl Fn(LinkedAddress) -> bool,
    ) -> Vec<Alias> {
        let (aliases, are_all) = self.aliases.get_or_init(|| {
            let has_more = SECTIONS[..2].iter().any(|name| elf.section_by_name(name).is_some());
            (Aliases::new(elf), !has_more || elf.segments().next().is_none())
        });
        let mut found = aliases.covering(elf, at);
        if found.is_empty()
            && !are_all
            && let Some(symbol) = self.look_up(at).filter(|symbol| !symbol.name.is_empty())
        {
            let start = LinkedAddress(symbol.addr);
            let covers = symbol.size.is_some() || start == at || is_function_start(start);
            found.extend(covers.then(|| Alias::new(symbol.name.as_bytes(), false)));
        }
        found
    }

    fn look_up(&self, at: LinkedAddress) -> Option<Sym<'_>> {
        if self.errors.get() >= MAX_ERRORS {
            return None;
        }
        let Some(opened) = self.opened.get_or_init(|| Opened::new(&self.image).ok()) else {
            self.errors.set(MAX_ERRORS);
            return None;
        };
        let mut elf = source::Elf::new(&opened.path);
        elf.debug_syms = false;
        let found = opened.symbolizer.symbolize_single(&elf.into(), Input::VirtOffset(at.0));
        found.inspect_err(|_| self.errors.update(|n| n + 1)).ok()?.into_sym()
    }
}

impl Opened {
    /// blazesym takes only paths. A parser may not open a file that only its owner can read, and a
    /// member of an archive has no path.
    fn new(image: &Image) -> io::Result<Self> {
        let path = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let (path, copy) = match image.whole_file().map(path).filter(|it| File::open(it).is_ok()) {
            Some(path) => (path, None),
            None => Excerpt::new(image).map(|copy| (path(&copy.file), Some(copy)))?,
        };
        let symbolizer =
            Symbolizer::builder().enable_auto_reload(false).enable_demangling(false).build();
        Ok(Self { symbolizer, path, _copy: copy })
    }
}

/// A copy of an image in memory, with holes for the sections that give no names.
struct Excerpt {
    file: File,
    /// Never touched. It makes the copy count against the memory limit.
    _charge: MmapMut,
}

impl Excerpt {
    fn new(image: &Image) -> io::Result<Self> {
        let elf = image.elf().ok_or(io::ErrorKind::InvalidData)?;
        let (header, endian) = (elf.elf_header(), elf.endian());
        let sections = elf.elf_section_table().iter().as_slice();
        let mut parts = vec![
            (0, size_of_val(header) as u64),
            (header.e_phoff(endian), size_of_val(elf.elf_program_headers()) as u64),
            (header.e_shoff(endian), size_of_val(sections) as u64),
        ];
        let wanted = SECTIONS.iter().filter_map(|name| elf.section_by_name(name));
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

//! The symbol tables of one image, which blazesym reads.

use std::cell::{Cell, OnceCell};
use std::os::fd::AsFd;
use std::rc::Rc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{FindSymOpts, ResolvedSym, Symbolize};
use object::Object;

use super::aliases::Aliases;
use super::image::{Elf, Image, LinkedAddress};
use super::naming::Alias;
use super::path_calls::path_of;

/// A failure is not remembered, and each new attempt can take as long as the first.
const MAX_ERRORS: u8 = 16;

/// The sections that blazesym needs. `Aliases` has all that `.dynsym` would add.
const SECTIONS: [&str; 2] = [".symtab", ".gnu_debugdata"];

pub struct Resolver {
    image: Rc<Image>,
    /// With whether those are all that the file has.
    aliases: OnceCell<(Aliases, bool)>,
    opened: OnceCell<Option<ElfResolver>>,
    errors: Cell<u8>,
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
            let has_more = SECTIONS.iter().any(|name| elf.section_by_name(name).is_some());
            // blazesym reads neither a member of an archive nor a file without segments.
            let is_alone = self.image.whole_file().is_none() || elf.segments().next().is_none();
            (Aliases::new(elf, is_alone), is_alone || !has_more)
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

    fn look_up(&self, at: LinkedAddress) -> Option<ResolvedSym<'_>> {
        if self.errors.get() >= MAX_ERRORS {
            return None;
        }
        let open = || ElfResolver::open(path_of(self.image.whole_file()?.as_fd())).ok();
        let Some(opened) = self.opened.get_or_init(open) else {
            self.errors.set(MAX_ERRORS);
            return None;
        };
        let found = opened.find_sym(at.0, &FindSymOpts::Basic);
        found.inspect_err(|_| self.errors.update(|n| n + 1)).ok()?.ok()
    }
}

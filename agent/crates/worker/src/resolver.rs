//! Finds the symbols of one image that cover an address.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use object::Object;

use super::aliases::Aliases;
use super::image::{Elf, Image, LinkedAddress};
use super::naming::Alias;
use super::symbol_table::{Found, SymbolTable};

pub struct Resolver {
    image: Rc<Image>,
    aliases: OnceCell<Aliases>,
    /// `None` if it cannot be read.
    table: OnceCell<Option<SymbolTable>>,
    is_damaged: Cell<bool>,
}

impl Resolver {
    pub fn new(image: Rc<Image>) -> Self {
        Self { image, aliases: OnceCell::new(), table: OnceCell::new(), is_damaged: false.into() }
    }

    pub fn image(&self) -> &Rc<Image> {
        &self.image
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged.get()
    }

    /// The symbols that cover `at`, from the best. One of no size covers only what
    /// `is_function_start` says is its function.
    pub fn symbols(
        &self,
        elf: &Elf,
        at: LinkedAddress,
        is_function_start: impl Fn(LinkedAddress) -> bool,
    ) -> Vec<Alias> {
        let mut found = self.aliases.get_or_init(|| Aliases::new(elf)).covering(elf, at);
        // Of a file without segments, `Aliases` has every function.
        if found.is_empty()
            && elf.segments().next().is_some()
            && let Some(symbol) = self.look_up(elf, at).filter(|symbol| !symbol.name.is_empty())
        {
            let covers = symbol.has_size || symbol.start == at || is_function_start(symbol.start);
            found.extend(covers.then(|| Alias::new(&symbol.name, false)));
        }
        found
    }

    fn look_up(&self, elf: &Elf, at: LinkedAddress) -> Option<Found> {
        let table = self.table.get_or_init(|| SymbolTable::new(elf).ok());
        let outcome = table.as_ref().and_then(|table| table.find(elf, at).ok());
        self.is_damaged.update(|before| before || outcome.is_none());
        outcome?
    }
}

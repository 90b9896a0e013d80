//! The history of loadable modules. The kernel reports no changes, so it is read when needed.

use std::ops::Range;
use std::sync::Arc;

use cairn_profile::Module;
use cairn_profile::units::{KernelAddress, Timestamp};

use super::Holder;
use super::functions::{Functions, FunctionsBuilder};
use super::kallsyms::{LoadedSymbol, PAGE_BYTES};
use super::source::Source;

const MAX_MODULES: usize = 4096;

#[derive(Default)]
pub struct Modules {
    modules: Vec<Loaded>,
    last_read: Timestamp,
}

struct Loaded {
    place: Place,
    module: Arc<Module>,
    /// `None` until a listing of symbols has included it.
    functions: Option<Functions>,
    /// When it was first missed.
    gone: Option<Timestamp>,
}

#[derive(PartialEq, Eq)]
struct Place {
    name: String,
    /// Starts with its code. The size includes data that may lie elsewhere, so this can reach
    /// into other modules.
    bounds: Range<KernelAddress>,
}

impl Modules {
    pub fn last_read(&self) -> Timestamp {
        self.last_read
    }

    pub fn refresh(&mut self, source: &dyn Source) {
        self.last_read = source.now();
        let text = source.modules().unwrap_or_default();
        let mut places: Vec<_> = text.lines().filter_map(parse_place).collect();
        for loaded in self.modules.iter_mut().filter(|it| it.gone.is_none()) {
            match places.iter().position(|place| *place == loaded.place) {
                Some(known) => drop(places.swap_remove(known)),
                None => loaded.gone = Some(self.last_read),
            }
        }
        places.truncate(MAX_MODULES.saturating_sub(self.modules.len()));
        self.modules.extend(places.into_iter().map(|place| Loaded {
            module: Arc::new(Module {
                path: format!("[{}]", place.name),
                build_id: None,
                code: None,
            }),
            place,
            functions: None,
            gone: None,
        }));
    }

    pub fn forget_before(&mut self, time: Timestamp) {
        self.modules.retain(|loaded| loaded.gone.is_none_or(|gone| gone >= time));
    }

    /// Whether `address` may be in a module whose symbols have not been read.
    pub fn is_unlisted(&self, address: KernelAddress) -> bool {
        (self.modules.iter()).any(|it| it.is_unlisted() && it.place.bounds.contains(&address))
    }

    pub fn adopt(&mut self, symbols: &[LoadedSymbol]) {
        for loaded in self.modules.iter_mut().filter(|it| it.is_unlisted()) {
            let Place { name, bounds } = &loaded.place;
            let first = symbols.partition_point(|symbol| symbol.start < bounds.start);
            let own = (symbols.iter().skip(first))
                .take_while(|symbol| symbol.owner == *name && symbol.start < bounds.end);
            let mut functions = FunctionsBuilder::default();
            let mut end = bounds.start;
            for symbol in own {
                functions.push(symbol.start, &symbol.name);
                // Of the last function, only the rest of its page is surely its own.
                end = KernelAddress((symbol.start.0 | (PAGE_BYTES - 1)).saturating_add(1));
            }
            loaded.functions = Some(functions.finish(bounds.start..end));
        }
    }

    pub fn holders(
        &self,
        address: KernelAddress,
        span: &Range<Timestamp>,
    ) -> impl Iterator<Item = Holder<'_>> {
        let is_current = self.last_read >= span.end;
        self.modules
            .iter()
            .filter(move |loaded| match &loaded.functions {
                Some(functions) => functions.covers(address),
                None => loaded.gone.is_some() && loaded.place.bounds.contains(&address),
            })
            .map(move |loaded| Holder {
                // Another module may have come and gone since one was last seen.
                function: (loaded.functions.as_ref())
                    .filter(|_| is_current && loaded.gone.is_none())
                    .and_then(|functions| functions.name(address)),
                module: Some(&loaded.module),
            })
    }
}

impl Loaded {
    fn is_unlisted(&self) -> bool {
        self.functions.is_none() && self.gone.is_none()
    }
}

/// Parses `NAME SIZE USERS DEPENDENTS STATE ADDRESS`. A module that is still loading lists code
/// that is about to be freed, and is left out.
fn parse_place(line: &str) -> Option<Place> {
    let fields: Vec<_> = line.split_ascii_whitespace().take(6).collect();
    let [name, size, _, _, "Live" | "Unloading", address] = fields[..] else {
        return None;
    };
    let start = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?;
    let end = start.checked_add(size.parse().ok()?)?;
    Some(Place { name: name.to_owned(), bounds: KernelAddress(start)..KernelAddress(end) })
}

//! Names offsets in one file, from the best source that it has for each.

use std::cell::OnceCell;
use std::rc::Rc;

use cairn_profile::Line;
use cairn_profile::units::FileOffset;

use super::dwarf::{self, Dwarf, Source};
use super::image::{Elf, Image, LinkedAddress, linked_address};
use super::naming::{self, Alias};
use super::plt::Plt;
use super::protocol::{MAX_LINES, Proof, Sites, SplitFile, Symbol, Wanted};
use super::resolver::Resolver;
use super::text::{self, Demangler};
use crate::formats::assembly::{Assembly, Bundle, PeFile};
use crate::formats::go::GoTable;
use crate::formats::probes;

/// The system call `rt_sigreturn`, as C libraries make it on x86-64 and on AArch64.
const SIGNAL_RETURNS: [&[u8]; 3] = [
    b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05",
    b"\xb8\x0f\x00\x00\x00\x0f\x05",
    b"\x68\x11\x80\xd2\x01\x00\x00\xd4",
];

pub struct Symbolizer {
    own: Resolver,
    debug: Option<Resolver>,
    supplement: Option<Rc<Image>>,
    /// `None` until lines are asked for.
    dwarf: Option<Result<Dwarf, dwarf::Error>>,
    has_damaged_dwarf: bool,
    go: OnceCell<Option<GoTable>>,
    plt: Plt,
    assembly: Assembly,
    bundle: OnceCell<Option<Bundle>>,
}

impl Symbolizer {
    pub fn new(image: Image) -> Self {
        Self {
            own: Resolver::new(image.into()),
            debug: None,
            supplement: None,
            dwarf: None,
            has_damaged_dwarf: false,
            go: OnceCell::new(),
            plt: Plt::default(),
            assembly: Assembly::default(),
            bundle: OnceCell::new(),
        }
    }

    pub fn image(&self) -> &Rc<Image> {
        self.own.image()
    }

    /// The assemblies that are appended to the file, if they begin no later than this offset.
    pub fn bundle_at(&self, offset: FileOffset) -> Option<&Bundle> {
        self.image().summary().bundle_start.filter(|&start| start <= offset)?;
        self.bundle.get_or_init(|| Bundle::parse(self.image().bytes())).as_ref()
    }

    /// The file in which to look for DWARF.
    fn dwarf_image(&self) -> &Rc<Image> {
        self.debug.as_ref().unwrap_or(&self.own).image()
    }

    /// Takes `other`, if it is what `proof` says and has something to add.
    pub fn attach(&mut self, other: &Rc<Image>, proof: Proof) -> bool {
        let (ours, theirs) = (self.image().summary(), other.summary());
        match proof {
            Proof::UnitId => {
                return self.dwarf.iter_mut().flatten().any(|it| it.attach_split(other));
            }
            Proof::SupplementId if other.is_supplement_of(self.dwarf_image()) => {
                self.supplement = Some(Rc::clone(other));
            }
            Proof::Checksum
                if PeFile::parse(self.image().bytes())
                    .is_some_and(|it| it.is_described_by(other.bytes())) =>
            {
                self.debug = Some(Resolver::new(Rc::clone(other)));
            }
            Proof::BuildId | Proof::Checksum
                if (theirs.has_dwarf || (theirs.has_symtab && !ours.has_symtab))
                    && self.image().is_described_by(other, proof) =>
            {
                self.image().rows().inspect(|rows| rows.add_debug_file(other.bytes()));
                self.debug = Some(Resolver::new(Rc::clone(other)));
            }
            _ => return false,
        }
        self.dwarf = None;
        true
    }

    pub fn is_damaged(&self) -> bool {
        self.image().is_damaged()
            || self.own.is_damaged()
            || self.debug.as_ref().is_some_and(Resolver::is_damaged)
            || self.has_damaged_dwarf
    }

    pub fn probe_sites(&self, wanted: &Wanted) -> Sites {
        let (image, debug) = (self.image(), self.debug.as_ref().map(|it| it.image().bytes()));
        probes::find(image.bytes(), debug, &|offset| image.function_around(offset), wanted)
    }

    /// Unmaps the pages of its files. They come back from the page cache.
    pub fn release_pages(&self) {
        let debug = self.debug.as_ref().map(Resolver::image);
        let images = [Some(self.image()), debug, self.supplement.as_ref()];
        images.into_iter().flatten().for_each(|image| image.release_pages());
    }

    /// Frees what the next request would hardly use.
    pub fn rest(&mut self) {
        self.dwarf.iter_mut().flatten().for_each(Dwarf::rest);
    }

    /// Gives `take` a symbol for each offset, until it returns false or a split file is needed.
    pub fn name(
        &mut self,
        offsets: &[FileOffset],
        lines: bool,
        mut take: impl FnMut(Symbol) -> bool,
    ) -> Result<(), SplitFile> {
        let (image, debug) = (Rc::clone(self.image()), Rc::clone(self.dwarf_image()));
        let elves = image.elf().zip(debug.elf());
        let mut demangler = Demangler::default();
        for &offset in offsets {
            let bundled = self.bundle_at(offset).and_then(|it| it.line(image.bytes(), offset));
            let found = match (bundled.map(|line| vec![line]).or_else(|| self.go(offset)), &elves) {
                (None, Some(elves)) => self.native(elves, offset, lines, &mut demangler)?,
                (None, None) => {
                    let symbols =
                        self.debug.as_ref().filter(|_| lines).map(|it| it.image().bytes());
                    self.assembly.line(image.bytes(), symbols, offset).map(|line| vec![line])
                }
                (found, _) => found,
            };
            let symbol = match found.and_then(within_limits) {
                Some(lines) => Symbol::Named(lines),
                None => Symbol::Unnamed { function: image.function_start(offset) },
            };
            if !take(symbol) {
                break;
            }
        }
        Ok(())
    }

    fn go(&self, offset: FileOffset) -> Option<Vec<Line>> {
        let bytes = self.image().bytes();
        let table = self.go.get_or_init(|| GoTable::parse(bytes));
        table.as_ref()?.lines(bytes, offset)
    }

    fn native(
        &mut self,
        (own, debug): &(Elf, Elf),
        offset: FileOffset,
        lines: bool,
        demangler: &mut Demangler,
    ) -> Result<Option<Vec<Line>>, SplitFile> {
        let plain = |name: String| vec![Line::function(name)];
        let Some(at) = linked_address(own, offset) else { return Ok(None) };
        if let Some(target) = self.plt.target(own, at) {
            return Ok(Some(plain(text::function(&String::from_utf8_lossy(target)) + "@plt")));
        }
        let is_start = |start| {
            let function = self.image().function_start(offset);
            function.and_then(|offset| linked_address(own, offset)) == Some(start)
        };
        let mut aliases = self.own.symbols(own, at, is_start);
        aliases.extend(self.debug.iter().flat_map(|it| it.symbols(debug, at, is_start)));
        let source = if lines { self.source(at, &aliases)? } else { None };
        if let Some(source) = source
            && let Some(name) = naming::function(&aliases, &source)
        {
            let function = Line { function: name.to_owned(), ..source.line };
            let demangled = |line: Line| Line { function: demangler.get(&line.function), ..line };
            return Ok(Some(source.inlined.into_iter().chain([function]).map(demangled).collect()));
        }
        let name = aliases.first().map(|alias| demangler.get(&alias.name));
        Ok(name.or_else(|| self.signal_return(offset)).map(plain))
    }

    fn source(
        &mut self,
        at: LinkedAddress,
        aliases: &[Alias],
    ) -> Result<Option<Source>, SplitFile> {
        let image = self.debug.as_ref().unwrap_or(&self.own).image();
        if !image.summary().has_dwarf {
            return Ok(None);
        }
        let dwarf = self.dwarf.get_or_insert_with(|| Dwarf::open(image, self.supplement.as_ref()));
        let is_first = |function: &_| aliases.first().is_none_or(|alias| alias.is_of(function));
        let is_ambiguous = |function: &_| naming::is_ambiguous(aliases, function);
        match dwarf.as_mut().map(|dwarf| dwarf.source(at, is_first, is_ambiguous)) {
            Ok(Ok(source)) => return Ok(source),
            Ok(Err(dwarf::Error::Needs(file))) => return Err(file),
            _ => self.has_damaged_dwarf = true,
        }
        Ok(None)
    }

    /// The trampoline to which signal handlers return has no symbol in a stripped C library.
    fn signal_return(&self, offset: FileOffset) -> Option<String> {
        // Finding the function spares most offsets a read of their code. musl gives it no rules.
        let function = self.image().function_start(offset);
        if function.is_some_and(|start| offset.0.abs_diff(start.0) > 16) {
            return None;
        }
        let first = offset.0.saturating_sub(8);
        let mut code = [0; 24];
        self.image().read(first, &mut code)?;
        let holds = |start: usize, trampoline: &[u8]| {
            code[start..].starts_with(trampoline)
                && (start..start + trampoline.len()).contains(&((offset.0 - first) as usize))
        };
        let found = (0..=8).any(|start| SIGNAL_RETURNS.iter().any(|it| holds(start, it)));
        found.then(|| "__restore_rt".to_owned())
    }
}

/// Too many inlined calls lose the outer ones, and never the function that holds them.
fn within_limits(mut lines: Vec<Line>) -> Option<Vec<Line>> {
    let function = lines.pop().filter(|line| !line.function.is_empty())?;
    lines.retain(|line| !line.function.is_empty());
    lines.truncate(MAX_LINES - 1);
    lines.push(function);
    for line in &mut lines {
        text::bound(&mut line.function);
        for path in [&mut line.file, &mut line.declared_in] {
            path.take_if(|path| path.is_empty());
            path.iter_mut().for_each(text::bound);
        }
    }
    Some(lines)
}

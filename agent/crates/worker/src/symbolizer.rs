//! Names offsets in one file, from the best source that it has for each.

use std::cell::OnceCell;

use blazesym::symbolize::{CodeInfo, Sym};
use cairn_profile::Line;
use cairn_profile::units::FileOffset;

use super::image::{Elf, Image, linked_address};
use super::plt::Plt;
use super::protocol::{MAX_LINES, Proof, Symbol};
use super::resolver::Resolver;
use super::text;
use crate::formats::go::GoTable;

pub struct Symbolizer {
    own: Resolver,
    debug: Option<Resolver>,
    go: OnceCell<Option<GoTable>>,
    plt: Plt,
}

impl Symbolizer {
    pub fn new(image: Image) -> Self {
        Self { own: Resolver::new(image), debug: None, go: OnceCell::new(), plt: Plt::default() }
    }

    pub fn image(&self) -> &Image {
        self.own.image()
    }

    /// Takes `debug` as the file's debug file, if it is that and has something to add.
    pub fn attach(&mut self, debug: Image, proof: Proof) -> bool {
        let (ours, theirs) = (self.image().summary(), debug.summary());
        let adds = theirs.has_dwarf || (theirs.has_symtab && !ours.has_symtab);
        let accepted = adds && self.image().is_described_by(&debug, proof);
        if accepted {
            self.debug = Some(Resolver::new(debug));
        }
        accepted
    }

    pub fn is_damaged(&self) -> bool {
        (self.image().summary().is_elf && self.image().elf().is_none())
            || self.own.is_damaged()
            || self.debug.as_ref().is_some_and(Resolver::is_damaged)
    }

    pub fn name(&self, offsets: &[FileOffset], lines: bool) -> impl Iterator<Item = Symbol> {
        let own = self.image().elf();
        let debug = self.debug.as_ref().and_then(|debug| debug.image().elf());
        offsets.iter().map(move |&offset| {
            let native = || self.native(own.as_ref()?, debug.as_ref(), offset, lines);
            match self.go(offset).or_else(native).and_then(within_limits) {
                Some(lines) => Symbol::Named(lines),
                None => Symbol::Unnamed { function: self.image().function_start(offset) },
            }
        })
    }

    fn go(&self, offset: FileOffset) -> Option<Vec<Line>> {
        let bytes = self.image().bytes();
        let table = self.go.get_or_init(|| GoTable::parse(bytes));
        table.as_ref()?.lines(bytes, offset)
    }

    fn native(
        &self,
        own: &Elf,
        debug: Option<&Elf>,
        offset: FileOffset,
        lines: bool,
    ) -> Option<Vec<Line>> {
        let at = linked_address(own, offset)?;
        if let Some(target) = self.plt.target(own, at) {
            let target = text::function(&String::from_utf8_lossy(target));
            return Some(vec![Line::function(format!("{target}@plt"))]);
        }
        let is_start = |start| {
            let function = self.image().function_start(offset);
            function.and_then(|offset| linked_address(own, offset)) == Some(start)
        };
        let symbol = (self.own.symbol(own, at, is_start))
            .or_else(|| self.debug.as_ref()?.symbol(debug?, at, is_start));
        let source = self.debug.as_ref().unwrap_or(&self.own);
        match lines.then(|| source.dwarf(at)).flatten() {
            Some(dwarf) => with_inlined_calls(symbol.as_deref(), &dwarf),
            None => Some(vec![Line::function(text::function(&symbol?))]),
        }
    }
}

fn with_inlined_calls(symbol: Option<&str>, dwarf: &Sym) -> Option<Vec<Line>> {
    // DWARF has `parse` for the symbol `parse.cold`, but also `__GI___libc_malloc` for `malloc`.
    let is_part = |symbol: &str| {
        let suffix = symbol.strip_prefix(&*dwarf.name);
        suffix.is_some_and(|suffix| suffix.starts_with('.') && !dwarf.name.is_empty())
    };
    let function = match symbol {
        Some(symbol) if !is_part(symbol) => symbol,
        // Where DWARF has no function, blazesym falls back on the nearest symbol of no size.
        None if dwarf.size.is_none() && dwarf.addr != 0 => return None,
        _ => &dwarf.name,
    };
    let inlined = dwarf.inlined.iter().rev().filter(|call| !call.name.is_empty());
    let mut lines: Vec<Line> =
        inlined.map(|call| line(&call.name, call.code_info.as_ref())).collect();
    lines.push(line(function, dwarf.code_info.as_deref()));
    Some(lines)
}

fn line(symbol: &str, place: Option<&CodeInfo>) -> Line {
    Line {
        function: text::function(symbol),
        file: place.map(|place| place.to_path().to_string_lossy().into_owned()),
        line: place.and_then(|place| place.line).filter(|&line| line != 0),
        ..Line::default()
    }
}

/// Too many inlined calls lose the outer ones, and never the function that holds them.
fn within_limits(mut lines: Vec<Line>) -> Option<Vec<Line>> {
    let function = lines.pop().filter(|line| !line.function.is_empty())?;
    lines.retain(|line| !line.function.is_empty());
    lines.truncate(MAX_LINES - 1);
    lines.push(function);
    for line in &mut lines {
        line.function = text::bounded(&line.function);
        let file = line.file.as_deref().filter(|file| !file.is_empty());
        line.file = file.map(text::bounded);
    }
    Some(lines)
}

//! Source files, lines and inlined calls from DWARF, read one compilation unit at a time.
//!
//! The C library's DWARF alone has 10 MB, and a profile needs a hundredth of that. So no section is
//! held whole, and of each unit that was needed only two small indexes stay.

mod functions;
mod inflate;
mod lines;
mod ranges;
pub mod section;
mod split;
mod units;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use cairn_profile::Line;
use gimli::{AttributeValue, DebugAranges, DebugInfoOffset, SectionId, UnitOffset};

pub use self::functions::Declaration;
use self::functions::InlinedCall;
use self::lines::{Position, Run};
use self::ranges::RangeMap;
use self::split::SplitUnits;
use self::units::{Sections, Unit, Units};
use crate::image::{Image, LinkedAddress};
use crate::protocol::SplitFile;

/// Beyond this, a file's indexes are dropped and built anew as they are needed.
const MAX_INDEX_BYTES: usize = 16 << 20;
/// How many functions that were folded into one are told apart. Their units must all stay open.
const MAX_FOLDED: usize = split::OPEN_UNITS.get();

pub enum Error {
    Damaged,
    /// Ask again, whether or not this file could be attached.
    Needs(SplitFile),
}

impl From<gimli::Error> for Error {
    fn from(_: gimli::Error) -> Self {
        Self::Damaged
    }
}

/// What one unit says about an address. Names are still mangled.
pub struct Source {
    /// The innermost first.
    pub inlined: Vec<Line>,
    /// The line in the function that holds the address. The caller chooses its name.
    pub line: Line,
    /// `None` if the unit has only lines for this code.
    pub function: Option<Declaration>,
    /// The function's name with its namespaces and classes, if that was asked for.
    pub qualified_name: Option<String>,
    pub is_assembly: bool,
}

struct Index {
    functions: RangeMap<UnitOffset>,
    lines: RangeMap<Run>,
}

/// The unit that has an address.
struct Found {
    start: DebugInfoOffset,
    unit: Unit,
    index: Rc<Index>,
    /// That of the function. `None` if the unit has only lines for this code.
    entry: Option<UnitOffset>,
}

/// A function's inlined calls. Addresses come in order, so the next is often in the same function.
struct Inlined {
    function: (DebugInfoOffset, UnitOffset),
    calls: Vec<InlinedCall>,
    declarations: HashMap<UnitOffset, Declaration>,
    qualified_name: OnceCell<Option<String>>,
}

pub struct Dwarf {
    units: Rc<Units>,
    sections: Vec<Sections>,
    split: SplitUnits,
    first_code: u64,
    by_address: RangeMap<DebugInfoOffset>,
    /// Whether `by_address` also has the units that `.debug_aranges` lacks.
    has_all_units: bool,
    /// By a unit's start, and whether its split half was there.
    indexes: HashMap<(DebugInfoOffset, bool), Rc<Index>>,
    index_bytes: usize,
    /// The units that could not be indexed. Each new attempt could take as long as the first.
    damaged: HashSet<DebugInfoOffset>,
    last: Option<Inlined>,
}

impl Dwarf {
    pub fn open(image: &Rc<Image>, supplement: Option<&Rc<Image>>) -> Result<Self, Error> {
        let mut sections = Vec::new();
        let mut load = |image, supplement| {
            let mut opened = Sections::new(image);
            let dwarf = gimli::Dwarf::load(|id| opened.open(id, ""));
            sections.push(opened);
            dwarf.map(|dwarf| Units::new(dwarf, supplement))
        };
        let supplement = supplement.map(|image| load(image, None)).transpose()?;
        let units = load(image, supplement)?;
        let first_code = image.first_code().ok_or(Error::Damaged)?.0.max(1);
        let mut listed = Vec::new();
        let table = DebugAranges::from(Sections::new(image).open(SectionId::DebugAranges, "")?);
        for set in table.headers().map_while(Result::ok) {
            let ranges = set.entries().map_while(Result::ok).map(|entry| entry.range());
            let live = ranges.filter(|range| range.begin >= first_code);
            listed.extend(live.map(|range| (range.begin..range.end, set.debug_info_offset())));
        }
        Ok(Self {
            units,
            sections,
            split: SplitUnits::new(),
            first_code,
            by_address: RangeMap::new(listed),
            has_all_units: false,
            indexes: HashMap::new(),
            index_bytes: 0,
            damaged: HashSet::new(),
            last: None,
        })
    }

    /// Takes the file that [`Error::Needs`] has asked for, if `image` is that.
    pub fn attach_split(&mut self, image: &Rc<Image>) -> bool {
        self.split.attach(image).is_some()
    }

    /// Frees what the next request would hardly use.
    pub fn rest(&mut self) {
        self.last = None;
        self.units.rest();
        self.split.rest();
        self.sections.iter().for_each(Sections::rest);
    }

    /// Where several functions have the address, this takes one that `is_preferred`. Finding a
    /// qualified name takes a pass over the unit, so only a function that `is_ambiguous` gets one.
    pub fn source(
        &mut self,
        LinkedAddress(address): LinkedAddress,
        is_preferred: impl Fn(&Declaration) -> bool,
        is_ambiguous: impl Fn(&Declaration) -> bool,
    ) -> Result<Option<Source>, Error> {
        let Some(found) = self.choose(address, is_preferred)? else { return Ok(None) };
        let mut source = self.describe(&found, address)?;
        if let Some(last) = &self.last
            && source.function.as_ref().is_some_and(is_ambiguous)
        {
            let find = || functions::qualified_name(&found.unit, last.function.1);
            source.qualified_name.clone_from(last.qualified_name.get_or_init(find));
        }
        Ok(Some(source))
    }

    fn choose(
        &mut self,
        address: u64,
        is_preferred: impl Fn(&Declaration) -> bool,
    ) -> Result<Option<Found>, Error> {
        if !self.has_all_units && self.by_address.at(address).next().is_none() {
            self.add_unlisted_units();
        }
        let mut best: Option<Found> = None;
        for start in Vec::from_iter(self.by_address.at(address).take(MAX_FOLDED).copied()) {
            if self.damaged.contains(&start) {
                continue;
            }
            let (unit, index) = self.indexed(start).inspect_err(|error| {
                self.damaged.extend(matches!(error, Error::Damaged).then_some(start));
            })?;
            let found = |entry| Found { start, unit: unit.clone(), index: index.clone(), entry };
            for &entry in index.functions.at(address).take(MAX_FOLDED) {
                if is_preferred(&self.declaration(start, &unit, entry)?) {
                    return Ok(Some(found(Some(entry))));
                }
                if best.as_ref().is_none_or(|best| best.entry.is_none()) {
                    best = Some(found(Some(entry)));
                }
            }
            best.get_or_insert_with(|| found(None));
        }
        Ok(best)
    }

    /// Clang writes no `.debug_aranges`, and a program can have units from several compilers.
    fn add_unlisted_units(&mut self) {
        let mut all = Vec::from_iter(self.by_address.iter().map(|(range, &start)| (range, start)));
        let listed: HashSet<_> = all.iter().map(|&(_, start)| start).collect();
        for &start in self.units.starts().iter().filter(|start| !listed.contains(start)) {
            let unit = self.units.at(start);
            let ranges = unit.and_then(|unit| self.units.dwarf.unit_ranges(&unit.parsed));
            let ranges = ranges.unwrap_or_default().map_while(Result::ok);
            let live = ranges.filter(|range| range.begin >= self.first_code);
            all.extend(live.map(|range| (range.begin..range.end, start)));
        }
        (self.by_address, self.has_all_units) = (RangeMap::new(all), true);
    }

    fn indexed(&mut self, start: DebugInfoOffset) -> Result<(Unit, Rc<Index>), Error> {
        let skeleton = self.units.at(start)?;
        let split = self.split.get(&skeleton).map_err(Error::Needs)?;
        let (key, unit) = ((start, split.is_some()), split.unwrap_or(skeleton));
        if let Some(index) = self.indexes.get(&key) {
            return Ok((unit, Rc::clone(index)));
        }
        let index = Rc::new(Index {
            functions: functions::index(&unit, self.first_code)?,
            lines: lines::index(unit.parsed.line_program.as_ref(), self.first_code)?,
        });
        if self.index_bytes > MAX_INDEX_BYTES {
            (self.indexes, self.index_bytes) = (HashMap::new(), 0);
        }
        self.index_bytes += index.functions.bytes() + index.lines.bytes();
        self.indexes.insert(key, Rc::clone(&index));
        Ok((unit, index))
    }

    fn declaration(
        &mut self,
        start: DebugInfoOffset,
        unit: &Unit,
        entry: UnitOffset,
    ) -> gimli::Result<Declaration> {
        let Some(last) = self.last.as_mut().filter(|last| last.function.0 == start) else {
            return Declaration::read(unit, entry);
        };
        if let Some(known) = last.declarations.get(&entry) {
            return Ok(known.clone());
        }
        Ok(last.declarations.entry(entry).or_insert(Declaration::read(unit, entry)?).clone())
    }

    /// The inlined calls that hold `address`, with their call sites, from the outermost.
    fn calls(
        &mut self,
        function: (DebugInfoOffset, UnitOffset),
        unit: &Unit,
        address: u64,
    ) -> gimli::Result<Vec<(UnitOffset, Option<Position>)>> {
        let last = match self.last.take().filter(|last| last.function == function) {
            Some(last) => last,
            None => {
                let calls = functions::inlined_calls(unit, function.1)?;
                let (declarations, qualified_name) = Default::default();
                Inlined { function, calls, declarations, qualified_name }
            }
        };
        let mut chain = Vec::new();
        for call in &self.last.insert(last).calls {
            let caller = chain.last().map_or(function.1, |&(entry, _)| entry);
            if call.caller == caller && call.addresses.contains(&address) {
                chain.push((call.entry, call.site));
            }
        }
        Ok(chain)
    }

    fn describe(&mut self, found: &Found, address: u64) -> gimli::Result<Source> {
        let &Found { start, ref unit, ref index, entry } = found;
        let calls = entry.map(|entry| self.calls((start, entry), unit, address)).transpose()?;
        let function = entry.map(|entry| self.declaration(start, unit, entry)).transpose()?;
        let mut positions = Vec::new();
        if let Some(program) = &unit.parsed.line_program {
            for run in choose_runs(unit, index, function.as_ref(), address) {
                positions.push(run.position(program, address)?);
            }
        }
        // The instances of a template begin on one line, and only what they inline tells them apart.
        if let Some(&(entry, _)) = calls.iter().flatten().last().filter(|_| positions.len() > 1) {
            let callee = self.declaration(start, unit, entry)?;
            positions
                .retain(|it| it.line >= callee.line && unit.path(it.file, unit) == callee.file);
        }
        let mut position = positions.into_iter().min_by_key(|position| position.line);
        let mut inlined = Vec::new();
        for (entry, site) in calls.into_iter().flatten().rev() {
            let callee = self.declaration(start, unit, entry)?;
            match callee.name {
                Some(_) => inlined.push(line(unit, callee, position)),
                // Its callees must not seem to be called by its caller.
                None => inlined.clear(),
            }
            position = site;
        }
        let is_assembly = function.is_none()
            && matches!(
                unit.attribute(gimli::DW_AT_language),
                Some(AttributeValue::Language(gimli::DW_LANG_Mips_Assembler))
            );
        let line = line(unit, function.clone().unwrap_or_default(), position);
        Ok(Source { inlined, line, function, qualified_name: None, is_assembly })
    }
}

/// Functions that were folded into one keep their own lines for the same addresses. Those of
/// `function` start at its declaration or soon after.
fn choose_runs<'a>(
    unit: &Unit,
    index: &'a Index,
    function: Option<&Declaration>,
    address: u64,
) -> Vec<&'a Run> {
    let mut runs = Vec::from_iter(index.lines.at(address).take(MAX_FOLDED));
    if runs.len() > 1 {
        let Some(Declaration { file, line: line @ Some(_), .. }) = function else {
            return Vec::new();
        };
        runs.retain(|run| run.origin.line >= *line && unit.path(run.origin.file, unit) == *file);
        let nearest = runs.iter().map(|run| run.origin.line).min();
        runs.retain(|run| Some(run.origin.line) == nearest);
    }
    runs
}

fn line(unit: &Unit, function: Declaration, position: Option<Position>) -> Line {
    let file = position.and_then(|position| unit.path(position.file, unit));
    Line {
        function: function.name.unwrap_or_default(),
        line: position.and_then(|position| position.line),
        start_line: function.line,
        declared_in: function.file.filter(|declared| Some(declared) != file.as_ref()),
        file,
    }
}

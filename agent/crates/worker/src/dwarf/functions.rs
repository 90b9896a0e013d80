//! A unit's entries for functions, and for the calls that were inlined into them.

use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, DwTag, Result, UnitOffset};

use super::lines::Position;
use super::ranges::RangeMap;
use super::section::Reader;
use super::units::Unit;

/// An entry refers to its abstract form, and that to its declaration. A longer chain is a loop.
const MAX_REFERENCES: usize = 8;
const MAX_SCOPES: usize = 64;

type Entry = DebuggingInformationEntry<Reader>;

/// What the source says of a function.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub name: Option<String>,
    /// Whether `name` is the linker's. If not, it lacks the function's namespace and parameters.
    pub is_linkage_name: bool,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Declaration {
    /// Takes each part from the first entry that has it, along the references from `offset`.
    pub fn read(compiled: &Unit, offset: UnitOffset) -> Result<Self> {
        let (mut found, mut next) = (Self::default(), Some((compiled.clone(), offset)));
        for _ in 0..MAX_REFERENCES {
            let Some((unit, offset)) = next.take() else { break };
            for attribute in unit.parsed.entry(offset)?.attrs() {
                match attribute.name() {
                    gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                        if !found.is_linkage_name
                            && let Some(name) = unit.string(attribute.value())
                        {
                            (found.name, found.is_linkage_name) = (Some(name), true);
                        }
                    }
                    gimli::DW_AT_name if found.name.is_none() => {
                        found.name = unit.string(attribute.value());
                    }
                    gimli::DW_AT_decl_file if found.file.is_none() => {
                        found.file = attribute.udata_value().and_then(|it| unit.path(it, compiled));
                    }
                    gimli::DW_AT_decl_line => found.line = found.line.or(line(attribute.value())),
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        next = unit.follow(&attribute.value());
                    }
                    _ => {}
                }
            }
        }
        Ok(found)
    }
}

/// As in `geometry::solve`, written as a demangler would write it.
pub fn qualified_name(compiled: &Unit, function: UnitOffset) -> Option<String> {
    // The last entry of the chain of references lies within the function's namespaces.
    let referred = |(unit, offset): &(Unit, UnitOffset)| {
        let entry = unit.parsed.entry(*offset).ok()?;
        let references = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
        unit.follow(&references.into_iter().find_map(|name| entry.attr_value(name))?)
    };
    let chain = std::iter::successors(Some((compiled.clone(), function)), referred);
    let (unit, declaration) = chain.take(MAX_REFERENCES).last()?;
    let (mut entries, mut path) = (unit.parsed.entries_raw(None).ok()?, Vec::new());
    while path.last() != Some(&declaration) {
        path.truncate(entries.next_depth().try_into().ok()?);
        path.push(entries.next_offset());
        if let Some(abbreviation) = entries.read_abbreviation().ok()? {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
        }
    }
    let name = |&offset: &UnitOffset| {
        let entry = unit.parsed.entry(offset).ok()?;
        let name = entry.attr_value(gimli::DW_AT_name).and_then(|name| unit.string(name));
        name.or((entry.tag == gimli::DW_TAG_namespace).then(|| "(anonymous namespace)".into()))
    };
    // The first entry is the unit's own.
    let names = path.get(1..).filter(|scopes| scopes.len() <= MAX_SCOPES)?.iter().map(name);
    Some(names.collect::<Option<Vec<_>>>()?.join("::"))
}

fn line(value: AttributeValue<Reader>) -> Option<u32> {
    value.udata_value()?.try_into().ok().filter(|&line| line != 0)
}

/// Ranges that start below `first_code` are those of functions that the linker has discarded.
pub fn index(unit: &Unit, first_code: u64) -> Result<RangeMap<UnitOffset>> {
    let mut functions = Vec::new();
    walk(unit, unit.parsed.root_offset(), &[gimli::DW_TAG_subprogram], |entry, _| {
        let live = ranges(unit, entry)?.filter(|range| range.start >= first_code);
        functions.extend(live.map(|range| (range, entry.offset)));
        Ok(())
    })?;
    Ok(RangeMap::new(functions))
}

/// One range of the code of an inlined call.
pub struct InlinedCall {
    pub addresses: Range<u64>,
    pub entry: UnitOffset,
    /// The function, or the other inlined call, that makes the call.
    pub caller: UnitOffset,
    pub site: Option<Position>,
}

/// The calls within a function. Each comes after its caller.
pub fn inlined_calls(unit: &Unit, function: UnitOffset) -> Result<Vec<InlinedCall>> {
    let mut calls = Vec::new();
    let tags = [gimli::DW_TAG_subprogram, gimli::DW_TAG_inlined_subroutine];
    walk(unit, function, &tags, |entry, caller| {
        if let (gimli::DW_TAG_inlined_subroutine, Some(caller)) = (entry.tag, caller) {
            let file = entry.attr(gimli::DW_AT_call_file).and_then(|it| it.udata_value());
            let line = entry.attr_value(gimli::DW_AT_call_line).and_then(line);
            let site = file.map(|file| Position { file, line });
            let call = |addresses| InlinedCall { addresses, entry: entry.offset, caller, site };
            calls.extend(ranges(unit, entry)?.map(call));
        }
        Ok(())
    })?;
    Ok(calls)
}

fn ranges(unit: &Unit, entry: &Entry) -> Result<impl Iterator<Item = Range<u64>>> {
    let ranges = unit.file.dwarf.die_ranges(&unit.parsed, entry)?.map_while(Result::ok);
    Ok(ranges.map(|range| range.begin..range.end).filter(|range| !range.is_empty()))
}

/// Visits the entries of the tree at `root` that have one of `tags` and have code. With each comes
/// the nearest visited entry that encloses it.
fn walk(
    unit: &Unit,
    root: UnitOffset,
    tags: &[DwTag],
    mut visit: impl FnMut(&Entry, Option<UnitOffset>) -> Result<()>,
) -> Result<()> {
    let mut entries = unit.parsed.entries_raw(Some(root))?;
    let (mut entry, mut enclosing) = (Entry::null(), Vec::new());
    while !entries.is_empty() && (entries.next_depth() > 0 || entries.next_offset() == root) {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        while enclosing.pop_if(|&mut (outer, _)| outer >= depth).is_some() {}
        let (tag, attributes) = (abbreviation.tag(), abbreviation.attributes());
        let mut names = attributes.iter().map(|attribute| attribute.name());
        if tags.contains(&tag)
            && names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
        {
            (entry.tag, entry.offset) = (tag, offset);
            entry.attrs.clear();
            entries.read_attributes(attributes, &mut entry.attrs)?;
            visit(&entry, enclosing.last().map(|&(_, offset)| offset))?;
            enclosing.push((depth, offset));
        } else {
            entries.skip_attributes(attributes)?;
        }
    }
    Ok(())
}

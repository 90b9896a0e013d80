//! The tables to which a pprof's samples refer. An entry's ID is its position plus one.

use std::borrow::Cow;

use foldhash::HashMap;

use super::messages::{self, Function, Mapping, StringIndex};
use crate::frame::{CodeSegment, Module};
use crate::id::{Id, Text};
use crate::stack::{Location, SourceLine};
use crate::text::{printable, shortened};

/// The name, the source file, the file of the declaration, and the first line.
type FunctionKey<'a> = (&'a Text, Option<&'a Text>, Option<&'a Text>, u32);

pub struct Tables<'a> {
    profile: messages::Profile,
    max_string_bytes: usize,
    strings: HashMap<Cow<'a, str>, StringIndex>,
    mappings: HashMap<&'a Id<Module>, usize>,
    functions: HashMap<FunctionKey<'a>, u64>,
    locations: HashMap<&'a Id<Location>, u64>,
}

impl<'a> Tables<'a> {
    pub fn new(max_string_bytes: usize) -> Self {
        let mut tables = Self {
            profile: messages::Profile::default(),
            max_string_bytes,
            strings: HashMap::default(),
            mappings: HashMap::default(),
            functions: HashMap::default(),
            locations: HashMap::default(),
        };
        tables.string("");
        tables
    }

    /// A profile with these tables and nothing else.
    pub fn finish(self) -> messages::Profile {
        self.profile
    }

    pub fn string(&mut self, text: impl Into<Cow<'a, str>>) -> StringIndex {
        *self.strings.entry(text.into()).or_insert_with_key(|text| {
            let table = &mut self.profile.string_table;
            table.push(shortened(&printable(text), self.max_string_bytes).into_owned());
            table.len() as StringIndex - 1
        })
    }

    /// Frames hold file offsets, and pprof needs the linker's addresses to find their instructions.
    /// Where the two are the same, a mapping starts at address zero and offset zero.
    pub fn mapping(&mut self, module: &'a Id<Module>) -> &mut Mapping {
        let next = self.profile.mapping.len();
        let position = *self.mappings.entry(module).or_insert(next);
        if position == next {
            let CodeSegment { offset, bias } = module.code.unwrap_or_default();
            let mapping = Mapping {
                memory_start: offset.saturating_add(bias),
                file_offset: offset,
                id: next as u64 + 1,
                filename: self.string(&module.path),
                build_id: self.string(module.build_id.as_deref().unwrap_or_default()),
                has_functions: true,
                ..Mapping::default()
            };
            self.profile.mapping.push(mapping);
        }
        &mut self.profile.mapping[position]
    }

    pub fn location(&mut self, location: &'a Id<Location>) -> u64 {
        let next = self.profile.location.len() as u64 + 1;
        let id = *self.locations.entry(location).or_insert(next);
        if id == next {
            let module = location.module.as_ref();
            let location = messages::Location {
                id,
                mapping_id: module.map_or(0, |module| self.mapping_around(location, module)),
                address: location.linked_address(),
                line: location.lines.iter().map(|line| self.line(line)).collect(),
            };
            self.profile.location.push(location);
        }
        id
    }

    fn mapping_around(&mut self, location: &Location, module: &'a Id<Module>) -> u64 {
        let (mapping, lines) = (self.mapping(module), &location.lines);
        let address = location.linked_address();
        if address < mapping.memory_start {
            (mapping.memory_start, mapping.file_offset) = (address, location.address);
        }
        mapping.memory_limit = mapping.memory_limit.max(address.saturating_add(1));
        mapping.has_filenames |= lines.iter().any(|line| line.function.source.is_some());
        mapping.has_line_numbers |= lines.iter().any(|line| line.number != 0);
        mapping.has_inline_frames |= mapping.has_line_numbers || lines.len() > 1;
        mapping.id
    }

    fn line(&mut self, SourceLine { function, number }: &'a SourceLine) -> messages::Line {
        let next = self.profile.function.len() as u64 + 1;
        let (source, declared_in) = (function.source.as_ref(), function.declared_in.as_ref());
        let key = (&function.name, source, declared_in, function.start_line);
        let function_id = *self.functions.entry(key).or_insert(next);
        if function_id == next {
            let name = self.string(&*function.name);
            let filename = self.string(function.source.as_deref().unwrap_or_default());
            let declared_in = self.string(function.declared_in.as_deref().unwrap_or_default());
            let start_line = function.start_line.into();
            self.profile.function.push(Function {
                id: next,
                name,
                system_name: 0,
                filename,
                start_line,
                declared_in,
            });
        }
        messages::Line { function_id, line: (*number).into() }
    }
}

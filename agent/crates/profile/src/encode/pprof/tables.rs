//! The tables to which a pprof's samples refer. An entry's ID is its position plus one.

use std::ptr;

use foldhash::HashMap;

use super::messages::{self, Function, Location, Mapping, StringIndex};
use crate::text::{printable, shortened};
use crate::{Frame, Line, Module};

pub struct Tables<'a> {
    profile: messages::Profile,
    max_string_bytes: usize,
    strings: HashMap<&'a str, StringIndex>,
    mappings: HashMap<&'a Module, usize>,
    functions: HashMap<(StringIndex, StringIndex), u64>,
    /// By pointer, since a merged profile has one copy of each frame.
    locations: HashMap<*const Frame, u64>,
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

    pub fn string(&mut self, text: &'a str) -> StringIndex {
        *self.strings.entry(text).or_insert_with(|| {
            let table = &mut self.profile.string_table;
            table.push(shortened(&printable(text), self.max_string_bytes).into_owned());
            table.len() as StringIndex - 1
        })
    }

    /// Frames hold file offsets, so a mapping starts at address zero and offset zero.
    pub fn mapping(&mut self, module: &'a Module) -> &mut Mapping {
        let next = self.profile.mapping.len();
        let position = *self.mappings.entry(module).or_insert(next);
        if position == next {
            let mapping = Mapping {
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

    pub fn location(&mut self, frame: &'a Frame) -> u64 {
        let next = self.profile.location.len() as u64 + 1;
        let id = *self.locations.entry(ptr::from_ref(frame)).or_insert(next);
        if id == next {
            let module = frame.module.as_deref();
            let location = Location {
                id,
                mapping_id: module.map_or(0, |module| self.mapping_around(frame, module)),
                address: frame.address,
                line: frame.lines.iter().map(|line| self.line(line)).collect(),
            };
            self.profile.location.push(location);
        }
        id
    }

    fn mapping_around(&mut self, frame: &Frame, module: &'a Module) -> u64 {
        let mapping = self.mapping(module);
        mapping.memory_limit = mapping.memory_limit.max(frame.address.saturating_add(1));
        mapping.has_filenames |= frame.lines.iter().any(|line| line.file.is_some());
        mapping.has_line_numbers |= frame.lines.iter().any(|line| line.line.is_some());
        mapping.has_inline_frames |= mapping.has_line_numbers || frame.lines.len() > 1;
        mapping.id
    }

    fn line(&mut self, line: &'a Line) -> messages::Line {
        let name = self.string(&line.function);
        let filename = self.string(line.file.as_deref().unwrap_or_default());
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.profile.function.len() as u64 + 1;
            self.profile.function.push(Function { id, name, filename });
            id
        });
        messages::Line { function_id, line: line.line.unwrap_or(0).into() }
    }
}

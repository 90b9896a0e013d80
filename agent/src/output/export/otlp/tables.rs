//! The dictionary that all of a request's profiles share. Each table starts with an empty entry.

use std::borrow::Cow;

use cairn_profile::text::{printable, shortened};
use cairn_profile::{CodeSegment, Function, Id, Location, Module, Span, Stack};
use foldhash::HashMap;
use opentelemetry_proto::tonic::common::v1::AnyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::profiles::v1development::{
    self as otlp, KeyValueAndUnit, ProfilesDictionary,
};
use prost::Message;

use crate::profiler::runtimes;

const MAX_STRING_BYTES: usize = 16 << 10;
/// Only a stack of huge names takes the tables past this size. Its other names are then cut short,
/// so that the request stays under Pyroscope's burst.
const CROWDED_BYTES: usize = 1 << 20;
const CROWDED_STRING_BYTES: usize = 64;

#[derive(Default)]
pub struct Tables<'a> {
    dictionary: ProfilesDictionary,
    /// Roughly, once encoded.
    pub bytes: usize,
    strings: HashMap<Cow<'a, str>, i32>,
    attributes: HashMap<(i32, Option<&'a str>), i32>,
    links: HashMap<Span, i32>,
    mappings: HashMap<&'a Id<Module>, i32>,
    functions: HashMap<&'a Id<Function>, i32>,
    locations: HashMap<&'a Id<Location>, i32>,
    stacks: HashMap<&'a Id<Stack>, i32>,
}

fn append<T: Message>(table: &mut Vec<T>, bytes: &mut usize, entry: T) -> i32 {
    *bytes += entry.encoded_len() + 3;
    table.push(entry);
    table.len() as i32 - 1
}

impl<'a> Tables<'a> {
    pub fn new() -> Self {
        let dictionary = ProfilesDictionary {
            mapping_table: vec![Default::default()],
            location_table: vec![Default::default()],
            function_table: vec![Default::default()],
            link_table: vec![otlp::Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            string_table: Vec::new(),
            attribute_table: vec![Default::default()],
            stack_table: vec![Default::default()],
        };
        let mut tables = Self { dictionary, ..Self::default() };
        tables.string("");
        tables
    }

    pub fn finish(self) -> ProfilesDictionary {
        self.dictionary
    }

    pub fn string(&mut self, text: impl Into<Cow<'a, str>>) -> i32 {
        *self.strings.entry(text.into()).or_insert_with_key(|text| {
            let most =
                if self.bytes < CROWDED_BYTES { MAX_STRING_BYTES } else { CROWDED_STRING_BYTES };
            let text = shortened(&printable(text), most).into_owned();
            append(&mut self.dictionary.string_table, &mut self.bytes, text)
        })
    }

    /// Without a text, its value is `true`. Pyroscope reads only values that are inline.
    pub fn attribute(&mut self, key: impl Into<Cow<'a, str>>, text: Option<&'a str>) -> i32 {
        let key_strindex = self.string(key);
        *self.attributes.entry((key_strindex, text)).or_insert_with(|| {
            let value = text.map(|text| Value::StringValue(printable(text).into()));
            let value = Some(AnyValue { value: value.or(Some(Value::BoolValue(true))) });
            let attribute = KeyValueAndUnit { key_strindex, value, unit_strindex: 0 };
            append(&mut self.dictionary.attribute_table, &mut self.bytes, attribute)
        })
    }

    pub fn link(&mut self, span: Span) -> i32 {
        *self.links.entry(span).or_insert_with(|| {
            let link = otlp::Link {
                trace_id: span.trace_id.to_be_bytes().into(),
                span_id: span.span_id.get().to_be_bytes().into(),
            };
            append(&mut self.dictionary.link_table, &mut self.bytes, link)
        })
    }

    pub fn stack(&mut self, stack: &'a Id<Stack>) -> i32 {
        if let Some(&index) = self.stacks.get(stack) {
            return index;
        }
        let location_indices = stack.leaf_first().map(|it| self.location(it)).collect();
        let entry = otlp::Stack { location_indices };
        let index = append(&mut self.dictionary.stack_table, &mut self.bytes, entry);
        *self.stacks.entry(stack).or_insert(index)
    }

    fn location(&mut self, location: &'a Id<Location>) -> i32 {
        if let Some(&index) = self.locations.get(location) {
            return index;
        }
        let module = location.module.as_ref();
        let mapping_index = module.map_or(0, |module| self.mapping_around(location, module));
        let lines = location.lines.iter().map(|line| otlp::Line {
            function_index: self.function(&line.function),
            line: line.number.into(),
            column: 0,
        });
        let lines = lines.collect();
        let frame_type = self.attribute("profile.frame.type", Some(runtimes::frame_type(location)));
        let entry = otlp::Location {
            mapping_index,
            address: location.linked_address(),
            lines,
            attribute_indices: vec![frame_type],
        };
        let index = append(&mut self.dictionary.location_table, &mut self.bytes, entry);
        *self.locations.entry(location).or_insert(index)
    }

    fn function(&mut self, function: &'a Id<Function>) -> i32 {
        if let Some(&index) = self.functions.get(function) {
            return index;
        }
        let entry = otlp::Function {
            name_strindex: self.string(&*function.name),
            system_name_strindex: 0,
            filename_strindex: self.string(function.source.as_deref().unwrap_or_default()),
            start_line: function.start_line.into(),
        };
        let index = append(&mut self.dictionary.function_table, &mut self.bytes, entry);
        *self.functions.entry(function).or_insert(index)
    }

    /// A mapping has the linker's addresses, and reaches as far as its locations do.
    fn mapping_around(&mut self, location: &Location, module: &'a Id<Module>) -> i32 {
        let index = self.mappings.get(module).copied().unwrap_or_else(|| self.mapping(module));
        let mapping = &mut self.dictionary.mapping_table[index as usize];
        let address = location.linked_address();
        if address < mapping.memory_start {
            (mapping.memory_start, mapping.file_offset) = (address, location.address);
        }
        mapping.memory_limit = mapping.memory_limit.max(address.saturating_add(1));
        index
    }

    fn mapping(&mut self, module: &'a Id<Module>) -> i32 {
        let CodeSegment { offset, bias } = module.code.unwrap_or_default();
        let mut attribute_indices = vec![self.attribute("pprof.mapping.has_functions", None)];
        if let Some(build_id) = &module.build_id {
            attribute_indices
                .push(self.attribute("process.executable.build_id.gnu", Some(build_id)));
        }
        let entry = otlp::Mapping {
            memory_start: offset.saturating_add(bias),
            memory_limit: 0,
            file_offset: offset,
            filename_strindex: self.string(&module.path),
            attribute_indices,
        };
        let index = append(&mut self.dictionary.mapping_table, &mut self.bytes, entry);
        *self.mappings.entry(module).or_insert(index)
    }
}

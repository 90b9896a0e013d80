//! Reads a pprof from any tool into the dictionary.
//!
//! A profile is taken apart one field at a time: decoded at once, a small file could ask for
//! gigabytes.

use std::time::Duration;

use foldhash::HashMap;
use prost::Message;

use super::labels::Label;
use super::messages::{self, Mapping, StringIndex, ValueType};
use crate::columns;
use crate::dictionary::Dictionary;
use crate::frame::{FrameKind, Module};
use crate::id::{Id, Text};
use crate::stack::{Function, Location, SourceLine};
use crate::text::{printable, shortened};

/// In each of a profile's tables.
const MAX_ENTRIES: usize = 1 << 22;
/// In all samples. Inlined calls let a small file describe far more.
const MAX_FRAMES: usize = 1 << 27;
const MAX_DEPTH: usize = 1 << 14;
const MAX_SAMPLE_TYPES: usize = 64;
/// Far beyond any real sample or location.
const MAX_ENTRY_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 4096;

// The fields of `messages::Profile`.
const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING: u64 = 6;
const TIME: u64 = 9;
const DURATION: u64 = 10;
const DEFAULT_SAMPLE_TYPE: u64 = 14;

/// Why bytes are no profile.
#[derive(Clone, Copy, Debug)]
pub struct Corrupt(pub &'static str);

const MALFORMED: Corrupt = Corrupt("it is cut short, or in another format");

/// Its text is safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SampleType {
    pub name: String,
    pub unit: String,
}

#[derive(Default)]
pub struct Reader<'a> {
    pub sample_types: Vec<SampleType>,
    /// The position of the type that people look at.
    pub default_type: usize,
    /// The program comes first.
    pub modules: Vec<Id<Module>>,
    /// Since 1970.
    pub start: Duration,
    pub duration: Duration,
    bytes: &'a [u8],
    strings: Vec<Text>,
    locations: HashMap<u64, Id<Location>>,
}

/// One of a file's samples.
pub struct Stored<'a> {
    /// Leaf first.
    pub frames: Vec<&'a Id<Location>>,
    /// One for each sample type.
    pub values: Vec<i64>,
    labels: Vec<messages::Label>,
    strings: &'a [Text],
}

impl<'a> Stored<'a> {
    /// The text of one of its labels.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.labels.iter().find(|it| self.text(it.key) == key).map(|it| self.text(it.str))
    }

    fn text(&self, index: StringIndex) -> &'a str {
        self.strings.get(index as usize).map_or("", |text| text)
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = Label<'a>> {
        let text = |index| self.text(index).into();
        self.labels.iter().map(move |it| (text(it.key), text(it.str), it.num as u64))
    }
}

/// A profile's tables, by the IDs that the file gives their entries.
#[derive(Default)]
struct Tables {
    strings: Vec<Text>,
    mappings: HashMap<u64, (Mapping, Id<Module>)>,
    functions: HashMap<u64, messages::Function>,
}

impl<'a> Reader<'a> {
    /// `bytes` are not compressed.
    pub fn parse(bytes: &'a [u8], dictionary: &Dictionary) -> Result<Self, Corrupt> {
        require(!bytes.is_empty(), "it is empty")?;
        let (mut reader, mut tables) = (Self { bytes, ..Self::default() }, Tables::default());
        each_field(bytes, STRING, |text| {
            let text = String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT_BYTES)]);
            tables.strings.push(dictionary.text(&text));
            require(tables.strings.len() <= MAX_ENTRIES, "it has too many strings")
        })?;
        each_field(bytes, SAMPLE_TYPE, |entry| {
            let ValueType { r#type, unit } = decode(entry)?;
            let word = |index| Ok(shortened(&printable(tables.text(index)?), 255).into_owned());
            reader.sample_types.push(SampleType { name: word(r#type)?, unit: word(unit)? });
            require(reader.sample_types.len() <= MAX_SAMPLE_TYPES, "it has over 64 sample types")
        })?;
        let last = reader.sample_types.len().checked_sub(1);
        reader.default_type = last.ok_or(Corrupt("it has no sample types"))?;
        each_field(bytes, DEFAULT_SAMPLE_TYPE, |mut number| {
            let name = &**tables.text(varint(&mut number)? as StringIndex)?;
            let named =
                reader.sample_types.iter().rposition(|it| !name.is_empty() && it.name == name);
            reader.default_type = named.unwrap_or(reader.default_type);
            Ok(())
        })?;
        each_field(bytes, MAPPING, |entry| {
            let mapping: Mapping = decode(entry)?;
            let build_id = tables.optional(mapping.build_id)?;
            let module = dictionary.intern(Module {
                code: None,
                path: tables.text(mapping.filename)?.to_string(),
                build_id: build_id.map(|id| shortened(&id, 255).into_owned()),
            });
            reader.modules.push(module.clone());
            require(reader.modules.len() <= 1 << 16, "it has too many mappings")?;
            enter(&mut tables.mappings, mapping.id, (mapping, module))
        })?;
        each_field(bytes, FUNCTION, |entry| {
            let function: messages::Function = decode(entry)?;
            enter(&mut tables.functions, function.id, function)
        })?;
        each_field(bytes, LOCATION, |entry| {
            let location: messages::Location = decode(entry)?;
            enter(&mut reader.locations, location.id, tables.location(&location, dictionary)?)
        })?;
        for (field, time) in [(TIME, &mut reader.start), (DURATION, &mut reader.duration)] {
            each_field(bytes, field, |mut number| {
                *time = Duration::from_nanos((varint(&mut number)? as i64).max(0) as u64);
                Ok(())
            })?;
        }
        Ok(Self { strings: tables.strings, ..reader })
    }

    /// The position of the type that says of how many samples each value of this one is the sum.
    pub fn count_type(&self, sample_type: usize) -> Option<usize> {
        let name = &self.sample_types[sample_type].name;
        let own = format!("{name}_samples");
        let candidates = match &**name {
            "mapped" | "unmapped" | "still_mapped" | "calls" => ["calls"; 2],
            name if columns::is_of_heap(name) => return None,
            name if name.ends_with("_samples") => [name; 2],
            _ => [&own, "samples"],
        };
        candidates.into_iter().find_map(|name| self.position(name))
    }

    /// An event's name, such as `off-cpu`, stands for its weight's type.
    pub fn position(&self, name: &str) -> Option<usize> {
        let spellings = [name.replace('-', ""), name.replace(['-', ':'], "_")];
        let names =
            [&[name.to_owned()], &spellings[..], &[name.replace("heap", "inuse_space")]].concat();
        names.iter().find_map(|name| self.sample_types.iter().rposition(|it| it.name == *name))
    }

    pub fn each_sample(
        &self,
        mut visit: impl FnMut(Stored<'_>) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        let mut all_frames = 0;
        each_field(self.bytes, SAMPLE, |entry| {
            let messages::Sample { location_id, value: values, label: labels } = decode(entry)?;
            let has_each = values.len() == self.sample_types.len();
            require(has_each, "a sample's values do not match its types")?;
            let frames = location_id.iter().map(|id| self.locations.get(id));
            let frames: Vec<_> =
                Option::from_iter(frames).ok_or(Corrupt("a location is missing"))?;
            all_frames += frames.iter().map(|location| location.lines.len()).sum::<usize>();
            require(all_frames <= MAX_FRAMES, "its stacks have too many frames")?;
            require(frames.len() <= MAX_DEPTH, "a stack has over 16,384 frames")?;
            visit(Stored { frames, values, labels, strings: &self.strings })
        })
    }
}

impl Tables {
    fn text(&self, index: StringIndex) -> Result<&Text, Corrupt> {
        let text = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        text.ok_or(Corrupt("a string is missing"))
    }

    fn optional(&self, index: StringIndex) -> Result<Option<Text>, Corrupt> {
        self.text(index).map(|text| (!text.is_empty()).then(|| text.clone()))
    }

    fn location(
        &self,
        location: &messages::Location,
        dictionary: &Dictionary,
    ) -> Result<Id<Location>, Corrupt> {
        let (mapping, module) =
            self.mappings.get(&location.mapping_id).map(|(a, b)| (a, b)).unzip();
        let file = module.map(|module| module.file_name()).filter(|name| !name.is_empty());
        // An offset in a file is the same in two runs, where an address is not.
        let address = mapping.map_or(location.address, |mapping| {
            location.address.wrapping_sub(mapping.memory_start).wrapping_add(mapping.file_offset)
        });
        let is_kernel =
            file.is_some_and(|it| it.starts_with("[kernel") || location.address >> 63 == 1);
        let kind_of = |name: &str| match module {
            _ if is_kernel => FrameKind::Kernel,
            None if name == "[unknown]" || self.mappings.is_empty() => FrameKind::Native,
            None if name.starts_with('[') && name.ends_with(']') => FrameKind::Marker,
            // The file says where native code is, and this is in none of it.
            None => FrameKind::Interpreted,
            Some(_) => FrameKind::Native,
        };
        let binary = file.map(|file| dictionary.text(file));
        let line = |name: Text, [source, declared_in]: [_; 2], start_line: i64, number: i64| {
            let after_file = file.and_then(|file| name.strip_prefix(file));
            let named = !after_file.is_some_and(|rest| rest.starts_with("+0x"));
            let (binary, start_line, kind) = (binary.clone(), start_line as u32, kind_of(&name));
            let function = Function {
                name,
                source,
                declared_in,
                start_line,
                binary,
                kind,
                runtime: None,
                named,
            };
            SourceLine { function: dictionary.intern(function), number: number as u32 }
        };

        let mut lines = Vec::new();
        for entry in location.line.iter().filter(|line| line.function_id != 0) {
            let function = self.functions.get(&entry.function_id);
            let function = function.ok_or(Corrupt("a function is missing"))?;
            let name = self.optional(function.name)?.or(self.optional(function.system_name)?);
            let files = [self.optional(function.filename)?, self.optional(function.declared_in)?];
            lines.extend(name.map(|name| line(name, files, function.start_line, entry.line)));
        }
        if lines.is_empty() {
            let place = file.map_or(format!("{address:#x}"), |it| format!("{it}+{address:#x}"));
            lines.push(line(dictionary.text(&place), [None, None], 0, 0));
        }
        Ok(dictionary.intern(Location::new(module.cloned(), address, lines.into())))
    }
}

/// Calls `visit` with the bytes of each occurrence of one of a message's fields.
fn each_field<'a>(
    mut rest: &'a [u8],
    wanted: u64,
    mut visit: impl FnMut(&'a [u8]) -> Result<(), Corrupt>,
) -> Result<(), Corrupt> {
    while !rest.is_empty() {
        let key = varint(&mut rest)? as u64;
        let length = match key & 7 {
            _ if key >> 3 == 0 => return Err(MALFORMED),
            0 => rest.iter().position(|byte| byte & 0x80 == 0).ok_or(MALFORMED)? + 1,
            1 => 8,
            2 => varint(&mut rest)?,
            5 => 4,
            _ => return Err(MALFORMED),
        };
        let value = rest.split_off(..length).ok_or(MALFORMED)?;
        if key >> 3 == wanted {
            visit(value)?;
        }
    }
    Ok(())
}

fn varint(rest: &mut &[u8]) -> Result<usize, Corrupt> {
    prost::decode_length_delimiter(rest).map_err(|_| MALFORMED)
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, Corrupt> {
    require(bytes.len() <= MAX_ENTRY_BYTES, "one of its entries is larger than 1 MiB")?;
    M::decode(bytes).map_err(|_| MALFORMED)
}

fn enter<T>(table: &mut HashMap<u64, T>, id: u64, entry: T) -> Result<(), Corrupt> {
    require(table.insert(id, entry).is_none(), "two of its entries have one ID")?;
    require(table.len() <= MAX_ENTRIES, "it has too many entries")
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Corrupt> {
    condition.then_some(()).ok_or(Corrupt(otherwise))
}

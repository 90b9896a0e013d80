//! One pprof file, from any tool.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{anyhow, ensure};
use cairn_profile::is_c_library;
use cairn_profile::text::{cause, printable, shortened};
use flate2::read::MultiGzDecoder;

use super::kind::Kind;
use super::wire::{self, Function, Location, Mapping, Sample, Value, ValueType};

const MAX_BYTES: u64 = 256 << 20;
/// In each of a profile's tables.
const MAX_ENTRIES: usize = 1 << 22;
const MAX_SAMPLE_TYPES: usize = 64;
/// For the name of a sample type, a unit or a file.
const MAX_WORD_BYTES: usize = 255;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Why bytes are no profile.
#[derive(Clone, Copy, Debug)]
pub struct Corrupt(pub &'static str);

/// What a frame is called.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// By its position among the file's strings.
    Named(u64),
    /// As Cairn spells it: `libfoo.so+0x1a2b`.
    Unnamed(String),
}

#[derive(Default)]
pub struct Source<'a> {
    pub kinds: Vec<Kind>,
    /// The position of the kind that people look at.
    pub default_kind: usize,
    bytes: &'a [u8],
    strings: Vec<&'a [u8]>,
    mappings: HashMap<u64, Mapping>,
    functions: HashMap<u64, Function>,
    /// Still encoded.
    locations: HashMap<u64, &'a [u8]>,
}

/// A file's bytes, without their compression.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let name = path.display();
    let limited = |reader: &mut dyn Read| -> io::Result<_> {
        let mut bytes = Vec::new();
        reader.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let mut bytes = (File::open(path).and_then(|mut file| limited(&mut file)))
        .map_err(|error| anyhow!("cannot read {name}: {}; check the path", cause(&error)))?;
    if bytes.starts_with(&GZIP_MAGIC) && bytes.len() as u64 <= MAX_BYTES {
        bytes = limited(&mut MultiGzDecoder::new(&*bytes)).map_err(|error| {
            anyhow!("cannot unpack {name}: {}; it is damaged, so copy it again", cause(&error))
        })?;
    }
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "cannot read {name}: it holds more than 256 MiB; compare shorter profiles"
    );
    Ok(bytes)
}

impl<'a> Source<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Corrupt> {
        require(!bytes.is_empty(), "it is empty")?;
        let mut source = Self { bytes, ..Self::default() };
        let (mut types, mut default) = (Vec::<ValueType>::new(), 0);
        wire::each_field(bytes, |number, value| match (number, value) {
            (wire::SAMPLE_TYPE, Value::Bytes(entry)) => {
                types.push(wire::decode(entry)?);
                require(types.len() <= MAX_SAMPLE_TYPES, "it has over 64 sample types")
            }
            (wire::MAPPING, Value::Bytes(entry)) => {
                let mapping: Mapping = wire::decode(entry)?;
                enter(&mut source.mappings, mapping.id, mapping)
            }
            (wire::LOCATION, Value::Bytes(entry)) => {
                enter(&mut source.locations, wire::decode::<Location>(entry)?.id, entry)
            }
            (wire::FUNCTION, Value::Bytes(entry)) => {
                let function: Function = wire::decode(entry)?;
                enter(&mut source.functions, function.id, function)
            }
            (wire::STRING, Value::Bytes(text)) => {
                source.strings.push(text);
                require(source.strings.len() <= MAX_ENTRIES, "it has too many strings")
            }
            (wire::DEFAULT_SAMPLE_TYPE, Value::Number(name)) => {
                default = name;
                Ok(())
            }
            _ => Ok(()),
        })?;
        require(!types.is_empty(), "it has no sample types")?;
        for ValueType { name, unit } in types {
            let (name, unit) = (word(source.string(name)?), word(source.string(unit)?));
            source.kinds.push(Kind { name, unit });
        }
        let default = word(source.string(default)?);
        let named =
            source.kinds.iter().rposition(|kind| !default.is_empty() && kind.name == default);
        source.default_kind = named.unwrap_or(source.kinds.len() - 1);
        Ok(source)
    }

    /// Calls `visit` with each sample's locations, leaf first, and its value of one kind.
    pub fn each_sample(
        &self,
        kind: usize,
        mut visit: impl FnMut(&[u64], i64) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        wire::each_field(self.bytes, |number, value| {
            let (wire::SAMPLE, Value::Bytes(entry)) = (number, value) else { return Ok(()) };
            let Sample { location_id, value } = wire::decode(entry)?;
            let value = value.get(kind).filter(|_| value.len() == self.kinds.len());
            visit(&location_id, *value.ok_or(Corrupt("a sample's values do not match its types"))?)
        })
    }

    /// A location's functions, the innermost first. Never none.
    pub fn symbols(&self, location: u64) -> Result<Vec<Symbol>, Corrupt> {
        let entry = self.locations.get(&location).ok_or(Corrupt("a location is missing"))?;
        let location: Location = wire::decode(entry)?;
        let mut symbols = Vec::new();
        for line in location.line.iter().filter(|line| line.function_id != 0) {
            let function = self.functions.get(&line.function_id);
            let Function { name, system_name, .. } =
                *function.ok_or(Corrupt("a function is missing"))?;
            let name = if self.string(name)?.is_empty() { system_name } else { name };
            if !self.string(name)?.is_empty() {
                symbols.push(Symbol::Named(name));
            }
        }
        if symbols.is_empty() {
            symbols.push(Symbol::Unnamed(self.place(&location)?));
        }
        Ok(symbols)
    }

    /// Whether a location is in the kernel or the C library.
    pub fn is_in_system(&self, location: u64) -> Result<bool, Corrupt> {
        let entry = self.locations.get(&location).ok_or(Corrupt("a location is missing"))?;
        let location: Location = wire::decode(entry)?;
        let Some(mapping) = self.mappings.get(&location.mapping_id) else { return Ok(false) };
        let path = self.string(mapping.filename)?;
        let path = String::from_utf8_lossy(&path[path.len().saturating_sub(MAX_WORD_BYTES)..]);
        Ok(path.starts_with("[kernel") || location.address >> 63 == 1 || is_c_library(&path))
    }

    pub fn string(&self, position: u64) -> Result<&'a [u8], Corrupt> {
        let text = usize::try_from(position).ok().and_then(|position| self.strings.get(position));
        text.copied().ok_or(Corrupt("a string is missing"))
    }

    /// An offset in a file is the same in two runs, where an address is not.
    fn place(&self, location: &Location) -> Result<String, Corrupt> {
        let Some(mapping) = self.mappings.get(&location.mapping_id) else {
            return Ok(format!("{:#x}", location.address));
        };
        let path = self.string(mapping.filename)?;
        let ending = &path[path.len().saturating_sub(MAX_WORD_BYTES)..];
        let file = word(ending.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        let offset = location.address.wrapping_sub(mapping.memory_start);
        Ok(format!("{file}+{:#x}", offset.wrapping_add(mapping.file_offset)))
    }
}

fn word(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(2 * MAX_WORD_BYTES)]);
    shortened(&printable(&text), MAX_WORD_BYTES).into_owned()
}

fn enter<T>(table: &mut HashMap<u64, T>, id: u64, entry: T) -> Result<(), Corrupt> {
    require(table.insert(id, entry).is_none(), "two of its entries have one ID")?;
    require(table.len() <= MAX_ENTRIES, "it has too many entries")
}

pub fn require(condition: bool, otherwise: &'static str) -> Result<(), Corrupt> {
    condition.then_some(()).ok_or(Corrupt(otherwise))
}

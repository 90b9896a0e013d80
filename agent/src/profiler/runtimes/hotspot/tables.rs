//! The tables in which HotSpot describes its own types, for debuggers.

use foldhash::HashMap;
use object::ObjectSymbol;
use serde::{Deserialize, Serialize};

use crate::profiler::runtimes::vm::Memory;
use cairn_worker::formats::symbols::Symbols;

const MAX_ENTRIES: u64 = 4096;

/// The variables that say where each table is, how far apart its entries are, and where an entry
/// has each of its parts.
const EXPORTS: [&str; 11] = [
    "Structs",
    "StructEntryArrayStride",
    "StructEntryTypeNameOffset",
    "StructEntryFieldNameOffset",
    "StructEntryIsStaticOffset",
    "StructEntryOffsetOffset",
    "StructEntryAddressOffset",
    "Types",
    "TypeEntryArrayStride",
    "TypeEntryTypeNameOffset",
    "TypeEntrySizeOffset",
];

/// The address of each of [`EXPORTS`], for a file whose code has its offset as its address.
#[derive(Serialize, Deserialize)]
pub struct Exports([u64; EXPORTS.len()]);

impl Exports {
    /// Runs in a parser.
    pub fn find(symbols: &Symbols) -> Option<Self> {
        let code = symbols.elf.layout.code().next()?;
        let bias = code.addresses.start.wrapping_sub(code.offset);
        let mut addresses = [0; EXPORTS.len()];
        for (address, name) in addresses.iter_mut().zip(EXPORTS) {
            *address = symbols.exported(&format!("gHotSpotVM{name}"))?.address().wrapping_sub(bias);
        }
        Some(Self(addresses))
    }
}

/// By `Type::_field`, the offset of a field or the address of a static one. By `Type`, its size.
pub struct Tables(HashMap<String, u64>);

impl Tables {
    pub fn read(exports: &Exports, bias: u64, memory: &mut Memory) -> Option<Self> {
        let mut values = [0; EXPORTS.len()];
        for (value, address) in values.iter_mut().zip(exports.0) {
            *value = memory.get(address, bias)?;
        }
        let [fields, stride, owner, field, is_static, offset, address, types @ ..] = values;
        let [types, type_stride, name, size] = types;
        let entries = |start: u64, stride: u64| {
            (0..MAX_ENTRIES).map(move |index| start.wrapping_add(index.wrapping_mul(stride)))
        };
        let mut table = HashMap::default();
        for entry in entries(fields, (stride != 0).then_some(stride)?) {
            let Some(owner) = memory.pointer(entry, owner) else { break };
            let (owner, field) = (memory.c_string(owner)?, memory.pointer(entry, field)?);
            let value = if memory.get::<u32>(entry, is_static)? == 0 { offset } else { address };
            table
                .insert(format!("{owner}::{}", memory.c_string(field)?), memory.get(entry, value)?);
        }
        for entry in entries(types, (type_stride != 0).then_some(type_stride)?) {
            let Some(name) = memory.pointer(entry, name) else { break };
            table.insert(memory.c_string(name)?, memory.get(entry, size)?);
        }
        (!table.is_empty()).then_some(Self(table))
    }

    /// The first of these that the VM has. They are separated by spaces.
    pub fn get(&self, names: &str) -> Option<u64> {
        names.split(' ').find_map(|name| self.0.get(name)).copied()
    }
}

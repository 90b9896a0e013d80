//! Reads BTF, the kernel's description of its own types.
//!
//! The file has over 100,000 types, of which Cairn needs a few dozen. So one pass notes where each
//! type begins, and a type is decoded only when it is asked for.

use std::ffi::CStr;
use std::fs::File;
use std::io::Read;

use foldhash::HashMap;
use memmap2::MmapOptions;

use super::StartError;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

// The kinds of type that Cairn looks at.
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;

/// Reads the running kernel's types, and lends them to `read`.
pub fn with_types<T>(read: impl FnOnce(&Types) -> Result<T, StartError>) -> Result<T, StartError> {
    let lacking = |cause: &str| StartError::Lacking(format!("BTF ({VMLINUX}: {cause})"));
    let file = File::open(VMLINUX).map_err(|error| lacking(&error.to_string()))?;
    // From Linux 6.16 on it can be mapped, which saves a copy of several megabytes.
    // SAFETY: the kernel's types never change.
    let (mapped, copy) = (unsafe { MmapOptions::new().map_copy_read_only(&file) }, &mut Vec::new());
    if mapped.is_err() {
        (&file).read_to_end(copy).map_err(|error| lacking(&error.to_string()))?;
    }
    let bytes = mapped.as_deref().unwrap_or(copy);
    let types = bytemuck::try_cast_slice(&bytes[..bytes.len() / 4 * 4]).ok();
    let types = types.and_then(|words| Types::index(words, bytes));
    read(&types.ok_or_else(|| lacking("its format is not known"))?)
}

pub struct Types<'a> {
    words: &'a [u32],
    strings: &'a [u8],
    /// Where in `words` each type begins, in the order of their IDs, which start at 1.
    starts: Vec<u32>,
    /// The ID of each struct, enum and typedef, by kind and name.
    ids: HashMap<(u32, &'a [u8]), u32>,
}

struct Type<'a> {
    name: u32,
    kind: u32,
    /// A struct's size, or the ID of the type that a typedef or a pointer refers to.
    size_or_id: u32,
    /// A struct's members, an enum's values or a function's parameters.
    items: &'a [u32],
}

impl<'a> Type<'a> {
    /// Decodes the type at the start of `words`.
    fn decode(words: &'a [u32]) -> Option<Self> {
        let (&[name, info, size_or_id], rest) = words.split_first_chunk()?;
        let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
        // By `BTF_KIND_*`, as the kernel's documentation lists them.
        let length = match kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 1,
            3 => 3,
            ENUM | 13 => 2 * count,
            STRUCT | UNION | 15 | 19 => 3 * count,
            _ => return None,
        };
        Some(Self { name, kind, size_or_id, items: rest.get(..length)? })
    }
}

impl<'a> Types<'a> {
    /// Stops at a kind of type that is newer than this code, since its length is not known.
    fn index(words: &'a [u32], bytes: &'a [u8]) -> Option<Self> {
        let [magic, header, types, length, strings] = words.first_chunk()?.map(|it| it as usize);
        let mut index = Self {
            words: words.get((header + types) / 4..(header + types + length) / 4)?,
            strings: bytes.get(header + strings..).filter(|_| magic as u16 == 0xeb9f)?,
            starts: Vec::new(),
            ids: HashMap::default(),
        };
        let mut start = 0;
        while let Some(found) = Type::decode(&index.words[start..]) {
            index.starts.push(start as u32);
            if matches!(found.kind, STRUCT | ENUM | TYPEDEF) {
                let key = (found.kind, index.string(found.name));
                index.ids.entry(key).or_insert(index.starts.len() as u32);
            }
            start += 3 + found.items.len();
        }
        Some(index)
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        CStr::from_bytes_until_nul(rest).unwrap_or_default().to_bytes()
    }

    fn by_id(&self, id: u32) -> Option<Type<'a>> {
        Type::decode(&self.words[*self.starts.get(id.checked_sub(1)? as usize)? as usize..])
    }

    fn by_name(&self, kind: u32, name: &str) -> Option<Type<'a>> {
        self.by_id(*self.ids.get(&(kind, name.as_bytes()))?)
    }

    pub fn enumerator(&self, enumeration: &str, wanted: &str) -> Option<u32> {
        let mut values = self.by_name(ENUM, enumeration)?.items.as_chunks().0.iter();
        values.find_map(|&[name, value]| (self.string(name) == wanted.as_bytes()).then_some(value))
    }

    /// Whether the kernel knows a helper, such as `bpf_loop`.
    pub fn has_helper(&self, helper: &str) -> bool {
        self.enumerator("bpf_func_id", &helper.replacen("bpf", "BPF_FUNC", 1)).is_some()
    }

    /// How many arguments a tracepoint has.
    pub fn arguments(&self, tracepoint: &str) -> Option<usize> {
        let alias = self.by_name(TYPEDEF, &format!("btf_trace_{tracepoint}"))?;
        let probe = self.by_id(self.by_id(alias.size_or_id)?.size_or_id)?;
        // The first parameter is the probe's own.
        (probe.items.len() / 2).checked_sub(1)
    }

    pub fn size(&self, structure: &str) -> Result<u32, StartError> {
        let size = self.by_name(STRUCT, structure).map(|found| found.size_or_id);
        size.ok_or_else(|| StartError::Lacking(format!("struct {structure}")))
    }

    pub fn offset(&self, structure: &str, field: &str) -> Result<u32, StartError> {
        let offset = self.by_name(STRUCT, structure).and_then(|found| self.find(found, field));
        offset
            .ok_or_else(|| StartError::Lacking(format!("the field {field} of struct {structure}")))
    }

    /// Looks inside anonymous structs and unions too.
    fn find(&self, within: Type, field: &str) -> Option<u32> {
        let members = matches!(within.kind, STRUCT | UNION).then_some(within.items)?;
        members.as_chunks().0.iter().find_map(|&[name, id, bits]| {
            // The top byte is the width of a bit field.
            let offset = (bits & 0xff_ffff) / 8;
            match self.string(name) {
                b"" => Some(offset + self.find(self.by_id(id)?, field)?),
                name => (name == field.as_bytes()).then_some(offset),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings::perf_event_attr;

    use super::*;

    #[test]
    fn the_running_kernels_types_agree_with_its_public_headers() {
        let check = |types: &Types| {
            assert_eq!(types.size("pollfd")? as usize, size_of::<libc::pollfd>());
            // This field is in an anonymous union.
            let config = types.offset("perf_event_attr", "bp_addr")? as usize;
            assert_eq!(config, offset_of!(perf_event_attr, branch_sample_type) - 16);
            assert_eq!(types.enumerator("bpf_func_id", "BPF_FUNC_loop"), Some(181));
            assert_eq!(types.arguments("sched_process_fork"), Some(2));
            assert!(types.offset("task_struct", "no_such_field").is_err());
            Ok(())
        };
        with_types(check).unwrap();
    }
}

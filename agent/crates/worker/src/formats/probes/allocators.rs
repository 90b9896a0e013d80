//! Finds where a file's allocation functions begin, and every instruction by which they return.

use std::collections::{BTreeMap, HashMap, HashSet};

use cairn_ebpf::probe::Role;
use object::elf::{R_AARCH64_IRELATIVE, R_X86_64_IRELATIVE, SHF_ALLOC};
use object::read::elf::SectionHeader as _;
use object::{Endianness, Object, ObjectSymbol, ObjectSymbolTable, SymbolIndex};

use super::code::Code;
use super::instruction::Flow;
use crate::protocol::Site;

/// Those of jemalloc within C and within Rust programs, of tcmalloc and of mimalloc.
const PREFIXES: [&str; 4] = ["je_", "_rjem_", "tc_", "mi_"];

/// The names after such a prefix, or with none, in the C library and in any allocator.
const STANDARD: [(Role, &[&str]); 7] = [
    (Role::Malloc, &["malloc", "valloc", "pvalloc", "mallocx"]),
    (Role::Calloc, &["calloc"]),
    (Role::Realloc, &["realloc", "reallocf", "rallocx"]),
    (Role::ReallocArray, &["reallocarray"]),
    (Role::Memalign, &["memalign", "aligned_alloc"]),
    (Role::PosixMemalign, &["posix_memalign"]),
    (Role::Free, &["free", "cfree", "free_sized", "free_aligned_sized", "dallocx", "sdallocx"]),
];

/// The names that count only after a prefix.
const EXTRA: [(Role, &[&str]); 5] = [
    (Role::Malloc, &["zalloc", "malloc_small", "malloc_aligned", "zalloc_aligned", "new"]),
    (Role::Calloc, &["calloc_aligned", "mallocn"]),
    (Role::Realloc, &["realloc_aligned", "rezalloc"]),
    (Role::Memalign, &["heap_malloc", "heap_zalloc"]),
    (Role::Free, &["free_size", "free_aligned", "free_size_aligned"]),
];

/// These return their first argument, so `calloc` and `realloc` may end with a jump to one.
const COPIERS: [&[u8]; 3] = [b"memset", b"memcpy", b"memmove"];

/// Of one function, with those that it jumps to.
const MAX_INSTRUCTIONS: usize = 1 << 16;

/// How far into a function its entry's probe may lie.
const MAX_PROLOGUE: usize = 12;

/// None for a file such as libstdc++, whose `new` only calls another file's `malloc`.
pub fn sites(code: &Code) -> Vec<Site> {
    let (mut entries, mut copiers, mut has_free) = (BTreeMap::new(), HashSet::new(), false);
    for function in code.functions().filter(|it| !it.is_resolver) {
        let name = str::from_utf8(function.name).unwrap_or_default();
        let of_c = role_in_c(name);
        has_free |= of_c == Some(Role::Free);
        entries.extend(of_c.or_else(|| role_in_cpp(name)).map(|it| (function.addresses.start, it)));
        copiers.extend(COPIERS.contains(&function.name).then_some(function.addresses.start));
    }
    if !has_free {
        return Vec::new();
    }
    let walker = Walker { code, imports: imports(code), copiers, entries: &entries };
    let sites = entries.iter().flat_map(|(&start, &role)| {
        let Body { exits, targets } = walker.walk(start);
        let exits = exits.into_iter().filter(move |_| role != Role::Free);
        exits.chain([(cheapest_entry(code, start, &targets), role)])
    });
    sites.filter_map(|(address, role)| code.site(address, role)).collect()
}

fn role_in_c(name: &str) -> Option<Role> {
    let stem = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
    let mut known = STANDARD.iter().chain(EXTRA.iter().filter(|_| stem.is_some()));
    known.find(|(_, names)| names.contains(&stem.unwrap_or(name))).map(|&(role, _)| role)
}

/// The replaceable forms of `new` and `delete`: with a size, an alignment or `nothrow`.
fn role_in_cpp(name: &str) -> Option<Role> {
    let (role, rest) = match name.split_at_checked(5)? {
        ("_Znwm" | "_Znam", rest) => (Role::Malloc, rest),
        ("_ZdlP" | "_ZdaP", rest) => (Role::Free, rest.strip_prefix('v')?.trim_start_matches('m')),
        _ => return None,
    };
    matches!(rest.trim_start_matches("St11align_val_t"), "" | "RKSt9nothrow_t").then_some(role)
}

/// The first instruction that the kernel emulates, if each call passes it once with its arguments
/// intact. Or else the very first.
fn cheapest_entry(code: &Code, start: u64, targets: &HashSet<u64>) -> u64 {
    for (address, instruction) in code.instructions(start).take(MAX_PROLOGUE) {
        if address != start && targets.contains(&address) {
            break;
        }
        if instruction.is_emulated {
            return address;
        }
        if instruction.flow != Flow::Next || !instruction.keeps_arguments {
            break;
        }
    }
    start
}

/// Where a slot that the dynamic linker fills leads.
#[derive(Clone, Copy)]
enum Import {
    Copier,
    /// To this address in the same file, unless another file overrides the function.
    Own(u64),
}

/// By the slot's address. In a C library, those that are chosen by processor are the copiers.
fn imports(code: &Code) -> HashMap<u64, Import> {
    let (file, endian) = (&code.symbols.file, Endianness::Little);
    let loaded =
        file.elf_section_table().iter().filter(|it| it.sh_flags(endian).contains(SHF_ALLOC));
    let relocations = loaded.filter_map(|it| Some(it.rela(endian, file.data()).ok()??.0)).flatten();
    let chosen = if code.is_x86_64() { R_X86_64_IRELATIVE } else { R_AARCH64_IRELATIVE };
    let import = |kind, index: u32| {
        if kind == chosen {
            return Some(Import::Copier);
        }
        let symbol =
            file.dynamic_symbol_table()?.symbol_by_index(SymbolIndex(index as usize)).ok()?;
        match COPIERS.contains(&symbol.name_bytes().ok()?) {
            true => Some(Import::Copier),
            false => symbol.is_definition().then(|| Import::Own(symbol.address())),
        }
    };
    let with_slot = |it: &object::elf::Rela64<_>| {
        Some((it.r_offset.get(endian), import(it.r_type(endian, false), it.r_sym(endian, false))?))
    };
    relocations.filter_map(with_slot).collect()
}

#[derive(Default)]
struct Body {
    exits: Vec<(u64, Role)>,
    /// Of its jumps.
    targets: HashSet<u64>,
}

struct Walker<'a> {
    code: &'a Code<'a>,
    imports: HashMap<u64, Import>,
    copiers: HashSet<u64>,
    entries: &'a BTreeMap<u64, Role>,
}

impl Walker<'_> {
    /// Follows jumps into other functions too, since those return in this one's place. Where the
    /// unwind rules give a function's end, all of it is read, and so every case of a `switch`.
    fn walk(&self, start: u64) -> Body {
        let (mut body, mut seen, mut unvisited) = (Body::default(), HashSet::new(), vec![start]);
        while let Some(from) = unvisited.pop() {
            if seen.contains(&from) {
                continue;
            }
            let end = self.code.extent(from).map(|extent| extent.end);
            for (address, instruction) in self.code.instructions(from) {
                let is_outside = end.is_some_and(|end| address >= end);
                if is_outside || seen.len() >= MAX_INSTRUCTIONS || !seen.insert(address) {
                    break;
                }
                let import = match instruction.flow {
                    Flow::Jump(target) | Flow::Branch(target) => {
                        body.targets.insert(target);
                        self.destination(target)
                    }
                    Flow::JumpThrough(slot) => self.imports.get(&slot).copied(),
                    _ => None,
                };
                let is_certain = !matches!(instruction.flow, Flow::Branch(_));
                match import {
                    Some(Import::Copier) if is_certain => {
                        body.exits.push((address, Role::ReturnArgument));
                    }
                    // Another of these functions has its own probes.
                    Some(Import::Own(target)) if !self.entries.contains_key(&target) => {
                        unvisited.push(target);
                    }
                    _ => {}
                }
                match instruction.flow {
                    Flow::Next | Flow::Call | Flow::Branch(_) => continue,
                    Flow::Return => body.exits.push((address, Role::Return)),
                    _ => {}
                }
                if end.is_none() {
                    break;
                }
            }
        }
        body
    }

    /// Looks through a stub in the PLT.
    fn destination(&self, target: u64) -> Option<Import> {
        if self.copiers.contains(&target) {
            return Some(Import::Copier);
        }
        let mut stub = self.code.instructions(target).take(2).map(|(_, it)| it);
        match stub.find(|it| it.flow != Flow::Next || !it.keeps_arguments).map(|it| it.flow) {
            Some(Flow::JumpThrough(slot)) => self.imports.get(&slot).copied(),
            _ => Some(Import::Own(target)),
        }
    }
}

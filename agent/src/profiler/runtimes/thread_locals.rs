//! Works out from a file how the sampler finds its thread-local variables. Runs in a parser.

use cairn_ebpf::runtimes::ThreadLocal;
use object::elf;
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget};

use super::symbols::Symbols;

/// The variable at `offset` in the file's block, and the bytes from there to the block's end. Its
/// slot's address is as linked.
pub fn find(symbols: &Symbols, offset: u64) -> Option<(ThreadLocal, u64)> {
    let (file, endian) = (&symbols.file, symbols.file.endian());
    let block = file.elf_program_headers().iter().find(|it| it.p_type(endian) == elf::PT_TLS)?;
    let (bytes, alignment) = (block.p_memsz(endian), block.p_align(endian).max(1));
    // Any relocation of one of the file's own variables leads to its block.
    let in_library = file.dynamic_relocations()?.find_map(|(slot, relocation)| {
        let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
        let (kind, slot) = match r_type {
            elf::R_X86_64_DTPMOD64 | elf::R_AARCH64_TLS_DTPMOD => (block_kind(symbols), slot),
            elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL => (ThreadLocal::STATIC, slot),
            elf::R_X86_64_TLSDESC | elf::R_AARCH64_TLSDESC => {
                (ThreadLocal::STATIC, slot.wrapping_add(8))
            }
            _ => return None,
        };
        let mut variable = relocation.addend().cast_unsigned();
        if let RelocationTarget::Symbol(index) = relocation.target() {
            let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
            variable = variable.wrapping_add((!symbol.is_undefined()).then(|| symbol.address())?);
        }
        Some((kind, slot, if kind == ThreadLocal::STATIC { variable.wrapping_neg() } else { 0 }))
    });
    // A program's block ends at the thread pointer, or on arm64 follows two words there.
    let (kind, slot, to_block) = match in_library {
        Some(found) => found,
        None if cfg!(target_arch = "aarch64") => (ThreadLocal::FIXED, 0, alignment.max(16)),
        None => (ThreadLocal::FIXED, 0, bytes.checked_next_multiple_of(alignment)?.wrapping_neg()),
    };
    let from_base = to_block.wrapping_add(offset).cast_signed().try_into().ok()?;
    Some((ThreadLocal { kind, offset: from_base, slot }, bytes.checked_sub(offset)?))
}

/// Only glibc gives its symbols versions.
fn block_kind(symbols: &Symbols) -> u32 {
    let (names, _) = symbols.section(".dynstr").unwrap_or_default();
    match memchr::memmem::find(names, b"\0GLIBC_2") {
        Some(_) => ThreadLocal::GLIBC_BLOCK,
        None => ThreadLocal::MUSL_BLOCK,
    }
}

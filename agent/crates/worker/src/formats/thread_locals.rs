//! Works out from a file how the sampler finds its thread-local variables.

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
    let in_library =
        file.dynamic_relocations().into_iter().flatten().filter_map(|(slot, relocation)| {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
            let (kind, slot) = match r_type {
                elf::R_X86_64_DTPMOD64 | elf::R_AARCH64_TLS_DTPMOD => (ThreadLocal::BLOCK, slot),
                elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL => (ThreadLocal::STATIC, slot),
                elf::R_X86_64_TLSDESC | elf::R_AARCH64_TLSDESC => {
                    (ThreadLocal::DESCRIPTOR, slot.wrapping_add(8))
                }
                _ => return None,
            };
            let mut variable = relocation.addend().cast_unsigned();
            if let RelocationTarget::Symbol(index) = relocation.target() {
                let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                variable =
                    variable.wrapping_add((!symbol.is_undefined()).then(|| symbol.address())?);
            }
            Some((kind, slot, variable))
        });
    // But only the way in which the variable is really used is sure to have been prepared.
    let in_library = in_library.min_by_key(|&(.., variable)| variable != offset);
    // A program's block ends at the thread pointer, or on arm64 follows two words there.
    let (kind, slot, to_block) = match in_library {
        Some((ThreadLocal::BLOCK, slot, _)) => (ThreadLocal::BLOCK, slot, 0),
        Some((kind, slot, variable)) => (kind, slot, variable.wrapping_neg()),
        None if cfg!(target_arch = "aarch64") => (ThreadLocal::FIXED, 0, alignment.max(16)),
        None => (ThreadLocal::FIXED, 0, bytes.checked_next_multiple_of(alignment)?.wrapping_neg()),
    };
    let from_base = to_block.wrapping_add(offset).cast_signed().try_into().ok()?;
    let is_musl = is_musl(symbols).into();
    Some((ThreadLocal { kind, is_musl, offset: from_base, slot }, bytes.checked_sub(offset)?))
}

/// Only glibc gives its symbols versions.
fn is_musl(symbols: &Symbols) -> bool {
    let (names, _) = symbols.section(".dynstr").unwrap_or_default();
    memchr::memmem::find(names, b"\0GLIBC_2").is_none()
}

//! Names for PLT stubs, from the slot that each one jumps through.

use std::cell::OnceCell;
use std::collections::HashMap;

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    SectionIndex, SymbolIndex,
};

use super::formats::probes::aarch64_slot;
use super::image::{Elf, LinkedAddress};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// `jmp *disp32(%rip)`
const JUMP: [u8; 2] = [0xff, 0x25];
const JUMP_BYTES: usize = 6;

#[derive(Default)]
pub struct Plt {
    sections: OnceCell<Vec<(&'static str, SectionIndex)>>,
    symbols_by_slot: OnceCell<HashMap<u64, SymbolIndex>>,
}

impl Plt {
    /// The function that the stub at `at` leads to.
    pub fn target<'data>(&self, elf: &Elf<'data>, at: LinkedAddress) -> Option<&'data [u8]> {
        let sections = self.sections.get_or_init(|| {
            let find = |name| Some((name, elf.section_by_name(name)?.index()));
            [".plt", ".plt.sec", ".plt.got"].into_iter().filter_map(find).collect()
        });
        let slot = sections.iter().find_map(|&section| slot(elf, section, at))?;
        let index = *self.symbols_by_slot.get_or_init(|| slots(elf)).get(&slot)?;
        let symbol = elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
        symbol.name_bytes().ok().filter(|name| !name.is_empty())
    }
}

fn slot(elf: &Elf, (name, index): (&str, SectionIndex), at: LinkedAddress) -> Option<u64> {
    let section = elf.section_by_index(index).ok()?;
    let code = section.data().ok()?;
    let within = usize::try_from(at.0.checked_sub(section.address())?).ok()?;
    match elf.architecture() {
        Architecture::Aarch64 => aarch64_slot(code, section.address(), within),
        _ => x86_64_slot(name, code, section.address(), within),
    }
}

fn x86_64_slot(name: &str, code: &[u8], address: u64, within: usize) -> Option<u64> {
    let is_short = name == ".plt.got" && !code.starts_with(&ENDBR64);
    let stub_bytes = if is_short { 8 } else { 16 };
    let stub = code.chunks(stub_bytes).nth(within / stub_bytes)?;
    let jump = stub.windows(JUMP_BYTES).position(|w| w.starts_with(&JUMP))?;
    let displacement = i32::from_le_bytes(*stub[jump + JUMP.len()..].first_chunk()?);
    let next = within - within % stub_bytes + jump + JUMP_BYTES;
    let next = address.checked_add(next as u64)?;
    next.checked_add_signed(displacement.into())
}

fn slots(elf: &Elf) -> HashMap<u64, SymbolIndex> {
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    relocations
        .filter_map(|(slot, relocation)| match relocation.target() {
            RelocationTarget::Symbol(index) => Some((slot, index)),
            _ => None,
        })
        .collect()
}

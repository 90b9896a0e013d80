//! Reads the notes in which `sys/sdt.h` declares a program's static probes.

use std::collections::BTreeSet;

use cairn_ebpf::probe::Role;
use object::read::elf::SectionHeader as _;
use object::{Endianness, Object};

use super::code::Code;
use super::nearest::suggest;
use crate::protocol::Site;

/// A probe's note has three addresses, then its provider, its name and its arguments.
struct Note<'a> {
    address: u64,
    /// Where `.stapsdt.base` was when the note was written. A prelinker moves all but the notes.
    base: u64,
    /// A counter that the program checks before it works out the arguments, or zero.
    semaphore: u64,
    provider: &'a str,
    name: &'a str,
}

pub fn sites(code: &Code, provider: &str, name: &str) -> Result<Vec<Site>, String> {
    let (notes, elf) = (notes(code).unwrap_or_default(), &code.symbols.elf);
    // DTrace writes a hyphen for two underscores.
    let plain = name.replace('-', "__");
    let wanted =
        notes.iter().filter(|it| it.provider == provider && [name, &plain].contains(&it.name));
    let base = elf.section_addresses(".stapsdt.base").map(|section| section.start);
    let site = |note: &Note| {
        let moved = |at: u64| at.wrapping_add(base.map_or(0, |it| it.wrapping_sub(note.base)));
        let semaphore = match note.semaphore {
            0 => None,
            address => Some(elf.layout.offset_of(moved(address))?),
        };
        Some(Site { semaphore, ..code.site(moved(note.address), Role::Hit)? })
    };
    let sites =
        Option::<Vec<_>>::from_iter(wanted.map(site)).ok_or("its USDT notes are damaged")?;
    if notes.is_empty() {
        return Err("it has no USDT probes".to_owned());
    }
    if sites.is_empty() {
        let all =
            BTreeSet::from_iter(notes.iter().map(|it| format!("{}:{}", it.provider, it.name)));
        let wanted = format!("{provider}:{name}");
        let others = suggest(&wanted, all.into_iter());
        return Err(format!("it has no USDT probe {wanted}{others}; `readelf -n` lists them all"));
    }
    Ok(sites)
}

fn notes<'a>(code: &Code<'a>) -> Option<Vec<Note<'a>>> {
    let (file, endian) = (&code.symbols.file, Endianness::Little);
    let section = file.section_by_name(".note.stapsdt")?;
    let notes = section.elf_section_header().notes(endian, file.data()).ok()??;
    let notes = notes.map_while(Result::ok).filter(|note| note.name() == b"stapsdt");
    let decode = |body: &'a [u8]| {
        let (addresses, texts) = body.split_at_checked(24)?;
        let [address, base, semaphore] = bytemuck::pod_read_unaligned::<[u64; 3]>(addresses);
        let mut texts = texts.split(|&byte| byte == 0).map(|text| str::from_utf8(text).ok());
        Some(Note { address, base, semaphore, provider: texts.next()??, name: texts.next()?? })
    };
    Some(notes.filter_map(|note| decode(note.desc())).collect())
}

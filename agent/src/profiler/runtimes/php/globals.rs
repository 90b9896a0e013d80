//! Finds the way to the interpreter's globals, which lead to the running frame. Runs in a parser.

use bytemuck::Zeroable;
use cairn_ebpf::runtimes::php::{Global, Layout, Php};
use cairn_worker::formats::symbols::Symbols;
use cairn_worker::formats::thread_locals;
use object::{Object, ObjectSymbol, RelocationFlags, RelocationTarget, elf};

/// The most thread-local words that the sampler tries.
pub const MAX_CANDIDATES: u64 = 1024;

/// Its addresses are as linked.
pub fn find(symbols: &Symbols, layout: Layout) -> Option<Php> {
    let bare = Php { layout, ..Php::zeroed() };
    if let Some(globals) = global(symbols, "executor_globals") {
        return Some(Php { globals, ..bare });
    }
    let known = symbols.any("_tsrm_ls_cache").map(|it| it.address());
    let known = known.or_else(|| only_static_thread_local(symbols));
    let (storage, bytes) = thread_locals::find(symbols, known.unwrap_or(0))?;
    let candidates = if known.is_some() { 1 } else { bytes / 8 };
    (1..=MAX_CANDIDATES).contains(&candidates).then_some(Php {
        globals: global(symbols, "executor_globals_offset")?,
        globals_id: global(symbols, "executor_globals_id")?,
        storage,
        candidates,
        ..bare
    })
}

fn global(symbols: &Symbols, name: &str) -> Option<Global> {
    let symbol = symbols.exported(name)?;
    let mut relocations = symbols.file.dynamic_relocations().into_iter().flatten();
    let slot = relocations.find(|(_, relocation)| {
        relocation.target() == RelocationTarget::Symbol(symbol.index())
            && matches!(
                relocation.flags(),
                RelocationFlags::Elf { r_type: elf::R_X86_64_GLOB_DAT | elf::R_AARCH64_GLOB_DAT }
            )
    });
    Some(match slot {
        Some((place, _)) => Global { place, is_indirect: 1 },
        None => Global { place: symbol.address(), is_indirect: 0 },
    })
}

/// For speed, PHP's library reaches the pointer to its storage at a fixed distance from the thread
/// pointer, and no other variable. So even in a stripped file a relocation says where that one is.
fn only_static_thread_local(symbols: &Symbols) -> Option<u64> {
    let mut found = symbols.file.dynamic_relocations()?.filter(|(_, relocation)| {
        relocation.target() == RelocationTarget::Absolute
            && matches!(
                relocation.flags(),
                RelocationFlags::Elf { r_type: elf::R_X86_64_TPOFF64 | elf::R_AARCH64_TLS_TPREL }
            )
    });
    let (_, relocation) = found.next()?;
    found.next().is_none().then_some(relocation.addend().cast_unsigned())
}

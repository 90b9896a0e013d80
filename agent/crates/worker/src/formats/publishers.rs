//! Finds the variables in which a file's code publishes what each thread is working on.

use bytemuck::Zeroable;
use cairn_ebpf::context::{GoLayout, Publishers};
use cairn_ebpf::runtimes::ThreadLocal;
use iced_x86::{Code, Decoder, Register};
use object::{Architecture, Object, ObjectSymbol, SymbolKind};

use super::go::GoTable;
use super::symbols::Symbols;
use super::thread_locals;
use crate::protocol::Published;

const GO_BUILD_INFO: &[u8] = b"\xff Go buildinf:";

/// `None` if it has none.
pub fn find(file: &[u8]) -> Option<Published> {
    let symbols = Symbols::parse(file).filter(|it| it.file.is_64())?;
    let variable = |name| {
        let symbol = symbols.exported(name).filter(|it| it.kind() == SymbolKind::Tls);
        let found = symbol.and_then(|symbol| thread_locals::find(&symbols, symbol.address()));
        found.map_or_else(ThreadLocal::zeroed, |(variable, _)| variable)
    };
    let parca_version = symbols.exported("custom_labels_abi_version");
    let has_parca =
        parca_version.is_some_and(|it| symbols.contents(&it).starts_with(&[1, 0, 0, 0]));
    let (go, goroutine) = go(&symbols).unwrap_or_else(Zeroable::zeroed);
    let publishers = Publishers {
        open_telemetry: variable("otel_thread_ctx_v1"),
        elastic: variable("elastic_apm_profiling_correlation_tls_v1"),
        parca: if has_parca { variable("custom_labels_current_set") } else { Zeroable::zeroed() },
        goroutine,
        go,
        ..Zeroable::zeroed()
    };
    let code = symbols.elf.layout.segments().find(|segment| segment.executable)?;
    let storage = symbols.exported("elastic_apm_profiling_correlation_process_storage_v1");
    (publishers != Zeroable::zeroed()).then_some(Published {
        publishers: bytemuck::cast(publishers),
        elastic_process: storage.map(|symbol| symbol.address()),
        code: (symbols.elf.layout.offset_of(code.addresses.start)?, code.addresses.start),
    })
}

/// `None` also for a release whose layout is not known.
fn go(symbols: &Symbols) -> Option<(GoLayout, ThreadLocal)> {
    let (info, _) = symbols.section(".go.buildinfo")?;
    // The version follows a header of 32 bytes, and its own length.
    let version = info.strip_prefix(GO_BUILD_INFO).and(info.get(33..))?.strip_prefix(b"go1.")?;
    let minor: u8 = str::from_utf8(version.get(..2)?).ok()?.parse().ok()?;
    let labels = match minor {
        18..=20 => 360,
        21 | 22 | 25 => 344,
        23 | 24 | 26 | 27 => 352,
        _ => return None,
    };
    let current = if minor < 25 { 192 } else { 184 };
    let goroutine = match symbols.file.architecture() {
        Architecture::X86_64 => goroutine_variable(symbols)?,
        _ => ThreadLocal::zeroed(),
    };
    Some((GoLayout { labels, current, is_map: (minor < 24).into() }, goroutine))
}

/// The linker decides where `g` is, and a stripped program has no symbol for it. But the runtime's
/// `stackcheck` begins by loading it, in one of three ways.
fn goroutine_variable(symbols: &Symbols) -> Option<ThreadLocal> {
    let (elf, table) = (&symbols.elf, GoTable::find(&symbols.elf)?);
    let mut functions = table.functions(elf.data, 0..u64::MAX);
    let start = functions.find(|it| it.name() == Some(b"runtime.stackcheck"))?.addresses.start;
    let first = Decoder::with_ip(64, elf.layout.bytes_from(elf.data, start), start, 0).decode();
    let fixed = |offset| ThreadLocal { kind: ThreadLocal::FIXED, offset, ..Zeroable::zeroed() };
    match first.code() {
        Code::Mov_rm64_imm32 => Some(fixed(first.immediate32to64() as i32)),
        Code::Mov_r64_rm64 if first.segment_prefix() == Register::FS => {
            Some(fixed(first.memory_displacement64() as i32))
        }
        Code::Mov_r64_rm64 if first.is_ip_rel_memory_operand() => {
            let slot = first.ip_rel_memory_address();
            Some(ThreadLocal { kind: ThreadLocal::STATIC, slot, ..Zeroable::zeroed() })
        }
        _ => None,
    }
}

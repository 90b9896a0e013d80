//! Where one build of the emulator keeps what Cairn reads.
//!
//! It installs no headers for these structures, and they change with most releases. So each field is
//! found in the running emulator, by what it must hold.

use std::ops::RangeInclusive;

use cairn_ebpf::runtimes::beam::Emulator;
use object::ObjectSymbol;
use serde::{Deserialize, Serialize};

use crate::profiler::runtimes::loops::callees;
use crate::profiler::runtimes::vm::Memory;
use cairn_worker::formats::symbols::Symbols;

const RELEASES: RangeInclusive<u8> = 25..=28;
const MAX_SCHEDULERS: u32 = 1024;

/// Each address is from that of the file's code, less its offset.
#[derive(Serialize, Deserialize)]
pub struct Build {
    pub release: u8,
    pub atoms: u64,
    /// The lists of modules have no symbol in a stripped file. They are at one of these.
    module_lists: Vec<u64>,
    active_list: u64,
    exit: u64,
    schedulers: u64,
    scheduler_count: u64,
    run_queues: u64,
}

impl Build {
    /// Runs in a parser. The error is the name of a build that cannot be read.
    pub fn detect(symbols: &Symbols) -> Option<Result<Self, String>> {
        let contents = |name| Some(symbols.contents(&symbols.exported(name)?));
        let release: u8 =
            str::from_utf8(contents("etp_otp_release")?.get(..2)?).ok()?.parse().ok()?;
        let refusal = |build| format!("Erlang/OTP {release}{build}");
        Some(if !RELEASES.contains(&release) {
            Err(refusal(""))
        } else if contents("etp_beamasm").and_then(<[u8]>::first) != Some(&1) {
            Err(refusal(" without its JIT"))
        } else {
            Self::new(symbols, release).ok_or_else(|| refusal(" in an unknown build"))
        })
    }

    fn new(symbols: &Symbols, release: u8) -> Option<Self> {
        let (elf, segment) = (&symbols.elf, symbols.elf.layout.code().next()?);
        let moved = |address: u64| {
            address.wrapping_add(segment.offset).wrapping_sub(segment.addresses.start)
        };
        let address = |name| Some(moved(symbols.exported(name)?.address()));
        let code = |start| {
            let bytes = elf.layout.bytes_from(elf.data, start);
            &bytes[..bytes.len().min(64)]
        };
        // This function begins by searching the lists, or by calling one that does.
        let search = symbols.exported("erts_lookup_function_info")?.address();
        let functions = [search].into_iter().chain(callees(code(search), search));
        let loaded = functions.flat_map(|start| loaded_addresses(code(start), start));
        Some(Self {
            release,
            atoms: address("erts_atom_table")?,
            module_lists: loaded.map(moved).take(8).collect(),
            active_list: address("the_active_code_index")?,
            exit: address("beam_normal_exit")?,
            schedulers: address("erts_aligned_scheduler_data")?,
            scheduler_count: address("erts_no_schedulers")?,
            run_queues: address("erts_aligned_run_queues")?,
        })
    }

    /// `None` until the emulator has started.
    pub fn emulator(&self, bias: u64, memory: &mut Memory) -> Option<Emulator> {
        let mut emulator = Emulator {
            active_list: bias.wrapping_add(self.active_list),
            exit: memory.pointer(bias, self.exit)?,
            schedulers: memory.pointer(bias, self.schedulers)?,
            scheduler_count: memory.get::<u32>(bias, self.scheduler_count)?.min(MAX_SCHEDULERS),
            ..bytemuck::Zeroable::zeroed()
        };
        let queue = memory.pointer(bias, self.run_queues)?;
        (emulator.scheduler_process, emulator.scheduler_bytes) =
            scheduler_fields(memory, &emulator, queue)?;
        self.module_lists.iter().find_map(|&lists| {
            emulator.module_lists = bias.wrapping_add(lists);
            let (pairs, _) = emulator.modules(memory);
            let module = memory.get(pairs, 0_u64)?;
            Some(Emulator { module_functions: functions_field(memory, module)?, ..emulator })
        })
    }
}

/// What each `adrp` loads, with the next `add` to that register.
#[cfg(target_arch = "aarch64")]
fn loaded_addresses(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let mut pages = [None; 32];
    let words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    words.zip((0_u64..).step_by(4)).filter_map(move |(word, at)| {
        if word & 0x9f00_0000 == 0x9000_0000 {
            let distance =
                i64::from(word.cast_signed() << 8 >> 13 << 2) | i64::from(word >> 29 & 3);
            let page = address.wrapping_add(at) & !0xfff;
            pages[word as usize % 32] = Some(page.wrapping_add_signed(distance << 12));
        }
        let is_add = word >> 22 == 0x244;
        let page = pages[(word >> 5) as usize % 32].take_if(|_| is_add)?;
        Some(page | u64::from(word >> 10 & 0xfff))
    })
}

/// What each `lea n(%rip)` loads.
#[cfg(target_arch = "x86_64")]
fn loaded_addresses(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    code.windows(7).zip(7_u64..).filter_map(move |(bytes, end)| match *bytes {
        [0x48 | 0x4c, 0x8d, operand, a, b, c, d] if operand & 0xc7 == 5 => Some(
            address.wrapping_add(end).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        ),
        _ => None,
    })
}

/// A module's header begins with the number of its functions. It ends with their addresses, and that
/// of their end, which rise and lie behind it.
fn functions_field(memory: &mut Memory, [start, end]: [u64; 2]) -> Option<u16> {
    let count = memory.get::<u64>(start, 0_u64).filter(|count| (1..1 << 16).contains(count))?;
    (10..32).map(|word| 8 * word).find(|&field| {
        let (offsets, mut before) = (
            (0..=count).map(|index| u64::from(field) + 8 * index),
            start.saturating_add(u64::from(field) + 8 * count),
        );
        offsets.into_iter().all(|offset| {
            let address = memory.get::<u64>(start, offset).unwrap_or(0);
            std::mem::replace(&mut before, address) < address && address <= end
        })
    })
}

/// Where a scheduler has its process, and its size. Shortly before its run queue it has a pointer, its
/// process, a type of zero, its number from one, and another zero.
fn scheduler_fields(memory: &mut Memory, emulator: &Emulator, queue: u64) -> Option<(u16, u32)> {
    let first = emulator.schedulers;
    let to_queue =
        (0..512).map(|word| 8 * word).find(|&at: &u16| memory.get(first, at) == Some(queue))?;
    let mut has_number = |at: u32, wanted: u64| {
        memory.get(first, at).is_some_and(|[pointer, _, kind, number, zero]: [u64; 5]| {
            pointer >= 4096 && (kind as u32, number, zero) == (0, wanted, 0)
        })
    };
    let mut before_queue = (5..16).filter_map(|back| to_queue.checked_sub(8 * back));
    let start = before_queue.find(|&at| has_number(at.into(), 1))?;
    let mut sizes = (1..2048).map(|lines| 64 * lines);
    let bytes = sizes
        .find(|bytes| emulator.scheduler_count == 1 || has_number(u32::from(start) + bytes, 2))?;
    Some((start + 8, bytes))
}

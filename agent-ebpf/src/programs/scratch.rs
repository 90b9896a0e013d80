//! A sample in the making.

use core::hint::black_box;
use core::intrinsics::{AtomicOrdering, atomic_cxchg};

use cairn_ebpf::probe::SPARE_SCRATCHES;
use cairn_ebpf::runtimes::InterpretedFrame;
use cairn_ebpf::sampling::{
    COLD_STACK_BYTES, ColdHeader, MAX_FRAMES, MAX_RECORD_FRAMES, SampleHeader, mix,
};
use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::{PackedRule, Truncation};

use crate::arch::SavedRegisters;
use crate::cold::StackCopy;
use crate::context::Context;
use crate::helpers::{cpu, shared, thread_key};
use crate::interpreter::Interpreter;
use crate::maps::{SCRATCH, setup};
use crate::rules::RuleCache;
use crate::runtimes::Walks;
use crate::scout::Scout;
use crate::stack::Window;
use crate::vm::Vm;

/// Records are sent straight from `header` and `words`.
///
/// Loops keep their state here and not in variables: the verifier does not follow the values in a
/// map, so to it every turn looks the same.
#[repr(C)]
pub struct Scratch {
    /// Not zero while a sample is being taken. One that interrupts it must not touch this, nor the rings.
    pub busy: u64,
    /// A `Start`.
    pub start: u64,
    pub saved: SavedRegisters,
    pub window: Window,
    pub finished: u64,
    /// The address of the frame that the walk has just left.
    pub callee: u64,
    pub trampoline: PackedRule,
    pub copy: StackCopy,
    pub header: ColdHeader,
    pub words: [u64; Self::WORDS],
    pub rules: RuleCache,
    pub runtimes: Walks,
    pub interpreter: Interpreter,
    pub vm: Vm,
    pub scout: Scout,
    pub context: Context,
    /// All that a sample may use while `busy` is set: enough to tell whether it is to be counted.
    pub interrupting: SampleHeader,
}

impl Scratch {
    pub const WORDS: usize = MAX_RECORD_FRAMES + (COLD_STACK_BYTES + PAGE_BYTES as usize) / 8;

    /// The words in use, of which a fault's mapping takes a few.
    #[inline(always)]
    pub fn frames(&self) -> usize {
        let sample = &self.header.sample;
        let frames = usize::from(sample.kernel_frames) + usize::from(sample.user_frames);
        black_box(
            usize::from(sample.fault_mapping_words) + sample.interpreted_frames as usize + frames,
        )
    }

    /// A register by its DWARF number, if the walk is still at the interrupted frame. Else zero.
    #[inline(always)]
    pub fn register(&self, number: usize) -> u64 {
        let [ip, ..] = self.header.registers.position();
        let is_interrupted = !self.header.registers.has_called() && ip == self.saved.ip;
        if is_interrupted { self.saved.general(number) } else { 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, address: u64) -> Result<(), Truncation> {
        let frames = self.frames();
        let limit = MAX_FRAMES + self.header.sample.interpreted_frames as usize;
        if frames >= black_box(limit) || frames >= MAX_RECORD_FRAMES {
            return Err(Truncation::Depth);
        }
        self.words[frames] = address;
        self.header.sample.user_frames += 1;
        self.mix(address);
        Ok(())
    }

    /// These come before any native frame.
    #[inline(always)]
    pub fn push_interpreted(&mut self, frame: InterpretedFrame) {
        let frames = self.frames();
        if frames < MAX_RECORD_FRAMES {
            self.words[frames] = frame.0;
            self.header.sample.interpreted_frames += 1;
            self.mix(frame.0);
        }
    }

    #[inline(always)]
    pub fn truncate(&mut self, reason: Truncation) {
        self.header.sample.truncation = reason as u8;
        self.mix(reason as u64);
    }

    /// Adds a word to the key's hash.
    #[inline(always)]
    pub fn mix(&mut self, word: u64) {
        let hash = &mut self.header.sample.key.stack;
        *hash = mix(*hash, word);
    }
}

/// Reserves a scratch for the current thread's sample, until its `busy` is cleared.
///
/// That is the CPU's own, unless a probe's program was preempted while it had that. Then threads
/// whose IDs differ by a multiple of [`SPARE_SCRATCHES`] share a spare one.
#[inline(always)]
pub fn claim(of_cpu: *mut Scratch) -> Option<&'static mut Scratch> {
    let (mut scratch, mut index) = (of_cpu, cpu());
    if setup!(probes.first_spare) == 0 {
        if shared!(scratch.busy).get() != 0 {
            return None;
        }
        shared!(scratch.busy).set(1);
    } else {
        let holder = try_claim(scratch);
        if holder == thread_key().into() {
            return None;
        }
        if holder != 0 {
            index = spare();
            scratch = SCRATCH.get_ptr_mut(index).filter(|&it| try_claim(it) == 0)?;
        }
    }
    black_box(());
    // SAFETY: `busy` keeps every other program away from it.
    let scratch = unsafe { &mut *scratch };
    scratch.header.scratch = index;
    Some(scratch)
}

/// Returns the thread that has it already, or zero.
#[inline(always)]
fn try_claim(scratch: *mut Scratch) -> u64 {
    const ORDER: AtomicOrdering = AtomicOrdering::SeqCst;
    // SAFETY: the pointer comes from a map lookup.
    unsafe { atomic_cxchg::<_, ORDER, ORDER>(&raw mut (*scratch).busy, 0, thread_key().into()).0 }
}

#[inline(always)]
fn spare() -> u32 {
    setup!(probes.first_spare).wrapping_add(thread_key() % SPARE_SCRATCHES)
}

/// For a function that is verified by itself, and so can take no pointer.
#[inline(always)]
pub fn own_scratch() -> Option<&'static mut Scratch> {
    let mut scratch = SCRATCH.get_ptr_mut(cpu())?;
    if setup!(probes.first_spare) != 0 && shared!(scratch.busy).get() != thread_key().into() {
        scratch = SCRATCH.get_ptr_mut(spare())?;
    }
    // SAFETY: such a function is called only while a sample holds that scratch, and its caller uses
    // no reference into it across the call.
    Some(unsafe { &mut *scratch })
}

/// Calls a function that takes the scratch and returns a `bool`, from the body of a loop.
///
/// The verifier of Linux 5.10 would check it again for each turn. So there it becomes a function that
/// is verified by itself.
macro_rules! call_in_loop {
    ($function:ident($scratch:expr)) => {{
        #[cfg(feature = "linux-5-10")]
        let outcome = {
            #[unsafe(export_name = stringify!($function))]
            #[inline(never)]
            extern "C" fn by_itself() -> u32 {
                $crate::scratch::own_scratch().is_some_and($function).into()
            }
            // That function writes to the scratch behind the compiler's back.
            core::hint::black_box(&mut *$scratch);
            by_itself() == 1
        };
        #[cfg(not(feature = "linux-5-10"))]
        let outcome = $function($scratch);
        outcome
    }};
}

pub(crate) use call_in_loop;

//! A sample in the making.

use core::hint::black_box;

use cairn_ebpf::runtimes::InterpretedFrame;
use cairn_ebpf::sampling::{COLD_STACK_BYTES, ColdHeader, MAX_FRAMES, SampleHeader, mix};
use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::{PackedRule, Truncation};

use crate::arch::SavedRegisters;
use crate::cold::StackCopy;
use crate::context::Context;
use crate::helpers::cpu;
use crate::interpreter::Interpreter;
use crate::maps::SCRATCH;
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
    /// 1 while a sample is being taken. One that interrupts it must not touch this, nor the rings.
    pub busy: u64,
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
    pub const WORDS: usize = MAX_FRAMES + (COLD_STACK_BYTES + PAGE_BYTES as usize) / 8;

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
        if frames >= MAX_FRAMES {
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
        if frames < MAX_FRAMES {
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

/// For a function that is verified by itself, and so can take no pointer.
#[inline(always)]
pub fn own_scratch() -> Option<&'static mut Scratch> {
    // SAFETY: such a function is called only while a sample holds this CPU's scratch, and its caller
    // uses no reference into it across the call.
    SCRATCH.get_ptr_mut(cpu()).map(|scratch| unsafe { &mut *scratch })
}

//! A VM's frames, which lie on the machine's stack among the native ones.

use core::hint::black_box;

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use cairn_ebpf::runtimes::{
    CodeId, CodeKind, DESCRIPTION_MARK, DescriptionHeader, VmDescription, VmEntry, VmFrame,
};
use cairn_ebpf::sampling::{SLICE_NANOSECONDS, mix};
use cairn_ebpf::tracking::Span;
use cairn_ebpf::unwind::{HotRange, Rule, Truncation, step};

use crate::helpers::copy_words;
use crate::maps::{VMS, setup};
use crate::rules::any_hot_range;
use crate::runtimes;
use crate::scratch::{Scratch, own_scratch};

/// Whether a step has moved the registers to the caller. Either way it has set [`Vm::frame`].
pub type Outcome = Result<(), Truncation>;

/// Descriptions are sent straight from `header` and `description`.
#[repr(C)]
pub struct Vm {
    /// 1 if the process has a VM. The rest means nothing otherwise.
    pub is_present: u64,
    pub entry: VmEntry,
    /// What the last step has made of its frame.
    pub frame: VmFrame,
    /// How many of the frames so far hold, should a later step show that the walk has gone astray:
    /// up to the first of the VM's since the last native one. Zero after a native one.
    pub certain: u64,
    /// 1 while the walk scouts, and so makes do with ranges that may be out of date.
    pub is_scouting: u64,
    /// The last range that was found for each [`CodeKind`].
    ranges: [Span; 3],
    header: DescriptionHeader,
    pub description: VmDescription,
}

/// Looks up the current process's VM.
#[inline(always)]
pub fn begin(scratch: &mut Scratch) {
    scratch.vm.is_present = 0;
    if setup!(runtimes) & runtimes::VMS != 0 {
        find_vm();
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_vm() -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let sample = &scratch.header.sample;
    // SAFETY: the value is copied at once.
    let Some(entry) = (unsafe { VMS.get(&sample.key.pid) }) else { return 0 };
    let vm = &mut scratch.vm;
    copy_words(&mut vm.entry, entry);
    (vm.is_present, vm.certain, vm.is_scouting) = (1, 0, 0);
    vm.ranges.iter_mut().for_each(|range| range.end = 0);
    (vm.header.mark, vm.header.runtime) = (DESCRIPTION_MARK, vm.entry.runtime);
    (vm.header.round, vm.description.pid) = (sample.round, sample.key.pid.into());
    scratch.runtimes.begin_vms();
    1
}

#[inline(always)]
pub fn is_present(scratch: &Scratch) -> bool {
    setup!(runtimes) & runtimes::VMS != 0 && scratch.vm.is_present != 0
}

#[inline(always)]
pub fn kind_of(scratch: &Scratch, address: u64) -> CodeKind {
    let entry = &scratch.vm.entry;
    if !is_present(scratch) {
        CodeKind::Native
    } else if entry.code.start <= address && address < entry.code.end {
        CodeKind::Generated
    } else if entry.code.end != 0 {
        CodeKind::Native
    } else {
        as_kind(kind_by_mapping(address))
    }
}

#[inline(always)]
fn as_kind(number: u32) -> CodeKind {
    match number {
        1 => CodeKind::Generated,
        2 => CodeKind::Builtin,
        _ => CodeKind::Native,
    }
}

/// Builtins are found by their offset, since a VM may map them once more for each of its threads.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn kind_by_mapping(address: u64) -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let (vm, key) = (&mut scratch.vm, &scratch.header.sample.key);
    if let Some(kind) = vm.ranges.iter().position(|it| it.start <= address && address < it.end) {
        return kind as u32;
    }
    let range = any_hot_range(key.pid, key.generation, address)
        .and_then(|(range, is_current)| (is_current || vm.is_scouting != 0).then_some(range));
    // The walk goes cold at such an address. For a scout it is worth a try.
    let Some(range) = range else { return vm.is_scouting as u32 };
    let Span { mut start, mut end } = Span { start: range.start, end: range.end };
    let mut kind = CodeKind::Native;
    if range.file == HotRange::NO_FILE {
        kind = CodeKind::Generated;
    } else if range.file == vm.entry.file {
        let (offset, builtins) = (range.file_offset(address), vm.entry.builtins);
        let at = |wanted: u64| address.wrapping_add(wanted).saturating_sub(offset);
        if offset < builtins.start {
            end = end.min(at(builtins.start));
        } else if offset < builtins.end {
            (start, end) = (start.max(at(builtins.start)), end.min(at(builtins.end)));
            kind = CodeKind::Builtin;
        } else {
            start = start.max(at(builtins.end));
        }
    }
    vm.ranges[black_box(kind as usize).min(2)] = Span { start, end };
    kind as u32
}

/// Takes the VM's step from the scratch's registers, which are in code of this kind.
#[inline(always)]
pub fn leave_frame(kind: CodeKind) -> Outcome {
    match step_in_vm(kind as u32) {
        0 => Ok(()),
        code if code == Truncation::VirtualThread as u32 => Err(Truncation::VirtualThread),
        code if code == Truncation::NoRules as u32 => Err(Truncation::NoRules),
        _ => Err(Truncation::VmFrame),
    }
}

/// Returns a `Truncation`, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn step_in_vm(kind: u32) -> u32 {
    let Some(scratch) = own_scratch() else { return Truncation::VmFrame as u32 };
    scratch.vm.frame = VmFrame::HIDDEN;
    runtimes::step_in_vm(scratch, as_kind(kind)).err().map_or(0, |reason| reason as u32)
}

/// Adds the VM's frame at the scratch's registers to the stack, and moves on to its caller.
#[inline(always)]
pub fn add_frame(scratch: &mut Scratch, kind: CodeKind) -> Outcome {
    scratch.callee = scratch.header.registers.instruction();
    let outcome = leave_frame(kind);
    // The step has written to the scratch behind the compiler's back.
    let scratch = black_box(scratch);
    let frame = scratch.vm.frame;
    if frame.has_address() {
        if kind == CodeKind::Generated {
            scratch.mix(scratch.header.sample.time / SLICE_NANOSECONDS);
        }
        scratch.push(scratch.callee)?;
    }
    if frame.code() != CodeId::NONE {
        scratch.push(frame.0)?;
    }
    if scratch.vm.certain == 0 {
        scratch.vm.certain = u64::from(scratch.header.sample.user_frames) + 1;
    }
    if outcome == Err(Truncation::VmFrame) {
        scratch.header.sample.user_frames = scratch.vm.certain.wrapping_sub(1) as u16;
    }
    outcome
}

#[inline(never)]
pub fn follow_frame_pointer(scratch: &mut Scratch) -> Outcome {
    let rule = Rule::FramePointer.pack();
    step(&rule, &mut scratch.header.registers, |address| scratch.window.read(address)).map(drop)
}

/// Sends the description that the step has written, unless it has been sent in this round.
#[inline(never)]
pub fn describe(scratch: &mut Scratch) -> CodeId {
    let vm = &mut scratch.vm;
    let hash = vm.description.words.into_iter().fold(scratch.header.sample.identity, mix);
    vm.header.id = CodeId::from_hash(hash);
    // What it points to must be read before it moves, and before the process ends.
    let wake_if_new = BPF_RB_FORCE_WAKEUP.into();
    // SAFETY: the description follows the header.
    unsafe {
        runtimes::describe(&raw mut vm.header, wake_if_new, || size_of::<VmDescription>() as u64);
    }
    vm.header.id
}

//! Reports each call that changes an address space: with its stack for the `mmap` event, or with
//! what it touches for `cairn maps`. The cookie of each attachment is its `SystemCall`.

use core::hint::black_box;

use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use aya_ebpf::programs::TracePointContext;
use cairn_ebpf::mapping::{
    LOSS_SLOTS, MAP_ANONYMOUS, MAPPINGS_DESCRIBED, MAPPINGS_SAMPLED, MappingRecord, PROT_EXEC,
    Step, SystemCall,
};
use cairn_ebpf::sampling::{StackId, Tag};

use crate::calls::{is_executable, pages};
use crate::changes::wake_when_filling;
use crate::helpers::{argument, cookie, cpu, now, shared, tracepoint_programs};
use crate::maps::{MAPPING_LOSSES, MAPPINGS, SCRATCH, setup};
use crate::paths::Draft;
use crate::process::State;
use crate::registers;
use crate::sampler::{Occurrence, Target, current_round};
use crate::scratch::Scratch;
use crate::task::Task;
use crate::vmas::{self, Contents, Search, Vma};

tracepoint_programs!(sample_mapping, describe_mapping, leave_mapping);

#[inline(always)]
fn sample_mapping(ctx: TracePointContext) {
    let Some(target) = Target::current() else { return };
    let mut record = record(Step::Entered, target);
    if !read_call(&ctx, &mut record) {
        return;
    }
    if record.call() == SystemCall::Mremap {
        record.tag = vmas::find(record.arguments[0]).map_or(0, |vma| tag_of(&vma));
    }
    let occurrence = Occurrence { in_kernel: false, ..Occurrence::new(setup!(mapping_event), 0) };
    record.stack_id = target.sample(&ctx, &occurrence);
    send(&record);
}

#[inline(always)]
fn describe_mapping(ctx: TracePointContext) {
    let Some(target) = Target::current() else { return };
    describe(Step::Entered, target, |draft| {
        let description = &mut draft.description;
        let record = &mut description.record;
        if !read_call(&ctx, record) {
            return None;
        }
        let [address, length, _, flags, descriptor, _] = record.arguments;
        Some(match record.call() {
            SystemCall::Brk => 0,
            SystemCall::Mmap if flags & MAP_ANONYMOUS != 0 => 0,
            SystemCall::Mmap => Task::current().open_file(descriptor as u32),
            _ => vmas::find_patiently(address).map_or(0, |vma| {
                // A library that is unloaded has its code in the middle.
                let code = vmas::search(&pages(address, length), Contents::FileCode);
                record.tag = if code == Search::Present { Tag::Code as u8 } else { tag_of(&vma) };
                description.flags = vma.flags as u32;
                let skipped = address.wrapping_sub(vma.start);
                description.offset =
                    vma.first_page.wrapping_mul(setup!(page_bytes)).wrapping_add(skipped);
                vma.file
            }),
        })
    });
}

#[inline(always)]
fn leave_mapping(ctx: TracePointContext) {
    let Some(target) = Target::current() else { return };
    let mut record = record(Step::Returned, target);
    record.call = cookie(&ctx) as u8;
    record.arguments[0] = argument(&ctx, 0);
    send(&record);
}

/// Reports that the current process has a new address space, or none.
#[inline(always)]
pub fn report_process(step: Step, pid: u32) {
    if setup!(mappings) == MAPPINGS_SAMPLED {
        // Even if it is no target now: it may have been one.
        send(&record(step, Target { pid, round: current_round() }));
    } else if setup!(mappings) == MAPPINGS_DESCRIBED
        && let Some(target) = Target::current()
    {
        let file = if step == Step::Executed { Task::current().executable() } else { 0 };
        describe(step, target, |_| Some(file));
    }
}

#[inline(always)]
fn record(step: Step, Target { pid, round }: Target) -> MappingRecord {
    MappingRecord {
        time: now(),
        round,
        stack_id: StackId::NONE,
        arguments: [black_box(0); 6],
        pid,
        tid: Task::current().tid(),
        owner: State::owner_of(pid),
        step: step as u8,
        call: 0,
        tag: 0,
        padding: 0,
    }
}

/// Returns whether the call can change anything.
#[inline(always)]
fn read_call(ctx: &TracePointContext, record: &mut MappingRecord) -> bool {
    record.call = cookie(ctx) as u8;
    record.arguments = registers::system_call().1;
    let [address, _, protection, flags, ..] = record.arguments;
    match record.call() {
        SystemCall::Mmap if is_executable(protection) => record.tag = Tag::Code as u8,
        SystemCall::Mmap if flags & MAP_ANONYMOUS == 0 => record.tag = Tag::FileData as u8,
        SystemCall::Mmap => record.tag = Tag::Anonymous as u8,
        SystemCall::Brk => {
            record.tag = Tag::Anonymous as u8;
            record.arguments[1] = Task::current().program_break();
            return address != 0;
        }
        _ => {}
    }
    true
}

#[inline(always)]
fn tag_of(vma: &Vma) -> u8 {
    let tag = match vma.contents() {
        _ if vma.flags & PROT_EXEC != 0 => Tag::Code,
        Contents::Anonymous => Tag::Anonymous,
        _ => Tag::FileData,
    };
    tag as u8
}

/// `fill` returns the address of the `struct file` to name or zero, or `None` to send nothing.
#[inline(always)]
fn describe(step: Step, target: Target, fill: impl FnOnce(&mut Draft) -> Option<u64>) {
    let Some(scratch) = SCRATCH.get_ptr_mut(cpu()) else { return };
    let busy = shared!(scratch.busy);
    if busy.get() == 1 {
        return count_loss(target.pid);
    }
    busy.set(1);
    black_box(());
    const { assert!(size_of::<Draft>() <= Scratch::WORDS * 8) };
    // SAFETY: the words have room for a draft, which is plain data, and `busy` reserves them.
    let draft = unsafe { &mut *(&raw mut (*scratch).words).cast::<Draft>() };
    draft.description.record = record(step, target);
    draft.description.comm = bytemuck::cast(Task::current().leader().comm());
    (draft.description.offset, draft.description.flags) = (0, 0);
    if let Some(file) = fill(draft) {
        draft.set_path(file);
        let ring = core::ptr::from_ref(&MAPPINGS).cast_mut().cast();
        let (wake, length) = (wake_when_filling(&MAPPINGS), draft.length() as u64);
        let record = (&raw mut draft.description).cast();
        // SAFETY: the names follow the description, and `length` is within the two.
        if unsafe { bpf_ringbuf_output(ring, record, length, wake) } != 0 {
            count_loss(target.pid);
        }
    }
    black_box(());
    busy.set(0);
}

#[inline(always)]
fn send(record: &MappingRecord) {
    if MAPPINGS.output(record, wake_when_filling(&MAPPINGS)).is_err() {
        count_loss(record.pid);
        if record.owner != record.pid {
            count_loss(record.owner);
        }
    }
}

#[inline(always)]
fn count_loss(pid: u32) {
    if let Some(losses) = MAPPING_LOSSES.get_ptr_mut(pid % LOSS_SLOTS) {
        shared!(losses).add(1);
    }
}

//! Puts the stack of the thread that ended a wait on top of the stack that waited.

use cairn_ebpf::sampling::MAX_FRAMES;
use cairn_profile::{Dictionary, Frame, FrameKind, Id, Location, Sample, Stack};

/// How the kernel's functions begin through which it enters an interrupt.
const INTERRUPTS: [&str; 8] = [
    "asm_sysvec_",
    "sysvec_",
    "asm_common_interrupt",
    "common_interrupt",
    "fred_entry_from",
    "el1h_64_irq",
    "el0t_64_irq",
    "gic_handle_irq",
];

/// `None` if the waker only happened to be running when a timer or a device ended the wait, or if the
/// kernel's names do not rule that out.
pub fn woken_by(waited: &Stack, waker: &Sample, dictionary: &Dictionary) -> Option<Id<Stack>> {
    let is_kernel = |location: &&Id<Location>| location.function().kind == FrameKind::Kernel;
    let mut kernel = waker.stack.leaf_first().filter(is_kernel).map(|it| it.function()).peekable();
    kernel.peek()?;
    if kernel.any(|it| !it.named || INTERRUPTS.iter().any(|start| it.name.starts_with(start))) {
        return None;
    }
    let name = waker.attributes.thread.as_ref().map_or(&*waker.process().name, |it| &it.name);
    let marker = dictionary.location(&Frame::marker(&format!("[woken by {name}]")));
    let room = MAX_FRAMES.checked_sub(waited.leaf_first().count() + 1)?;
    let frames = waker.stack.leaf_first().take(room).chain([&marker]).chain(waited.leaf_first());
    Some(dictionary.stack(&Vec::from_iter(frames)))
}

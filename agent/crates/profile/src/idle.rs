//! Tells a thread that waits for work from one whose work waits.

use cairn_ebpf::sampling::Tag;

use crate::dictionary::Dictionary;
use crate::frame::{Frame, FrameKind};
use crate::sample::Sample;

/// The ends of the names of functions in which event loops, listeners and pools have nothing to do.
const WAITS_FOR_WORK: [&str; 14] = [
    "epoll_wait",
    "epoll_pwait",
    "epoll_pwait2",
    "sys_accept",
    "sys_accept4",
    "runtime.stopm",
    "runtime.sysmon",
    "runtime.templateThread",
    "ThreadPoolExecutor.getTask",
    "ForkJoinPool.awaitWork",
    "Reference.waitForReferencePendingList",
    "ReferenceQueue.remove",
    "LowLevelLifoSemaphore.Wait",
    "Queue.get",
];

/// The same in native code. A VM builds its locks of these too.
const CONDITIONS: [&str; 4] = ["pthread_cond_", "Condvar>::wait", "Condvar::wait", "sem_wait"];

/// Takes the weight and the stack from each such wait. Its count stays, under a marker.
pub fn hide_idle(samples: &mut [Sample], dictionary: &Dictionary) {
    let marker = dictionary.stack(&[dictionary.location(&Frame::marker("[idle]"))]);
    for sample in samples.iter_mut().filter(|sample| is_idle(sample)) {
        *sample = Sample::new(marker.clone(), sample.attributes.clone(), sample.count, 0);
    }
}

pub fn is_idle(sample: &Sample) -> bool {
    if sample.attributes.tag != Some(Tag::Waiting) {
        return false;
    }
    let mut names = sample.stack.functions_leaf_first().map(|function| &*function.name);
    let mut managed = sample.stack.leaf_first().filter(|location| location.is_managed());
    match managed.next().map(|innermost| innermost.function()) {
        // The workers of `concurrent.futures` wait in native code.
        Some(function)
            if function.kind == FrameKind::Interpreted && &*function.name == "_worker" =>
        {
            true
        }
        None if names.clone().any(|name| CONDITIONS.iter().any(|part| name.contains(part))) => true,
        _ => names.any(|name| WAITS_FOR_WORK.iter().any(|end| name.ends_with(end))),
    }
}

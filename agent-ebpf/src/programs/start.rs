//! Finds the registers that a user stack begins with, where those are not the ones that the kernel
//! has saved.

use crate::maps::setup;
use crate::scratch::own_scratch;
use crate::{crash, probes};

/// No process has code below this.
const FIRST_ADDRESS: u64 = 4096;

/// Where a sample's user stack begins.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Here,
    /// At the caller of the function that is about to return.
    Caller,
    /// Where the thread had the fault that it is handling, or else here.
    Fault,
    /// The current task is no target, so the sample has none.
    Nowhere,
}

#[inline(always)]
pub fn is_needed() -> bool {
    setup!(probes.first_spare) != 0
        || setup!(fatal.crash_event) & setup!(fatal.oom_event) != u32::MAX
}

/// Changes the scratch's saved registers. Returns 0 if the sample is to have no user stack.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn adjust_start() -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    if scratch.start == Start::Fault as u64 {
        crash::return_to_fault(&mut scratch.saved);
        // A call through a null pointer has left its return address, and nothing else.
        if scratch.saved.ip < FIRST_ADDRESS {
            scratch.start = Start::Caller as u64;
        }
    }
    if scratch.start == Start::Caller as u64 {
        scratch.saved.return_to_caller();
    } else if setup!(probes.first_spare) != 0 {
        let sample = &scratch.header.sample;
        probes::hide_breakpoint(&mut scratch.saved, sample.key.pid, sample.kernel_frames != 0);
    }
    (scratch.start != Start::Nowhere as u64).into()
}

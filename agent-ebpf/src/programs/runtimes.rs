//! Chooses the step of whichever runtime a process has, and sends descriptions of functions.

use core::hint::black_box;

use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use cairn_ebpf::runtimes::{CodeId, CodeKind, DescriptionHeader, RuntimeId};
use cairn_ebpf::unwind::Truncation;

use crate::changes::wake_when_filling;
use crate::helpers::shared;
use crate::maps::{self, DESCRIBED, DESCRIBED_SLOTS, INTERPRETERS, PUBLISHERS, STACKS, setup};
use crate::scratch::Scratch;

macro_rules! declare {
    (interpreters: $($runtime:ident),*; vms: $($vm:ident),*) => {
        #[path = "../runtimes"]
        mod steps {
            $(pub mod $runtime {
                pub mod step;
            })*
            $(pub mod $vm {
                pub mod step;
            })*
        }

        /// The bits of the setup's `runtimes` that stand for VMs.
        pub const VMS: u64 = $(1 << cairn_ebpf::runtimes::$vm::ID.0)|*;

        /// What each runtime's walk keeps in the scratch.
        #[repr(C)]
        pub struct Walks {
            $(pub $runtime: steps::$runtime::step::Walk,)*
            $(pub $vm: steps::$vm::step::Walk,)*
        }

        impl Walks {
            #[inline(always)]
            pub fn begin_vms(&mut self) {
                $(self.$vm.begin();)*
            }
        }

        #[inline(always)]
        pub fn step_in_vm(scratch: &mut Scratch, kind: CodeKind) -> Result<(), Truncation> {
            $(
                let id = cairn_ebpf::runtimes::$vm::ID;
                if is_on(id) && scratch.vm.entry.runtime == id {
                    return steps::$vm::step::step(scratch, kind);
                }
            )*
            Err(Truncation::VmFrame)
        }

        #[inline(always)]
        pub fn walk_interpreter(scratch: &mut Scratch) {
            $(
                let id = cairn_ebpf::runtimes::$runtime::ID;
                if is_on(id) && scratch.interpreter.entry.runtime == id {
                    return steps::$runtime::step::walk(scratch);
                }
            )*
        }
    };
}

cairn_ebpf::with_runtimes!(declare);

/// The verifier knows the setup, so it drops the step of a runtime that is off.
#[inline(always)]
fn is_on(runtime: RuntimeId) -> bool {
    setup!(runtimes) >> runtime.0 & 1 == 1
}

#[inline(always)]
pub fn inherit(parent: u32, child: u32) {
    // SAFETY: the value is copied at once.
    if let Some(entry) = unsafe { INTERPRETERS.get(parent) } {
        // Without room, the child has native frames only.
        let _ = INTERPRETERS.insert(child, entry, 0);
    }
    if setup!(context.published) == 1
        // SAFETY: likewise.
        && let Some(entry) = unsafe { PUBLISHERS.get(parent) }
    {
        let _ = PUBLISHERS.insert(child, entry, 0);
    }
}

#[inline(always)]
pub fn forget(pid: u32) {
    let _ = INTERPRETERS.remove(pid);
    let _ = maps::VMS.remove(pid);
    if setup!(context.published) == 1 {
        let _ = PUBLISHERS.remove(pid);
    }
}

/// Sends a function's description, unless it has been sent in this round. One that no earlier round
/// is known to have had is sent with the flags `wake_if_new`, unless those are zero.
///
/// # Safety
///
/// `complete` must return how many bytes follow `header` in the same map value.
#[inline(always)]
pub unsafe fn describe(
    header: *mut DescriptionHeader,
    wake_if_new: u64,
    complete: impl FnOnce() -> u64,
) {
    // SAFETY: the caller vouches for the header.
    let stamp = || unsafe { black_box(&*header).id.bits() ^ (*header).round << 47 };
    let Some(slot) = DESCRIBED.get_ptr_mut((stamp() / 2 % DESCRIBED_SLOTS) as u32) else { return };
    if shared!(slot).get() == stamp() {
        return;
    }
    let ring = core::ptr::from_ref(&STACKS).cast_mut().cast();
    let is_new = CodeId::from_bits(shared!(slot).get() ^ stamp()) != CodeId::NONE;
    let wake = if is_new && wake_if_new != 0 { wake_if_new } else { wake_when_filling(&STACKS) };
    let length = size_of::<DescriptionHeader>() as u64 + complete();
    // SAFETY: the caller vouches for the length.
    if unsafe { bpf_ringbuf_output(ring, header.cast(), length, wake) } == 0 {
        shared!(slot).set(stamp());
    }
}

//! Looks at the current task's mappings, to tell calls that concern code from the rest.

use core::ffi::c_void;
use core::ops::ControlFlow;
use core::ptr;

use aya_ebpf::helpers::generated::{bpf_find_vma, bpf_get_current_task_btf};
use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::tracking::Span;

use crate::helpers::repeat;
use crate::maps::setup;
use crate::task::field;

const VM_EXEC: u64 = 0x4;
const ENOENT: i64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Anonymous,
    /// A file, or a special mapping such as the vDSO, that is not executable.
    FileData,
    FileCode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    Absent,
    Present,
    /// The steps ran out, on gaps or because another thread held the address space's lock.
    Inconclusive,
}

/// A call waits for this search, so it is short.
#[inline(never)]
pub fn search(span: &Span, wanted: Contents) -> Search {
    const STEPS: u32 = 32;
    let mut present = false;
    let complete = visit(span, STEPS, |_, contents| {
        present = contents == wanted;
        if present {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    match (present, complete) {
        (true, _) => Search::Present,
        (false, true) => Search::Absent,
        (false, false) => Search::Inconclusive,
    }
}

/// Shows `visitor` each mapping's part of `span`, and returns whether it got to the end.
///
/// The kernel finds only the mapping at an address, so a gap takes a step for each page.
#[inline(always)]
pub fn visit(
    span: &Span,
    steps: u32,
    mut visitor: impl FnMut(Span, Contents) -> ControlFlow<()>,
) -> bool {
    let (mut next, end) = (span.start, span.end);
    repeat(steps, |_| {
        if next >= end {
            return ControlFlow::Break(());
        }
        match find(next) {
            Ok(vma) => {
                let part = Span {
                    start: next,
                    end: vma.end.min(end),
                };
                visitor(part, vma.contents())?;
                next = part.end;
            }
            Err(ENOENT) => next = next.saturating_add(PAGE_BYTES),
            Err(_) => {}
        }
        ControlFlow::Continue(())
    });
    next >= end
}

#[derive(Default)]
struct Vma {
    end: u64,
    flags: u64,
    /// Zero for anonymous memory.
    backing: u64,
}

impl Vma {
    #[inline(always)]
    fn contents(&self) -> Contents {
        match (self.backing, self.flags & VM_EXEC) {
            (0, _) => Contents::Anonymous,
            (_, 0) => Contents::FileData,
            _ => Contents::FileCode,
        }
    }
}

#[inline(always)]
fn find(address: u64) -> Result<Vma, i64> {
    unsafe extern "C" fn copy(_task: *mut c_void, vma: *mut c_void, out: *mut Vma) -> i64 {
        let vma = crate::helpers::address_of(vma);
        let found = Vma {
            end: field(vma, setup!(offsets.vma_end)),
            flags: field(vma, setup!(offsets.vma_flags)),
            backing: field::<u64>(vma, setup!(offsets.vma_file))
                | field::<u64>(vma, setup!(offsets.vma_ops)),
        };
        // SAFETY: `out` is the variable below.
        unsafe { out.write(found) };
        0
    }
    let mut vma = Vma::default();
    // SAFETY: the callback has the signature that the helper calls, and its context is on the stack.
    let result = unsafe {
        bpf_find_vma(
            bpf_get_current_task_btf(),
            address,
            copy as *mut c_void,
            ptr::from_mut(&mut vma).cast(),
            0,
        )
    };
    if result == 0 { Ok(vma) } else { Err(-result) }
}

//! Looks at the current task's mappings, to tell calls that concern code from the rest.

use core::ops::ControlFlow;

use cairn_ebpf::tracking::Span;

use crate::helpers::{IS_FOR_5_10, opaque, repeat};
#[cfg(feature = "linux-5-15")]
pub use crate::lookup::{find, is_busy};
use crate::maps::setup;
use crate::task::field;

const VM_EXEC: u64 = 0x4;
pub const ENOENT: i64 = 2;
pub const EBUSY: i64 = 16;

#[repr(u32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Anonymous,
    /// A file, or a special mapping such as the vDSO, that is not executable.
    FileData,
    FileCode,
    /// All that is executable, with or without a file. No mapping has this as its own kind.
    AnyCode,
}

#[repr(u32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    Absent,
    Present,
    /// The steps ran out, on gaps or because another thread held the address space's lock.
    Inconclusive,
}

/// The most mappings and gaps that a hook looks at.
pub const MANY_STEPS: u32 = if IS_FOR_5_10 { 64 } else { 4096 };

/// From an address to the end of its mapping, or of a part of its gap. Empty if that is not known.
pub struct Stretch {
    pub end: u64,
    pub is_wanted: bool,
}

/// `address` must be that of a page.
#[inline(always)]
pub fn step(address: u64, wanted: Contents) -> Stretch {
    // The verifier of Linux 5.10 would check the look-up again for each turn of a loop.
    #[cfg(feature = "linux-5-10")]
    let stretch_at = |address, wanted| {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn packed_stretch_at(address: u64, wanted: Contents) -> u64 {
            let stretch = stretch_at(address, wanted);
            stretch.end | u64::from(stretch.is_wanted)
        }
        let packed = packed_stretch_at(address, wanted);
        Stretch { end: packed & !1, is_wanted: packed & 1 == 1 }
    };
    stretch_at(address, wanted)
}

/// The kernel finds only the mapping at an address, so a gap takes a step for each page.
#[inline(always)]
fn stretch_at(address: u64, wanted: Contents) -> Stretch {
    match find(address) {
        Ok(vma) => Stretch { end: vma.end, is_wanted: vma.holds(wanted) },
        Err(ENOENT) => Stretch { end: address.wrapping_add(setup!(page_bytes)), is_wanted: false },
        Err(_) => Stretch { end: address, is_wanted: false },
    }
}

/// A call waits for this search, so it is short.
#[inline(always)]
pub fn search(span: &Span, wanted: Contents) -> Search {
    search_mappings(span.start, span.end, wanted)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_mappings(start: u64, end: u64, wanted: Contents) -> Search {
    const STEPS: u32 = 32;
    visit(start, end, STEPS, |address| step(address, wanted), |_| ControlFlow::Break(()))
}

/// Shows `visitor` each wanted part of a span, until it has found what it is looking for.
#[inline(always)]
pub fn visit(
    start: u64,
    end: u64,
    steps: u32,
    step: impl Fn(u64) -> Stretch,
    mut visitor: impl FnMut(Span) -> ControlFlow<()>,
) -> Search {
    /// In place of the next address, once the visitor is satisfied.
    const FOUND: u64 = u64::MAX;

    let mut next = start;
    repeat(steps, |_| {
        if next >= end {
            return ControlFlow::Break(());
        }
        let stretch = step(next);
        let part = Span { start: next, end: stretch.end.min(end) };
        next = opaque(if stretch.is_wanted && visitor(part).is_break() { FOUND } else { part.end });
        ControlFlow::Continue(())
    });
    match opaque(next) {
        FOUND => Search::Present,
        next if next >= end => Search::Absent,
        _ => Search::Inconclusive,
    }
}

/// The address of a `vm_area_struct`.
#[derive(Clone, Copy)]
pub struct VmaAddress(pub u64);

impl VmaAddress {
    #[inline(always)]
    pub fn read(self) -> Vma {
        let file = self.file();
        Vma {
            start: self.start(),
            end: self.end(),
            flags: self.flags(),
            first_page: field(self.0, setup!(offsets.vma_pgoff)),
            file,
            backing: file | self.operations(),
        }
    }

    #[inline(always)]
    pub fn start(self) -> u64 {
        field(self.0, setup!(offsets.vma_start))
    }

    #[inline(always)]
    pub fn end(self) -> u64 {
        field(self.0, setup!(offsets.vma_end))
    }

    /// `wanted` is a kind of code, or of a file.
    #[inline(always)]
    pub fn holds(self, wanted: Contents) -> bool {
        let is_code = self.flags() & VM_EXEC != 0;
        if wanted == Contents::AnyCode {
            return is_code;
        }
        is_code == (wanted == Contents::FileCode) && self.file() | self.operations() != 0
    }

    #[inline(always)]
    fn flags(self) -> u64 {
        field(self.0, setup!(offsets.vma_flags))
    }

    #[inline(always)]
    fn file(self) -> u64 {
        field(self.0, setup!(offsets.vma_file))
    }

    #[inline(always)]
    fn operations(self) -> u64 {
        field(self.0, setup!(offsets.vma_ops))
    }
}

#[derive(Default)]
pub struct Vma {
    pub start: u64,
    pub end: u64,
    pub flags: u64,
    /// Where in its file it starts, in pages.
    pub first_page: u64,
    /// The address of its `struct file`, or zero.
    pub file: u64,
    /// Zero for anonymous memory.
    backing: u64,
}

impl Vma {
    #[inline(always)]
    fn holds(&self, wanted: Contents) -> bool {
        if wanted == Contents::AnyCode {
            self.flags & VM_EXEC != 0
        } else {
            self.contents() == wanted
        }
    }

    #[inline(always)]
    pub fn contents(&self) -> Contents {
        match (self.backing, self.flags & VM_EXEC) {
            (0, _) => Contents::Anonymous,
            (_, 0) => Contents::FileData,
            _ => Contents::FileCode,
        }
    }
}

/// Waits a few microseconds for another thread that is changing the list.
#[inline(always)]
pub fn find_patiently(address: u64) -> Result<Vma, i64> {
    match find(address) {
        Err(EBUSY) if await_lock(address) == 1 => find(address),
        outcome => outcome,
    }
}

/// Returns 1 if the lock came free.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn await_lock(address: u64) -> u32 {
    const TRIES: u32 = 128;
    let mut free = 0;
    repeat(TRIES, |_| {
        free = opaque((!is_busy(address)).into());
        if free == 1 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    opaque(free) as u32
}

#[cfg(not(feature = "linux-5-15"))]
#[inline(always)]
fn is_busy(address: u64) -> bool {
    matches!(find(address), Err(EBUSY))
}

#[cfg(not(feature = "linux-5-15"))]
#[inline(always)]
pub fn find(address: u64) -> Result<Vma, i64> {
    use core::ffi::c_void;
    use core::ptr;

    use aya_ebpf::helpers::generated::{bpf_find_vma, bpf_get_current_task_btf};

    unsafe extern "C" fn copy(_task: *mut c_void, vma: *mut c_void, out: *mut Vma) -> i64 {
        let found = VmaAddress(opaque(vma as u64)).read();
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

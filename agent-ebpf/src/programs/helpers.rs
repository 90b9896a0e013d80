//! The kernel's helpers, in safe form.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_and, atomic_or, atomic_xadd};
use core::mem::MaybeUninit;
use core::ops::ControlFlow;
use core::ptr;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::programs::TracePointContext;
use bytemuck::Pod;
use cairn_ebpf::runtimes::Memory;

/// Whether this build is for Linux 5.10, where Cairn has only the event `cpu`, and reads no runtime.
pub const IS_FOR_5_10: bool = cfg!(feature = "linux-5-10");

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: takes nothing.
    unsafe { bpf::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: takes nothing.
    unsafe { bpf::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: takes nothing.
    unsafe { bpf::bpf_get_prandom_u32() }
}

/// The number that the agent gave to this attachment of the program.
#[inline(always)]
pub fn cookie(ctx: &impl EbpfContext) -> u32 {
    if IS_FOR_5_10 {
        return 0;
    }
    // SAFETY: the context is the program's own.
    unsafe { bpf::bpf_get_attach_cookie(ctx.as_ptr()) as u32 }
}

/// The current thread's ID in the initial PID namespace.
#[inline(always)]
pub fn thread_key() -> u32 {
    aya_ebpf::helpers::bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
pub fn is_main_thread() -> bool {
    let ids = aya_ebpf::helpers::bpf_get_current_pid_tgid();
    ids >> 32 == ids & u64::from(u32::MAX)
}

/// Reads kernel memory. What cannot be read is zero.
#[inline(always)]
pub fn read_kernel<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, with zeros if it fails, and any bytes are a `T`.
    unsafe {
        bpf::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as *const c_void,
        );
        value.assume_init()
    }
}

#[inline(always)]
pub fn read_user(address: u64) -> Option<u64> {
    // SAFETY: the helper catches faults, and any bytes are a `u64`.
    unsafe { aya_ebpf::helpers::bpf_probe_read_user(address as *const u64) }.ok()
}

/// Fills the first `bytes` of `words`, at most all, and returns whether it could.
#[inline(always)]
pub fn copy_from_user<const N: usize>(words: &mut [u64; N], bytes: u64, address: u64) -> bool {
    let bytes = core::hint::black_box(bytes).min(N as u64 * 8) as u32;
    // SAFETY: the words have that much room, and the helper catches faults.
    unsafe { bpf::bpf_probe_read_user(words.as_mut_ptr().cast(), bytes, address as *const _) == 0 }
}

/// By words: the compiler would make any other copy a loop over bytes.
#[inline(always)]
pub fn copy_words<T: Pod>(to: &mut T, from: &T) {
    const { assert!(align_of::<T>() == 8) };
    let (to, from) = (ptr::from_mut(to).cast::<u64>(), ptr::from_ref(from).cast::<u64>());
    for index in 0..size_of::<T>() / 8 {
        // SAFETY: both consist of that many aligned words.
        unsafe { to.add(index).write(from.add(index).read_volatile()) };
    }
}

/// The current process's.
pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> u64 {
        let mut word = MaybeUninit::<u64>::uninit();
        // SAFETY: the helper fills the word, with zeros if it fails.
        unsafe {
            bpf::bpf_probe_read_user(word.as_mut_ptr().cast(), 8, address as *const c_void);
            word.assume_init()
        }
    }

    #[inline(always)]
    fn piece(&mut self, address: u64, bytes: u64) -> [u64; 4] {
        let mut words = MaybeUninit::<[u64; 4]>::uninit();
        // SAFETY: each word is written before it is read. Any other way would be a call of `memset`.
        let words = unsafe {
            (0..4).for_each(|index| words.as_mut_ptr().cast::<u64>().add(index).write_volatile(0));
            words.assume_init_mut()
        };
        copy_from_user(words, bytes, address);
        *words
    }
}

/// Runs `body` up to `limit` times. The verifier checks it as one turn, not as `limit` of them.
///
/// `limit` must be at most 8,192, which is all that the form for Linux 5.15 can count to.
#[cfg(not(feature = "linux-5-15"))]
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> ControlFlow<()>>(limit: u32, body: F) {
    unsafe extern "C" fn turn<F: FnMut(u32) -> ControlFlow<()>>(index: u32, body: *mut F) -> i64 {
        // SAFETY: `body` is the closure below, which outlives the loop.
        let is_done = unsafe { (*body)(index) }.is_break();
        // An old verifier cannot always tell that this is zero or one.
        core::hint::black_box(i64::from(is_done)) & 1
    }
    let mut body = body;
    // SAFETY: the callback has the signature that `bpf_loop` calls, and its context is on the stack.
    unsafe { bpf::bpf_loop(limit, turn::<F> as *mut c_void, ptr::from_mut(&mut body).cast(), 0) };
}

/// A map whose entries are only counted: the kernel calls a function for each, with its index.
#[cfg(all(feature = "linux-5-15", not(feature = "linux-5-10")))]
#[aya_ebpf::macros::btf_map]
static TURNS: aya_ebpf::btf_maps::Array<u64, 8192> = aya_ebpf::btf_maps::Array::new();

/// The same loop without `bpf_loop`.
#[cfg(all(feature = "linux-5-15", not(feature = "linux-5-10")))]
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> ControlFlow<()>>(limit: u32, body: F) {
    unsafe extern "C" fn turn<F: FnMut(u32) -> ControlFlow<()>>(
        _map: *mut c_void,
        index: *const u32,
        _value: *mut c_void,
        state: *mut (u64, F),
    ) -> i64 {
        // SAFETY: the key is an index, and `state` is the variable below, which outlives the loop.
        let (index, (limit, body)) = unsafe { (*index, &mut *state) };
        let is_done = u64::from(index) >= *limit || body(index).is_break();
        // An old verifier cannot always tell that this is zero or one.
        core::hint::black_box(i64::from(is_done)) & 1
    }
    let mut state = (u64::from(limit), body);
    let (map, state) = (ptr::from_ref(&TURNS).cast_mut().cast(), ptr::from_mut(&mut state).cast());
    // SAFETY: the callback has the signature that the helper calls, and its context is on the stack.
    unsafe { bpf::bpf_for_each_map_elem(map, turn::<F> as *mut c_void, state, 0) };
}

/// The same loop without callbacks. The verifier checks every turn, so the body must be short, and the
/// loop ends after the most turns that a native stack takes.
#[cfg(feature = "linux-5-10")]
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> ControlFlow<()>>(limit: u32, body: F) {
    _ = (0..limit.min(cairn_ebpf::sampling::MAX_FRAMES as u32 + 1)).try_for_each(body);
}

/// A word of a map that other CPUs, or the agent, use at the same time.
#[derive(Clone, Copy)]
pub struct Shared(*mut u64);

impl Shared {
    /// # Safety
    ///
    /// `word` must point into a map's value.
    #[inline(always)]
    pub unsafe fn new(word: *mut u64) -> Self {
        Self(word)
    }

    #[inline(always)]
    pub fn get(self) -> u64 {
        // SAFETY: a map's values outlive the program's run.
        unsafe { self.0.read_volatile() }
    }

    #[inline(always)]
    pub fn set(self, value: u64) {
        // SAFETY: as in `get`.
        unsafe { self.0.write_volatile(value) }
    }

    /// Returns the value before. On Linux 5.10, two CPUs may both be told the same.
    #[inline(always)]
    pub fn add(self, amount: u64) -> u64 {
        if IS_FOR_5_10 {
            let before = self.get();
            // SAFETY: as in `get`.
            unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(self.0, amount) };
            return before;
        }
        // SAFETY: as in `get`.
        unsafe { atomic_xadd::<_, _, { AtomicOrdering::SeqCst }>(self.0, amount) }
    }

    /// Nobody else may change these same bits meanwhile.
    #[inline(always)]
    pub fn set_bits(self, bits: u64, on: bool) {
        // Adding is the only atomic operation there.
        if IS_FOR_5_10 {
            self.add((if on { bits } else { 0 }).wrapping_sub(self.get() & bits));
            return;
        }
        // SAFETY: as in `get`.
        unsafe {
            if on {
                atomic_or::<_, _, { AtomicOrdering::SeqCst }>(self.0, bits);
            } else {
                atomic_and::<_, _, { AtomicOrdering::SeqCst }>(self.0, !bits);
            }
        }
    }
}

/// The [`Shared`] word at a field of the value that a map lookup returned.
macro_rules! shared {
    ($value:ident $($path:tt)*) => {
        // SAFETY: the pointer comes from a map lookup, and the field is a word of that value.
        unsafe { $crate::helpers::Shared::new(&raw mut (*$value)$($path)*) }
    };
}

pub(crate) use shared;

/// The same number, of which the verifier knows nothing.
///
/// It lets a program add any offset to what was a pointer, and it finds two turns of a loop alike.
#[inline(always)]
pub fn opaque(number: u64) -> u64 {
    read_kernel(ptr::from_ref(&number) as u64)
}

/// An argument at a system call's entry. At its exit, the first is the result.
#[inline(always)]
pub fn argument(ctx: &TracePointContext, index: usize) -> u64 {
    // SAFETY: these tracepoints' records are two words and then the arguments, and the kernel
    // refuses to attach a program that reads past them.
    unsafe { ctx.as_ptr().cast::<u64>().add(2 + index).read_volatile() }
}

/// Declares programs for classic tracepoints.
///
/// aya's attribute makes a program return zero, which would hide the event from every other user
/// of that tracepoint on the node, such as `perf trace`.
macro_rules! tracepoint_programs {
    ($($name:ident),*) => {$(
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            #[unsafe(link_section = "tracepoint")]
            fn program(ctx: *mut core::ffi::c_void) -> u32 {
                $name(aya_ebpf::programs::TracePointContext::new(ctx));
                1
            }
        };
    )*};
}

pub(crate) use tracepoint_programs;

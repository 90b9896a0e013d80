//! Cairn's BPF programs.
//!
//! - `counters` runs on each perf counter and sampled tracepoint.
//! - `waits` watches threads leave their CPUs and come back.
//! - `mappings` reports every call that changes an address space, where that is asked for.
//! - `probes` runs at each probed instruction, and `heap` follows the allocator's calls.
//! - `crash` and `oom` watch for the signals that kill a process.
//! - `sampler` is what these take a sample with: it unwinds the stack and counts it.
//! - `interpreter` adds an interpreter's own frames to a sample, and `vm` a VM's.
//! - `context` sends a sample's thread, time, span and labels.
//! - `calls` watches the system calls that change code.
//! - `lifecycle` watches fork, exec and exit.
//!
//! A function that is `no_mangle` and takes only numbers is verified once, by itself, and not again
//! for each path that calls it. That keeps loading quick.
//!
//! Older kernels give a chain of calls at most 8 frames and 512 bytes of stack, in steps of 32. So what
//! needs much stack and calls little is kept out of line.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "BPF has atomics only as intrinsics")]
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a key or value that is passed by value is copied onto a stack of 512 bytes"
)]

#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod block;
mod calls;
mod changes;
mod cold;
mod context;
mod counters;
mod crash;
mod fault;
mod filter;
mod functions;
mod heap;
mod helpers;
mod interpreter;
mod lifecycle;
#[cfg(feature = "linux-5-15")]
mod lookup;
mod mappings;
mod maps;
mod object;
mod oom;
mod paths;
mod probes;
mod process;
mod rate;
mod registers;
mod rules;
mod runtimes;
mod sampler;
mod scout;
mod scratch;
mod stack;
mod start;
mod task;
mod tree;
mod vm;
mod vmas;
mod waits;
mod walk;

/// The kernel lends its memory-reading helpers only to programs that may be used under the GPL.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

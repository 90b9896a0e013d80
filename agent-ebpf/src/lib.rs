//! What Cairn's BPF programs and its agent share: the layout of every map and record, and the
//! unwind step.
//!
//! This crate is a part of the `cairn` binary. It is not an interface for other programs.

#![cfg_attr(not(test), no_std)]
#![doc(hidden)]

pub mod context;
pub mod fatal;
pub mod filter;
pub mod mapping;
pub mod probe;
pub mod runtimes;
pub mod sampling;
pub mod setup;
pub mod tracking;
pub mod unwind;
pub mod waiting;

/// The compiled programs, for the architecture that the agent is built for.
#[cfg(all(feature = "user", target_arch = "aarch64"))]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../objects/aarch64.o");
#[cfg(all(feature = "user", target_arch = "x86_64"))]
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../objects/x86_64.o");

/// The same programs without the helpers that Linux 5.15 lacks. That release cannot compile their
/// atomic operations for arm64, so only x86-64 has them.
#[cfg(all(feature = "user", target_arch = "aarch64"))]
pub static OBJECT_FOR_5_15: Option<&[u8]> = None;
#[cfg(all(feature = "user", target_arch = "x86_64"))]
pub static OBJECT_FOR_5_15: Option<&[u8]> =
    Some(aya::include_bytes_aligned!("../objects/x86_64-5.15.o"));

/// The programs that take CPU profiles of native code on Linux 5.10.
#[cfg(all(feature = "user", target_arch = "aarch64"))]
pub static OBJECT_FOR_5_10: Option<&[u8]> = None;
#[cfg(all(feature = "user", target_arch = "x86_64"))]
pub static OBJECT_FOR_5_10: Option<&[u8]> =
    Some(aya::include_bytes_aligned!("../objects/x86_64-5.10.o"));

#[cfg(feature = "user")]
mod user {
    use crate::{context, filter, probe, runtimes, sampling, setup, tracking, unwind};

    macro_rules! plain_data {
        ($($type:ty),*) => {$(
            // SAFETY: the type derives `bytemuck::Pod`, which demands more than aya does.
            unsafe impl aya::Pod for $type {}
        )*};
    }

    plain_data!(
        context::Publishers,
        filter::Predicate,
        probe::Block,
        probe::ProbedProcess,
        runtimes::InterpreterEntry,
        runtimes::VmEntry,
        sampling::Count,
        sampling::CountKey,
        setup::Setup,
        tracking::ProcessState,
        unwind::ChunkKey,
        unwind::ChunkPlace,
        unwind::HotRanges
    );
}

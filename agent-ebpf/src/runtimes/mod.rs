//! The runtimes whose own frames the sampler walks.
//!
//! Each has a folder. Its `mod.rs` has what the agent shares with the sampler, and an `ID`. Its
//! `step` is a part of the BPF programs: a `Walk` for its state, and a function `walk`.

mod frame;
pub mod python;

pub use frame::*;

/// Calls a macro with the name of each runtime's folder.
#[macro_export]
macro_rules! with_runtimes {
    ($callback:ident) => {
        $callback!(python);
    };
}

//! The runtimes whose own frames the sampler walks.
//!
//! Each has a folder. Its `mod.rs` has what the agent shares with the sampler, and an `ID`. Its
//! `step` is a part of the BPF programs, with a `Walk` for its state.
//!
//! An *interpreter* keeps its frames in a list of its own, and its `step` has a function `walk` for
//! the whole list. A *VM* keeps them on the machine's stack, among the native ones, and its `step`
//! has a function `step` for one frame.

pub mod beam;
pub mod dotnet;
mod frame;
mod function;
pub mod hotspot;
mod jit;
pub mod perl;
pub mod php;
pub mod python;
pub mod ruby;
mod thread_local;
pub mod v8;
mod vm;

pub use frame::*;
pub use function::*;
pub use jit::*;
pub use thread_local::*;
pub use vm::*;

/// Calls a macro with the name of each runtime's folder.
#[macro_export]
macro_rules! with_runtimes {
    ($callback:ident) => {
        $callback!(interpreters: perl, php, python, ruby; vms: beam, dotnet, hotspot, v8);
    };
}

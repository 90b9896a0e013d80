//! Turns addresses into names.

pub mod kernel;
mod symbolizer;

pub use symbolizer::{KernelCodeChanges, Named, Symbolizer};

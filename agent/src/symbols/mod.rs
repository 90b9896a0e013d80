//! Turns addresses into names.

pub mod kernel;
mod namer;

pub use namer::{KernelNews, Named, Namer};

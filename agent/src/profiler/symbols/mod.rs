//! Turns a round's addresses into the dictionary's locations and stacks.

pub mod kernel;
mod kernel_frames;
mod late;
mod symbolizer;

pub use kernel_frames::KernelCodeChanges;
pub use late::LateNames;
pub use symbolizer::{EventSamples, Symbolizer};

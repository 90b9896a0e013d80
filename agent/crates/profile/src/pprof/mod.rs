//! The pprof format, with one schema for reading and writing.

pub mod messages;
mod read;
mod tables;
mod write;

pub use read::{Corrupt, Reader, SampleType};
pub use write::{Options, write, write_uncompressed};

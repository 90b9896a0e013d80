//! The pprof format, with one schema for reading and writing.

mod labels;
pub mod messages;
mod read;
mod samples;
mod tables;
mod write;

pub use labels::application_key;
pub(crate) use labels::{Label, of as labels_of};
pub use read::{Corrupt, Reader, SampleType, Stored};
pub use write::{Options, write, write_several, write_uncompressed, write_with};

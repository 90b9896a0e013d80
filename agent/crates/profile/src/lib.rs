//! Cairn's model of a profile, and its encoders. Nothing here touches a process or a file.
//!
//! One [`Dictionary`] holds every string, function, location and stack. A [`Sample`] is two IDs
//! into it and its values. The profiler yields a [`Batch`] of samples for each round, and a
//! [`Merger`] adds batches up to a [`Profile`].
//!
//! This crate is a part of the `cairn` binary. It is not an interface for other programs.

#![doc(hidden)]

mod accounts;
pub mod backtrace;
mod builds;
mod charge;
pub mod columns;
mod context;
mod dictionary;
mod event;
mod filter;
pub mod firefox;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod folded;
mod footprint;
mod frame;
mod id;
mod idle;
mod labels;
mod merge;
mod names;
pub mod noise;
pub mod pprof;
mod probe;
mod rewriter;
mod sample;
pub mod speedscope;
mod stack;
pub mod svg;
#[cfg(test)]
mod tests;
pub mod text;
mod tracks;
pub mod tree;
pub mod units;

pub use accounts::{DropReason, SampleCounts};
pub use builds::Builds;
pub use cairn_ebpf::sampling::Tag;
pub use cairn_ebpf::unwind::Truncation;
pub use context::{Context, Labels, Span};
pub use dictionary::Dictionary;
pub use event::{Counter, Event, Rate, Unit};
pub use filter::{Filter, Frames};
pub use footprint::Footprint;
pub use frame::{CodeSegment, Frame, FrameKind, Line, Module};
pub use id::{Id, Text};
pub use idle::hide_idle;
pub use labels::LabelSet;
pub use merge::{Batch, Merger, Profile, Round};
pub use names::{Name, Names};
pub use probe::Probe;
pub use rewriter::StackRewriter;
pub use sample::{Attributes, Cgroups, Process, Sample, Thread, Traffic, count};
pub use stack::{Function, Location, SourceLine, Stack};

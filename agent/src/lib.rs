//! Cairn, a continuous profiler for Linux nodes.
//!
//! `docs/architecture.md` describes the flow that the modules follow.

mod files;
mod formats;
mod profile;
mod profiler;
mod symbols;
mod units;
mod unwind;

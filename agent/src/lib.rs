//! Cairn, a continuous profiler for Linux nodes.
//!
//! `docs/architecture.md` describes the flow that the modules follow.

mod accrue;
mod budget;
mod check;
mod cli;
mod config;
mod daemon;
mod diff;
mod discovery;
mod encode;
mod export;
mod files;
mod formats;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod join;
mod kernel;
mod label;
mod maps;
mod metrics;
mod model;
mod profile;
mod profiler;
mod record;
mod runtimes;
mod stats;
mod subject;
mod symbols;
#[cfg(test)]
mod testing;
mod text;
mod top;
mod track;
mod units;
mod unwind;
mod worker;

pub use cli::main;

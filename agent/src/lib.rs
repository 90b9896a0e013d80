//! Cairn, a continuous profiler for Linux nodes. `docs/architecture.md` describes the flow.

// From the kernel to named samples. `profiler` runs these.
mod accrue;
mod join;
mod kernel;
mod model;
mod profiler;
mod runtimes;
mod symbols;
mod track;
mod unwind;

// Workloads' files: found by the agent, and parsed in other processes.
mod files;
mod formats;
mod worker;

// From named samples to their destinations.
mod discovery;
mod encode;
mod export;
mod label;

// What the user runs.
mod cli;
mod commands;
mod config;

// What all of them share.
mod budget;
mod metrics;
mod profile;
mod text;
mod units;

#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
mod testing;

pub use cli::main;

//! Cairn, a continuous profiler for Linux nodes. `docs/architecture.md` describes the flow.

// The layers, from the top. Each uses only those after it, and `cargo xtask lint` checks that.
mod cli;

mod commands;

mod daemon;

mod output;

mod config;

mod profiler;

mod budget;
mod capabilities;
mod console;
mod metrics;

mod log_queue;

#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
mod testing;

pub use cli::main;

//! Cairn, a continuous profiler for Linux nodes.
//!
//! `docs/architecture.md` describes the flow that the modules follow.

mod cli;
mod config;
mod daemon;
mod encode;
mod export;
mod files;
mod formats;
mod label;
mod metrics;
mod profile;
mod profiler;
mod record;
mod symbols;
mod text;
mod units;
mod unwind;
mod worker;

pub use cli::main;

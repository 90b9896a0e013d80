//! The `cairn` binary against the real kernel. Run as root and one at a time: `cargo xtask test`.

mod accounts;
mod daemon;
mod debug_info;
mod delivery;
mod distribution;
mod files;
mod go;
mod guest;
mod harm;
mod labels;
mod layouts;
mod model;
mod monitoring;
mod names;
mod operation;
mod perf;
mod processes;
mod record;
mod settings;
mod swaps;
mod tools;
mod unwinding;

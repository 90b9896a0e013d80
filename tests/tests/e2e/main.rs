//! The `cairn` binary against the real kernel. Run as root and one at a time: `cargo xtask test`.

mod accounts;
mod daemon;
mod debug_info;
mod distribution;
mod files;
mod go;
mod harm;
mod layouts;
mod model;
mod names;
mod perf;
mod processes;
mod record;
mod settings;
mod swaps;
mod tools;
mod unwinding;

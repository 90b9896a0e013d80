//! From the profiler's batches to their destinations.
//!
//! `discovery` finds a process's pod or service, `label` turns that into labels, and `export`
//! delivers one profile for each label set. `accounts` counts every sample on the way.

pub mod accounts;
pub mod death;
pub mod discovery;
pub mod export;
pub mod label;

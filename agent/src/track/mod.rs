//! Turns the kernel's rings, and `/proc`, into records for the model.

mod changes;
mod maps;
mod perf;
mod procfs;
mod snapshots;
mod tracker;

pub use procfs::{descendants, has_ended, processes, processes_in_cgroup};
pub use snapshots::{Outcome, Snapshots, Taken};
pub use tracker::Tracker;

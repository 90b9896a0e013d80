//! Turns the kernel's rings, and `/proc`, into records for the model.

mod calls;
mod changes;
mod maps;
mod perf;
mod procfs;
mod snapshots;
mod tracker;

pub use calls::Call;
pub use maps::{code as code_mapping, is_anonymous};
pub use perf::KernelCodeChange;
pub use procfs::{
    code, descendants, follow_descendants, has_ended, processes, processes_in_cgroup, threads,
};
pub use snapshots::{Outcome, Snapshots, Taken};
pub use tracker::Tracker;

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let (first, second) = bytes.split_at(bytes.len() / 16 * 8);
    perf::records(first, second).for_each(|record| _ = perf::decode(&record));
    changes::decode(bytes);
    cairn_worker::procfs::MapsLine::parse(bytes).map(|line| maps::code(line, Default::default()));
}

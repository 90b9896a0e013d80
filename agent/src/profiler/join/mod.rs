//! Joins samples with the model: from a process's addresses to places in files.
//!
//! `sample`, `resolve` and `ledger` are pure. `Joiner` fetches what they find missing.

mod backlog;
mod found;
mod interpreters;
mod joiner;
mod ledger;
mod locate;
mod resolve;
mod sample;
#[cfg(test)]
mod tests;

pub use joiner::Joiner;
pub use ledger::{Ledger, LedgerPlan, Location, Source, Trace};
pub use sample::RawSample;

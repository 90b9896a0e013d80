//! What the benchmarks share.

use std::env;

/// Whether the command line has no filters, or one that is a part of `name`.
pub fn is_wanted(name: &str) -> bool {
    let filters = Vec::from_iter(env::args().skip(1).filter(|word| !word.starts_with('-')));
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

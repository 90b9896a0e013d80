//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, and no files of regressions.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x6361_6972_6e),
        failure_persistence: None,
        ..Config::default()
    }
}

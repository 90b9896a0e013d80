//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, and no files of regressions.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x63_6169_726e),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Makes the test binary answer to `worker` as `cairn` does, before the harness starts.
#[used]
#[unsafe(link_section = ".init_array")]
static SERVE_IN_TESTS: extern "C" fn() = {
    extern "C" fn serve_if_asked() {
        if std::env::args_os().nth(1).is_some_and(|a| a == cairn_worker::SUBCOMMAND) {
            let status = cairn_worker::main(crate::profiler::runtimes::detect);
            std::process::exit(i32::from(status != std::process::ExitCode::SUCCESS));
        }
    }
    serve_if_asked
};

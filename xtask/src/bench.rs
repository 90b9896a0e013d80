//! `cargo xtask bench` and `cargo xtask soak`.

use std::env;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::conformance;
use crate::dist::Build;
use crate::test::Suite;
use crate::tools::apt::{self, Package};
use crate::tools::{released, rust};
use crate::vm::guest::Share;
use crate::vm::kernel::Kernel;
use crate::vm::suite::Tests;

/// The last section runs in a guest, since lightswitch profiles the whole machine.
const SECTIONS: [&str; 16] = [
    "node",
    "mixed",
    "build",
    "profile",
    "calls",
    "start",
    "scale",
    "unwinding",
    "runtimes",
    "unused-runtimes",
    "events",
    "heap",
    "context",
    "spans",
    "wire",
    "lightswitch",
];

/// The sections that run the same work under each profiler in turn.
const CONTESTS: [&str; 3] = ["node", "build", "profile"];
const PROFILERS: [&str; 4] = ["none", "cairn", "released", "perf"];

const LIGHTSWITCH_VERSION: &str = "0.7.0";
const LIGHTSWITCH_NEEDS: [Package; 4] = [
    Package::with_program("clang-19", "clang-19"),
    Package::with_file("libclang-19-dev", "/usr/lib/llvm-19/lib/libclang.so"),
    Package::with_file("libelf-dev", "/usr/include/libelf.h"),
    Package::with_program("pkg-config", "pkg-config"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Only these tables
    #[arg(value_parser = SECTIONS)]
    sections: Vec<String>,
    /// How often each figure is measured [default: 3 for most tables]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// The rows of node, mixed, build and profile
    #[arg(long, value_delimiter = ',', value_parser = PROFILERS, default_values = PROFILERS)]
    profilers: Vec<String>,
}

pub fn run(Arguments { sections, rounds, profilers }: &Arguments) -> Result<()> {
    let is_wanted = |name: &&str| sections.is_empty() || sections.iter().any(|it| it == name);
    let (in_a_guest, here): (Vec<_>, Vec<_>) =
        SECTIONS.into_iter().filter(is_wanted).partition(|&name| name == "lightswitch");
    let rounds = rounds.map(|rounds| ("CAIRN_TEST_ROUNDS", rounds.to_string().into()));
    if !here.is_empty() {
        let mut suite = Suite::prepare()?;
        suite.use_agent(Build::for_this_machine(env::var_os("CAIRN_BIN").map(Into::into))?.binary);
        if is_wanted(&"heap") {
            apt::install(&[Package::with_program("heaptrack", "heaptrack")])?;
        }
        if is_wanted(&"mixed") && env::var_os("CAIRN_TEST_OTEL_PROFILER").is_some() {
            conformance::add_otlp_receiver(&mut suite)?;
        }
        suite.environment.extend(rounds.clone());
        suite.environment.push(("CAIRN_TEST_PROFILERS", profilers.join(",").into()));
        if CONTESTS.iter().any(is_wanted) && profilers.iter().any(|name| name == "released") {
            suite.environment.push((released::VARIABLE, released::binary()?.into()));
        }
        let here = Vec::from_iter(here.into_iter().map(OsString::from));
        suite.run_as_root(&["--bench=cost", "--"], &here)?;
    }
    if in_a_guest.is_empty() { Ok(()) } else { beside_lightswitch(rounds) }
}

fn beside_lightswitch(rounds: Option<(&str, OsString)>) -> Result<()> {
    apt::install(&LIGHTSWITCH_NEEDS)?;
    let clang = r#"--config=env.PATH={value="/usr/lib/llvm-19/bin:$PATH",force=true}"#;
    let clang = clang.replace("$PATH", &env::var("PATH")?);
    let peer =
        rust::install("lightswitch", LIGHTSWITCH_VERSION, &["--no-default-features", &clang])?;

    let tests = Tests::build(Arch::HOST, "bench", "cost")?;
    let mut guest = tests.guest(Kernel::V6_12)?;
    guest.memory_mebibytes = 4096;
    guest.shares.push(Share::read_only(peer.parent().context("no folder")?));
    let mut command = tests.command();
    command.arg("lightswitch").env("CAIRN_TEST_LIGHTSWITCH", &peer).envs(rounds);
    let status = guest.start(&command)?.wait(Duration::from_secs(3600))?;
    ensure!(status == 0, "the benchmark failed in the guest");
    Ok(())
}

pub fn soak(minutes: u32, filters: &[OsString]) -> Result<()> {
    let mut suite = Suite::prepare()?;
    suite.environment.push(("CAIRN_TEST_SOAK_MINUTES", minutes.to_string().into()));
    suite.run_as_root(
        &["--test=soak", "--", "--ignored", "--test-threads=1", "--nocapture"],
        filters,
    )
}

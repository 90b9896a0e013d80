//! `cargo xtask bench` and `cargo xtask soak`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::test::Suite;
use crate::tools::apt::{self, Package};
use crate::tools::rust;
use crate::vm::guest::Share;
use crate::vm::kernel::Kernel;
use crate::vm::suite::Tests;

/// The last runs in a guest, since lightswitch profiles the whole machine.
pub const SECTIONS: [&str; 9] =
    ["node", "build", "profile", "calls", "start", "scale", "unwinding", "events", "lightswitch"];

const LIGHTSWITCH_VERSION: &str = "0.7.0";
const LIGHTSWITCH_NEEDS: [Package; 4] = [
    Package::with_program("clang-19", "clang-19"),
    Package::with_file("libclang-19-dev", "/usr/lib/llvm-19/lib/libclang.so"),
    Package::with_file("libelf-dev", "/usr/include/libelf.h"),
    Package::with_program("pkg-config", "pkg-config"),
];

/// With no `sections`, all of them.
pub fn run(sections: &[String]) -> Result<()> {
    let is_wanted = |name: &&str| sections.is_empty() || sections.iter().any(|it| it == name);
    let (in_a_guest, here): (Vec<_>, Vec<_>) =
        SECTIONS.into_iter().filter(is_wanted).partition(|&name| name == "lightswitch");
    if !here.is_empty() {
        let here = Vec::from_iter(here.into_iter().map(OsString::from));
        Suite::prepare()?.run_as_root(&["--bench=cost", "--"], &here)?;
    }
    if in_a_guest.is_empty() { Ok(()) } else { beside_lightswitch() }
}

fn beside_lightswitch() -> Result<()> {
    apt::install(&LIGHTSWITCH_NEEDS)?;
    let clang = r#"--config=env.PATH={value="/usr/lib/llvm-19/bin:$PATH",force=true}"#;
    let clang = clang.replace("$PATH", &std::env::var("PATH")?);
    let peer =
        rust::install("lightswitch", LIGHTSWITCH_VERSION, &["--no-default-features", &clang])?;

    let tests = Tests::build(Arch::HOST, "bench", "cost")?;
    let mut guest = tests.guest(Kernel::V6_12)?;
    guest.memory_mebibytes = 4096;
    guest.shares.push(Share::read_only(peer.parent().context("no folder")?));
    let mut command = tests.command();
    command.arg("lightswitch").env("CAIRN_TEST_LIGHTSWITCH", &peer);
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

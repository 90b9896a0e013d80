//! `cargo xtask fuzz`.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::Checked;
use crate::paths;
use crate::tools::{apt, go, rust};

const CARGO_FUZZ_VERSION: &str = "0.13.2";

/// A Go program's table of functions is too large to be committed as a seed.
const GO_SEED: &str = "package main\nfunc main() {}\n";

/// With no `parsers`, all of them.
pub fn run(seconds: u32, parsers: &[String]) -> Result<()> {
    let (folder, target) =
        (paths::workspace().join("tests/fuzz"), paths::release()?.with_file_name("fuzz"));
    let mut known = Vec::new();
    for entry in fs::read_dir(folder.join("inputs"))? {
        known.push(entry?.file_name().to_string_lossy().into_owned());
    }
    known.sort();
    ensure!(
        parsers.iter().all(|name| known.contains(name)),
        "the parsers are {}",
        known.join(", ")
    );

    apt::install(&[apt::C_COMPILER])?;
    let cargo_fuzz = rust::install("cargo-fuzz", CARGO_FUZZ_VERSION, &[])?;
    // So that it tests the versions that Cairn is built with.
    fs::copy(paths::workspace().join("Cargo.lock"), folder.join("Cargo.lock"))?;
    fs::create_dir_all(target.join("corpus/go"))?;
    fs::write(target.join("seed.go"), GO_SEED)?;
    Command::new(go::install()?.current_folder.join("go"))
        .args(["build", "-ldflags=-s -w", "-o", "corpus/go/program", "seed.go"])
        .env("CGO_ENABLED", "0")
        .current_dir(&target)
        .run()?;

    let mut failed = Vec::new();
    for name in if parsers.is_empty() { &known } else { parsers } {
        let (corpus, inputs) = (target.join("corpus").join(name), folder.join("inputs").join(name));
        fs::create_dir_all(&corpus)?;
        // The sanitizers need a nightly compiler, and these parsers are safe Rust.
        let outcome = Command::new(&cargo_fuzz)
            .args(["fuzz", "run", "--dev", "--sanitizer=none", "--fuzz-dir=.", "--target-dir"])
            .args([&target, &"parsers".into(), &corpus, &inputs])
            .args(["--", "-timeout=10", "-verbosity=0", "-print_final_stats=1"])
            .arg(format!("-max_total_time={seconds}"))
            .arg(format!("-artifact_prefix={}/", inputs.display()))
            .env("CAIRN_FUZZ_PARSER", name)
            .current_dir(&folder)
            .run();
        failed.extend(outcome.err().map(|_| name.as_str()));
    }
    ensure!(
        failed.is_empty(),
        "{} failed; see the new files in tests/fuzz/inputs",
        failed.join(", ")
    );
    Ok(())
}

//! `cargo xtask fuzz`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::Checked;
use crate::paths;
use crate::test::Suite;
use crate::tools::rust;

const CARGO_FUZZ_VERSION: &str = "0.13.2";

#[derive(clap::Args)]
pub struct Arguments {
    /// For each parser
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many parsers to fuzz at once
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Only these, by their folders in tests/fuzz/inputs
    parsers: Vec<String>,
}

pub fn run(Arguments { seconds, jobs, parsers }: &Arguments) -> Result<()> {
    let fuzzer = Fuzzer {
        source: paths::workspace().join("tests/fuzz"),
        target: paths::release()?.with_file_name("fuzz"),
    };
    let known = fuzzer.parsers()?;
    ensure!(
        parsers.iter().all(|name| known.contains(name)),
        "the parsers are {}",
        known.join(", ")
    );
    fuzzer.make_seeds(&known)?;
    let program = fuzzer.build()?;

    let mut failed = Vec::new();
    for batch in if parsers.is_empty() { &known } else { parsers }.chunks((*jobs).into()) {
        let mut running = Vec::new();
        for name in batch {
            running.push((name, fuzzer.command(&program, name, *seconds)?.spawn()?));
        }
        for (name, mut child) in running {
            if child.wait()?.success() {
                eprintln!("{name}: {} inputs, and no failure", fuzzer.inputs_tried(name)?);
            } else {
                eprintln!("{name}: failed; see {}", fuzzer.log(name).display());
                failed.push(name.as_str());
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "{} failed; see the new files in tests/fuzz/inputs",
        failed.join(", ")
    );
    Ok(())
}

struct Fuzzer {
    source: PathBuf,
    /// Holds the build, the logs, and a corpus that grows from run to run.
    target: PathBuf,
}

impl Fuzzer {
    fn parsers(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.source.join("inputs"))? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort();
        Ok(names)
    }

    fn make_seeds(&self, parsers: &[String]) -> Result<()> {
        let corpus = self.target.join("corpus");
        parsers.iter().try_for_each(|name| fs::create_dir_all(corpus.join(name)))?;
        let environment = Suite::prepare()?.environment;
        Command::new(self.source.join("seeds.sh")).envs(environment).current_dir(corpus).run()
    }

    fn build(&self) -> Result<PathBuf> {
        // So that it tests the versions that Cairn is built with.
        fs::copy(paths::workspace().join("Cargo.lock"), self.source.join("Cargo.lock"))?;
        // The sanitizers need a nightly compiler, and these parsers are safe Rust.
        Command::new(rust::install("cargo-fuzz", CARGO_FUZZ_VERSION, &[])?)
            .args(["fuzz", "build", "--dev", "--sanitizer=none", "--fuzz-dir=.", "--target-dir"])
            .arg(&self.target)
            .current_dir(&self.source)
            .run()?;
        Ok(self.target.join(rust::host()?).join("debug/parsers"))
    }

    fn command(&self, program: &Path, parser: &str, seconds: u32) -> Result<Command> {
        let inputs = self.source.join("inputs").join(parser);
        let mut command = Command::new(program);
        command
            .args([&self.target.join("corpus").join(parser), &inputs])
            // Left alone, libFuzzer cuts seeds at 1 MiB, and Go's smallest program is larger.
            .args(["-max_len=4194304", "-timeout=10", "-print_final_stats=1"])
            // The corpus is held in memory, and Go's grows to gigabytes.
            .arg("-rss_limit_mb=8192")
            // Or a few slow inputs take most of the time.
            .arg("-entropic_scale_per_exec_time=1")
            .arg(format!("-max_total_time={seconds}"))
            .arg(format!("-artifact_prefix={}/", inputs.display()))
            .env("CAIRN_FUZZ_PARSER", parser)
            .stderr(File::create(self.log(parser))?);
        Ok(command)
    }

    fn log(&self, parser: &str) -> PathBuf {
        self.target.join(format!("{parser}.log"))
    }

    fn inputs_tried(&self, parser: &str) -> Result<String> {
        let log = fs::read(self.log(parser))?;
        let log = String::from_utf8_lossy(&log);
        let count = log.lines().find_map(|it| it.strip_prefix("stat::number_of_executed_units:"));
        Ok(count.context("libFuzzer has printed no statistics")?.trim().into())
    }
}

//! Builds the programs in `tests/workloads`, with warnings as errors, into `target/workloads`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");

const GO_CACHE: &str = "workloads/go-cache";

pub const FRAME_POINTERS: &[&str] = &["-fno-omit-frame-pointer"];
pub const NO_FRAME_POINTERS: &[&str] = &["-fomit-frame-pointer"];

#[derive(Hash)]
pub struct Workload {
    name: String,
    compiler: String,
    arguments: Vec<String>,
    sources: Vec<String>,
}

impl Workload {
    /// The file's extension chooses the compiler. The program is named after the file.
    pub fn new(source: &str) -> Self {
        const C_FLAGS: &[&str] = &["-O2", "-Wall", "-Wextra", "-Werror", "-pthread"];
        let (name, extension) = source.split_once('.').unwrap_or((source, ""));
        let (compiler, flags): (_, &[&str]) = match extension {
            "go" => ("go", &["build", "-buildvcs=false"]),
            "rs" => ("rustc", &["--edition=2024", "-Copt-level=3", "-Dwarnings"]),
            "cpp" => ("g++", C_FLAGS),
            "java" => {
                ("javac", &["--release=8", "-encoding", "UTF-8", "-Xlint:all,-options", "-Werror"])
            }
            _ => ("gcc", C_FLAGS),
        };
        let workload = Self {
            name: name.into(),
            compiler: compiler.into(),
            arguments: Vec::new(),
            sources: vec![source.into()],
        };
        workload.flags(flags)
    }

    pub fn named(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    pub fn compiler(mut self, compiler: &str) -> Self {
        self.compiler = compiler.into();
        self
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.arguments.extend(flags.iter().map(|&flag| flag.into()));
        self
    }

    pub fn with_source(mut self, source: &str) -> Self {
        self.sources.push(source.into());
        self
    }

    /// Returns the program's path, or for Java its classes' folder. The file is shared between tests: change only a copy.
    pub fn build(self) -> Result<String> {
        match env::var("CAIRN_TEST_BUILDER") {
            Ok(address) => self.order(&address),
            Err(_) => self.build_in(&target_folder()?),
        }
    }

    /// Has `build-workload` build it, outside the guest.
    fn order(&self, address: &str) -> Result<String> {
        let request = (&self.name, &self.compiler, &self.arguments, &self.sources);
        let mut builder = TcpStream::connect(address).context("cannot reach the builder")?;
        writeln!(builder, "{}", serde_json::to_string(&request)?)?;
        let answer = io::read_to_string(builder)?;
        ensure!(answer.starts_with('/'), "the builder said: {answer}");
        let program = answer.trim_end();
        // The host's clock dated the file, and a guest's lags. Cairn takes a file from the future
        // for one that has changed since it was mapped.
        let settled = fs::metadata(program)?.modified()? + Duration::from_secs(1);
        thread::sleep(settled.duration_since(SystemTime::now()).unwrap_or_default());
        Ok(program.into())
    }

    pub fn from_request(request: &str) -> Result<Self> {
        let (name, compiler, arguments, sources) = serde_json::from_str(request)?;
        Ok(Self { name, compiler, arguments, sources })
    }

    pub fn build_in(self, target: &Path) -> Result<String> {
        let folder = target.join(format!("workloads/{:016x}", self.digest()?));
        let program = folder.join(&self.name);
        if !program.exists() {
            fs::create_dir_all(&folder)?;
            let unfinished = tempfile::tempdir_in(&folder)?;
            let unfinished = unfinished.path().join(&self.name);
            self.compile(&unfinished, target)?;
            fs::rename(unfinished, &program)?;
        }
        Ok(program.display().to_string())
    }

    fn compile(&self, program: &Path, target: &Path) -> Result<()> {
        let mut command = Command::new(&self.compiler);
        command
            .current_dir(SOURCES)
            .envs([("CGO_ENABLED", "1"), ("CC", "gcc"), ("GOTOOLCHAIN", "local")])
            .env("GOCACHE", target.join(GO_CACHE))
            .env_remove("GOROOT")
            .args(&self.arguments)
            .arg(if self.compiler == "javac" { "-d" } else { "-o" })
            .arg(program)
            .args(&self.sources);
        let output = command.output().with_context(|| {
            format!("cannot start {}; `cargo xtask test` installs it", self.compiler)
        })?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{command:?} failed: {errors}");
        Ok(())
    }

    /// Covers every source that the compiler could include.
    fn digest(&self) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        (SOURCES, self).hash(&mut hasher);
        let shared = ["workload.h", "callers.h", "colour.c"];
        for source in self.sources.iter().map(String::as_str).chain(shared) {
            fs::read(Path::new(SOURCES).join(source))?.hash(&mut hasher);
        }
        Ok(hasher.finish())
    }
}

/// Go's build cache, kept out of the home folder because the tests run as root.
pub fn go_cache() -> Result<PathBuf> {
    Ok(target_folder()?.join(GO_CACHE))
}

/// Cargo's target folder, in whose `PROFILE/deps` the test binary lies.
pub fn target_folder() -> Result<PathBuf> {
    let test = env::current_exe()?;
    Ok(test.ancestors().nth(3).context("no target folder")?.into())
}

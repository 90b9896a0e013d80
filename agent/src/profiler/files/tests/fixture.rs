//! Programs built from source, and what binutils say about them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use cairn_profile::units::FileOffset;
use tempfile::TempDir;

pub const PROGRAM: &str = include_str!("program.c");
const TEMPLATES: &str = include_str!("templates.cc");

pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("program.c"), PROGRAM).unwrap();
        std::fs::write(directory.path().join("templates.cc"), TEMPLATES).unwrap();
        Self(directory)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a command whose arguments hold no spaces, and returns what it printed.
    pub fn run(&self, command: &str) -> String {
        let mut words = command.split_whitespace();
        let mut program = Command::new(words.next().unwrap());
        let output = program.args(words).current_dir(&self.0).output().expect(command);
        assert!(output.status.success(), "{command}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn script(&self, script: &str) {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
    }

    pub fn build(&self, name: &str, flags: &str) -> PathBuf {
        self.run(&format!("gcc -O2 -Wall -Wextra -Werror -pthread -o {name} program.c {flags}"));
        self.path(name)
    }

    /// Leaves `name` stripped, with its symbols and DWARF in `name.debug`.
    pub fn build_split(&self, name: &str, flags: &str) -> (PathBuf, FileOffset) {
        let path = self.build(name, &format!("-g {flags}"));
        let offset = self.offset(name, "work");
        self.run(&format!("objcopy --only-keep-debug {name} {name}.debug"));
        self.run(&format!("strip {name}"));
        (path, offset)
    }

    /// Each function's name, address and size.
    pub fn functions(&self, name: &str) -> Vec<(String, u64, u64)> {
        let listing = self.run(&format!("nm -S --defined-only {name}"));
        let parse = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [at, size, "t" | "T" | "W", name] => Some((name.to_owned(), hex(at), hex(size))),
            [at, "t" | "T", name] => Some((name.to_owned(), hex(at), 0)),
            _ => None,
        };
        listing.lines().filter_map(parse).collect()
    }

    /// How far the addresses of code lie above its offsets.
    pub fn bias(&self, name: &str) -> u64 {
        let sections = self.run(&format!("objdump -h -j .text {name}"));
        let line = sections.lines().find(|line| line.contains(" .text ")).unwrap();
        let fields: Vec<_> = line.split_whitespace().collect();
        hex(fields[3]) - hex(fields[5])
    }

    pub fn offset(&self, name: &str, function: &str) -> FileOffset {
        let found = self.functions(name).into_iter().find(|(name, ..)| name == function);
        FileOffset(found.expect(function).1 - self.bias(name))
    }

    pub fn build_id(&self, name: &str) -> String {
        let notes = self.run(&format!("readelf -n {name}"));
        notes.split("Build ID: ").nth(1).unwrap().lines().next().unwrap().to_owned()
    }
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

/// The program, waiting. It is killed when this is dropped.
pub struct Running(Child);

impl Running {
    pub fn start(path: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new(path);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

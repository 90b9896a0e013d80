//! Cairn beside py-spy, at once, on a real program.

use std::env;

use anyhow::{Context, Result};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{Counts, ensure_agreement, innermost};

/// py-spy's names have no class, and its paths are shortened.
fn key(function: &str, path: &str) -> String {
    let last = |text: &str, separator| text.rsplit(separator).next().unwrap_or("").to_owned();
    format!("{} in {}", last(function, '.'), last(path, '/'))
}

#[test]
#[ignore = "takes a minute of CPU time; run `cargo xtask compare`"]
fn agrees_on_a_style_check_of_the_standard_library() -> Result<()> {
    let (sandbox, py_spy) = (Sandbox::new()?, env::var("CAIRN_TEST_PY_SPY")?);
    let ask = "import sysconfig; print(sysconfig.get_path('stdlib'))";
    let library = sandbox.run(&["/usr/bin/python3", "-c", ask])?;
    let flags = ["record", "--rate=301", "--format=raw", "--nolineno", "--output=spied", "--"];
    let program = ["/usr/bin/python3", "-m", "pycodestyle", "-qq", library.trim()];
    // py-spy may fail to reap its command.
    let command = [&["sh", "-c", "\"$@\"; true", "sh", &py_spy], &flags[..], &program].concat();
    let profile = sandbox.record(&command)?.profile.of_process("python3");

    let mut theirs = Counts::new();
    for line in sandbox.read(&sandbox.path("spied"))?.lines() {
        let (stack, count) = line.rsplit_once(' ').context("no count")?;
        let leaf =
            stack.rsplit(';').next().and_then(|leaf| leaf.strip_suffix(')')?.split_once(" ("));
        if let Some((function, path)) = leaf {
            *theirs.entry(key(function, path)).or_default() += count.parse::<usize>()?;
        }
    }
    // Frozen modules and evaluated code have their sources in angle brackets.
    let is_python = |source: &str| source.ends_with(".py") || source.starts_with('<');
    let ours =
        innermost(&profile, |it| is_python(&it.source).then(|| key(&it.function, &it.source)));
    ensure_agreement("py-spy", &theirs, &ours)
}

//! Cairn beside py-spy, at once, on a real program.

use std::collections::HashMap;
use std::env;

use anyhow::{Context, Result, ensure};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{LEAST_PER_FUNCTION, MOST_STANDARD_ERRORS, standard_errors};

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

    let (mut theirs, mut ours) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
    for line in sandbox.read(&sandbox.path("spied"))?.lines() {
        let (stack, count) = line.rsplit_once(' ').context("no count")?;
        let leaf =
            stack.rsplit(';').next().and_then(|leaf| leaf.strip_suffix(')')?.split_once(" ("));
        if let Some((function, path)) = leaf {
            *theirs.entry(key(function, path)).or_default() += count.parse::<usize>()?;
        }
    }
    for sample in &profile.samples {
        // Frozen modules and evaluated code have their sources in angle brackets.
        let is_python = |source: &str| source.ends_with(".py") || source.starts_with('<');
        if let Some(leaf) = sample.frames.iter().find(|frame| is_python(&frame.source)) {
            *ours.entry(key(&leaf.function, &leaf.source)).or_default() += sample.count as usize;
        }
    }
    let (all_theirs, all_ours) = (theirs.values().sum(), ours.values().sum());
    println!("\npy-spy took {all_theirs} samples and Cairn {all_ours}");
    theirs.retain(|_, count| *count >= LEAST_PER_FUNCTION);
    let apart = theirs.iter().filter(|&(name, &count)| {
        let own = ours.get(name).copied().unwrap_or(0);
        let errors = standard_errors((count, all_theirs), (own, all_ours));
        println!("{count:6} {own:6} {errors:+6.1}  {name}");
        errors.abs() > MOST_STANDARD_ERRORS
    });
    let apart = apart.count();
    ensure!(theirs.len() >= 5 && apart == 0, "{apart} of {} functions differ", theirs.len());
    Ok(())
}

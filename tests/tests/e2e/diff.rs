//! `cairn diff`.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::profile::decompress;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::tools::go_tool;

/// The changes of self and of total, by function.
pub type Changes = BTreeMap<String, [i64; 2]>;

fn diff(sandbox: &Sandbox, arguments: &[&str]) -> Result<String> {
    sandbox.run(&[&[&cairn()?, "diff", "-n", "9999"], arguments].concat())
}

/// Reads the lines below a table's head, whose names begin at the column `name`.
pub fn changes(table: &str, head: &str, columns: [usize; 2], name: usize) -> Result<Changes> {
    let mut changes = Changes::new();
    let lines = table.lines().skip_while(|line| !line.contains(head)).skip(1);
    for line in lines.filter(|line| !line.starts_with("~ marks")) {
        let words =
            Vec::from_iter(line.split_whitespace().filter(|word| !word.ends_with("inline)")));
        let figure = |at: usize| {
            words[at].trim_start_matches('~').parse::<i64>().with_context(|| line.to_owned())
        };
        changes.insert(words[name..].join(" "), [figure(columns[0])?, figure(columns[1])?]);
    }
    changes.retain(|_, change| *change != [0, 0]);
    Ok(changes)
}

pub fn our_changes(sandbox: &Sandbox, arguments: &[&str]) -> Result<Changes> {
    changes(&diff(sandbox, arguments)?, "FUNCTION", [2, 5], 7)
}

/// Go's own heap profiles, in `a` and `b`.
fn write_heaps(sandbox: &Sandbox) -> Result<()> {
    let hoarder = Workload::new("hoarder.go").build()?;
    sandbox.run(&[&hoarder, "a", "10", "500"])?;
    sandbox.run(&[&hoarder, "b", "20", "200"]).map(drop)
}

#[test]
fn go_tool_pprof_finds_the_same_changes_in_gos_profiles() -> Result<()> {
    let sandbox = Sandbox::new()?;
    write_heaps(&sandbox)?;
    sandbox.write("plain", decompress(&fs::read(sandbox.path("b"))?)?)?;
    let ours = our_changes(&sandbox, &["-t", "alloc_objects", "a", "plain"])?;
    ensure!(ours.get("main.churn") == Some(&[-300, -300]), "{ours:?}");

    let flags =
        ["pprof", "-top", "-nodefraction=0", "-sample_index=alloc_objects", "-diff_base=a", "b"];
    let theirs = changes(&go_tool(&sandbox, &flags)?.finish()?, "flat%", [0, 3], 5)?;
    ensure!(ours == theirs, "{ours:?}\nis not\n{theirs:?}");
    ensure!(diff(&sandbox, &["a", "b"])?.starts_with("inuse_space: "));
    Ok(())
}

#[test]
fn two_recordings_give_a_table_and_a_flame_graph() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (red, green) = (actor("red").build()?, actor("green").build()?);
    let before = sandbox.start_recording(&[&red, "spin", "300", "exec", &green, "spin", "50"])?;
    let after = sandbox.record(&[&red, "spin", "50", "exec", &green, "spin", "400"])?;
    let before = before.finish()?;
    let files = ["-t", "samples", &before.path, &after.path];

    let ours = our_changes(&sandbox, &files)?;
    for function in ["red_work", "green_work", "call_green"] {
        let [before, after] = [&before.profile, &after.profile].map(|profile| {
            let own = profile.count_of(|sample| sample.frames[0].function == function);
            [own, profile.count_of(|sample| sample.has(function))].map(|count| count as i64)
        });
        let expected = [after[0] - before[0], after[1] - before[1]];
        ensure!(ours.get(function) == Some(&expected), "{function} is not {expected:?}: {ours:?}");
    }
    let scaled = diff(&sandbox, &["--normalize", &before.path, &after.path])?;
    let scale = after.profile.count() as f64 / before.profile.count() as f64;
    ensure!(
        scaled.contains(&format!("(scaled by {scale:.3})")) && scaled.contains("0.0%)\n"),
        "{scaled}"
    );

    diff(&sandbox, &[&files[..], &["-o", "out.svg"]].concat())?;
    let svg = fs::read_to_string(sandbox.path("out.svg"))?;
    let fill = |function: &str| {
        let rest = svg.split_once(&format!("<title>{function} ("))?.1.split_once("fill=\"rgb(")?.1;
        Some(rest.split_once(')')?.0)
    };
    ensure!(fill("green_work").is_some_and(|red| red.starts_with("255,")), "{svg}");
    ensure!(fill("red_work").is_some_and(|blue| blue.ends_with(",255")), "{svg}");

    write_heaps(&sandbox)?;
    ensure_refused(&sandbox, &[&before.path, "b"], &["cpu/nanoseconds", "inuse_space/bytes"])
}

fn ensure_refused(sandbox: &Sandbox, arguments: &[&str], texts: &[&str]) -> Result<()> {
    let mut diff = sandbox.spawn(&[&[&cairn()?, "diff"], arguments].concat())?;
    let (status, stderr) = (diff.wait()?, diff.stderr()?);
    ensure!(status.code() == Some(1) && diff.stdout()?.is_empty(), "{status}: {stderr}");
    ensure!(texts.iter().all(|text| stderr.contains(text)), "{stderr}");
    Ok(())
}

#[test]
fn a_file_that_is_no_profile_is_refused_by_name() -> Result<()> {
    let sandbox = Sandbox::new()?;
    write_heaps(&sandbox)?;
    let packed = fs::read(sandbox.path("b"))?;
    let plain = decompress(&packed)?;
    for (name, bytes, why) in [
        ("half.pb.gz", &packed[..packed.len() / 2], "damaged"),
        ("half.pb", &plain[..plain.len() - 1], "cut short"),
        ("notes.txt", b"main;work twelve\n", "line 1"),
        ("nothing", b"", "empty"),
    ] {
        sandbox.write(name, bytes)?;
        ensure_refused(&sandbox, &["a", name, "-o", "out.svg"], &[name, why])?;
    }
    ensure_refused(&sandbox, &["absent", "b"], &["absent", "no such file"])?;
    ensure_refused(&sandbox, &["a", "b", "-o", "out.png"], &[".svg"])?;
    ensure!(!fs::exists(sandbox.path("out.svg"))?);
    Ok(())
}

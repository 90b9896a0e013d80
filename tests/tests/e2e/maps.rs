//! `cairn maps`.

use std::fs;

use anyhow::{Context, Result, ensure};
use cairn_tests::pace::scaled;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;
use rustix::process::Signal;
use serde_json::Value;

fn mapper() -> Result<String> {
    Workload::new("mapper.c").build()
}

fn parse(lines: &str) -> Result<Vec<Value>> {
    lines.lines().map(|line| serde_json::from_str(line).context(line.to_owned())).collect()
}

fn changes(sandbox: &Sandbox, arguments: &[&str]) -> Result<Vec<Value>> {
    let path = sandbox.new_path("changes");
    sandbox.run(&[&[&cairn()?, "maps", "--json", "-o", &path], arguments].concat())?;
    parse(&fs::read_to_string(path)?)
}

fn summary(change: &Value, fields: &[&str]) -> String {
    let text = |field: &&str| change[field].to_string().replace('"', "");
    Vec::from_iter(fields.iter().map(text)).join(" ")
}

/// A call that succeeded, from `strace -e raw=all`, as `KIND START BYTES`.
fn from_strace(line: &str) -> Option<String> {
    let number = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok();
    let (kind, rest) = line.split_once('(')?;
    let (arguments, result) = rest.split_once(')')?;
    let arguments = arguments.split(',').map(number).collect::<Option<Vec<_>>>()?;
    let result = number(result.trim().strip_prefix('=')?)?;
    let (start, bytes) = match kind {
        "mmap" => (result, arguments[1]),
        "mremap" => (result, arguments[2]),
        _ => (arguments[0], arguments[1]),
    };
    Some(format!("{kind} {start:#x} {}", bytes.next_multiple_of(4096)))
}

#[test]
fn it_agrees_with_strace_on_the_same_run() -> Result<()> {
    let (sandbox, kinds) = (Sandbox::new()?, "mmap,munmap,mremap,mprotect");
    let (log, trace) = (sandbox.path("log"), format!("trace={kinds}"));
    let strace = ["strace", "-o", &log, "-e", &trace, "-e", "raw=all", &mapper()?, "random", "3"];
    let changes = changes(&sandbox, &[&["--kind", kinds, "--"], &strace[..]].concat())?;
    ensure!(changes.is_sorted_by_key(|change| change["time"].as_str()));
    let own = changes.iter().filter(|change| change["process"] == "mapper");
    let found = Vec::from_iter(own.map(|change| summary(change, &["kind", "start", "bytes"])));
    let expected = Vec::from_iter(fs::read_to_string(log)?.lines().filter_map(from_strace));
    let difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
    ensure!(expected.len() > 2000 && found == expected, "{} calls: {difference:?}", found.len());
    Ok(())
}

#[test]
fn each_change_has_its_file_offset_and_permissions() -> Result<()> {
    let (sandbox, mapper) = (Sandbox::new()?, mapper()?);
    // Its path crosses a mount.
    sandbox.run(&["sh", "-c", "mkdir m && mount -t tmpfs none m && truncate -s 16K m/file"])?;
    let file = sandbox.path("m/file");
    let last = |flags: &[&str], count: usize| {
        let changes = changes(&sandbox, &[flags, &["--", &mapper, "tour", &file]].concat())?;
        ensure!(summary(&changes[0], &["kind", "file"]) == format!("exec {mapper}"));
        let fields = ["kind", "bytes", "permissions", "contents", "offset", "file"];
        let last = changes[changes.len().saturating_sub(count)..].iter();
        Ok(Vec::from_iter(last.map(|change| summary(change, &fields).replace(&file, "FILE"))))
    };
    let all = [
        "mmap 12288 rw-s file 4096 FILE",
        "mmap 8192 r-xp code 0 FILE",
        "mmap 20480 rw-p anonymous null null",
        "mprotect 4096 r--s file 8192 FILE",
        "munmap 4096 rw-s file 12288 FILE",
        "munmap 4096 r-xp code 4096 FILE",
        "mremap 2867200 rw-p anonymous null null",
        "exit null null null null null",
    ];
    for (flags, unwanted) in [
        (&[][..], &[][..]),
        (&["--code"], &[" file ", " anonymous "]),
        (&["--data"], &[" code "]),
        (&["-k", "exec,munmap"], &["mmap ", "mprotect", "mremap", "exit"]),
    ] {
        let is_wanted = |line: &&str| !unwanted.iter().any(|word| line.contains(word));
        let expected = Vec::from_iter(all.into_iter().filter(is_wanted));
        let found = last(flags, expected.len())?;
        ensure!(found == expected, "{flags:?}: {found:#?}");
    }
    Ok(())
}

#[test]
fn a_running_process_is_followed_and_its_name_stays_text() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let program = sandbox.copy(&mapper()?, "a\x1b[2Jb")?;
    let mut workload = sandbox.spawn(&[&program, "pause", "pieces", "pause"])?;
    workload.await_pause()?;
    let mut maps = sandbox.spawn(&[&cairn()?, "maps", "-p", workload.pid()])?;
    maps.await_output(|maps| Ok(maps.stdout()?.contains("PROCESS").then_some(())))?;
    workload.resume()?;
    maps.await_output(|maps| Ok((maps.stdout()?.matches("munmap").count() == 128).then_some(())))?;
    maps.signal(Signal::INT)?;
    let text = maps.finish()?;
    ensure!(text.contains(r"a\u{1b}[2Jb") && !text.contains('\x1b'), "{text:?}");
    Ok(())
}

#[test]
fn losses_are_shown() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = sandbox.write("small.yaml", "limits: {event_ring: 4KiB}")?;
    let pages = scaled(2000);
    let arguments = ["--config", &config, "--", &mapper()?, "threads", &pages.to_string()];
    let changes = changes(&sandbox, &arguments)?;
    let lost: u64 = changes.iter().filter_map(|change| change["records"].as_u64()).sum();
    ensure!(lost > 0 && lost + changes.len() as u64 >= 8 * pages, "{lost} lost");
    Ok(())
}

#[test]
fn it_ends_quietly_on_a_closed_pipe() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for target in ["-a", "-- sleep 1000"] {
        let script = format!("set -o pipefail; {} maps {target} | head -n 1", cairn()?);
        let mut shell = sandbox.spawn(&["bash", "-c", &script])?;
        ensure!(shell.finish()?.lines().count() == 1 && shell.stderr()?.is_empty());
    }
    Ok(())
}

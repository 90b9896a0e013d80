//! Which thread each sample is of, and targets that are threads, names or several processes.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use cairn_tests::process::reported;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::context::ensure_right;

pub fn program() -> Result<String> {
    Workload::new("threads.c").build()
}

#[test]
fn a_sample_has_its_threads_id_and_its_name_at_that_moment() -> Result<()> {
    let (sandbox, program) = (Sandbox::new()?, program()?);
    let folded = sandbox.path("stacks.folded");
    let flags = ["-F", "997", "--threads", "-o", &folded, "--", &program, "rename", "600"];
    let recording = sandbox.start_recorder(&flags)?.finish()?;
    ensure_right(&recording.profile, "thread", |name, step| name.ends_with(&format!("t-{step}")))?;
    let folded = fs::read_to_string(folded)?;
    for stem in ["left", "right"] {
        let tid = reported(&recording.stdout, stem)?.to_string();
        let own = recording
            .profile
            .only(|it| it.step().is_some() && it.label("thread").starts_with(stem));
        ensure!(
            own.count() > 0 && own.count() == own.count_of(|it| it.label("tid") == tid),
            "{own}"
        );
        let is_own = |line: &&str| line.starts_with(&format!("threads;{stem}-1/{tid};"));
        ensure!(folded.lines().filter(is_own).any(|line| line.contains(";step_1")), "{folded}");
    }
    Ok(())
}

#[test]
fn one_thread_can_be_recorded_and_top_has_a_row_for_each() -> Result<()> {
    let (sandbox, program) = (Sandbox::new()?, program()?);
    let mut workload = sandbox.spawn(&[&program, "rename", "99000"])?;
    let mut tid = |stem| {
        workload.await_output(|it| Ok(reported(&it.stdout()?, stem).ok())).map(|it| it.to_string())
    };
    let (left, right) = (tid("left")?, tid("right")?);
    let profile =
        sandbox.start_recorder(&["-F", "997", "-d", "300ms", "-t", &left])?.finish()?.profile;
    ensure!(
        profile.count() > 0 && profile.count() == profile.count_of(|it| it.label("tid") == left),
        "{profile}"
    );

    let table =
        sandbox.run(&[&cairn()?, "top", "--by", "thread", "-d", "1s", "-p", workload.pid()])?;
    let has_row =
        |thread: String| table.lines().any(|it| it.contains(&thread) && it.contains("step_2"));
    ensure!(
        table.contains("THREAD")
            && has_row(format!("{left} left-2"))
            && has_row(format!("{right} right-2")),
        "{table}"
    );
    Ok(())
}

#[test]
fn several_processes_are_recorded_by_id_or_by_name_until_the_last_ends() -> Result<()> {
    let (sandbox, shop) = (Sandbox::new()?, Workload::new("shop.c").build()?);
    let long = sandbox.copy(&shop, "a-name-of-over-15-bytes")?;
    let mut running = Vec::new();
    for program in [&long, &long, &shop] {
        running.push(sandbox.spawn(&[program, "parse", "99000"])?);
    }
    let pids = Vec::from_iter(running.iter().map(|it| it.pid().to_owned()));
    let recorded = |target: &[&str]| {
        let profile = sandbox
            .start_recorder(&[&["-F", "499", "-d", "400ms"], target].concat())?
            .finish()?
            .profile;
        anyhow::Ok(BTreeSet::from_iter(profile.samples.iter().map(|it| it.label("pid").to_owned())))
    };
    ensure!(
        recorded(&["--name", "a-name-of-over-15-bytes"])? == pids[..2].iter().cloned().collect()
    );
    ensure!(recorded(&["-p", &pids[1..].join(",")])? == pids[1..].iter().cloned().collect());
    let refusal = format!("{:#}", recorded(&["--name", "nobody"]).unwrap_err());
    ensure!(refusal.contains("no process is called nobody"), "{refusal}");

    drop(running);
    let (short, long) = (sandbox.spawn(&["sleep", "2"])?, sandbox.spawn(&["sleep", "4"])?);
    let both = format!("{},{}", short.pid(), long.pid());
    let duration = sandbox.start_recorder(&["-p", &both])?.finish()?.profile.duration;
    ensure!(
        duration.as_secs() >= 2 || !cairn_tests::pace::rates_hold(),
        "it ended after {duration:?}"
    );
    Ok(())
}

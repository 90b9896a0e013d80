//! Each sample's time, in pprof, in `cairn report` and in the two formats that show it.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cairn_tests::browser::Browser;
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::pace::{ensure_near, ensure_share, rates_hold};
use cairn_tests::process::reported;
use cairn_tests::profile::Profile;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use serde_json::Value;

use crate::threads::program;

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |list| list)
}

/// Each sample's milliseconds since 1970, with its stack's functions.
fn firefox_samples(file: &Value) -> Option<Vec<(f64, Vec<&str>)>> {
    let thread = list(&file["threads"]).iter().find(|it| it["name"] == "threads")?;
    let at = |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
    let name = |stack| {
        let function = at("frameTable", "func", at("stackTable", "frame", stack)?)?;
        thread["stringArray"][at("funcTable", "name", function)? as usize].as_str()
    };
    let mut time = file["meta"]["startTime"].as_f64()?;
    let samples =
        list(&thread["samples"]["timeDeltas"]).iter().zip(list(&thread["samples"]["stack"]));
    let samples = samples.map(|(delta, stack)| {
        time += delta.as_f64()?;
        let stacks = std::iter::successors(stack.as_u64(), |&it| at("stackTable", "prefix", it));
        Some((time, stacks.map(name).collect::<Option<_>>()?))
    });
    samples.collect()
}

#[test]
fn a_spike_is_found_by_its_time_alone() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let flags = ["-F", "997", "--timeline", "-o", "firefox.json", "-o", "p.speedscope.json", "--"];
    let recording = sandbox
        .start_recorder(&[&flags[..], &[&program()?, "spike", "10000"]].concat())?
        .finish()?;
    let began = reported(&recording.stdout, "spike")?;
    let spike = recording.profile.only(|sample| sample.has("spike"));
    let times: Vec<u64> =
        spike.samples.iter().map(|it| it.label("timestamp").parse()).collect::<Result<_, _>>()?;
    let first = *times.iter().min().context("no spike")?;
    ensure!(
        first + 1_000_000 > began && (first < began + 20_000_000 || !rates_hold()),
        "{first}, for {began}"
    );

    let table = sandbox.run(&[&cairn, "report", &recording.path, "--by", "time", "-n", "60"])?;
    let rows = table
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()))
        .filter(|it| it.get(4) == Some(&"to"));
    let busiest = rows.max_by_key(|row| (row[0].len(), row[0])).context(table.clone())?;
    let table = sandbox.run(&[
        &cairn,
        "report",
        &recording.path,
        "--from",
        busiest[3],
        "--to",
        busiest[5],
    ])?;
    ensure!(table.lines().nth(2).is_some_and(|line| line.ends_with(" spike")), "{table}");

    let json = |name| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(sandbox.path(name))?)?);
    let firefox = json("firefox.json")?;
    let samples = firefox_samples(&firefox).context("a table is missing")?;
    let within = |time: f64| (0.0..300.0).contains(&(time - began as f64 / 1e6));
    let during = Vec::from_iter(samples.iter().filter(|(time, _)| within(*time)));
    let in_spike = during.iter().filter(|(_, functions)| functions.contains(&"spike")).count();
    ensure_share("in the spike", in_spike as u64, during.len() as u64, 98)?;

    let speedscope = json("p.speedscope.json")?;
    let frame = list(&speedscope["shared"]["frames"]).iter().position(|it| it["name"] == "spike");
    let track = &speedscope["profiles"][0];
    let before =
        list(&track["samples"]).iter().take_while(|it| !list(it).contains(&frame.into())).count();
    let until = list(&track["weights"])[..before].iter().filter_map(Value::as_u64).sum();
    ensure_near("until the spike", until, began - recording.profile.time_nanos as u64, 1)
}

#[test]
fn speedscope_itself_opens_a_track_for_each_thread() -> Result<()> {
    let viewer =
        env::var("CAIRN_TEST_SPEEDSCOPE").context("set CAIRN_TEST_SPEEDSCOPE to its index.html")?;
    let (sandbox, browser) = (Sandbox::new()?, Browser::start()?);
    let file = sandbox.path("p.speedscope.json");
    sandbox
        .start_recorder(&["-e", "wall", "-o", &file, "--", &program()?, "live", "300"])?
        .finish()?;
    browser.open(&format!("file://{viewer}"))?;
    browser.press("input[type=file]", &file)?;
    browser.await_text("body", "(1/4)")?;
    browser.press("body", "3")?;
    browser.await_text("td", "main")
}

#[test]
fn the_daemons_history_tells_seconds_apart_within_a_long_interval() -> Result<()> {
    let (sandbox, program) = (Sandbox::new()?, program()?);
    let daemon = Daemon::configured(&sandbox, "{interval: 30m, frequency: 997}")?;
    let began = reported(&sandbox.run(&[&program, "spike", "5000"])?, "spike")? / 1_000_000;
    let spiking = |from: u64, to: u64| {
        let url = daemon.url(&format!("/page/profile.pb.gz?service=threads&from={from}&to={to}"));
        let profile = Profile::decode(&http::get(&url)?.bytes()?)?;
        anyhow::Ok((profile.count_of(|sample| sample.has("spike")), profile.duration.as_secs_f64()))
    };
    let ((count, seconds), (before, _)) =
        (spiking(began + 140, began + 160)?, spiking(began - 2500, began - 1500)?);
    ensure!(
        count > 50 && seconds < 1.5 && before == 0,
        "{count} in {seconds} s, and {before} before"
    );
    Ok(())
}

//! Reloading a running daemon, and who may see what over HTTP.

use std::fs;

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::metrics::Metrics;
use cairn_tests::pace::{ClockCheck, eventually, frequency};
use cairn_tests::receiver::{Behaviour, Receiver};
use cairn_tests::sandbox::Sandbox;
use rustix::process::Signal;

const SUCCESSFUL: &str = "cairn_config_last_reload_successful";

fn configuration(more: &str) -> String {
    format!("interval: 200ms\nfrequency: {}\n{more}", frequency())
}

/// Waits until there are exactly these destinations. Every account must balance meanwhile.
fn await_destinations(daemon: &Daemon, wanted: &[&str]) -> Result<()> {
    let mut imbalance = None;
    eventually(|| {
        let metrics = Metrics::parse(&daemon.text("/metrics")?)?;
        let series = metrics.named("cairn_samples_queued");
        let names = Vec::from_iter(series.map(|series| &series.labels["destination"]));
        for name in &names {
            let term =
                |term| metrics.sum(&format!(r#"cairn_samples_{term}{{destination="{name}"}}"#));
            let sum = term("exported_total")? + term("queued")? + term("dropped_total")?;
            if sum != metrics.sum("cairn_samples_taken_total")? || term("queued")? < 0.0 {
                imbalance = Some(name.to_string());
            }
        }
        ensure!(names == wanted, "the destinations are {names:?}");
        Ok(())
    })?;
    ensure!(imbalance.is_none(), "{imbalance:?} did not balance");
    Ok(())
}

fn await_label(receiver: &Receiver, tier: &str) -> Result<()> {
    eventually(|| {
        let count = receiver.profile()?.count_of(|sample| sample.label("tier") == tier);
        ensure!(count > 0, "no sample has the tier {tier}");
        Ok(())
    })
}

fn await_metric(daemon: &Daemon, selector: &str, wanted: impl Fn(u64) -> bool) -> Result<()> {
    eventually(|| {
        let value = daemon.metrics()?.count(selector)?;
        ensure!(wanted(value), "{selector} is {value}");
        Ok(())
    })
}

#[test]
fn a_secret_may_arrive_after_the_file_that_names_it() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let daemon = Daemon::configured(&sandbox, &configuration(""))?;
    let server = format!("{{name: late, url: '{}', bearer_token_file: token}}", receiver.url());
    sandbox.write("cairn.yaml", configuration(&format!("pyroscope: [{server}]")))?;
    await_metric(&daemon, SUCCESSFUL, |value| value == 0)?;
    sandbox.write("token", "secret")?;
    await_destinations(&daemon, &["late"])?;
    await_metric(&daemon, SUCCESSFUL, |value| value == 1)
}

#[test]
fn servers_and_labels_follow_the_file_and_a_bad_file_changes_nothing() -> Result<()> {
    let (sandbox, a, b) = (Sandbox::new()?, Receiver::start()?, Receiver::start()?);
    let _workload = sandbox.spawn(&[&actor("red").build()?, "spin", "999000"])?;
    let daemon = Daemon::configured(&sandbox, &configuration(""))?;
    // As the kubelet updates a ConfigMap: a link is swapped, and nothing is signalled.
    let swap = |text: String| -> Result<()> {
        let (version, link) = (sandbox.new_path("version"), sandbox.new_path("link"));
        fs::write(&version, configuration(&text))?;
        std::os::unix::fs::symlink(version, &link)?;
        Ok(fs::rename(link, sandbox.path("cairn.yaml"))?)
    };
    let hang_up = || daemon.process.signal(Signal::HUP);
    let [to_a, to_b] =
        [("a", &a), ("b", &b)].map(|(name, to)| format!("{{name: {name}, url: '{}'}}", to.url()));
    await_metric(&daemon, "cairn_samples_exported_total", |samples| samples > 0)?;

    swap(format!("labels: {{tier: one}}\npyroscope: [{to_a}]"))?;
    await_destinations(&daemon, &["a"])?;
    await_label(&a, "one")?;

    let unreadable = format!("{{url: '{}', bearer_token_file: missing}}", b.url());
    for (failures, bad) in
        [(1, "pyroscope: [".to_owned()), (2, format!("pyroscope: [{unreadable}]"))]
    {
        swap(format!("labels: {{tier: bad}}\n{bad}"))?;
        hang_up()?;
        await_metric(&daemon, r#"cairn_config_reloads_total{outcome="failure"}"#, |n| {
            n >= failures
        })?;
        ensure!(daemon.metrics()?.count(SUCCESSFUL)? == 0);
    }
    let exported = daemon.metrics()?.accounts()?.exported;
    daemon.profile(1)?;
    await_metric(&daemon, "cairn_samples_exported_total", |samples| samples > exported)?;
    ensure!(a.profile()?.count_of(|sample| sample.label("tier") != "one") == 0);

    swap(format!("labels: {{tier: two}}\npyroscope: [{to_a}, {to_b}]"))?;
    hang_up()?;
    await_label(&a, "two")?;
    await_label(&b, "two")?;
    await_destinations(&daemon, &["a", "b"])?;

    swap(String::new())?;
    hang_up()?;
    await_destinations(&daemon, &["page"])?;
    ensure!(daemon.metrics()?.count(SUCCESSFUL)? == 1);
    ensure!(!daemon.text("/metrics")?.contains(r#"destination="a""#));
    daemon.stop()
}

#[test]
fn a_server_whose_url_is_mended_gets_what_was_queued() -> Result<()> {
    let (sandbox, wrong, right) = (Sandbox::new()?, Receiver::start()?, Receiver::start()?);
    wrong.behave(Behaviour::Fail(503));
    let config =
        |to: &Receiver| configuration(&format!("pyroscope: [{{name: a, url: '{}'}}]", to.url()));
    let mut workload =
        sandbox.spawn(&[&actor("red").build()?, "pause", "spin", "1000", "pause"])?;
    let daemon = Daemon::configured(&sandbox, &config(&wrong))?;
    let clock = ClockCheck::start()?;
    workload.resume()?;
    workload.await_pause()?;
    sandbox.write("cairn.yaml", config(&right))?;
    daemon.process.signal(Signal::HUP)?;
    await_metric(&daemon, "cairn_samples_exported_total", |samples| samples > 0)?;
    daemon.stop()?;
    clock.ensure_within_4_percent(
        "delivered",
        right.service("red")?.cpu_time(),
        workload.cpu_time()?,
    )
}

#[test]
fn profiles_need_the_token_and_are_not_served_beside_the_metrics() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let file = sandbox.write("token", "first\n")?;
    let config = configuration(&format!("metrics_listen: 127.0.0.1:0\ntoken_file: {file}"));
    let daemon = Daemon::configured(&sandbox, &config)?;
    let log = daemon.process.stderr()?;
    let second = log.lines().find_map(|line| line.split_once("are also on "));
    let (_, second) = second.context("no second address")?;
    for path in ["/metrics", "/healthz", "/readyz"] {
        daemon.text(path)?;
        http::get(&format!("http://{second}{path}"))?;
    }
    let get = |path: &str| anyhow::Ok(http::client()?.get(daemon.url(path)));
    for path in ["/", "/debug/pprof/profile?seconds=1", "/debug/maps?pid=1"] {
        ensure!(http::request(&format!("http://{second}{path}"))?.status() == 404);
        ensure!(get(path)?.send()?.status() == 401);
        ensure!(get(path)?.bearer_auth("firs").send()?.status() == 401);
        ensure!(get(path)?.bearer_auth("first").send()?.status() == 200);
    }
    sandbox.write("token", "second")?;
    ensure!(get("/")?.bearer_auth("first").send()?.status() == 401);
    ensure!(get("/")?.basic_auth("me", Some("second")).send()?.status() == 200);
    sandbox.write("token", "")?;
    ensure!(get("/")?.send()?.status() == 503);
    daemon.stop()
}

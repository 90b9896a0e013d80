//! `cairn check`, and how a start that fails is reported.

use std::fs;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use cairn_tests::process::Process;
use cairn_tests::receiver::{Behaviour, Receiver, Response, Server};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;
use serde_json::{Value, json};

use crate::settings::{POWERLESS, ensure_refused};

const SECRET: &str = "hunter2";
const AS_NOBODY: &[&str] = &["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

struct Report {
    passed: bool,
    json: Value,
}

impl Report {
    /// `words` end in `check` and its flags.
    fn of(sandbox: &Sandbox, words: &[&str], variables: &[(&str, &str)]) -> Result<Self> {
        let mut command = sandbox.command(words);
        command.arg("--json").env("CAIRN_LISTEN", "127.0.0.1:0").envs(variables.iter().copied());
        command.env_remove("KUBERNETES_SERVICE_HOST");
        let mut check = Process::start(sandbox, command)?;
        let status = check.wait()?;
        let (stdout, stderr) = (check.stdout()?, check.stderr()?);
        ensure!(!stdout.contains(SECRET) && !stderr.contains(SECRET), "{stdout}{stderr}");
        let json: Value = serde_json::from_str(&stdout).context(stderr)?;
        let passed = json["ok"] == true;
        ensure!(status.code() == Some(if passed { 0 } else { 1 }), "{status}: {json:#}");
        Ok(Self { passed, json })
    }

    /// Requires a check's status, and a text in its detail or its remedy.
    fn ensure(&self, name: &str, status: &str, text: &str) -> Result<()> {
        let mut checks = self.json["checks"].as_array().into_iter().flatten();
        let check = checks.find(|check| check["name"] == name);
        let check = check.with_context(|| format!("no {name} in {:#}", self.json))?;
        ensure!(check["status"] == status && check.to_string().contains(text), "{check:#}");
        ensure!(check["remedy"].is_string() == matches!(status, "failed" | "warning"), "{check:#}");
        Ok(())
    }
}

/// A copy of the binary that any user may run.
fn public_cairn(sandbox: &Sandbox) -> Result<String> {
    let path = sandbox.write("cairn", "")?;
    sandbox.run(&["chmod", "755", &sandbox.path("")])?;
    sandbox.run(&["mount", "--bind", &cairn()?, &path])?;
    Ok(path)
}

#[test]
fn a_sound_host_passes_and_nothing_is_changed_or_stored() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let mounts = sandbox.read("/proc/1/mounts")?;
    let words = [&cairn()?, "check", "--output-dir", "new/profiles", "-e", "sched:sched_switch"];
    let report = Report::of(&sandbox, &words, &[("CAIRN_PYROSCOPE_URL", receiver.url())])?;
    ensure!(report.passed, "{:#}", report.json);
    let sysctl = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}"));
    report.ensure("kernel", "ok", sysctl("osrelease")?.trim())?;
    report.ensure("perf_event_max_sample_rate", "ok", " Hz")?;
    report.ensure("counters", "ok", "page-faults")?;
    let server = receiver.url().replace("http://", "pyroscope ");
    for name in
        ["btf", "lockdown", "bpf", "tracepoints", "event sched:sched_switch", "output_dir", &server]
    {
        report.ensure(name, "ok", "")?;
    }
    ensure!(receiver.requests() == 1);
    let refusal = receiver.stored().err().context("the push held a profile")?;
    ensure!(refusal.to_string().contains("no profiles"), "{refusal}");
    ensure!(!fs::exists(sandbox.path("new"))? && sandbox.read("/proc/1/mounts")? == mounts);
    Ok(())
}

#[test]
fn each_fault_is_named_with_its_remedy_and_no_secret() -> Result<()> {
    let (sandbox, refusing, hanging) = (Sandbox::new()?, Receiver::start()?, Receiver::start()?);
    refusing.behave(Behaviour::Fail(401));
    hanging.behave(Behaviour::Hang);
    let resetting = Server::start(|_| Response::Reset)?;
    let (heard, requests) = mpsc::channel();
    let echoing = Server::start(move |request| {
        let token = request.header("authorization").unwrap_or_default().to_owned();
        drop(heard.send((token.clone(), request.body.len())));
        Response::Answer { status: 400, content_type: "text/plain", body: token.into() }
    })?;
    let api = Server::start(|_| {
        let body = json!({"kind": "Status", "status": "Failure", "code": 403}).to_string().into();
        Response::Answer { status: 403, content_type: "application/json", body }
    })?;
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": api.url}}],
    });
    let config = json!({
        "events": ["cpu", "sched:no_such_thing"],
        "cgroup": "/proc",
        "cgroup_root": "/proc",
        "token_file": "absent",
        "output_dir": "/dev/null/profiles",
        "metrics_listen": api.url.trim_start_matches("http://"),
        "kubernetes": {"enabled": true, "node": "n1"},
        "pyroscope": [
            {"name": "refusing", "url": refusing.url().replace("//", &format!("//me:{SECRET}@"))},
            {"name": "hanging", "url": hanging.url(), "timeout": "200ms"},
            {"name": "resetting", "url": format!("{}/?key={SECRET}", resetting.url)},
            {"name": "echoing", "url": echoing.url, "bearer_token": SECRET},
            {"name": "keyless", "url": echoing.url, "bearer_token_file": "absent"},
        ],
    });
    let config = sandbox.write("cairn.yaml", config.to_string())?;
    let kubeconfig = sandbox.write("kubeconfig", kubeconfig.to_string())?;
    let words = [&cairn()?, "check", "--config", &config, "--log-level", "trace"];
    let report = Report::of(&sandbox, &words, &[("KUBECONFIG", &kubeconfig)])?;
    ensure!(!report.passed);
    for (name, status, text) in [
        ("event cpu", "ok", ""),
        ("event sched:no_such_thing", "failed", "sched_switch"),
        ("cgroup", "failed", "not a cgroup"),
        ("cgroups", "warning", "cgroup_root"),
        ("token_file", "failed", "absent"),
        ("output_dir", "failed", "not a directory"),
        ("metrics_listen", "warning", "in use"),
        ("kubernetes", "failed", "403"),
        ("pyroscope refusing", "failed", "credentials"),
        ("pyroscope hanging", "failed", "timeout"),
        ("pyroscope resetting", "failed", "start the server"),
        ("pyroscope echoing", "failed", "[secret]"),
        ("pyroscope keyless", "failed", "absent"),
    ] {
        report.ensure(name, status, text)?;
    }
    ensure!(Vec::from_iter(requests.try_iter()) == [(format!("Bearer {SECRET}"), 0)]);
    Ok(())
}

#[test]
fn without_root_it_says_what_to_grant_and_checks_the_rest() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let cairn = public_cairn(&sandbox)?;
    let words = [AS_NOBODY, &[&cairn, "check", "--pyroscope-url", receiver.url()]].concat();
    let report = Report::of(&sandbox, &words, &[])?;
    report.ensure("capabilities", "failed", "grant CAP_BPF and CAP_PERFMON")?;
    report.ensure("file access", "warning", "CAP_SYS_PTRACE")?;
    report.ensure("bpf", "skipped", "CAP_BPF")?;
    report.ensure("btf", "ok", "")?;
    report.ensure(&receiver.url().replace("http://", "pyroscope "), "ok", "")?;

    let config = sandbox.write("cairn.yaml", "\nintervall: 1s")?;
    let mut check =
        sandbox.spawn(&[AS_NOBODY, &[&cairn, "check", "--config", &config]].concat())?;
    ensure!(check.wait()?.code() == Some(1));
    let text = check.stdout()?;
    for expected in ["FAIL  configuration", "line 2", "to fix: run as root", "ok    btf"] {
        ensure!(text.contains(expected) && !text.contains('\x1b'), "no {expected:?} in:\n{text}");
    }
    Ok(())
}

#[test]
fn root_without_capabilities_is_told_to_grant_them_and_not_to_become_root() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let report = Report::of(&sandbox, &[POWERLESS, &[&cairn, "check"]].concat(), &[])?;
    let remedy = "grant CAP_BPF and CAP_PERFMON to Cairn's container";
    report.ensure("capabilities", "failed", remedy)?;
    report.ensure("file access", "warning", "grant CAP_SYS_PTRACE")?;
    ensure!(!report.json.to_string().contains("as root"), "{:#}", report.json);
    Ok(())
}

#[test]
fn a_host_that_forbids_the_parsers_filter_fails_the_check_and_the_start() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let confined = [&Workload::new("forbid.c").build()?, "seccomp", &cairn];
    let report = Report::of(&sandbox, &[&confined[..], &["check"]].concat(), &[])?;
    report.ensure("seccomp", "failed", "allow the system call seccomp")?;
    ensure_refused(&sandbox, &[&confined[..], &["record", "--", "true"]].concat(), &["seccomp"])
}

#[test]
fn a_host_that_forbids_perf_events_is_named_and_no_capability_is_blamed() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let confined = [&Workload::new("forbid.c").build()?, "perf_event_open", &cairn];
    let record = [&confined[..], &["record", "--", "true"]].concat();
    ensure_refused(&sandbox, &record, &["perf event", "seccomp profile"])
}

/// Whether the perf events of old kernels' probes need `SYS_ADMIN` depends on the release.
#[test]
fn it_passes_without_sys_admin_only_if_probes_then_work() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    sandbox.run(&["mount", "-t", "tracefs", "none", "/sys/kernel/tracing"])?;
    let confined = ["setpriv", "--bounding-set=-sys_admin", "env", "CAIRN_AS_LINUX_5_15=1", &cairn];
    let report = Report::of(&sandbox, &[&confined[..], &["check", "-e", "heap"]].concat(), &[])?;
    let record = [&confined[..], &["record", "-e", "heap", "--", "true"]].concat();
    if report.passed {
        return sandbox.run(&record).map(drop);
    }
    ensure!(report.json.to_string().contains("grant CAP_SYS_ADMIN"), "{:#}", report.json);
    ensure_refused(&sandbox, &record, &["grant CAP_SYS_ADMIN"])
}

#[test]
fn a_start_that_fails_is_logged_as_json_if_logs_are() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let wrong = sandbox.write("wrong.yaml", "intervall: 1s\nlog: {format: json}")?;
    let late = sandbox.write("late.yaml", "token_file: absent\nlog: {format: json}")?;
    for (flags, cause) in [
        (&["--config", &wrong][..], "unknown key"),
        (&["--config", &late], "token_file"),
        (&["--config", "absent", "--log-format", "json"], "cannot read"),
    ] {
        let mut daemon =
            sandbox.spawn(&[&[&cairn, "run", "--listen", "127.0.0.1:0"], flags].concat())?;
        ensure!(daemon.wait()?.code() == Some(1));
        let stderr = daemon.stderr()?;
        let line: Value = serde_json::from_str(&stderr).context(stderr)?;
        ensure!(line["level"] == "ERROR" && line["message"].to_string().contains(cause), "{line}");
    }
    Ok(())
}

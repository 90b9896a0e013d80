//! Spans, labels and services' names, from the programs that publish them.

use std::collections::{BTreeSet, HashMap};
use std::env;

use anyhow::{Context, Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{eventually, rates_hold};
use cairn_tests::profile::{Profile, Sample, is_span};
use cairn_tests::receiver::{Receiver, Response, Server};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions;
use cairn_tests::workload::{SOURCES, Workload};

pub const TRACE: &str = "00000000000000000000000000000abc";
const IS_ARM64: bool = cfg!(target_arch = "aarch64");
const DESCRIPTORS: &str = if IS_ARM64 { "-mtls-dialect=desc" } else { "-mtls-dialect=gnu2" };
const BLOCKS: &str = if IS_ARM64 { "-mtls-dialect=trad" } else { "-mtls-dialect=gnu" };

/// Requires that no sample in a step has another's value for the label, and that nearly all have its own.
pub fn ensure_right(
    profile: &Profile,
    label: &str,
    is_of: impl Fn(&str, char) -> bool,
) -> Result<()> {
    let is_right =
        |sample: &Sample| sample.step().is_some_and(|step| is_of(sample.label(label), step));
    let in_steps = profile.only(|sample| sample.step().is_some());
    let wrong = in_steps.only(|sample| !sample.label(label).is_empty() && !is_right(sample));
    ensure!(wrong.count() == 0, "another's {label}, as in {:?}:\n{wrong}", wrong.samples[0].labels);
    in_steps.ensure_share(label, 98, is_right)
}

fn is_digit(value: &str, step: char) -> bool {
    value == step.to_string()
}

/// Cairn takes some tens of milliseconds to find a publisher, and under emulation some seconds.
fn run_time(milliseconds: &str) -> &str {
    if rates_hold() { milliseconds } else { "8000" }
}

fn publisher() -> Workload {
    Workload::new("publisher.c").flags(&["-rdynamic"])
}

#[test]
fn each_protocol_is_read_however_its_variable_is_reached() -> Result<()> {
    let library = |name, flags: &[&str]| {
        publisher().named(name).flags(&["-shared", "-fPIC"]).flags(flags).build()
    };
    let host = publisher().flags(&["-DHOST"]).build()?;
    let (program, sandbox) = (publisher().build()?, Sandbox::new()?);
    for (protocol, library) in [
        ("parca", None),
        ("otel", Some(library("libtracer.so", &[DESCRIPTORS, "-DBALLAST"])?)),
        ("otel", Some(library("libtracer.so", &[BLOCKS])?)),
        ("elastic", Some(library("elastic-jvmti-linux-x64.so", &[DESCRIPTORS])?)),
    ] {
        let words =
            [if library.is_some() { &*host } else { &*program }, protocol, run_time("4000")];
        let profile =
            sandbox.record(&Vec::from_iter(words.into_iter().chain(library.as_deref())))?.profile;
        let check = || {
            if protocol != "elastic" {
                ensure_right(&profile, "step", is_digit)?;
            }
            if protocol != "parca" {
                ensure_right(&profile, "span_id", is_span)?;
                ensure_right(&profile, "trace_id", |trace, _| trace == TRACE)?;
                ensure_right(&profile, "service_name", |name, _| name == "checkout")?;
            }
            anyhow::Ok(())
        };
        check().with_context(|| format!("{protocol} in {library:?}"))?;
    }
    let unread =
        sandbox.start_recorder(&["--no-labels", "--", &program, "otel", "300"])?.finish()?.profile;
    let keys = BTreeSet::from_iter(
        unread.samples.iter().flat_map(|it| it.labels.keys().map(String::as_str)),
    );
    ensure!(keys == ["pid", "process", "thread", "tid"].into(), "{keys:?}");
    Ok(())
}

#[test]
fn gos_labels_are_whole_in_stripped_programs_old_and_new() -> Result<()> {
    let stripped = || Workload::new("labelled.go").flags(&["-ldflags=-s -w"]);
    let old = env::var("CAIRN_TEST_OLD_GO").context("set CAIRN_TEST_OLD_GO to Go 1.18's `go`")?;
    let external = Workload::new("labelled.go")
        .flags(&["-buildmode=pie", "-ldflags=-s -w -linkmode=external"]);
    for workload in [stripped(), stripped().compiler(&old), external] {
        let profile = Sandbox::new()?.record(&[&workload.build()?, run_time("4000")])?.profile;
        ensure_right(&profile, "span_id", is_span)?;
        ensure_right(&profile, "app_pid", |value, _| value == "own")?;
        ["step", "other0", "other3", "other7"]
            .iter()
            .try_for_each(|key| ensure_right(&profile, key, is_digit))?;
    }
    Ok(())
}

#[test]
fn datadogs_tracer_for_python_gives_its_spans_and_its_service() -> Result<()> {
    let Some(library) = versions::others("CAIRN_TEST_DDTRACE").pop() else { return Ok(()) };
    let answer =
        || Response::Answer { status: 200, content_type: "application/json", body: "{}".into() };
    let stub = Server::start(move |_| answer())?;
    let settings = [
        &format!("PYTHONPATH={library}"),
        &format!("DD_TRACE_AGENT_URL={}", stub.url),
        "DD_SERVICE=checkout",
        "DD_TRACE_OTEL_CTX_ENABLED=true",
        "DD_INSTRUMENTATION_TELEMETRY_ENABLED=false",
        "DD_REMOTE_CONFIGURATION_ENABLED=false",
        "DD_CRASHTRACKING_ENABLED=false",
    ];
    let script = format!("{SOURCES}/traced.py");
    let recording = Sandbox::new()?
        .record(&[&["env"], &settings[..], &["/usr/bin/python3", &script, "12000"]].concat())?;
    let lines = recording.stdout.lines().map(|line| Vec::from_iter(line.split(' ')));
    let steps: HashMap<_, _> =
        lines.flat_map(|words| [(words[0], words[2]), (words[1], words[2])]).collect();
    for label in ["span_id", "trace_id"] {
        ensure_right(&recording.profile, label, |id, step| {
            steps.get(id).is_some_and(|it| is_digit(it, step))
        })?;
    }
    ensure_right(&recording.profile, "service_name", |name, _| name == "checkout")
}

#[test]
#[ignore = "needs libclang; run `cargo xtask compare context`"]
fn parcas_own_crate_gives_its_labels() -> Result<()> {
    let program = env::var("CAIRN_TEST_CUSTOM_LABELS")?;
    ensure_right(&Sandbox::new()?.record(&[program])?.profile, "step", is_digit)
}

#[test]
fn a_full_ring_costs_samples_their_context_and_never_their_stack() -> Result<()> {
    let (sandbox, program) = (Sandbox::new()?, publisher().build()?);
    let config = sandbox.write("small.yaml", "limits: {context_ring: 4KiB}")?;
    // The agent's own child stops it, so that nothing reads the ring.
    let script = format!("kill -STOP $PPID; {program} otel 500; kill -CONT $PPID");
    let recording = sandbox
        .start_recorder(&["--config", &config, "-F", "997", "--", "sh", "-c", &script])?
        .finish()?;
    let lost =
        recording.metrics.count(r#"cairn_context_lost_samples_total{reason="ring_full"}"#)?;
    let bare = recording.profile.count_of(|sample| sample.label("tid").is_empty());
    ensure!(lost > 100 && lost == bare, "{lost} were lost, and {bare} have no thread");
    ensure!(recording.profile.count() == recording.metrics.count("cairn_samples_taken_total")?);
    ensure!(
        recording.stderr.contains(&format!("{lost} samples have their stack")),
        "{}",
        recording.stderr
    );
    Ok(())
}

#[test]
fn pushes_have_spans_and_listed_labels_and_make_few_series() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let (go, program) = (Workload::new("labelled.go").build()?, publisher().build()?);
    let threads = Workload::new("threads.c").build()?;
    let crowd = Vec::from_iter((0..30).map(|number| format!("fixed{number}: x"))).join(", ");
    let context = "{threads: true, traces: true, labels: [step, request.id], max_values: 5}";
    let config = format!(
        "{{interval: 1s, frequency: 997, context: {context}, labels: {{{crowd}}}, pyroscope: [url: '{}']}}",
        receiver.url()
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    sandbox.run(&[&go, run_time("700")])?;
    sandbox.run(&[&program, "otel", run_time("700")])?;
    sandbox.run(&[&threads, "rename", "100"])?;
    let values = |service, label| {
        let samples = receiver.service(service)?.samples;
        anyhow::Ok(BTreeSet::from_iter(
            samples.iter().filter_map(|it| it.labels.get(label).cloned()),
        ))
    };
    eventually(|| {
        let names = values("threads", "thread")?;
        ensure!(
            names.contains("left-*") && names.contains("right-*") && !names.contains("left-1"),
            "{names:?}"
        );
        Ok(())
    })?;
    ensure!(values("labelled", "step")?.len() == 3 && values("labelled", "other0")?.is_empty());
    let requests = values("labelled", "request_id")?;
    ensure!(requests.len() == 6 && requests.contains("[other]"), "{requests:?}");
    ensure!(daemon.metrics()?.count("cairn_context_capped_samples_total")? > 0);
    ensure_right(&receiver.service("checkout")?, "span_id", is_span)?;
    for label in ["trace_id", "tid", "timestamp"] {
        ensure!(
            receiver.profile()?.count_of(|it| it.labels.contains_key(label)) == 0,
            "{label} is pushed"
        );
    }

    let saved = sandbox.write(
        "saved",
        cairn_tests::http::get(&daemon.url("/page/profile.pb.gz?span=2"))?.bytes()?,
    )?;
    let table = sandbox.run(&[&cairn()?, "report", &saved, "--label", "step=1", "--by", "span"])?;
    ensure!(
        table.contains(&format!("0000000000000002 of {TRACE}  step_1"))
            && !table.contains("step_0"),
        "{table}"
    );
    Ok(())
}

#[test]
fn rules_can_keep_a_service_by_the_name_that_it_publishes() -> Result<()> {
    let (sandbox, receiver, program) = (Sandbox::new()?, Receiver::start()?, publisher().build()?);
    let rule = "{source_labels: [service_name], regex: checkout, action: keep}";
    let context = "{traces: true, push_trace_ids: true}";
    let url = receiver.url();
    let config = format!(
        "{{interval: 100ms, frequency: 997, context: {context}, relabel_configs: [{rule}], pyroscope: [url: '{url}']}}"
    );
    let _daemon = Daemon::configured(&sandbox, &config)?;
    sandbox.run(&[&program, "otel", run_time("1500")])?;
    eventually(|| {
        let kept =
            receiver.service("checkout")?.count_of(|sample| sample.label("trace_id") == TRACE);
        ensure!(kept > 1000 || !rates_hold() && kept > 0, "{kept} samples");
        Ok(())
    })
}

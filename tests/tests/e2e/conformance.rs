//! What a server gives back, beside what the daemon has written to its directory.
//!
//! Each test runs against the stand-in. `cargo xtask conformance` runs it against real servers.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::{actor, dozer};
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{eventually, frequency};
use cairn_tests::profile::Profile;
use cairn_tests::pyroscope::Pyroscope;
use cairn_tests::receiver::{RateLimit, Receiver, Setup, Storage, otlp};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

type Start = fn(Setup) -> Result<Pyroscope>;

const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
/// It is that of the publisher's `step_1`.
const SPAN: &str = "0000000000000002";

/// How the names of an event's files end, and its profile type in a push and through OTLP.
const TYPES: [[&str; 3]; 5] = [
    ["", CPU, CPU],
    ["+offcpu", "offcpu:offcpu:nanoseconds::", "off_cpu:off_cpu:nanoseconds::"],
    ["+wall", "wall:wall:nanoseconds:wall:nanoseconds", "wall:wall:nanoseconds:wall:nanoseconds"],
    ["+mmap", "mmap:still_mapped:bytes:still_mapped:bytes", "mmap:still_mapped:bytes:mmap:bytes"],
    [
        "+page_faults",
        "page_faults:page_faults:count:page_faults:count",
        "page_faults:page_faults:count:page_faults:count",
    ],
];

/// One daemon cannot have both `wall` and `off-cpu`.
const EVENTS: [&str; 2] = ["[cpu, off-cpu, mmap, page-faults]", "[wall]"];

macro_rules! against_both {
    ($($test:ident),*) => {
        mod stand_in {
            $(#[test]
            fn $test() -> anyhow::Result<()> {
                super::$test(super::Pyroscope::stand_in)
            })*
        }

        mod pyroscope {
            $(#[test]
            #[ignore = "needs a server in CAIRN_TEST_PYROSCOPE; run `cargo xtask conformance`"]
            fn $test() -> anyhow::Result<()> {
                super::$test(super::Pyroscope::real)
            })*
        }
    };
}

against_both!(
    every_event_comes_back_from_each_storage_by_both_protocols,
    the_rate_limit_and_a_restart_lose_and_double_nothing
);

fn start(sandbox: &Sandbox, config: &str) -> Result<Daemon> {
    let common = "interval: 1s\nshutdown_timeout: 60s\noutput_dir: out\nlabels: {zone: z1}";
    Daemon::configured(sandbox, &format!("{common}\nfrequency: {}\n{config}", frequency()))
}

/// All that the daemon has written of one service and event.
fn written(sandbox: &Sandbox, service: &str, ending: &str) -> Result<Profile> {
    let mut merged = Profile::default();
    for entry in fs::read_dir(sandbox.path("out"))? {
        let path = entry?.path().display().to_string();
        if path.ends_with(&format!("Z-{service}{ending}.pb.gz")) {
            merged.samples.extend(Profile::read(&path)?.samples);
        }
    }
    Ok(merged)
}

/// Requires the same weight for every stack.
fn ensure_same(found: &Profile, expected: &Profile) -> Result<()> {
    let [found, expected] = [found, expected].map(|profile| {
        let mut weights = BTreeMap::<_, u64>::new();
        for sample in profile.samples.iter().filter(|sample| sample.weight > 0) {
            *weights.entry(sample.folded()).or_default() += sample.weight;
        }
        weights
    });
    ensure!(!expected.is_empty(), "nothing was written");
    let [came, went] = [&found, &expected].map(|weights| weights.values().sum::<u64>());
    let differing = expected.iter().find(|&(stack, weight)| found.get(stack) != Some(weight));
    ensure!(
        found == expected,
        "{came} has come back in {} stacks, of {went} in {}. One that differs: {differing:?}",
        found.len(),
        expected.len()
    );
    Ok(())
}

/// Runs a service `checkout` that publishes spans, and a service `busy` that causes every event.
fn work(sandbox: &Sandbox) -> Result<()> {
    sandbox.run(&[&Workload::new("publisher.c").flags(&["-rdynamic"]).build()?, "otel", "400"])?;
    let script = "import mmap, time
def fill(): return [bytes(range(256)) * 9999 for _ in range(9)], mmap.mmap(-1, 1 << 20)
while time.process_time() < 0.5: kept = fill(); time.sleep(0.02)
time.sleep(1.5)";
    sandbox.run(&["/usr/bin/python3", "-c", script]).map(drop)
}

const RULES: &str = "context: {traces: true, threads: true}
relabel_configs: [{source_labels: [service_name], regex: python.*, target_label: service_name, replacement: busy}]";

fn every_event_comes_back_from_each_storage_by_both_protocols(server: Start) -> Result<()> {
    let setup = |storage| Setup { storage, has_tenants: true, ..Setup::default() };
    let (sandbox, servers) =
        (Sandbox::new()?, [server(setup(Storage::V1))?, server(setup(Storage::V2))?]);
    let list = |tenant| {
        servers.each_ref().map(|it| format!("{{url: '{}', tenant: {tenant}}}", it.url())).join(", ")
    };

    for events in EVENTS {
        let config = format!(
            "events: {events}\n{RULES}\npyroscope: [{}]\notlp: [{}]",
            list("push"),
            list("otlp")
        );
        let daemon = start(&sandbox, &config)?;
        work(&sandbox)?;
        daemon.stop()?;
    }

    for (server, (column, tenant)) in
        servers.iter().flat_map(|it| [(it, (1, "push")), (it, (2, "otlp"))])
    {
        let querier = server.querier(tenant);
        for types in TYPES {
            let (expected, id) = (written(&sandbox, "busy", types[0])?, types[column]);
            let found = || querier.profile(id, &[("service_name", "busy"), ("zone", "z1")]);
            eventually(|| ensure_same(&found()?, &expected))
                .with_context(|| format!("{id} by {tenant}"))?;
        }
        ensure!(
            querier.profile(CPU, &[("service_name", "busy"), ("zone", "z2")])?.samples.is_empty()
        );
        ensure!(
            server.querier("other").profile(CPU, &[("service_name", "busy")])?.samples.is_empty()
        );

        let span = querier.span(CPU, &[("service_name", "checkout")], SPAN)?;
        let expected =
            written(&sandbox, "checkout", "")?.weight_of(|it| it.label("span_id") == SPAN);
        ensure!(expected > 0 && span.total == expected, "{} of {expected} by {tenant}", span.total);
        let has = |function: &str| span.names.iter().any(|name| name == function);
        ensure!(has("step_1") && !has("step_0"), "{:?}", span.names);
    }
    Ok(())
}

fn the_rate_limit_and_a_restart_lose_and_double_nothing(server: Start) -> Result<()> {
    // Each profile is charged 20 kB for these labels, so an interval's profiles exceed the burst.
    let padding = String::from_iter(
        (0..10).map(|n| format!("{{target_label: l{n}, replacement: {}}}, ", "x".repeat(2000))),
    );
    let rate_limit = RateLimit { bytes_per_second: 400_000, burst_bytes: 100_000 };
    let setup = Setup { storage: Storage::V2, rate_limit, ..Setup::default() };
    let (sandbox, mut server) = (Sandbox::new()?, server(setup)?);
    let config = format!(
        "relabel_configs: [{padding} {{source_labels: [__process_pid__], target_label: process}}]\n\
         pyroscope: [{{url: '{}', max_backoff: 200ms}}]",
        server.url()
    );
    let (daemon, red) = (start(&sandbox, &config)?, dozer("red").build()?);
    let workloads = (0..8).map(|_| sandbox.spawn(&[&red, "1", "200", "20000"]));
    let workloads = workloads.collect::<Result<Vec<_>>>()?;
    let await_outcome = |outcome: &str| {
        let selector = format!(r#"cairn_export_requests_total{{outcome="{outcome}"}}"#);
        eventually(|| {
            (daemon.metrics()?.count(&selector)? > 0).then_some(()).context(selector.clone())
        })
    };
    await_outcome("throttled")?;
    server.stop()?;
    await_outcome("connection_error")?;
    server.start()?;
    drop(workloads);
    daemon.stop()?;
    let expected = written(&sandbox, "red", "")?;
    eventually(|| {
        ensure_same(&server.querier("any").profile(CPU, &[("service_name", "red")])?, &expected)
    })
}

#[test]
fn one_services_refused_profiles_hold_back_no_other_and_double_none() -> Result<()> {
    let (sandbox, receivers) = (Sandbox::new()?, [Receiver::start()?, Receiver::start()?]);
    receivers[0].refuse_service("green", 400);
    receivers[1].refuse_service("green", 500);
    let [refusing, failing] = receivers.each_ref().map(Receiver::url);
    let list = format!(
        "pyroscope: [{{url: '{refusing}', name: refusing}}, {{url: '{failing}', max_backoff: 50ms}}]"
    );
    let programs = [actor("blue").build()?, actor("green").build()?, actor("red").build()?];
    let daemon = start(&sandbox, &list)?;
    for workload in programs.each_ref().map(|program| sandbox.spawn(&[program, "spin", "400"])) {
        workload?.finish()?;
    }
    daemon.profile(1)?;
    eventually(|| {
        for (receiver, service) in receivers.iter().flat_map(|it| [(it, "blue"), (it, "red")]) {
            ensure_same(&receiver.service(service)?, &written(&sandbox, service, "")?)?;
        }
        let selector = r#"cairn_samples_dropped_total{destination="refusing",reason="rejected"}"#;
        let (dropped, green) =
            (daemon.metrics()?.count(selector)?, written(&sandbox, "green", "")?);
        ensure!(dropped > 0 && dropped == green.count(), "{dropped} of {}", green.count());
        Ok(())
    })?;
    receivers[1].refuse_service("nobody", 500);
    daemon.stop()?;
    ensure_same(&receivers[1].service("green")?, &written(&sandbox, "green", "")?)?;
    for receiver in &receivers {
        ensure!(receiver.stored()?.iter().all(|stored| stored.copies == 1));
    }
    Ok(())
}

/// `received` has each sample with its resource's attributes.
fn ensure_conventions(sandbox: &Sandbox, received: &Profile) -> Result<()> {
    let of = |service: &str| {
        received
            .only(|it| it.label("service.name") == service && it.label("__name__") == "process_cpu")
    };
    let (busy, checkout) = (of("busy"), of("checkout"));
    ensure_same(&busy, &written(sandbox, "busy", "")?)?;
    let host = sandbox.run(&["uname", "-n"])?;
    busy.ensure_share("with attributes", 99, |it| {
        [it.label("host.name"), it.label("zone"), it.label("thread.name")]
            == [host.trim(), "z1", "python*"]
    })?;
    for (function, kind) in [("fill", "cpython"), ("Py_BytesMain", "native")] {
        let mut frames = busy.frames().filter(|frame| frame.function == function).peekable();
        ensure!(frames.peek().is_some() && frames.all(|frame| frame.kind == kind), "{function}");
    }
    ensure!(busy.frames().all(|frame| frame.is_kernel() == (frame.kind == "kernel")));
    let in_library = busy.frames().find(|it| it.file_name() == "libc.so.6").context("no libc")?;
    let library = in_library.mapping.as_ref().context("no mapping")?;
    ensure!(
        sandbox
            .run(&["readelf", "-n", &library.path])?
            .contains(&format!("ID: {}\n", library.build_id))
    );

    let in_span = |profile: &Profile| profile.only(|it| it.label("span_id") == SPAN);
    ensure_same(&in_span(&checkout), &in_span(&written(sandbox, "checkout", "")?))?;
    in_span(&checkout)
        .ensure_share("with the trace", 99, |it| it.label("trace_id") == crate::context::TRACE)
}

#[test]
fn the_standard_variables_send_otlp_that_follows_the_conventions() -> Result<()> {
    let (sandbox, receiver) =
        (Sandbox::new()?, Receiver::with(Setup { has_tenants: true, ..Setup::default() })?);
    let config = format!(
        "interval: 1s\nfrequency: {}\noutput_dir: out\nlabels: {{zone: z1}}\n{RULES}",
        frequency()
    );
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "X-Scope-OrgID=a"),
    ];
    let mut command = Daemon::command(&sandbox, &config)?;
    command.envs(variables);
    let daemon = Daemon::from_command(&sandbox, command)?;
    work(&sandbox)?;
    daemon.stop()?;
    ensure_conventions(&sandbox, &receiver.profile()?)?;

    let check = |variables: &[(&str, &str)]| {
        let mut command = sandbox.command(&[&cairn()?, "check", "--otlp-url", receiver.url()]);
        command.envs(variables.iter().copied());
        let mut check = cairn_tests::process::Process::start(&sandbox, command)?;
        anyhow::Ok((check.wait()?.success(), check.stdout()?))
    };
    let (with_tenant, without) = (check(&variables)?, check(&[])?);
    ensure!(
        with_tenant.0 && with_tenant.1.contains(&receiver.url().replace("http://", "otlp ")),
        "{with_tenant:?}"
    );
    ensure!(!without.0 && without.1.contains("401"), "{without:?}");
    Ok(())
}

#[test]
#[ignore = "builds the Collector's receiver; run `cargo xtask conformance`"]
fn the_collectors_receiver_takes_every_event_over_http_and_grpc_across_an_outage() -> Result<()> {
    let program = env::var("CAIRN_TEST_OTLP_RECEIVER").context("run `cargo xtask conformance`")?;
    for (protocol, compression) in [("http", "gzip"), ("grpc", "gzip"), ("grpc", "none")] {
        let (sandbox, address) =
            (Sandbox::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string());
        let entry = format!(
            "url: 'http://{address}', protocol: {protocol}, compression: {compression}, max_backoff: 200ms"
        );
        for events in EVENTS {
            let daemon =
                start(&sandbox, &format!("events: {events}\n{RULES}\notlp: [{{{entry}}}]"))?;
            work(&sandbox)?;
            let _receiver = sandbox.spawn(&[&program, protocol, &address, "received"])?;
            eventually(|| sandbox.run(&[&cairn()?, "check", "--config", "cairn.yaml"]))?;
            daemon.stop()?;
        }

        let mut received = Profile::default();
        for entry in fs::read_dir(sandbox.path("received"))? {
            for (labels, profile) in otlp::decode(&fs::read(entry?.path())?, true)? {
                for mut sample in profile.samples {
                    sample.labels.extend(labels.clone());
                    sample.labels.insert("type".into(), profile.sample_types.concat());
                    received.samples.push(sample);
                }
            }
        }
        ensure_conventions(&sandbox, &received).context(entry)?;
        for [ending, _, id] in TYPES {
            let kind = Vec::from_iter(id.split(':').skip(1).take(2)).join("/");
            let found =
                received.only(|it| it.label("service.name") == "busy" && it.label("type") == kind);
            ensure_same(&found, &written(&sandbox, "busy", ending)?).context(id)?;
        }
    }
    Ok(())
}

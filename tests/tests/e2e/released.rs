//! What the release offered is still there. `tests/released` has the lists, and a later Cairn may
//! only add to them.
//!
//! To write the `.txt` lists, run these tests with `CAIRN_BIN` set to a release's binary, and with
//! `CAIRN_TEST_RECORD=1`.

use std::collections::BTreeSet;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::metrics::Metrics;
use cairn_tests::pace::eventually;
use cairn_tests::receiver::Receiver;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::diff::{changes, our_changes};
use crate::tools::go_tool;

type Facts = BTreeSet<String>;

const ROUTES: [&str; 12] = [
    "/",
    "/debug/maps?pid=1",
    "/debug/pprof",
    "/debug/pprof/",
    "/debug/pprof/off-cpu?seconds=1",
    "/debug/pprof/profile?seconds=1&event=page-faults",
    "/flamegraph.svg",
    "/healthz",
    "/metrics",
    "/page/profile.pb.gz?service=waiter&event=cpu",
    "/page/view.json",
    "/readyz",
];

fn fixture(name: &str) -> String {
    format!("{}/released/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn is_recording() -> bool {
    env::var_os("CAIRN_TEST_RECORD").is_some()
}

fn ensure_kept(list: &str, facts: &Facts) -> Result<()> {
    if is_recording() {
        fs::write(fixture(list), String::from_iter(facts.iter().map(|it| format!("{it}\n"))))?;
    }
    let released = fs::read_to_string(fixture(list))?;
    let gone = Vec::from_iter(released.lines().filter(|&fact| !facts.contains(fact)));
    ensure!(gone.is_empty(), "these lines of {list} are no longer true:\n{}", gone.join("\n"));
    Ok(())
}

/// The lines below a heading of the help, such as `Options:`.
fn section<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    let lines = help.lines().skip_while(move |&line| line != heading).skip(1);
    lines.take_while(|line| !line.is_empty()).map(str::trim)
}

/// The flags and arguments in a short help, with their variables, aliases and values.
fn add_flags(command: &str, help: &str, facts: &mut Facts) {
    let mut flag = "";
    for line in help.lines().map(str::trim) {
        let first_column = line.split("  ").next().unwrap_or(line);
        if first_column.starts_with(['-', '<', '[']) && !first_column.contains(": ") {
            flag = first_column;
            facts.insert(format!("{command} {flag}"));
        }
        let notes = line.split(['[', ']']).filter_map(|note| note.split_once(": "));
        for (kind, values) in notes {
            if ["env", "alias", "aliases", "possible values"].contains(&kind) {
                facts.extend(values.split(", ").map(|value| format!("{command} {flag}: {value}")));
            }
        }
    }
}

#[test]
fn commands_flags_and_variables() -> Result<()> {
    let (sandbox, cairn, mut facts) = (Sandbox::new()?, cairn()?, Facts::new());
    let overview = sandbox.run(&[&cairn, "-h"])?;
    add_flags("cairn", &overview, &mut facts);
    for name in section(&overview, "Commands:").filter_map(|line| line.split(' ').next()) {
        let command = format!("cairn {name}");
        if name != "help" {
            add_flags(&command, &sandbox.run(&[&cairn, name, "-h"])?, &mut facts);
        }
        facts.insert(command);
    }
    ensure_kept("commands.txt", &facts)
}

#[test]
fn configuration_keys() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for file in ["example.yaml", "every-key.yaml"] {
        sandbox.start_recorder(&["--config", &fixture(file), "--", "true"])?.finish()?;
    }
    Ok(())
}

#[test]
fn routes_metrics_labels_and_profile_types() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    // The rule turns the labels that only rules can read into ones that are pushed.
    let config = format!(
        "interval: 500ms\nfrequency: 499\npyroscope: [url: '{}']\n\
         events: [cpu, off-cpu, mmap, page-faults, 'syscalls:sys_enter_getppid']\n\
         relabel_configs: [{{action: labelmap, regex: '__(meta_process_(?:comm|exe|kernel_thread)|process_pid__)'}}]",
        receiver.url()
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    let (waiter, pages) =
        (Workload::new("waiter.c").build()?, vec![0; 2000 * cairn_tests::page_bytes() as usize]);
    let pages = sandbox.write("pages", pages)?;
    let mut workload =
        sandbox.spawn(&[&waiter, "touch", &pages, "ask", "99999", "sleep", "pause"])?;
    workload.await_pause()?;

    let mut routes = Facts::new();
    for route in ROUTES {
        let answer = http::get(&daemon.url(route))?;
        let kind = answer.headers().get("content-type").context(route)?.to_str()?;
        routes.insert(format!("{route} {}", kind.split(';').next().unwrap_or(kind)));
    }
    ensure_kept("routes.txt", &routes)?;
    eventually(|| ensure_kept("profiles.txt", &pushed(&receiver)?))?;
    ensure_kept("metrics.txt", &scraped(&daemon.text("/metrics")?)?)?;
    daemon.stop()
}

/// For each kind of profile: its sample types, its period type, and the names of its labels.
fn pushed(receiver: &Receiver) -> Result<Facts> {
    let mut facts = Facts::new();
    for stored in receiver.stored()?.iter().filter(|it| it.labels["service_name"] == "waiter") {
        let (name, profile) = (&stored.labels["__name__"], &stored.profile);
        let period = profile.period_type.as_deref().unwrap_or("none");
        facts.insert(format!("{name}: types {}, period {period}", profile.sample_types.join(" ")));
        // Whether a test runs in a container or in a unit depends on the machine.
        let of_series = stored
            .labels
            .keys()
            .filter(|it| !["container_id", "systemd_unit"].contains(&it.as_str()));
        facts.extend(of_series.map(|label| format!("{name}: series label {label}")));
        let of_samples = profile.samples.iter().flat_map(|sample| sample.labels.keys());
        facts.extend(of_samples.map(|label| format!("{name}: sample label {label}")));
    }
    Ok(facts)
}

/// Each metric's type, and the names of its labels.
fn scraped(text: &str) -> Result<Facts> {
    let types = text.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let mut facts = Facts::from_iter(types.map(String::from));
    for series in Metrics::parse(text)?.0 {
        facts.extend(series.labels.keys().map(|label| format!("{}{{{label}}}", series.name)));
    }
    Ok(facts)
}

/// The release recorded `shop parse 200 render 100` as `before`, and `shop parse 100 render 300`
/// as `after`.
#[test]
fn its_files_open_in_diff_and_go_tool_pprof_agrees() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let [before, after] = ["before.pb.gz", "after.pb.gz"].map(fixture);
    let ours = our_changes(&sandbox, &["-t", "samples", &before, &after])?;
    let flags = [
        "pprof",
        "-top",
        "-nodefraction=0",
        "-sample_index=samples",
        "-diff_base",
        &before,
        &after,
    ];
    let theirs = changes(&go_tool(&sandbox, &flags)?.finish()?, "flat%", [0, 3], 5)?;
    for function in ["parse_order", "render_receipt", "serve", "main"] {
        let (ours, theirs) = (ours.get(function), theirs.get(function));
        ensure!(ours.is_some() && ours == theirs, "{function}: {ours:?} is not {theirs:?}");
    }
    for (file, weight) in
        [("off-cpu", "offcpu"), ("mmap", "still_mapped"), ("page-faults", "page_faults")]
    {
        let file = fixture(&format!("{file}.pb.gz"));
        let table = sandbox.run(&[&cairn()?, "diff", &file, &file])?;
        ensure!(table.starts_with(&format!("{weight}: ")), "{table}");
    }
    Ok(())
}

//! The part of the storm that has runtimes, spans and crashes, each starting and stopping.

use anyhow::{Context, Result, ensure};
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{SOURCES, Workload};
use cairn_tests::{dotnet, services, versions};

pub const SETTINGS: &str = "events: [cpu, crash]\ncontext: {threads: true, traces: true}";

/// The programs that keep freeing and replacing functions, with the names of callers and callees.
const REPLACERS: [(&str, &str, &str); 3] = [
    ("perl", "main::call", "main::gen"),
    ("beam.smp", "spinner:call", "passing:gen"),
    ("dotnet", "Shop.Spinner.Call", "Shop.Spinner.Gen"),
];

/// The bodies of shell loops. The last adds a line to `crashes` for each crash.
pub fn loops(sandbox: &Sandbox) -> Result<[String; 4]> {
    let sdk = versions::others(dotnet::SDK).pop().context("no SDK of .NET")?;
    sandbox
        .run(&[&dotnet::compiler(&sdk, &sdk)[..], &[&format!("{SOURCES}/Spinner.cs")]].concat())?;
    dotnet::write_settings(sandbox, "Spinner")?;
    sandbox.run(&["erlc", &format!("{SOURCES}/spinner.erl")])?;
    let replacers = [
        format!("perl {SOURCES}/spinner.pl collect 2000"),
        "erl -noshell +sbwt none -run spinner main collect 8000".to_owned(),
        format!("{} {sdk} Spinner.exe collect 8000", dotnet::NO_ICU),
    ];
    let go = Workload::new("labelled.go").build()?;
    let publisher = Workload::new("publisher.c").flags(&["-rdynamic"]).build()?;
    let crasher = Workload::new("crasher.c").build()?;
    Ok([
        services::commands(8)?.join(" && "),
        replacers.join(" && "),
        format!("{go} 3000 && {publisher} otel 1000 && sleep 5"),
        format!("! {crasher} fault 2>/dev/null && echo >>crashes && sleep 5"),
    ])
}

pub fn ensure_true(sandbox: &Sandbox, received: &Profile) -> Result<()> {
    let of = |name: &str| received.only(|it| it.label("service_name").starts_with(name));
    let mixed = received.only(Sample::mixes_requests);
    ensure!(mixed.count() == 0, "{mixed}");
    for (language, program) in services::PROCESSES {
        ensure!(of(program).count_of(Sample::names_its_request) > 0, "nothing of {language}");
    }
    for (program, caller, callee) in REPLACERS {
        of(program).ensure_callers_match(caller, callee).context(program)?;
    }

    let spans = received.only(|it| it.step().is_some() && !it.label("span_id").is_empty());
    let is_own = |it: &Sample| it.label("span_id").parse().ok() == it.step().and_then(next_digit);
    ensure!(spans.count() > 0 && spans.count_of(is_own) == spans.count(), "{spans}");

    // The storm's end may come between a crash and its line.
    let crashes = sandbox.read(&sandbox.path("crashes"))?.lines().count() as u64;
    let seen = received.count_of(|it| it.label("signal") == "SIGSEGV" && it.has("fault"));
    ensure!((crashes..=crashes + 1).contains(&seen), "{seen} of {crashes} crashes");
    Ok(())
}

/// Step K has span K + 1.
fn next_digit(digit: char) -> Option<u32> {
    Some(digit.to_digit(10)? + 1)
}

//! The part of the storm that has runtimes, spans and crashes, each starting and stopping.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cairn_tests::profile::{Profile, Sample, is_span};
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

/// Counts of the samples that show each part at work.
#[derive(Debug, Default)]
pub struct Tally {
    /// By language.
    named_requests: BTreeMap<&'static str, u64>,
    /// By program: the samples with a matching caller, and all.
    replaced: BTreeMap<&'static str, (u64, u64)>,
    spans: u64,
    crashes: u64,
}

impl Tally {
    /// Fails at a wrong name or span.
    pub fn add(&mut self, received: &Profile) -> Result<()> {
        let of = |name: &str| received.only(|it| it.label("service_name").starts_with(name));
        let mixed = received.only(Sample::mixes_requests);
        ensure!(mixed.count() == 0, "stacks mix requests:\n{mixed}");
        for (language, program) in services::PROCESSES {
            *self.named_requests.entry(language).or_default() +=
                of(program).count_of(Sample::names_its_request);
        }
        for (program, caller, callee) in REPLACERS {
            let (profile, (right, all)) = (of(program), self.replaced.entry(program).or_default());
            *right += profile.matching_callers(caller, callee).context(program)?;
            *all += profile.count();
        }

        let spans = received.only(|it| it.step().is_some() && !it.label("span_id").is_empty());
        let wrong =
            spans.only(|it| it.step().is_some_and(|step| !is_span(it.label("span_id"), step)));
        ensure!(wrong.count() == 0, "samples have another step's span:\n{wrong}");
        self.spans += spans.count();
        self.crashes += received.count_of(|it| it.label("signal") == "SIGSEGV" && it.has("fault"));
        Ok(())
    }

    pub fn ensure_complete(&self, sandbox: &Sandbox) -> Result<()> {
        eprintln!("{self:?}");
        ensure!(self.named_requests.values().all(|&count| count > 0), "a language is missing");
        ensure!(self.replaced.values().all(|&(right, all)| right * 50 > all), "few names match");
        ensure!(self.spans > 0, "no sample has a span");
        // The storm's end may come between a crash and its line.
        let crashes = sandbox.read(&sandbox.path("crashes"))?.lines().count() as u64;
        ensure!((crashes..=crashes + 1).contains(&self.crashes), "there were {crashes} crashes");
        Ok(())
    }
}

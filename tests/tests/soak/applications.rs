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
    /// For each language's requests, each program's callers, spans and crashes: the right samples,
    /// and all.
    shares: BTreeMap<&'static str, [u64; 2]>,
}

impl Tally {
    /// Fails at a wrong name or span.
    pub fn add(&mut self, received: &Profile) -> Result<()> {
        let of = |name: &str| received.only(|it| it.label("service_name").starts_with(name));
        let mixed = received.only(Sample::mixes_requests);
        ensure!(mixed.count() == 0, "stacks mix requests:\n{mixed}");
        for (language, program) in services::PROCESSES {
            let profile = of(program);
            self.count(language, profile.count_of(Sample::names_its_request), &profile);
        }
        for (program, caller, callee) in REPLACERS {
            let profile = of(program);
            let right = profile.matching_callers(caller, callee).context(program)?;
            self.count(program, right, &profile);
        }

        let steps = received.only(|it| it.step().is_some());
        let spans = steps.only(|it| !it.label("span_id").is_empty());
        let wrong =
            spans.only(|it| it.step().is_some_and(|step| !is_span(it.label("span_id"), step)));
        ensure!(wrong.count() == 0, "samples have another step's span:\n{wrong}");
        self.count("spans", spans.count(), &steps);
        let crashes = received.only(|it| it.label("signal") == "SIGSEGV");
        // The storm overflows the tracking rings, and keeps the workers waiting.
        let known = crashes.only(|it| !it.root().starts_with("[truncated: "));
        ensure!(known.count_of(|it| !it.has("fault")) == 0, "crashes lack their place:\n{known}");
        self.count("crashes", known.count(), &crashes);
        Ok(())
    }

    fn count(&mut self, part: &'static str, right: u64, all: &Profile) {
        let share = self.shares.entry(part).or_default();
        *share = [share[0] + right, share[1] + all.count()];
    }

    /// A leak of slots would turn names into `[unknown]`, which is not wrong and takes no memory.
    pub fn ensure_no_decline(&self, last_quarter: &Self) -> Result<()> {
        eprintln!("in the last quarter: {last_quarter:?}");
        for (part, [right, all]) in &self.shares {
            match last_quarter.shares.get(part) {
                Some([late_right, late]) if *late >= 200 => {
                    ensure!(2 * late_right * all > right * late, "the share of {part} has halved")
                }
                _ => eprintln!("the trend of {part} ... skipped, it has too few late samples"),
            }
        }
        Ok(())
    }

    pub fn ensure_complete(&self, sandbox: &Sandbox) -> Result<()> {
        eprintln!("{self:?}");
        for (part, [right, all]) in &self.shares {
            ensure!(right * 50 > *all, "few samples of {part} are right");
        }
        // The storm's end may come between a crash and its line.
        let crashes = sandbox.read(&sandbox.path("crashes"))?.lines().count() as u64;
        let [named, arrived] = self.shares["crashes"];
        ensure!((crashes..=crashes + 1).contains(&arrived), "there were {crashes} crashes");
        ensure!(named * 4 > arrived * 3, "few crashes are named");
        Ok(())
    }
}

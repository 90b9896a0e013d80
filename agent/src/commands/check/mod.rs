//! `cairn check`: what this host allows, what is missing, and how to fix it.

mod finding;
mod host;
mod privileges;
mod report;
mod runtimes;
mod servers;
mod settings;

use std::process::ExitCode;

use anyhow::Context;

use crate::config::Config;
use crate::console;
use finding::Finding;
use report::Report;

/// `config` is the configuration that `cairn run` would load. If it is invalid, the host is checked
/// against the defaults.
pub fn check(config: anyhow::Result<Config>, json: bool) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let defaults = Config::default();
    let effective = config.as_ref().unwrap_or(&defaults);

    let mut findings = host::examine(effective);
    findings.extend(runtimes::examine(&effective.runtimes));
    match &config {
        Ok(config) => {
            findings.extend(settings::examine(config));
            findings.extend(runtime.block_on(servers::examine(config)));
        }
        Err(error) => {
            let remedy = "correct it, and check again";
            findings.push(Finding::failed("configuration", format!("{error:#}"), remedy));
            findings.push(Finding::skipped("servers", "needs a valid configuration"));
        }
    }
    // A thread may be stuck on a name server.
    runtime.shutdown_background();

    let report = Report::new(findings);
    let text = if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.text() };
    _ = console::print(text).context("cannot write the report")?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

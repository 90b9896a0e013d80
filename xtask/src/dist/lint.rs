//! Has each file in `deploy/` checked by the program that reads it.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::{chart, deploy, in_deploy};
use crate::command::Checked;
use crate::paths;
use crate::tools::{apt, conda};

pub fn run() -> Result<()> {
    chart::check()?;
    apt::install_prometheus()?;
    let promtool = || in_deploy("promtool".into());
    (promtool().args(["check", "config", "--syntax-only", "compose/prometheus.yaml"])).read()?;
    (promtool().args(["test", "rules", "prometheus/alerts.test.yaml"])).read()?;
    in_deploy(conda::program("docker-compose", "docker-compose", "docker-compose")?)
        .args(["--file=compose/compose.yaml", "config", "--quiet"])
        .run()?;
    unit()
}

fn unit() -> Result<()> {
    let Some(analyze) = paths::program("systemd-analyze") else {
        eprintln!("note: cairn.service is not checked, as this system has no systemd-analyze");
        return Ok(());
    };
    // The check looks for the unit's program, which need not be installed.
    let unit = fs::read_to_string(deploy().join("systemd/cairn.service"))?;
    let folder = tempfile::tempdir()?;
    let copy = folder.path().join("cairn.service");
    fs::write(&copy, unit.replace("ExecStart=cairn ", "ExecStart=true "))?;
    // With this flag warnings are failures, but not those about the system's own units.
    let mut analyze = Command::new(analyze);
    analyze.args(["verify", "--recursive-errors=no"]);
    analyze.arg(copy).run()
}

//! Has each file in `deploy/` checked by the program that reads it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::VERSION;
use crate::command::Checked;
use crate::paths;
use crate::tools::{apt, conda};

const CHART: &str = "helm/cairn";
const MANIFEST: &str = "kubernetes.yaml";

/// Turns on every part of the chart that is off by default.
const EVERY_OPTION: &str = "pyroscope.url=http://pyroscope:4040,pyroscope.tenant=a,\
    config.pyroscope[0].url=http://second:4040,secretName=a,exposeProfiles=true,sysAdmin=false,\
    podMonitor.enabled=true,podMonitor.labels.a=b,podLabels.a=b,podAnnotations.a=b,\
    priorityClassName=a,imagePullSecrets[0].name=a,extraEnv[0].name=A,\
    extraVolumes[0].name=a,extraVolumeMounts[0].name=a,extraVolumeMounts[0].mountPath=/a";

pub fn run() -> Result<()> {
    chart()?;
    apt::install_prometheus()?;
    let promtool = || in_deploy("promtool".into());
    (promtool().args(["check", "config", "--syntax-only", "compose/prometheus.yaml"])).read()?;
    (promtool().args(["test", "rules", "prometheus/alerts.test.yaml"])).read()?;
    in_deploy(conda::program("docker-compose", "docker-compose", "docker-compose")?)
        .args(["--file=compose/compose.yaml", "config", "--quiet"])
        .run()?;
    unit()
}

pub fn helm() -> Result<PathBuf> {
    conda::program("helm", "kubernetes-helm", "helm")
}

pub fn write_manifest() -> Result<()> {
    Ok(fs::write(deploy().join(MANIFEST), manifest()?)?)
}

fn chart() -> Result<()> {
    for settings in [
        &["--kube-version=1.34.0"][..],
        &["--kube-version=1.25.0", "--set", EVERY_OPTION],
        // The chart's schema refuses unknown values, so this fails if a released one is gone.
        &["--kube-version=1.34.0", "--values=../tests/released/values.yaml"],
    ] {
        let mut helm = in_deploy(helm()?);
        helm.args(["lint", "--strict", "--quiet", CHART]);
        helm.args(settings).run()?;
    }
    let description = fs::read_to_string(deploy().join(CHART).join("Chart.yaml"))?;
    ensure!(
        description.contains(&format!("\nappVersion: {VERSION}\n")),
        "the chart's appVersion must be {VERSION}, as in Cargo.toml"
    );
    ensure!(
        fs::read_to_string(deploy().join(MANIFEST))? == manifest()?,
        "deploy/{MANIFEST} differs from the chart; run `cargo xtask dist --manifest`"
    );
    Ok(())
}

fn manifest() -> Result<String> {
    let objects = in_deploy(helm()?)
        .args(["template", "cairn", CHART])
        .args(["--namespace=cairn", "--kube-version=1.34.0"])
        .read()?;
    let mut manifest = fs::read_to_string(deploy().join("helm/namespace.yaml"))?;
    manifest.insert_str(
        0,
        "# Generated from the chart by `cargo xtask dist --manifest`, for Kubernetes 1.30 or later.\n",
    );
    // Helm's releases differ in their blank lines.
    for line in objects.lines() {
        if !line.is_empty() && !line.starts_with("# Source:") {
            manifest += &format!("{line}\n");
        }
    }
    Ok(manifest)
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

fn deploy() -> PathBuf {
    paths::workspace().join("deploy")
}

fn in_deploy(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    command.current_dir(deploy());
    command
}

//! Checks the Helm chart, and makes the plain manifest from it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{VERSION, deploy, in_deploy};
use crate::command::Checked;
use crate::tools::conda;

const CHART: &str = "helm/cairn";
const MANIFEST: &str = "kubernetes.yaml";

/// Turns on every part of the chart that is off by default.
const EVERY_OPTION: &str = "pyroscope.url=http://pyroscope:4040,pyroscope.tenant=a,\
    config.pyroscope[0].url=http://second:4040,secretName=a,exposeProfiles=true,sysAdmin=false,\
    otlp.url=http://otlp:4318,serviceMonitor.enabled=true,openshift.enabled=true,\
    podMonitor.enabled=true,podMonitor.labels.a=b,podLabels.a=b,podAnnotations.a=b,\
    priorityClassName=a,imagePullSecrets[0].name=a,extraEnv[0].name=A,\
    extraVolumes[0].name=a,extraVolumeMounts[0].name=a,extraVolumeMounts[0].mountPath=/a";

/// What an upgrade with `--reuse-values` from the released chart lacks.
const NEWER_VALUES: &str = "nameOverride=null,fullnameOverride=null,commonLabels=null,otlp=null,\
    serviceAccount=null,rbac=null,openshift=null,extraEnvFrom=null,serviceMonitor=null";

/// Settings, a text, and how often that is then in the objects.
const EFFECTS: [(&str, &str, usize); 12] = [
    ("nameOverride=prof", "name: cairn-prof\n", 5),
    ("fullnameOverride=whole", "name: whole\n", 5),
    ("commonLabels.team=a", "team: a\n", 6),
    (r"commonLabels.app\.kubernetes\.io/name=stray", "stray", 0),
    ("serviceAccount.create=false", "\nkind: ServiceAccount", 0),
    ("serviceAccount.create=false,serviceAccount.name=mine", "ame: mine\n", 2),
    ("rbac.create=false", "ClusterRole", 0),
    ("serviceMonitor.enabled=true", "\nkind: Service\n", 1),
    ("serviceMonitor.enabled=true", "\nkind: ServiceMonitor", 1),
    ("extraEnvFrom[0].secretRef.name=mine", "envFrom:", 1),
    ("otlp.url=http://a:4317,otlp.protocol=grpc", "otlp:\n    - protocol: grpc", 1),
    ("openshift.enabled=true", "- SYS_ADMIN", 2),
];

pub fn helm() -> Result<PathBuf> {
    conda::program("helm", "kubernetes-helm", "helm")
}

pub fn write_manifest() -> Result<()> {
    Ok(fs::write(deploy().join(MANIFEST), manifest()?)?)
}

pub fn check() -> Result<()> {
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
    for (settings, text, expected) in EFFECTS {
        let found = objects(settings)?.matches(text).count();
        ensure!(found == expected, "with {settings}, the chart has {text:?} {found} times");
    }
    ensure!(
        objects(NEWER_VALUES)? == objects("")?,
        "the chart needs a value that the released one lacks"
    );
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

fn objects(settings: &str) -> Result<String> {
    in_deploy(helm()?)
        .args(["template", "cairn", CHART])
        .args(["--namespace=cairn", "--kube-version=1.34.0", "--set", settings])
        .read()
}

fn manifest() -> Result<String> {
    let mut manifest = fs::read_to_string(deploy().join("helm/namespace.yaml"))?;
    manifest.insert_str(
        0,
        "# Generated from the chart by `cargo xtask dist --manifest`, for Kubernetes 1.30 or later.\n",
    );
    // Helm's releases differ in their blank lines.
    for line in objects("")?.lines() {
        if !line.is_empty() && !line.starts_with("# Source:") {
            manifest += &format!("{line}\n");
        }
    }
    Ok(manifest)
}

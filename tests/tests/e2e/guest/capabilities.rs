//! Cairn with the chart's capabilities and no others.

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::process::Process;
use cairn_tests::profile::Profile;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;

use super::{Guest, Setting};
use crate::settings::ensure_refused;

const LEAST: [&str; 6] =
    ["bpf", "perfmon", "sys_ptrace", "checkpoint_restore", "dac_read_search", "syslog"];

/// Debian's value is 3, which the upstream kernel does not have.
fn set_paranoia(value: &str) -> Result<Setting> {
    Guest::new()?.set("/proc/sys/kernel/perf_event_paranoid", value)
}

fn with_tracefs() -> Result<Sandbox> {
    let sandbox = Sandbox::new()?;
    let script = "mount -t tracefs none /sys/kernel/tracing
        mount -o remount,bind,ro /sys/kernel/tracing";
    sandbox.run(&["sh", "-ec", script])?;
    Ok(sandbox)
}

fn bounding_set(capabilities: &[&str]) -> String {
    format!("--bounding-set=-all,+{}", capabilities.join(",+"))
}

/// Another user's process, whose library is deleted and whose program only that user may read.
fn start_tenant(sandbox: &Sandbox) -> Result<Process> {
    let script = r#"mkdir -p app; mount -t tmpfs -o mode=700,uid=1000 none app; cd app
        install -m 700 -o 1000 "$0" red; cp /lib/$(uname -m)-linux-gnu/libc.so.6 .
        LD_LIBRARY_PATH=. exec setpriv --reuid=1000 --regid=1000 --clear-groups ./red pause spin 999000"#;
    let red = actor("red").build()?;
    let mut tenant = sandbox.spawn(&["unshare", "--mount", "sh", "-ec", script, &red])?;
    tenant.resume()?;
    sandbox.run(&["rm", &format!("/proc/{}/cwd/libc.so.6", tenant.pid())])?;
    Ok(tenant)
}

/// Records everything in the sandbox, and requires the tenant's stacks to be whole and named.
fn ensure_sufficient(sandbox: &Sandbox, capabilities: &[&str]) -> Result<()> {
    let (output, cairn) = (sandbox.new_path("profile.pb.gz"), cairn()?);
    let confined = ["setpriv", "--no-new-privs", &bounding_set(capabilities)];
    let record = [&cairn, "record", "-a", "-F499", "-d4s", "-o", &output];
    sandbox.run(&[&confined[..], &record].concat())?;
    let profile = Profile::read(&output)?.of_process("red");
    profile.ensure_runs("red")?;
    profile.ensure_share("through the deleted library", 90, |sample| {
        sample.passes(&["_start", "__libc_start_main", "main"])
    })?;
    profile.ensure_share("named in the kernel", 0, |it| it.has(cairn_tests::SYSTEM_CALL_ENTRY))
}

#[test]
#[ignore = "changes a sysctl, so it needs a guest"]
fn six_suffice_and_each_is_needed() -> Result<()> {
    let (_paranoia, sandbox) = (set_paranoia("2")?, with_tracefs()?);
    let _tenant = start_tenant(&sandbox)?;
    ensure_sufficient(&sandbox, &LEAST)?;
    for spared in LEAST {
        let rest = Vec::from_iter(LEAST.into_iter().filter(|&other| other != spared));
        let fault = ensure_sufficient(&sandbox, &rest).err();
        let fault = fault.with_context(|| format!("{spared} is not needed"))?;
        eprintln!("without {spared}: {fault:#}");
    }
    Ok(())
}

#[test]
#[ignore = "changes a sysctl, so it needs a guest"]
fn the_charts_suffice() -> Result<()> {
    let (_paranoia, sandbox) = (set_paranoia("2")?, with_tracefs()?);
    let values = include_str!("../../../../deploy/helm/cairn/values.yaml").to_lowercase();
    let (_, list) = values.split_once("\ncapabilities:\n").context("no list")?;
    let list = list.lines().take_while(|line| line.starts_with(' '));
    let chart = Vec::from_iter(list.filter_map(|line| line.strip_prefix("  - ")));
    ensure!(!chart.contains(&"sys_admin"), "{chart:?}");
    let _tenant = start_tenant(&sandbox)?;
    ensure_sufficient(&sandbox, &chart)
}

fn ensure_sys_admin_is_asked_for_and_helps(sandbox: &Sandbox, mention: &str) -> Result<()> {
    let command = ["setpriv", &bounding_set(&LEAST), &cairn()?, "record", "-a"];
    ensure_refused(sandbox, &command, &["CAP_SYS_ADMIN", mention])?;
    let _tenant = start_tenant(sandbox)?;
    ensure_sufficient(sandbox, &[&LEAST[..], &["sys_admin"]].concat())
}

#[test]
#[ignore = "changes a sysctl, so it needs a guest"]
fn debians_paranoia_takes_sys_admin() -> Result<()> {
    let _paranoia = set_paranoia("3")?;
    ensure_sys_admin_is_asked_for_and_helps(&with_tracefs()?, "perf_event_paranoid")
}

#[test]
#[ignore = "changes a sysctl, so it needs a guest"]
fn a_missing_tracefs_takes_sys_admin() -> Result<()> {
    let _paranoia = set_paranoia("2")?;
    ensure_sys_admin_is_asked_for_and_helps(&Sandbox::new()?, "/sys/kernel/tracing")
}

//! Debian and Ubuntu packages.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::command::{Checked, as_root};
use crate::paths;

pub const C_COMPILER: Package = Package::with_program("build-essential", "cc");

/// While this program exists and fails, dpkg starts no service.
const SERVICE_POLICY: &str = "/usr/sbin/policy-rc.d";

/// A package, and the sign that it or its like is there already.
#[derive(Clone, Copy)]
pub struct Package {
    name: &'static str,
    sign: Sign,
    is_service: bool,
}

#[derive(Clone, Copy)]
enum Sign {
    Program(&'static str),
    File(&'static str),
}

impl Package {
    pub const fn with_program(name: &'static str, program: &'static str) -> Self {
        Self::new(name, Sign::Program(program))
    }

    pub const fn with_file(name: &'static str, file: &'static str) -> Self {
        Self::new(name, Sign::File(file))
    }

    const fn new(name: &'static str, sign: Sign) -> Self {
        Self { name, sign, is_service: false }
    }

    /// The package brings a systemd unit of its own name.
    pub const fn service(mut self) -> Self {
        self.is_service = true;
        self
    }

    fn is_present(&self) -> bool {
        match self.sign {
            Sign::Program(name) => paths::program(name).is_some(),
            Sign::File(path) => Path::new(path).exists(),
        }
    }
}

fn is_ubuntu() -> bool {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    release.lines().any(|line| line == "ID=ubuntu")
}

/// Installs `chromedriver`, whose package brings Chromium, and a font.
pub fn install_chromium() -> Result<()> {
    let name = if is_ubuntu() { "chromium-chromedriver" } else { "chromium-driver" };
    let font = Package::with_file("fonts-dejavu-core", "/usr/share/fonts");
    install(&[Package::with_program(name, "chromedriver"), font])
}

pub fn install_perf() -> Result<()> {
    let name = if is_ubuntu() { "linux-tools-generic" } else { "linux-perf" };
    install(&[Package::with_program(name, "perf")])
}

/// Installs the missing packages. Their services start neither now nor at the next boot.
pub fn install(packages: &[Package]) -> Result<()> {
    let missing: Vec<_> = packages.iter().filter(|one| !one.is_present()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = missing.iter().map(|package| package.name).collect();
    let listed = names.join(", ");
    ensure!(
        paths::program("apt-get").is_some(),
        "this system has no apt-get; install its equivalents of {listed}"
    );
    eprintln!("installing {listed}");
    as_root("apt-get")?.args(["update", "-qq"]).run()?;
    without_starting_services(|| {
        as_root("apt-get")?
            .env("DEBIAN_FRONTEND", "noninteractive")
            .args(["install", "-qq", "--no-install-recommends", "--no-remove"])
            .args(&names)
            .run()
    })?;
    if Path::new("/run/systemd/system").exists() {
        for service in missing.iter().filter(|package| package.is_service) {
            let mut systemctl = as_root("systemctl")?;
            systemctl.args(["disable", service.name]).run()?;
        }
    }
    Ok(())
}

/// Installs `prometheus` and `promtool`.
pub fn install_prometheus() -> Result<()> {
    install(&[Package::with_program("prometheus", "prometheus").service()])?;
    // Newer releases split this off from the server's package.
    install(&[Package::with_program("promtool", "promtool")])
}

fn without_starting_services(install: impl FnOnce() -> Result<()>) -> Result<()> {
    if Path::new(SERVICE_POLICY).exists() {
        return install();
    }
    // 101 is "forbidden by policy".
    let script = r#"printf '#!/bin/sh\nexit 101\n' >"$0" && chmod +x "$0""#;
    as_root("sh")?.args(["-c", script, SERVICE_POLICY]).run()?;
    let outcome = install();
    as_root("rm")?.arg(SERVICE_POLICY).run()?;
    outcome
}

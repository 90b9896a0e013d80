//! Each way to install Cairn, on a copy of this system. Run by `cargo xtask dist --test`.

use std::env::consts::ARCH;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::within;
use cairn_tests::process::Process;
use cairn_tests::profile::Profile;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::target_folder;
use serde_json::Value;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The root file system under an overlay in memory, without the checkout.
struct System {
    sandbox: Sandbox,
    root: String,
}

impl System {
    fn new() -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let layers = "lowerdir=/,upperdir=memory/upper,workdir=memory/work";
        sandbox.run(&["mkdir", "root", "memory"])?;
        sandbox.run(&["mount", "-t", "tmpfs", "memory", "memory"])?;
        sandbox.run(&["mkdir", "memory/upper", "memory/work"])?;
        sandbox.run(&["mount", "-t", "overlay", "-o", layers, "overlay", "root"])?;
        let root = sandbox.path("root");
        let system = Self { sandbox, root };
        system.mount_kernel_folders(&system.root)?;
        // Without /run, a package's scripts cannot reach the real systemd.
        for hidden in ["/run", checkout()?] {
            system.run(&["mkdir", "-p", hidden])?;
            system.run(&["mount", "-t", "tmpfs", "empty", hidden])?;
        }
        Ok(system)
    }

    fn mount_kernel_folders(&self, root: &str) -> Result<()> {
        for folder in ["/proc", "/sys", "/dev"] {
            let point = format!("{root}{folder}");
            self.sandbox.run(&["mkdir", "-p", &point])?;
            self.sandbox.run(&["mount", "--rbind", folder, &point])?;
        }
        Ok(())
    }

    fn run(&self, words: &[&str]) -> Result<String> {
        self.sandbox.run(&[&["chroot", &self.root], words].concat())
    }

    /// The path by which the test reaches a file of this system.
    fn path(&self, file: &str) -> String {
        self.sandbox.outside(&format!("{}{file}", self.root))
    }

    /// Brings in the file of `cargo xtask dist` whose name has this ending.
    fn download(&self, ending: &str) -> Result<&'static str> {
        let folder = target_folder()?.join("dist");
        let sums = fs::read_to_string(folder.join("SHA256SUMS"))?;
        let name = sums.split_whitespace().find(|name| name.ends_with(ending));
        let name = name.with_context(|| format!("no {ending} in:\n{sums}"))?;
        fs::copy(folder.join(name), self.path("/download"))?;
        Ok("/download")
    }

    /// Requires the manual and the completions below `prefix`, in working order.
    fn ensure_explains_itself(&self, prefix: &str) -> Result<()> {
        for (page, flag) in [("cairn", "version"), ("cairn-top", "window")] {
            let text = self.run(&["zcat", &format!("{prefix}/share/man/man1/{page}.1.gz")])?;
            ensure!(text.contains(&format!(".TH {page} 1")) && text.contains(flag), "{text}");
        }
        let script = format!(
            r#". {prefix}/share/bash-completion/completions/cairn
            COMP_WORDS=(cairn diff --norm) COMP_CWORD=2
            _cairn cairn --norm diff; echo "${{COMPREPLY[@]}}""#
        );
        let offered = self.run(&["bash", "-c", &script])?;
        ensure!(offered == "--normalize\n", "{offered:?}");
        for file in ["zsh/vendor-completions/_cairn", "fish/vendor_completions.d/cairn.fish"] {
            let script = fs::read_to_string(self.path(&format!("{prefix}/share/{file}")))?;
            ensure!(script.contains("normalize"), "{script}");
        }
        Ok(())
    }

    /// Records a profile with `cairn`, under the folder `root` of this system.
    fn ensure_records(&self, root: &str, cairn: &str) -> Result<()> {
        let workload = actor("red").flags(&["-static"]).build()?;
        fs::copy(workload, self.path(&format!("{root}/red")))?;
        let record = ["chroot", root, cairn, "record", "-F", "997", "--"];
        self.run(&[&record[..], &["/red", "spin", "300"]].concat())?;
        Profile::read(&self.path(&format!("{root}/cairn.pb.gz")))?.ensure_share(
            "named and whole",
            90,
            |sample| sample.runs("red") && sample.root() == "_start",
        )
    }
}

fn checkout() -> Result<&'static str> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    checkout.and_then(Path::to_str).context("no checkout")
}

#[test]
fn the_debian_package_records_runs_its_unit_and_leaves_nothing() -> Result<()> {
    let system = System::new()?;
    let package = system.download(if ARCH == "aarch64" { "arm64.deb" } else { "amd64.deb" })?;
    // Small images tell dpkg to leave manuals out.
    system.run(&["dpkg", "--path-include=/usr/share/*", "--install", package])?;
    system.ensure_explains_itself("/usr")?;
    system.ensure_records("/", "/usr/bin/cairn")?;

    let unit = fs::read_to_string(system.path("/usr/lib/systemd/system/cairn.service"))?;
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart="));
    let mut command = system.sandbox.command(&["chroot", &system.root]);
    command.args(start.context("no ExecStart")?.split(' '));
    command.env("CAIRN_LISTEN", "127.0.0.1:0");
    Daemon::from_command(&system.sandbox, command)?.stop()?;

    let configuration = system.path("/etc/cairn/cairn.yaml");
    fs::write(&configuration, "interval: 7s\n")?;
    system.run(&["dpkg", "--install", package])?;
    ensure!(fs::read_to_string(&configuration)? == "interval: 7s\n");

    system.run(&["dpkg", "--purge", "cairn"])?;
    for file in ["/usr/bin/cairn", "/etc/cairn", "/usr/share/doc/cairn"] {
        ensure!(!fs::exists(system.path(file))?, "{file} is left");
    }
    Ok(())
}

#[test]
fn the_archive_records() -> Result<()> {
    let system = System::new()?;
    system.run(&["tar", "-xf", system.download(&format!("{ARCH}-linux.tar.gz"))?, "-C", "/opt"])?;
    let folder = format!("/opt/cairn-{VERSION}-{ARCH}-linux");
    for file in ["LICENSE-MIT", "deploy/systemd/cairn.service"] {
        let file = format!("{folder}/{file}");
        ensure!(fs::exists(system.path(&file))?, "{file} is missing");
    }
    system.ensure_explains_itself(&folder)?;
    system.ensure_records("/", &format!("{folder}/cairn"))
}

#[test]
fn the_image_records_with_its_own_files_alone() -> Result<()> {
    let system = System::new()?;
    system.run(&["mkdir", "/layout", "/image"])?;
    let archive = system.download("-image.tar")?;
    system.run(&["tar", "-xf", archive, "-C", "/layout"])?;
    let manifest = fs::read(system.path("/layout/manifest.json"))?;
    let manifest: Value = serde_json::from_slice(&manifest)?;
    let layer = manifest[0]["Layers"][0].as_str().context("no layer")?;
    system.run(&["tar", "-xzf", &format!("/layout/{layer}"), "-C", "/image"])?;
    system.mount_kernel_folders(&format!("{}/image", system.root))?;
    system.ensure_records("/image", "/usr/bin/cairn")?;

    let bundle = "/image/etc/ssl/certs/ca-certificates.crt";
    let listing = system.run(&["openssl", "storeutl", "-noout", "-certs", bundle])?;
    ensure!(listing.matches(": Certificate").count() > 100, "{listing}");
    Ok(())
}

#[test]
fn the_image_has_a_whole_platform_for_each_package() -> Result<()> {
    let system = System::new()?;
    system.run(&["mkdir", "/layout"])?;
    system.run(&["tar", "-xf", system.download("-image.tar")?, "-C", "/layout"])?;
    let read = |file: &str| -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(system.path(file))?)?)
    };
    let blob = |of: &Value| {
        format!("/layout/blobs/{}", of["digest"].as_str().unwrap_or("").replace(':', "/"))
    };
    let index = read(&blob(&read("/layout/index.json")?["manifests"][0]))?;
    let sums = fs::read_to_string(target_folder()?.join("dist/SHA256SUMS"))?;
    let platforms = index["manifests"].as_array().context("no manifests")?;
    ensure!(platforms.len() == sums.matches(".deb").count(), "{index}");
    for platform in platforms {
        let name = platform["platform"]["architecture"].as_str().context("no architecture")?;
        let manifest = read(&blob(platform))?;
        ensure!(read(&blob(&manifest["config"]))?["architecture"] == name);
        system.run(&[
            "tar",
            "-xzf",
            &blob(&manifest["layers"][0]),
            &format!("--one-top-level=/{name}"),
        ])?;
        let facts = system.run(&["readelf", "-hl", &format!("/{name}/usr/bin/cairn")])?;
        ensure!(facts.contains(if name == "arm64" { "AArch64" } else { "X86-64" }), "{facts}");
        let loader = facts.split("interpreter: ").nth(1).and_then(|rest| rest.split(']').next());
        system.run(&["test", "-x", &format!("/{name}{}", loader.context("no loader")?)])?;
    }
    Ok(())
}

#[test]
#[ignore = "builds the agent again; run `cargo xtask dist --test-git`"]
fn cargo_install_from_git_records() -> Result<()> {
    let system = System::new()?;
    let url = format!("file://{}", checkout()?);
    let prefix = format!("{}/usr/local", system.root);
    let mut cargo = (system.sandbox).command(&[env!("CARGO"), "install", "--locked", "cairn"]);
    cargo.args(["--profile=optimized", "--git", &url, "--root", &prefix]);
    cargo.env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"));
    cargo.env_remove("RUSTC_BOOTSTRAP");
    let mut build = Process::start(&system.sandbox, cargo)?;
    // A cold build outlasts one wait.
    let status = within(Duration::from_secs(3600), || build.wait())?;
    ensure!(status.success(), "{}", build.stderr()?);
    system.ensure_records("/", "/usr/local/bin/cairn")
}

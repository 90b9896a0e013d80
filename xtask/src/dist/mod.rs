//! `cargo xtask dist`: the release archive, the Debian package and the container image.

mod build;
pub mod chart;
mod deb;
pub mod image;
pub mod lint;
mod manual;
pub mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use self::build::Build;
use self::image::Image;
use self::tree::Tree;
use crate::arch::Arch;
use crate::command::{Checked, as_root, cargo};
use crate::paths;
use crate::tools::apt::{self, Package};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

/// Not the system's bundle, which may hold the private authorities of the machine that builds.
const PUBLIC_AUTHORITIES: &str = "/usr/share/ca-certificates/mozilla";

#[derive(clap::Args)]
pub struct Arguments {
    /// Package this binary alone, which is for this machine, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Then install each file in a private mount namespace, and record a profile with it
    #[arg(long)]
    test: bool,
    /// Like --test, and do the same with `cargo install --git`, which builds the last commit
    #[arg(long)]
    test_git: bool,
    /// Only regenerate deploy/kubernetes.yaml from the chart
    #[arg(long, exclusive = true)]
    manifest: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    if arguments.manifest {
        return chart::write_manifest();
    }
    apt::install(&[
        Package::with_file("ca-certificates", PUBLIC_AUTHORITIES),
        Package::with_program("binutils", "readelf"),
    ])?;
    let builds_arm64 = arguments.binary.is_none() && Arch::HOST != Arch::Arm64;
    let mut builds = vec![Build::for_this_machine(arguments.binary)?];
    builds.extend(builds_arm64.then(Build::for_arm64).transpose()?);
    let folder = paths::release()?.with_file_name("dist");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;

    let mut files = Vec::new();
    for build in &builds {
        let manual = &builds[0].binary;
        files.extend([archive(build, manual, &folder)?, deb::build(build, manual, &folder)?]);
    }
    files.push(container_image(&builds, &folder)?);
    let sums = Command::new("sha256sum")
        .args(files.iter().filter_map(|file| file.file_name()))
        .current_dir(&folder)
        .read()?;
    fs::write(folder.join("SHA256SUMS"), sums + "\n")?;
    for file in &files {
        println!("{}", file.display());
    }

    if arguments.test || arguments.test_git {
        let mut tests = as_root(build_test("install")?)?;
        tests.arg("--test-threads=1");
        tests.args(arguments.test_git.then_some("--include-ignored"));
        tests.run()?;
    }
    Ok(())
}

/// Builds one of the programs in `tests/tests`, and returns its path.
pub fn build_test(name: &str) -> Result<PathBuf> {
    let messages = cargo()
        .args(["build", "--locked", "--release", "--workspace", "--test"])
        .args([name, "--message-format=json-render-diagnostics"])
        .read()?;
    (messages.lines())
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no test named {name}"))
}

/// `manual` is a binary that runs here, and prints the manual.
fn archive(build: &Build, manual: &Path, folder: &Path) -> Result<PathBuf> {
    let name = format!("cairn-{VERSION}-{}-linux", build.arch.machine());
    let tree = Tree::new()?;
    tree.copy(&build.binary, format!("{name}/cairn"))?;
    for entry in LICENCES.into_iter().chain(["README.md", "deploy", "docs"]) {
        tree.copy(paths::workspace().join(entry), format!("{name}/{entry}"))?;
    }
    manual::add(manual, &tree, &name)?;
    let file = folder.join(format!("{name}.tar.gz"));
    tree.pack(&file)?;
    Ok(file)
}

pub fn container_image(builds: &[Build], folder: &Path) -> Result<PathBuf> {
    let platforms = builds.iter().map(|build| Ok((build.arch, image_files(build)?)));
    let file = folder.join(format!("cairn-{VERSION}-image.tar"));
    let image =
        Image { name: "cairn", tag: VERSION, entrypoint: &["/usr/bin/cairn"], arguments: &["run"] };
    image.write(&platforms.collect::<Result<Vec<_>>>()?, &file)?;
    Ok(file)
}

/// The agent, its C library and the public certificate authorities.
fn image_files(build: &Build) -> Result<Tree> {
    let tree = Tree::new()?;
    build.copy_with_libraries(&tree, "usr/bin/cairn")?;

    let authorities = tree::entries(Path::new(PUBLIC_AUTHORITIES))?;
    let authorities = authorities.iter().map(fs::read_to_string);
    let bundle = authorities.collect::<Result<Vec<_>, _>>()?.join("\n");
    tree.write("etc/ssl/certs/ca-certificates.crt", bundle)?;

    for package in ["ca-certificates", "libc6", "libgcc-s1"] {
        let notice = format!("usr/share/doc/{package}/copyright");
        tree.copy(format!("/{notice}"), notice)?;
    }
    for licence in LICENCES {
        let source = paths::workspace().join(licence);
        tree.copy(source, format!("usr/share/doc/cairn/{licence}"))?;
    }
    Ok(tree)
}

fn deploy() -> PathBuf {
    paths::workspace().join("deploy")
}

fn in_deploy(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    command.current_dir(deploy());
    command
}

//! Debian packages, unpacked into the cache. Nothing is installed, and nothing needs root.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::command::Checked;
use crate::paths;

/// Returns the cache's folder `name`, after `fill` has made it once. A folder is whole or absent.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = paths::cached(name)?;
    let parent = folder.parent().context("the cache has no parent")?;
    fs::create_dir_all(parent)?;
    let lock = File::create(parent.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !folder.exists() {
        eprintln!("fetching {name}");
        let draft = tempfile::tempdir_in(parent)?;
        fill(draft.path()).with_context(|| format!("cannot fetch {name}"))?;
        fs::rename(draft.keep(), &folder)?;
    }
    Ok(folder)
}

/// Unpacks packages of this system's release, with the dependencies that the system lacks.
pub fn unpack_with_libraries(packages: &[&str], into: &Path) -> Result<()> {
    Apt::new(Sources::System, Arch::HOST)?.unpack_with_libraries(packages, into)
}

/// Unpacks packages for another machine, with all that they need, and with `/usr` merged.
pub fn unpack_system(arch: Arch, packages: &[&str], into: &Path) -> Result<()> {
    for folder in ["bin", "lib", "sbin"] {
        fs::create_dir_all(into.join("usr").join(folder))?;
        symlink(Path::new("usr").join(folder), into.join(folder))?;
    }
    Apt::new(Sources::System, arch)?.unpack_with_libraries(packages, into)
}

/// Like [`unpack_with_libraries`], but on Debian 12 from its backports.
pub fn unpack_backported(packages: &[&str], into: &Path) -> Result<()> {
    let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let sources = match system.contains("VERSION_CODENAME=bookworm") {
        true => Sources::Preferring("bookworm-backports"),
        false => Sources::System,
    };
    Apt::new(sources, Arch::HOST)?.unpack_with_libraries(packages, into)
}

/// Unpacks packages of another release of Debian, without what they need.
pub fn unpack_from(release: &str, packages: &[&str], into: &Path) -> Result<()> {
    Apt::new(Sources::Only(release), Arch::HOST)?.unpack(packages, into)
}

/// Unpacks the kernel that a Debian release has as `linux-image-FLAVOUR`.
pub fn unpack_kernel(release: &str, arch: Arch, flavour: &str, into: &Path) -> Result<()> {
    let apt = Apt::new(Sources::Only(release), arch)?;
    let needs =
        apt.command("apt-cache").args(["depends", &format!("linux-image-{flavour}")]).read()?;
    let package = (needs.lines())
        .find_map(|line| line.trim().strip_prefix("Depends: "))
        .with_context(|| format!("Debian {release} lists no kernel"))?;
    apt.unpack(&[package], into)
}

#[derive(Clone, Copy)]
enum Sources<'a> {
    System,
    /// The system's, and before them a release of Debian.
    Preferring(&'a str),
    Only(&'a str),
}

/// apt with package lists of its own.
struct Apt {
    folder: tempfile::TempDir,
    options: Vec<String>,
}

impl Apt {
    fn new(sources: Sources, arch: Arch) -> Result<Self> {
        paths::program("apt-get").context("guests are made of Debian packages, and need apt")?;
        let folder = tempfile::tempdir()?;
        let path = folder.path().display().to_string();
        fs::create_dir_all(format!("{path}/lists/partial"))?;
        let mut options = vec![
            format!("Dir::State::Lists={path}/lists"),
            format!("Dir::Cache={path}"),
            "Acquire::Languages=none".into(),
            "Acquire::Retries=3".into(),
            // apt's own user cannot enter a temporary folder.
            "APT::Sandbox::User=root".into(),
        ];
        if arch != Arch::HOST {
            options.extend([
                format!("APT::Architecture={}", arch.name()),
                format!("APT::Architectures={}", arch.name()),
                "Dir::State::status=/dev/null".into(),
            ]);
        }
        if let Sources::Only(release) | Sources::Preferring(release) = sources {
            let mut list = format!("deb [signed-by={KEYRING}] {} {release} main\n", mirror()?);
            if let Sources::Only(_) = sources {
                options.extend(
                    ["Dir::Etc::SourceParts=-", "Dir::State::status=/dev/null"].map(String::from),
                );
            } else {
                options.push(format!("APT::Default-Release={release}"));
                list += &fs::read_to_string("/etc/apt/sources.list").unwrap_or_default();
            }
            fs::write(format!("{path}/sources.list"), list)?;
            options.push(format!("Dir::Etc::SourceList={path}/sources.list"));
        }
        let apt = Self { folder, options };
        apt.command("apt-get").args(["update", "-qq"]).run()?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("LC_ALL", "C");
        command.args(self.options.iter().flat_map(|option| ["-o", option]));
        command
    }

    fn unpack_with_libraries(&self, packages: &[&str], into: &Path) -> Result<()> {
        let plan = (self.command("apt-get"))
            .args(["install", "--simulate", "--no-install-recommends"])
            .args(packages)
            .read()?;
        let lacking =
            (plan.lines()).filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        let mut names: Vec<_> = lacking.chain(packages.iter().copied()).collect();
        names.sort_unstable();
        names.dedup();
        self.unpack(&names, into)
    }

    fn unpack(&self, packages: &[&str], into: &Path) -> Result<()> {
        (self.command("apt-get").args(["download", "-qq"])).args(packages).run()?;
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "deb") {
                // Unlike `dpkg-deb --extract`, this keeps the links of a merged /usr.
                let script =
                    r#"dpkg-deb --fsys-tarfile "$0" | tar -xC "$1" --keep-directory-symlink"#;
                Command::new("bash")
                    .args(["-o", "pipefail", "-c", script])
                    .args([&path, into])
                    .run()?;
            }
        }
        Ok(())
    }
}

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var("CAIRN_DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let sources = Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format=$(REPO_URI)"])
        .read()?;
    let mirror = sources.lines().find(|uri| uri.ends_with("/debian/"));
    mirror.map(String::from).context(
        "apt has no Debian mirror; install debian-archive-keyring and set CAIRN_DEBIAN_MIRROR",
    )
}

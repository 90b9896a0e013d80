//! `cargo xtask build-ebpf`: rebuilds the committed BPF objects.

use std::array::from_fn;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::command::{Checked, cargo};
use crate::tools::rust;
use crate::{paths, stamp};

pub const TARGET: &str = "bpfel-unknown-none";
pub const PACKAGE: [&str; 4] = ["--package=cairn-ebpf", "--features=programs", "--target", TARGET];
pub const RUSTFLAGS: [&str; 2] = ["-Ctarget-cpu=v3", "-Clink-arg=--btf"];

/// One of the committed objects.
#[derive(Clone, Copy)]
pub struct Build {
    arch: Arch,
    /// The older release of Linux that it is for, which lacks helpers.
    linux: Option<&'static str>,
}

impl Build {
    pub const FOR_5_15: Self = Self { arch: Arch::Amd64, linux: Some("5.15") };
    pub const FOR_5_10: Self = Self { arch: Arch::Amd64, linux: Some("5.10") };
    pub const ALL: [Self; 4] =
        [Self::usual(Arch::Amd64), Self::FOR_5_15, Self::FOR_5_10, Self::usual(Arch::Arm64)];

    pub const fn usual(arch: Arch) -> Self {
        Self { arch, linux: None }
    }

    pub fn object(self) -> String {
        let suffix = self.linux.map(|release| format!("-{release}")).unwrap_or_default();
        format!("agent-ebpf/objects/{}{suffix}.o", self.arch.machine())
    }
}

/// Objects `with_lines` are for debugging, and so get no stamp.
pub fn run(with_lines: bool) -> Result<()> {
    Build::ALL.into_iter().try_for_each(|it| build(it, with_lines))?;
    if with_lines { Ok(()) } else { stamp::write() }
}

fn build(build: Build, with_lines: bool) -> Result<()> {
    let mut linker = OsString::from("-Clinker=");
    linker.push(rust::bpf_linker()?);
    cargo_for_bpf("build", build, &[linker])?.run()?;

    let built = paths::release()?.with_file_name(TARGET).join("bpf");
    let stripped = built.join("cairn-ebpf.stripped");
    rust::objcopy()?.arg("--strip-debug").arg(built.join("cairn-ebpf")).arg(&stripped).run()?;
    if !with_lines {
        strip_lines(&stripped)?;
    }
    let bytes = fs::read(&stripped)?;
    for (local, _) in remapped_paths()? {
        ensure!(
            !mentions(&bytes, &local),
            "the BPF object names {}, so it would differ from one machine to the next",
            local.display()
        );
    }

    let object = build.object();
    fs::write(paths::workspace().join(&object), &bytes)
        .with_context(|| format!("cannot write {object}"))?;
    eprintln!("wrote {object} ({} KiB)", bytes.len().div_ceil(1024));
    Ok(())
}

/// Removes the table from which the verifier's log quotes source lines. aya copies all of it for each
/// function, which would be the most memory that the agent ever takes.
fn strip_lines(object: &Path) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let section = format!(".BTF.ext={}", file.path().display());
    rust::objcopy()?.args(["--dump-section", &section]).arg(object).run()?;

    // The header has the offset and length of the functions' table, of the lines', and of the
    // relocations', which these programs do not have. Each table begins with the size of its entries.
    let mut bytes = fs::read(&file)?;
    let mut words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let [_, header, _, _, lines, _, _, relocations] = from_fn(|_| words.next().unwrap_or(0));
    ensure!(header == 32 && relocations == 0, ".BTF.ext has more than functions and lines");
    bytes.truncate((header + lines + 4) as usize);
    bytes[20..28].copy_from_slice([4, lines + 4].map(u32::to_le_bytes).as_flattened());
    fs::write(&file, bytes)?;
    let changes = ["--remove-section=.rel.BTF.ext", "--update-section", &section];
    rust::objcopy()?.args(changes).arg(object).run()
}

/// A cargo subcommand on the BPF programs. Their target has no prebuilt `core`, and building one
/// is unstable.
pub fn cargo_for_bpf(subcommand: &str, build: Build, more_flags: &[OsString]) -> Result<Command> {
    let mut flags: Vec<OsString> = RUSTFLAGS.iter().map(OsString::from).collect();
    flags.push(format!("--cfg=bpf_target_arch=\"{}\"", build.arch.machine()).into());
    flags.extend_from_slice(more_flags);
    for (local, name) in remapped_paths()? {
        flags.push(format!("--remap-path-prefix={}={name}", local.display()).into());
    }
    let mut command = cargo();
    command
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust::library_source()?)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f".as_ref()))
        .args([subcommand, "--profile=bpf", "-Zbuild-std=core"])
        .args(PACKAGE)
        .args(build.linux.map(|release| format!("--features=linux-{}", release.replace('.', "-"))));
    Ok(command)
}

/// Local folders, and what the object calls them. The last match wins.
fn remapped_paths() -> Result<Vec<(PathBuf, &'static str)>> {
    let cargo_home = paths::cargo_home()?;
    let registries = fs::read_dir(cargo_home.join("registry/src"));
    let mut remapped = vec![(paths::workspace().to_owned(), "."), (cargo_home, "cargo")];
    for registry in registries.into_iter().flatten() {
        remapped.push((registry?.path(), "crates"));
    }
    remapped.push((rust::library_source()?, "library"));
    Ok(remapped)
}

/// Whether a string in `object` starts with `folder`.
fn mentions(object: &[u8], folder: &Path) -> bool {
    let folder = folder.as_os_str().as_bytes();
    object.split(|&byte| byte == 0).any(|text| text.starts_with(folder))
}

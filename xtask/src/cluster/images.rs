//! The images that the node gets in place of a registry.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::command::Checked;
use crate::dist::Build;
use crate::dist::image::Image;
use crate::dist::tree::Tree;
use crate::tools::apt;
use crate::{dist, paths, vm};

/// Writes Cairn's image and the workloads' into `folder`, as `*.tar`.
pub fn build(cairn: Build, folder: &Path) -> Result<()> {
    dist::container_image(&[cairn], folder)?;
    apt::install(&[apt::C_COMPILER])?;
    let program = folder.join("program");
    for name in ["pause", "web", "distroless", "job", "dropped"] {
        let has_distribution = name == "web";
        Command::new("cc")
            .args(["-O2", "-Wall", "-Wextra", "-Werror", "-fomit-frame-pointer"])
            .arg(format!("-DWORK={name}_work"))
            .args((!has_distribution).then_some("-static"))
            .arg(paths::workspace().join("tests/workloads/pod.c"))
            .args([Path::new("-o"), &program])
            .run()?;
        // One path in every image, so that a file from the wrong container gives a wrong name.
        let tree = Tree::new()?;
        if has_distribution {
            tree.copy_with_libraries(&program, "program")?;
            tree.copy(vm::tools::busybox(Arch::HOST)?, "bin/busybox")?;
        } else {
            tree.copy(&program, "program")?;
        }
        let image = Image { name, tag: "test", entrypoint: &["/program"], arguments: &[] };
        image.write(&[(Arch::HOST, tree)], &folder.join(format!("{name}.tar")))?;
    }
    Ok(())
}

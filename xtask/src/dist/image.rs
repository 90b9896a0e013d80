//! A container image of one layer for each platform, as a tar file in the OCI layout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::tree::Tree;
use crate::arch::Arch;
use crate::command::Checked;

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

pub struct Image<'a> {
    pub name: &'a str,
    pub tag: &'a str,
    pub entrypoint: &'a [&'a str],
    pub arguments: &'a [&'a str],
}

impl Image<'_> {
    pub fn write(&self, platforms: &[(Arch, Tree)], archive: &Path) -> Result<()> {
        let (Self { name, tag, .. }, layout) = (self, Tree::new()?);
        let mut manifests = Vec::new();
        for (arch, files) in platforms {
            let (config, layer) = self.add_platform(&layout, *arch, files)?;
            let manifest = json!({
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": config.descriptor,
                "layers": [layer.descriptor],
            });
            let mut manifest = Blob::add_json(&layout, MANIFEST, &manifest)?.descriptor;
            manifest["platform"] = json!({"os": "linux", "architecture": arch.name()});
            if manifests.is_empty() {
                // An older `docker load` reads this in place of the index, and knows one platform.
                let docker = json!([{
                    "Config": config.path,
                    "RepoTags": [format!("{name}:{tag}")],
                    "Layers": [layer.path],
                }]);
                layout.write("manifest.json", docker.to_string())?;
            }
            manifests.push(manifest);
        }
        let image = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests});
        let mut image = Blob::add_json(&layout, INDEX, &image)?.descriptor;
        image["annotations"] = json!({
            "org.opencontainers.image.ref.name": tag,
            // The long form that a kubelet's runtime gives to a bare name.
            "io.containerd.image.name": format!("docker.io/library/{name}:{tag}"),
        });
        layout
            .write("index.json", json!({"schemaVersion": 2, "manifests": [image]}).to_string())?;
        layout.write("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        layout.pack(archive)
    }

    /// Returns its configuration and its layer.
    fn add_platform(&self, layout: &Tree, arch: Arch, files: &Tree) -> Result<(Blob, Blob)> {
        let scratch = tempfile::tempdir()?;
        let plain = scratch.path().join("layer.tar");
        files.pack(&plain)?;
        let unpacked_digest = sha256(&plain)?;
        Command::new("gzip").arg("--no-name").arg(&plain).run()?;
        let layer = Blob::add(layout, LAYER, &plain.with_extension("tar.gz"))?;
        let config = json!({
            "os": "linux",
            "architecture": arch.name(),
            "config": {
                "Entrypoint": self.entrypoint,
                "Cmd": self.arguments,
                "Env": ["PATH=/usr/bin:/bin"],
            },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{unpacked_digest}")]},
        });
        Ok((Blob::add_json(layout, CONFIG, &config)?, layer))
    }
}

struct Blob {
    path: String,
    descriptor: Value,
}

impl Blob {
    fn add_json(layout: &Tree, media_type: &str, content: &Value) -> Result<Self> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, content.to_string())?;
        Self::add(layout, media_type, file.path())
    }

    fn add(layout: &Tree, media_type: &str, file: &Path) -> Result<Self> {
        let digest = sha256(file)?;
        let path = format!("blobs/sha256/{digest}");
        layout.copy(file, &path)?;
        let descriptor = json!({
            "mediaType": media_type,
            "digest": format!("sha256:{digest}"),
            "size": fs::metadata(file)?.len(),
        });
        Ok(Self { path, descriptor })
    }
}

fn sha256(file: &Path) -> Result<String> {
    let line = Command::new("sha256sum").arg("--zero").arg(file).read()?;
    let (digest, _) = line.split_once(' ').context("sha256sum gave no digest")?;
    Ok(digest.into())
}

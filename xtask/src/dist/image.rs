//! A container image of one layer, as a tar file in the OCI layout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::architecture;
use super::tree::Tree;
use crate::command::Checked;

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
    pub fn write(&self, files: &Tree, archive: &Path) -> Result<()> {
        let Self { name, tag, .. } = self;
        let (layout, scratch) = (Tree::new()?, tempfile::tempdir()?);
        let add_json = |media_type, content: Value| {
            let file = scratch.path().join("blob.json");
            fs::write(&file, content.to_string())?;
            Blob::add(&layout, media_type, &file)
        };

        let plain = scratch.path().join("layer.tar");
        files.pack(&plain)?;
        let unpacked_digest = sha256(&plain)?;
        Command::new("gzip").arg("--no-name").arg(&plain).run()?;
        let layer = Blob::add(&layout, LAYER, &plain.with_extension("tar.gz"))?;

        let config = json!({
            "os": "linux",
            "architecture": architecture(),
            "config": {
                "Entrypoint": self.entrypoint,
                "Cmd": self.arguments,
                "Env": ["PATH=/usr/bin:/bin"],
            },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{unpacked_digest}")]},
        });
        let config = add_json(CONFIG, config)?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": config.descriptor,
            "layers": [layer.descriptor],
        });
        let mut manifest = add_json(MANIFEST, manifest)?.descriptor;
        manifest["annotations"] = json!({
            "org.opencontainers.image.ref.name": tag,
            // The long form that a kubelet's runtime gives to a bare name.
            "io.containerd.image.name": format!("docker.io/library/{name}:{tag}"),
        });

        let index = json!({"schemaVersion": 2, "manifests": [manifest]});
        layout.write("index.json", index.to_string())?;
        layout.write("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        // `docker load` reads this in place of the index.
        let docker = json!([{
            "Config": config.path,
            "RepoTags": [format!("{name}:{tag}")],
            "Layers": [layer.path],
        }]);
        layout.write("manifest.json", docker.to_string())?;
        layout.pack(archive)
    }
}

struct Blob {
    path: String,
    descriptor: Value,
}

impl Blob {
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

//! A certificate authority for one run, and the one certificate that every component uses.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{API_SERVICE, NODE_NAME};
use crate::vm::guest::HOST_ADDRESS;

pub struct Credentials {
    pub folder: PathBuf,
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Credentials {
    pub fn create(folder: &Path) -> Result<Self> {
        let names = format!("DNS:{NODE_NAME},IP:127.0.0.1,IP:{HOST_ADDRESS},IP:{API_SERVICE}");
        for arguments in [
            "-subj /CN=authority -keyout authority.key -out authority.pem".into(),
            format!(
                "-subj /CN=admin/O=system:masters -keyout admin.key -out admin.pem \
                 -CA authority.pem -CAkey authority.key \
                 -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
            ),
        ] {
            let output = Command::new("openssl")
                .args(["req", "-x509", "-noenc", "-days", "2", "-newkey", "ec"])
                .args(["-pkeyopt", "ec_paramgen_curve:P-256"])
                .args(arguments.split(' '))
                .current_dir(folder)
                .output()
                .context("cannot start openssl")?;
            let errors = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "openssl failed: {errors}");
        }
        let file = |name| folder.join(name).display().to_string();
        Ok(Self {
            folder: folder.into(),
            authority: file("authority.pem"),
            certificate: file("admin.pem"),
            key: file("admin.key"),
        })
    }

    /// Writes a file for clients that find the API server at this address.
    pub fn kubeconfig(&self, host: &str, port: u16) -> Result<PathBuf> {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://{host}:{port}"),
                "certificate-authority": self.authority,
            }}],
            "users": [{"name": "admin", "user": {
                "client-certificate": self.certificate,
                "client-key": self.key,
            }}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        });
        let file = self.folder.join(format!("{host}.kubeconfig"));
        fs::write(&file, config.to_string())?;
        Ok(file)
    }
}

//! The addresses and files that the configuration names.

use std::io;
use std::net::SocketAddr;
use std::path::Path;

use cairn_profile::text::cause;
use rustix::fs::{Access, AtFlags, CWD};

use super::finding::Finding;
use crate::config::{Config, Secret};
use crate::daemon::bound_socket;
use crate::output::label;

pub fn examine(config: &Config) -> Vec<Finding> {
    let mut findings =
        vec![Finding::ok("configuration", "valid"), address("listen", config.listen.0)];
    let unknown = label::unknown_labels(config).into_iter();
    findings.extend(
        unknown
            .map(|fault| Finding::warning("relabel_configs", fault, label::UNKNOWN_LABEL_REMEDY)),
    );
    findings.extend(config.metrics_listen.map(|listen| address("metrics_listen", listen.0)));
    findings.extend(config.token_file.as_deref().map(|file| {
        let outcome = Secret::read(file).map(|_| file.display());
        Finding::of("token_file", outcome, "put one line of text in a file that Cairn may read")
    }));
    findings.extend(config.output_dir.as_deref().map(directory));
    findings
}

/// Binds the address without listening, so that the test cannot disturb a running daemon.
fn address(key: &str, address: SocketAddr) -> Finding {
    match bound_socket(address) {
        Ok(_) => Finding::ok(key, format!("{address} is free")),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Finding::warning(
            key,
            format!("{address} is in use"),
            "unless that is Cairn itself, stop what is listening there or choose another port",
        ),
        Err(error) => Finding::failed(
            key,
            format!("cannot listen on {address}: {}", cause(&error)),
            "choose one of this host's addresses, and a port above 1023",
        ),
    }
}

/// The daemon makes the directory, so the nearest one that exists must be writable.
fn directory(path: &Path) -> Finding {
    let existing = path.ancestors().find(|path| path.symlink_metadata().is_ok());
    let inside = existing.unwrap_or(Path::new(".")).join(".");
    match rustix::fs::accessat(CWD, inside, Access::WRITE_OK, AtFlags::EACCESS) {
        Ok(()) => Finding::ok("output_dir", format!("{} can be written", path.display())),
        Err(error) => Finding::failed(
            "output_dir",
            format!("cannot keep profiles in {}: {}", path.display(), cause(&error.into())),
            "choose a writable directory",
        ),
    }
}

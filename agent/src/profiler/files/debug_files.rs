//! Looks for a file's separate debug file, in the places where GDB would.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cairn_worker::protocol::{Key, Links, Proof, Request, Summary};

use super::Shared;
use super::pins::Pin;
use super::process::Failure;
use super::reader::Reader;
use super::stamp::Stamp;
use super::verify::Route;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// Offers the parser each candidate until it takes one.
pub fn attach(reader: &mut Reader, pin: &Pin, key: Key) -> Result<(), Failure> {
    let shared = Arc::clone(&reader.shared);
    let is_lacking = |file: &&Summary| {
        file.is_elf && !(file.has_symtab && (file.has_dwarf || !shared.settings.lines))
    };
    let Some(summary) = pin.content.summary().filter(is_lacking) else {
        return Ok(());
    };
    let candidates = candidates(&pin.origin.path, summary);
    for root in roots(&shared, pin) {
        let Some(Stamp { device, .. }) = Stamp::of(&root) else {
            continue;
        };
        for (path, proof) in &candidates {
            if let Some(found) = reader.opener.locate(&root, path, Links::Follow, device)?
                && offer(reader, key, &found, *proof)?
            {
                return Ok(());
            }
        }
    }
    if let Some((downloads, build_id)) = shared.downloads.as_ref().zip(summary.build_id_hex()) {
        match downloads.get(&build_id) {
            Some(found) if offer(reader, key, &found, Proof::BuildId)? => return Ok(()),
            Some(_) => downloads.reject(&build_id),
            None => {}
        }
        pin.content.awaits_download.store(true, Relaxed);
    }
    Ok(())
}

fn offer(reader: &mut Reader, key: Key, file: &OwnedFd, proof: Proof) -> Result<bool, Failure> {
    let Some(stamp) = Stamp::of(file).filter(|stamp| stamp.is_regular) else {
        return Ok(false);
    };
    let taken = reader.ask_about(Request::Attach(key, proof), file.as_fd(), stamp.device, Some)?;
    Ok(taken == Some(true))
}

/// The workload's root and then the host's, each once.
fn roots(shared: &Shared, pin: &Pin) -> Vec<Arc<OwnedFd>> {
    let workload = pin.origin.root.clone().or_else(|| {
        let mut around = shared.roots.around(pin.origin.context.as_ref()?);
        Some(around.find(|root| root.route == Route::Home)?.directory)
    });
    let mut roots: Vec<_> = workload.into_iter().chain(shared.roots.host()).collect();
    roots.dedup_by_key(|root| Stamp::of(root).map(|stamp| (stamp.mount, stamp.inode)));
    roots
}

fn candidates(path: &Path, summary: &Summary) -> Vec<(PathBuf, Proof)> {
    let debug = Path::new(DEBUG_DIRECTORY);
    let mut candidates = Vec::new();
    if let Some(id) = summary.build_id_hex() {
        let (first, rest) = id.split_at(2);
        let path = debug.join(format!(".build-id/{first}/{rest}.debug"));
        candidates.push((path, Proof::BuildId));
    }
    if let Some((link, directory)) = summary.debuglink.as_ref().zip(path.parent()) {
        let mirrored = debug.join(directory.strip_prefix("/").unwrap_or(directory));
        let directories = [directory, &directory.join(".debug"), &mirrored, debug];
        candidates.extend(directories.map(|directory| (directory.join(link), Proof::Checksum)));
    }
    candidates
}

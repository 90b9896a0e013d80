//! Looks for the files that hold a program's debug information, in the places where GDB would.
//!
//! Containers can share a program, and anyone can forge a build ID or a checksum. So only the host's
//! `/usr/lib/debug` and the debuginfod servers give names to all who run a file. What a workload
//! supplies is read under a key of its own, and names only that workload's processes.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cairn_worker::protocol::{Key, Links, Proof, Request, SplitFile, Summary, Supplement, hex};

use super::Shared;
use super::opener::Opener;
use super::pins::{Pin, Supplied};
use super::process::Failure;
use super::reader::Reader;
use super::stamp::Stamp;
use super::verify::Route;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// What the workload has of the file's debug information. This opens nothing for reading, and
/// should happen while the workload runs: its volumes go when it ends.
pub fn find_supplied(
    shared: &Shared,
    opener: &mut Opener,
    pin: &Pin,
    summary: &Summary,
) -> Result<Option<Supplied>, Failure> {
    let has_links = summary.has_dwarf && (summary.supplement.is_some() || summary.may_be_split);
    let is_wanted = has_links || is_lacking(shared, summary);
    let Some(root) = is_wanted.then(|| workload_root(shared, pin)).flatten() else {
        return Ok(None);
    };
    let identity = |file: &OwnedFd| Stamp::of(file).map(|it| (it.device, it.inode, it.changed));
    let mut files = Vec::new();
    let candidates = candidates(&pin.origin.path, summary);
    for (path, proof) in candidates.into_iter().filter(|_| is_lacking(shared, summary)) {
        if let Some(found) = locate(opener, &root, &path)?
            && in_host(shared, opener, &path)?.iter().all(|it| identity(it) != identity(&found))
        {
            files.push((Arc::new(found), proof));
        }
    }
    if files.is_empty() && !has_links {
        return Ok(None);
    }
    let directory = pin.origin.path.parent().map(|path| locate(opener, &root, path));
    Ok(Some(Supplied { files: files.into(), directory: directory.transpose()?.flatten() }))
}

/// The search for one file that is open in a parser.
pub struct Search<'a> {
    pub reader: &'a mut Reader,
    pub pin: &'a Pin,
    pub key: Key,
}

/// A file that the parser has taken.
struct Taken {
    file: Arc<OwnedFd>,
    summary: Summary,
}

impl<'a> Search<'a> {
    /// Gives the parser the debug file, and then the supplement that its DWARF links to.
    pub fn attach(&mut self) -> Result<(), Failure> {
        let Some(summary) = self.pin.content.summary() else { return Ok(()) };
        let mut debug = None;
        if is_lacking(&self.reader.shared, summary) {
            debug = self.debug_file(summary)?;
        }
        let (file, summary) = match &debug {
            Some(debug) => (&*debug.file, &debug.summary),
            None => (&self.pin.descriptor, summary),
        };
        if let Some(link) =
            summary.supplement.as_ref().filter(|_| self.reader.shared.settings.lines)
        {
            self.supplement(file, link)?;
        }
        Ok(())
    }

    /// Gives the parser a `.dwo` file, or the package of them all, if either can be found.
    pub fn attach_split(&mut self, split: &SplitFile) -> Result<(), Failure> {
        let program = &self.pin.origin.path;
        let mut package = program.clone().into_os_string();
        package.push(".dwp");
        let mirrored = Path::new(DEBUG_DIRECTORY).join(relative(package.as_ref()));
        let paths = [
            package.into(),
            split.directory.join(&split.name),
            program.with_file_name(&split.name),
            program.with_file_name(split.name.file_name().unwrap_or_default()),
            mirrored,
        ];
        self.offer_paths(paths, Proof::UnitId).map(drop)
    }

    fn supplied(&self) -> Option<&'a Supplied> {
        self.pin.scope.get().filter(|scope| scope.key == self.key)?.supplied.as_ref()
    }

    fn debug_file(&mut self, summary: &Summary) -> Result<Option<Taken>, Failure> {
        if let Some(taken) = self.offer_supplied(&[Proof::BuildId, Proof::Checksum])? {
            return Ok(Some(taken));
        }
        let shared = Arc::clone(&self.reader.shared);
        for (path, proof) in candidates(&self.pin.origin.path, summary) {
            for file in in_host(&shared, &mut self.reader.opener, &path)? {
                if let Some(taken) = self.offer(file.into(), proof)? {
                    return Ok(Some(taken));
                }
            }
        }
        summary.build_id.as_ref().map_or(Ok(None), |id| self.download(id, Proof::BuildId))
    }

    fn supplement(&mut self, linking: &OwnedFd, link: &Supplement) -> Result<(), Failure> {
        let proof = Proof::SupplementId;
        if self.offer_supplied(&[proof])?.is_some() {
            return Ok(());
        }
        // A relative link counts from where the file really is, and `.build-id` has only symlinks.
        let real = std::fs::read_link(format!("/proc/self/fd/{}", linking.as_raw_fd()));
        let real = real.unwrap_or_default();
        // That path has the workload's root in front, if the workload is only in a chroot.
        let root = workload_root(&self.reader.shared, self.pin);
        let root = root
            .and_then(|it| std::fs::read_link(format!("/proc/self/fd/{}", it.as_raw_fd())).ok());
        let within = root.and_then(|root| Some(Path::new("/").join(real.strip_prefix(root).ok()?)));
        let bases = [within.unwrap_or(real), self.pin.origin.path.clone()];
        let paths = bases.iter().map(|base| base.with_file_name(&link.path));
        match (self.offer_paths(paths.chain([by_build_id(&link.id)]), proof)?, self.supplied()) {
            (Some(taken), Some(supplied)) => supplied.files.lock().push((taken.file, proof)),
            (Some(_), None) => {}
            (None, _) => drop(self.download(&link.id, proof)?),
        }
        Ok(())
    }

    fn offer_supplied(&mut self, proofs: &[Proof]) -> Result<Option<Taken>, Failure> {
        let files = self.supplied().map(|supplied| supplied.files.lock().clone());
        let wanted = files.into_iter().flatten().filter(|(_, proof)| proofs.contains(proof));
        wanted.map(|(file, proof)| self.offer(file, proof)).find_map(Result::transpose).transpose()
    }

    /// Tries each path in the workload's root, if this key may use that, and in the host's.
    fn offer_paths(
        &mut self,
        paths: impl IntoIterator<Item = PathBuf>,
        proof: Proof,
    ) -> Result<Option<Taken>, Failure> {
        let shared = Arc::clone(&self.reader.shared);
        let root = self.supplied().and_then(|_| workload_root(&shared, self.pin));
        let directory = self.supplied().and_then(|it| it.directory.as_ref());
        let directory = directory.zip(self.pin.origin.path.parent());
        for path in paths {
            let opener = &mut self.reader.opener;
            let beside =
                directory.and_then(|(it, parent)| Some((it, path.strip_prefix(parent).ok()?)));
            let mut files = Vec::new();
            for (root, path) in root.as_deref().map(|root| (root, &*path)).into_iter().chain(beside)
            {
                files.extend(locate(opener, root, path)?);
            }
            files.extend(in_host(&shared, opener, &path)?);
            for file in files {
                if let Some(taken) = self.offer(file.into(), proof)? {
                    return Ok(Some(taken));
                }
            }
        }
        Ok(None)
    }

    fn download(&mut self, id: &[u8], proof: Proof) -> Result<Option<Taken>, Failure> {
        let (shared, id) = (Arc::clone(&self.reader.shared), hex(id));
        let Some(downloads) = &shared.downloads else { return Ok(None) };
        if let Some(file) = downloads.get(&id) {
            if let Some(taken) = self.offer(file.into(), proof)? {
                return Ok(Some(taken));
            }
            downloads.reject(&id);
        }
        *self.pin.content.awaited_download.lock() = Some(id);
        Ok(None)
    }

    fn offer(&mut self, file: Arc<OwnedFd>, proof: Proof) -> Result<Option<Taken>, Failure> {
        let Some(stamp) = Stamp::of(&file).filter(|stamp| stamp.is_regular) else {
            return Ok(None);
        };
        let is_valid = |taken: &Option<Summary>| taken.as_ref().is_none_or(Summary::is_valid);
        let request = Request::Attach(self.key, proof);
        let summary = self.reader.ask_about(request, file.as_fd(), stamp.device, is_valid)?;
        Ok(summary.flatten().map(|summary| Taken { file, summary }))
    }
}

fn is_lacking(shared: &Shared, file: &Summary) -> bool {
    file.is_assembly && shared.settings.lines
        || file.is_elf && !(file.has_symtab && (file.has_dwarf || !shared.settings.lines))
}

fn locate(opener: &mut Opener, root: &OwnedFd, path: &Path) -> Result<Option<OwnedFd>, Failure> {
    let Some(Stamp { device, .. }) = Stamp::of(root) else { return Ok(None) };
    opener.locate(root, path, Links::Follow, device)
}

/// What the host has at `path`, if that is in the directory which only its administrator writes to.
fn in_host(shared: &Shared, opener: &mut Opener, path: &Path) -> Result<Vec<OwnedFd>, Failure> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(component),
        }
    }
    if !plain.starts_with(DEBUG_DIRECTORY) {
        return Ok(Vec::new());
    }
    shared.roots.host().filter_map(|root| locate(opener, &root, &plain).transpose()).collect()
}

fn workload_root(shared: &Shared, pin: &Pin) -> Option<Arc<OwnedFd>> {
    pin.origin.root.clone().or_else(|| {
        let mut around = shared.roots.around(pin.origin.context.as_ref()?);
        Some(around.find(|root| root.route == Route::Home)?.directory)
    })
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn by_build_id(id: &[u8]) -> PathBuf {
    let (first, rest) = id.split_at(1);
    Path::new(DEBUG_DIRECTORY).join(format!(".build-id/{}/{}.debug", hex(first), hex(rest)))
}

fn candidates(path: &Path, summary: &Summary) -> Vec<(PathBuf, Proof)> {
    let debug = Path::new(DEBUG_DIRECTORY);
    let by_id = summary.build_id.as_deref().map(|id| (by_build_id(id), Proof::BuildId));
    let mut candidates = Vec::from_iter(by_id);
    if let Some((link, directory)) = summary.debuglink.as_ref().zip(path.parent()) {
        let mirrored = debug.join(relative(directory));
        let directories = [directory, &directory.join(".debug"), &mirrored, debug];
        candidates.extend(directories.map(|directory| (directory.join(link), Proof::Checksum)));
    }
    candidates
}

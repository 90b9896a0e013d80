//! Finds tracepoints.

use std::io;
use std::os::fd::OwnedFd;

use cairn_ebpf::filter::Predicate;
use rustix::fs::{Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::error::during;
use super::{StartError, filter};

/// The most names that an error lists.
const LISTED: usize = 150;

/// The `events` directory of tracefs.
pub struct Tracefs(OwnedFd);

impl Tracefs {
    /// Where tracefs is not mounted, this makes a mount that is attached to no directory, so no
    /// process can see it.
    pub fn open() -> Result<Self, StartError> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let detached = || {
            let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            let root = fsmount(
                &context,
                FsMountFlags::FSMOUNT_CLOEXEC,
                MountAttrFlags::MOUNT_ATTR_RDONLY,
            )?;
            rustix::fs::openat(root, "events", flags, Mode::empty())
        };
        match rustix::fs::open("/sys/kernel/tracing/events", flags, Mode::empty())
            .or_else(|_| detached())
        {
            Ok(events) => Ok(Self(events)),
            Err(Errno::PERM | Errno::ACCESS) => Err(StartError::Denied {
                action: "open tracefs".to_owned(),
                remedy: "mount it at /sys/kernel/tracing or grant CAP_SYS_ADMIN",
            }),
            Err(error) => Err(StartError::Lacking(format!("tracefs ({error})"))),
        }
    }

    /// The ID of `category:name`, or `None` if the kernel has no such tracepoint.
    pub fn id(&self, tracepoint: &str) -> Result<Option<u64>, StartError> {
        let read = || -> io::Result<u64> {
            self.read(tracepoint, "id")?.trim().parse().map_err(io::Error::other)
        };
        match read() {
            Err(error)
                if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR)) =>
            {
                Ok(None)
            }
            outcome => outcome.map(Some).map_err(during("read tracefs")),
        }
    }

    /// Like [`Self::id`], for one that a user has asked for.
    pub fn id_of_event(&self, tracepoint: &str) -> Result<u64, StartError> {
        self.id(tracepoint)?.ok_or_else(|| {
            let (category, name) = tracepoint.split_once(':').unwrap_or_default();
            let (kind, mut names) = match self.list(category) {
                names if names.is_empty() => ("the categories".to_owned(), self.list(".")),
                names => (format!("those of {category}"), names),
            };
            if names.len() > LISTED {
                // The names that begin most like it.
                let shared = |other: &String| {
                    other.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count()
                };
                names.sort_by_key(|other| std::cmp::Reverse(shared(other)));
                names.truncate(20);
                names.push("and more".to_owned());
            }
            let others = format!("{kind} are {}", names.join(", "));
            StartError::NoEvent { name: format!("the tracepoint {tracepoint}"), others }
        })
    }

    /// The predicates are for the indices from `first` on.
    pub fn compile_filter(
        &self,
        tracepoint: &str,
        text: &str,
        first: u32,
    ) -> Result<Vec<Predicate>, StartError> {
        let format = self.read(tracepoint, "format").map_err(during("read tracefs"))?;
        filter::compile(text, &format, first).map_err(|cause| StartError::Failed {
            action: format!("filter {tracepoint} by {text:?}"),
            cause,
        })
    }

    fn read(&self, tracepoint: &str, file: &str) -> io::Result<String> {
        let path = format!("{}/{file}", tracepoint.replace(':', "/"));
        let file = rustix::fs::openat(&self.0, path, OFlags::CLOEXEC, Mode::empty())?;
        io::read_to_string(std::fs::File::from(file))
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let entries = rustix::fs::openat(&self.0, folder, flags, Mode::empty()).and_then(Dir::new);
        let entries = entries.into_iter().flatten().map_while(Result::ok);
        let mut names: Vec<_> = entries
            .filter(|entry| entry.file_type() == FileType::Directory)
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| !name.starts_with('.'))
            .collect();
        names.sort_unstable();
        names
    }
}

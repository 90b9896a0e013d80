//! The kernel's descriptions of mappings, in perf's records and in `/proc/PID/maps`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cairn_profile::units::Timestamp;
use cairn_worker::procfs::MapsLine;

use crate::profiler::model::Mapping;
use crate::profiler::model::{Inode, MappedFile};

pub fn without_deleted(name: &[u8]) -> &[u8] {
    name.strip_suffix(b" (deleted)").unwrap_or(name)
}

/// The kernel has files behind anonymous memory that is shared, or on huge pages. And a JIT
/// may map its code twice from a memfd, once to write it and once to run it.
pub fn is_anonymous(path: &[u8]) -> bool {
    matches!(
        path.strip_prefix(b"/").unwrap_or(path),
        b"dev/zero" | b"anon_hugepage" | b"memfd:doublemapper" | b"memfd:vmem"
    )
}

/// The file behind a mapping, unless it is anonymous memory under one of its many names.
pub fn file(name: &[u8], inode: Inode, seen_at: Timestamp) -> Option<Arc<MappedFile>> {
    let name = without_deleted(name);
    let is_special = inode.number == 0 || name.starts_with(b"/SYSV") || name.starts_with(b"[");
    let anonymous = is_anonymous(name) || is_special && name != b"[vdso]";
    (!anonymous)
        .then(|| Arc::new(MappedFile { path: OsStr::from_bytes(name).into(), inode, seen_at }))
}

/// A line of `/proc/PID/maps` as a mapping, if it is a file's code.
pub fn code(line: MapsLine<'_>, seen_at: Timestamp) -> Option<Mapping> {
    let MapsLine { range, permissions, offset, device: (device_major, device_minor), .. } = line;
    let inode = Inode { device_major, device_minor, number: line.inode, generation: None };
    let file = permissions.contains('x').then(|| file(line.name, inode, seen_at))??;
    Some(Mapping { range, offset, file })
}

#[cfg(test)]
mod tests {
    use cairn_profile::units::{Address, FileOffset};

    use super::*;

    fn parse_line(line: &[u8], seen_at: Timestamp) -> Option<Mapping> {
        code(MapsLine::parse(line)?, seen_at)
    }

    fn parse(line: &[u8]) -> Option<Mapping> {
        parse_line(line, Timestamp(1))
    }

    #[test]
    fn a_path_may_hold_spaces_and_any_bytes() {
        let mapping =
            parse(b"7f00a000-7f00c000 r-xp 00026000 103:0a 917    /opt/my app/\xff.so (deleted)")
                .unwrap();
        assert_eq!(mapping.range, Address(0x7f00_a000)..Address(0x7f00_c000));
        assert_eq!(mapping.offset, FileOffset(0x26000));
        assert_eq!(mapping.file.path.as_os_str().as_bytes(), b"/opt/my app/\xff.so");
        assert_eq!(
            mapping.file.inode,
            Inode { device_major: 259, device_minor: 10, number: 917, generation: None }
        );
    }

    #[test]
    fn only_files_and_the_vdso_are_code() {
        assert!(parse(b"1000-2000 r-xp 00000000 00:00 0     [vdso]").is_some());
        assert!(parse(b"1000-2000 r-xs 00000000 00:01 7     /memfd:jit (deleted)").is_some());
        for line in [
            "1000-2000 rw-p 00000000 08:01 917   /usr/lib/data",
            "1000-2000 rwxp 00000000 00:00 0 ",
            "1000-2000 rwxp 00000000 00:00 0     [stack]",
            "1000-2000 rwxs 00000000 00:01 12    /dev/zero (deleted)",
            "1000-2000 rwxs 00000000 00:01 12    [anon_shmem:code]",
            "1000-2000 r-xs 00000000 00:01 3     /SYSV00000000 (deleted)",
            "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0     [vsyscall]",
        ] {
            assert_eq!(parse(line.as_bytes()), None, "{line}");
        }
    }
}

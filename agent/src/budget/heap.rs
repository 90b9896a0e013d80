//! Gives back memory that nothing uses. Of allocators, only glibc's needs telling.

use std::ops::Range;

/// Call it before any other thread exists.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set parameters.
    unsafe {
        // Threads work in turns, and with an arena each, none could use what another has freed.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // Left alone, this rises with each large block that is freed, and those then stay.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// Returns free pages to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only releases pages that the allocator holds and nothing uses.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the pages of this program's code, most of which ran only at its start. Those that it
/// needs come back from the page cache.
pub fn release_code() {
    release(|mapping, _| mapping.permissions == "r-xp");
}

/// Likewise for the files that it has mapped to read, also through libraries.
pub fn release_files() {
    // A loaded program's read-only data has been written to, by the dynamic linker.
    let is_loaded = |mapping: &Mapping, all: &[Mapping]| {
        all.iter().any(|other| other.permissions == "r-xp" && other.inode == mapping.inode)
    };
    release(|mapping, all| match mapping.permissions {
        "r--p" => !is_loaded(mapping, all),
        other => other == "r--s",
    });
}

struct Mapping<'a> {
    range: Range<usize>,
    permissions: &'a str,
    inode: &'a str,
}

fn release(is_wanted: impl Fn(&Mapping, &[Mapping]) -> bool) {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let all = Vec::from_iter(maps.lines().filter_map(|line| {
        let [range, permissions, _, _, inode, path, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (start, end) = range.split_once('-').filter(|_| path.starts_with('/'))?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some(Mapping { range, permissions, inode })
    }));
    for Mapping { range, .. } in all.iter().filter(|mapping| is_wanted(mapping, &all)) {
        // SAFETY: nothing has written to these pages, so they come back as they were. Nor are they
        // unmapped meanwhile: code stays, and only a parser, which has one thread, releases files.
        unsafe { libc::madvise(range.start as *mut _, range.len(), libc::MADV_DONTNEED) };
    }
}

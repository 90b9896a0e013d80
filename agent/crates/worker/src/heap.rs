//! Gives back memory that nothing uses. Of allocators, only glibc's needs telling.

use std::ops::ControlFlow;

use crate::procfs::read_maps;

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
    release(|permissions, _| permissions == "r-xp");
}

/// Likewise for the files that it has mapped to read, also through libraries.
pub fn release_files() {
    // A loaded program's read-only data has been written to, by the dynamic linker.
    release(|permissions, has_code| permissions == "r--s" || permissions == "r--p" && !has_code);
}

/// `is_wanted` gets a mapping's permissions, and whether its file is also mapped as code.
fn release(is_wanted: impl Fn(&str, bool) -> bool) {
    let mut mappings = Vec::new();
    // Without `/proc`, the pages only stay mapped.
    let _ = read_maps("/proc/self", |line| {
        if line.name.starts_with(b"/") {
            mappings.push((line.range, line.permissions.to_owned(), line.inode));
        }
        ControlFlow::Continue(())
    });
    for (range, permissions, inode) in &mappings {
        let has_code = mappings.iter().any(|other| other.1 == "r-xp" && other.2 == *inode);
        if is_wanted(permissions, has_code) {
            let length = (range.end.0 - range.start.0) as usize;
            // SAFETY: nothing has written to these pages, so they come back as they were. Nor are
            // they unmapped meanwhile: code stays, and only a parser, which has one thread,
            // releases files.
            unsafe { libc::madvise(range.start.0 as *mut _, length, libc::MADV_DONTNEED) };
        }
    }
}

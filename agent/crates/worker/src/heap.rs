//! Gives back memory that nothing uses. Of allocators, only glibc's needs telling.

use std::fs::File;
use std::io::Seek;
use std::ops::ControlFlow;

use cairn_profile::units::FileOffset;

use crate::procfs::read_open_maps;

/// Call it before any other thread exists.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set parameters.
    unsafe {
        // Threads work in turns, and with an arena each, none could use what another has freed.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // Left alone, this rises with each large block that is freed, and those then stay.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        // Otherwise small blocks are joined only at a later allocation, and each is a cache miss then.
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

/// For a process that calls [`trim`] itself. Otherwise each request would fault its heap in anew.
pub fn keep_until_trimmed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a parameter.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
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

/// The bytes of the blocks that are in use, without the gaps between them. Zero without glibc.
pub fn allocated_bytes() -> u64 {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: it only reads the allocator's lists. `mallinfo2` would need glibc 2.33.
        let heap = unsafe { libc::mallinfo() };
        u64::from(heap.uordblks as u32) + u64::from(heap.hblkhd as u32)
    }
    #[cfg(not(target_env = "gnu"))]
    0
}

/// Unmaps the pages of this program's code and constants, most of which were used only at its start.
/// Those that it needs come back from the page cache.
pub fn release_code() {
    // Without `/proc`, the pages only stay mapped.
    let Ok(maps) = File::open("/proc/self/maps") else { return };
    // The dynamic linker has written to a later read-only mapping, which must therefore stay.
    release(&maps, |permissions, at, is_program| {
        permissions == "r-xp" || (permissions == "r--p" && is_program && at == FileOffset(0))
    });
}

/// Likewise for the files that it has mapped to read, also through libraries. `maps` is its
/// `/proc/self/maps`, which a parser cannot open anew.
pub fn release_files(maps: &File) {
    release(maps, |permissions, _, is_program| {
        permissions == "r--s" || (permissions == "r--p" && !is_program)
    });
}

/// `is_wanted` gets a mapping's permissions and offset, and whether its file is also mapped as code.
fn release(mut maps: &File, is_wanted: impl Fn(&str, FileOffset, bool) -> bool) {
    let (mut mappings, mut programs) = (Vec::new(), Vec::new());
    // If the list cannot be read, the pages only stay mapped.
    let _ = maps.rewind();
    let _ = read_open_maps(maps, |line| {
        if line.name.starts_with(b"/") {
            programs.extend((line.permissions == "r-xp").then_some(line.inode));
            mappings.push((line.range, line.permissions.to_owned(), line.offset, line.inode));
        }
        ControlFlow::Continue(())
    });
    for (range, permissions, offset, inode) in &mappings {
        if is_wanted(permissions, *offset, programs.contains(inode)) {
            let length = (range.end.0 - range.start.0) as usize;
            // SAFETY: nothing has written to these pages, so they come back as they were. Nor are
            // they unmapped meanwhile: code stays, and only a parser, which has one thread,
            // releases files.
            unsafe { libc::madvise(range.start.0 as *mut _, length, libc::MADV_DONTNEED) };
        }
    }
}

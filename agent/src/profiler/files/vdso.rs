//! The vDSO as a file. Every 64-bit process has the same one as the agent.

use std::io::{self, Write};
use std::os::fd::OwnedFd;

use cairn_worker::procfs::read_maps;
use rustix::fs::{MemfdFlags, memfd_create};

pub const PATH: &str = "[vdso]";

pub fn copy() -> io::Result<OwnedFd> {
    let mut range = None;
    read_maps("/proc/self", |line| {
        range = range.take().or((line.name == PATH.as_bytes()).then_some(line.range));
        std::ops::ControlFlow::Continue(())
    })?;
    let range = range.ok_or(io::ErrorKind::NotFound)?;
    let (start, length) = (range.start.0 as *const u8, (range.end.0 - range.start.0) as usize);
    // SAFETY: the kernel mapped these pages readable, and nothing in the agent unmaps them.
    let image = unsafe { std::slice::from_raw_parts(start, length) };
    let mut file = std::fs::File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(image)?;
    Ok(file.into())
}

//! Makes aya's loader without its copy of the kernel's types.
//!
//! `EbpfLoader::new` reads and parses all of the kernel's BTF, for relocations that Cairn's programs
//! do not have. That would be the most memory that the agent ever takes. The loader does without
//! the BTF if it cannot read the file, so it is made on a thread that has given up reading.

use aya::EbpfLoader;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter, sock_fprog};

pub fn new<'a>() -> EbpfLoader<'a> {
    let mut loader = without_reading(EbpfLoader::new).unwrap_or_default();
    loader.btf(None);
    loader
}

/// Runs `work` on a new thread, on which `read` fails if the kernel has seccomp filters.
fn without_reading<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            forbid_reading();
            work()
        });
        thread.ok()?.join().ok()
    })
}

/// Affects only the calling thread. A failure costs only the memory that was to be saved.
fn forbid_reading() {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        // The first word of the filter's input is the number of the system call.
        instruction(BPF_LD | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JEQ, libc::SYS_read as u32, 1),
        instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EACCES as u32, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let _ = rustix::thread::set_no_new_privs(true);
    // SAFETY: the kernel copies the program, which is as long as it says.
    unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_types_are_not_read_and_other_threads_can_still_read() {
        assert!(without_reading(aya::Btf::from_sys_fs).unwrap().is_err());
        assert!(aya::Btf::from_sys_fs().is_ok());
    }
}

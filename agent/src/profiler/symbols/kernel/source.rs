//! What the running kernel says about its code.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use cairn_profile::units::{KernelAddress, Timestamp};
use object::LittleEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;
use rustix::time::{ClockId, clock_gettime};

/// The kernel's limit on the functions of one BPF program.
const MAX_PROGRAM_FUNCTIONS: usize = 256;

pub trait Source: Send {
    fn now(&self) -> Timestamp;
    fn kallsyms(&self) -> io::Result<Box<dyn BufRead>>;
    /// `None` in a kernel without modules.
    fn modules(&self) -> Option<String>;
    fn build_id(&self) -> Option<String>;
    /// Those that the agent may inspect. The others stay unnamed.
    fn bpf_functions(&self) -> Vec<BpfFunction>;
}

#[derive(Clone)]
pub struct BpfFunction {
    pub range: Range<KernelAddress>,
    pub loaded: Timestamp,
}

pub struct Host;

impl Source for Host {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn kallsyms(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(Box::new(BufReader::with_capacity(64 << 10, File::open("/proc/kallsyms")?)))
    }

    fn modules(&self) -> Option<String> {
        fs::read_to_string("/proc/modules").ok()
    }

    fn build_id(&self) -> Option<String> {
        let bytes = fs::read("/sys/kernel/notes").ok()?;
        let notes =
            NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, &bytes).ok()?;
        let note = notes.map_while(Result::ok).find(|note| {
            note.name() == ELF_NOTE_GNU && note.n_type(LittleEndian) == NT_GNU_BUILD_ID
        })?;
        Some(note.desc().iter().map(|it| format!("{it:02x}")).collect())
    }

    fn bpf_functions(&self) -> Vec<BpfFunction> {
        let since_boot = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        let suspended = since_boot.saturating_sub(Duration::from_nanos(self.now().0));
        aya::programs::loaded_programs()
            .filter_map(|program| program_functions(program.ok()?.fd().ok()?.as_fd(), suspended))
            .flatten()
            .collect()
    }
}

/// The start of `struct bpf_prog_info`. aya does not expose where a program's functions are.
#[repr(C)]
#[derive(Default)]
struct ProgramInfo {
    _identity: [u64; 5],
    load_time: u64,
    _attributes: [u64; 7],
    address_count: u32,
    length_count: u32,
    addresses: u64,
    lengths: u64,
}

/// The part of `union bpf_attr` for `BPF_OBJ_GET_INFO_BY_FD`.
#[repr(C)]
struct InfoRequest {
    fd: i32,
    len: u32,
    info: u64,
}

fn program_functions(program: BorrowedFd, suspended: Duration) -> Option<Vec<BpfFunction>> {
    const BPF_OBJ_GET_INFO_BY_FD: libc::c_int = 15;

    let mut addresses = [0_u64; MAX_PROGRAM_FUNCTIONS];
    let mut lengths = [0_u32; MAX_PROGRAM_FUNCTIONS];
    let mut info = ProgramInfo {
        address_count: MAX_PROGRAM_FUNCTIONS as u32,
        length_count: MAX_PROGRAM_FUNCTIONS as u32,
        addresses: addresses.as_mut_ptr() as u64,
        lengths: lengths.as_mut_ptr() as u64,
        ..ProgramInfo::default()
    };
    let mut request = InfoRequest {
        fd: program.as_raw_fd(),
        len: size_of::<ProgramInfo>() as u32,
        info: &raw mut info as u64,
    };
    // SAFETY: the kernel writes only to `request`, `info` and the two arrays, which outlive the
    // call, and to each no more than the size given for it. The other pointers in `info` are
    // null, with counts of zero.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            BPF_OBJ_GET_INFO_BY_FD,
            &raw mut request,
            size_of::<InfoRequest>(),
        )
    };
    let functions = (addresses.into_iter().zip(lengths)).take_while(|&(start, _)| start != 0).map(
        |(start, len)| BpfFunction {
            range: KernelAddress(start)..KernelAddress(start.saturating_add(len.into())),
            loaded: Timestamp(info.load_time).minus(suspended),
        },
    );
    (result == 0).then(|| functions.collect())
}

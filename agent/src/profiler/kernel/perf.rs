//! Opens perf events.

use std::ffi::{CStr, CString};
use std::io::{self, BufRead};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use cairn_profile::units::Pid;
use cairn_profile::{Counter, Event, Rate};
use cairn_worker::formats::probes::suggest;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::thread::CapabilitySet;

use super::StartError;
use super::error::during;
use super::machine::{ring_bytes, sysctl};
use crate::capabilities;

/// Room for the longest record, an mmap of a path of 4 KiB, and nearly as much again.
const SMALLEST_RING: usize = 8 << 10;

/// Runs `program` each time that `event` has counted a period on `cpu`, until the descriptor is
/// closed. `None` for an event that is no counter.
pub fn attach_to_counter(
    event: &Event,
    cpu: u32,
    program: BorrowedFd<'_>,
    cookie: u64,
) -> Result<Option<OwnedFd>, StartError> {
    let attr = match *event {
        Event::Cpu { .. } | Event::Wall { .. } => {
            let mut attr = attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK.into());
            // Idle CPUs are not excluded, or the sampler could not tell them from skipped ticks.
            attr.sample_period = event.period();
            attr
        }
        Event::Counter { counter, .. } if event.subsampled_frequency().is_some() => {
            counter_attributes(counter, Rate::Period(1))
        }
        Event::Counter { counter, rate } => counter_attributes(counter, rate),
        _ => return Ok(None),
    };
    attach(&event.name(), &open(attr, cpu)?, program, cookie).map(Some)
}

/// Whether this machine can sample the counter. An error says nothing about that.
pub fn has_counter(counter: Counter) -> Result<bool, StartError> {
    let cpu = any_cpu();
    match try_open(counter_attributes(counter, Rate::Period(1 << 20)), cpu) {
        Ok(_) => Ok(true),
        Err(error) => match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL) => Ok(false),
            _ => Err(refusal(error, cpu)),
        },
    }
}

/// Runs `program` at a tracepoint, on every CPU, until the descriptor is closed.
pub fn attach_to_tracepoint(
    name: &str,
    id: u64,
    program: BorrowedFd<'_>,
    cookie: u64,
) -> Result<OwnedFd, StartError> {
    // The event only holds the program, but it must be opened on some CPU that is online.
    attach(name, &open(attributes(abi::PERF_TYPE_TRACEPOINT, id), any_cpu())?, program, cookie)
}

/// The type of the perf events that are `uprobe`s, or `kprobe`s.
pub fn check_probes(kind: &str) -> Result<u32, StartError> {
    let number = std::fs::read_to_string(format!("/sys/bus/event_source/devices/{kind}/type"));
    number.ok().and_then(|number| number.trim().parse().ok()).ok_or_else(|| StartError::NoEvent {
        name: format!("{kind}s"),
        others: format!("tracepoints need no CONFIG_{}_EVENTS", kind.to_uppercase()),
    })
}

/// Newer kernels ask for more than `CAP_PERFMON`. They do so before they find that `/` is no program.
pub fn check_uprobe_events() -> Result<(), StartError> {
    let mut attr = attributes(check_probes("uprobe")?, 0);
    attr.config1 = c"/".as_ptr() as u64;
    match open_for(attr, 0, -1) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(StartError::Denied {
            action: "open a perf event for a uprobe".to_owned(),
            remedy: "grant CAP_SYS_ADMIN, which probes need before Linux 6.10",
        }),
        _ => Ok(()),
    }
}

/// Runs `program` in one process, at an offset of a file, with a semaphore or zero and a cookie.
pub fn attach_to_uprobe(
    program: BorrowedFd<'_>,
    pid: Pid,
    path: &CStr,
    [offset, semaphore, cookie]: [u64; 3],
) -> io::Result<OwnedFd> {
    let mut attr = attributes(check_probes("uprobe").map_err(io::Error::other)?, semaphore << 32);
    (attr.config1, attr.config2) = (path.as_ptr() as u64, offset);
    let event = open_for(attr, pid.0 as i32, -1)?;
    let link = link(&event, program, cookie)?;
    enable(&event).map(|()| link).map_err(io::Error::other)
}

/// Runs `program` at a kernel function, or at `FUNCTION+OFFSET`, on every CPU.
pub fn attach_to_kprobe(
    symbol: &str,
    program: BorrowedFd<'_>,
    cookie: u64,
) -> Result<OwnedFd, StartError> {
    let refused = |cause: String| StartError::Failed { action: format!("probe {symbol}"), cause };
    let (function, offset) = symbol.split_once('+').unwrap_or((symbol, "0"));
    let offset = offset.strip_prefix("0x").map_or(offset.parse(), |it| u64::from_str_radix(it, 16));
    let offset = offset.map_err(|_| refused("its offset is no number".to_owned()))?;
    let name = CString::new(function).map_err(|error| refused(error.to_string()))?;
    let mut attr = attributes(check_probes("kprobe")?, 0);
    (attr.config1, attr.config2) = (name.as_ptr() as u64, offset);
    match try_open(attr, any_cpu()) {
        Ok(event) => attach(symbol, &event, program, cookie),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(refusal(error, any_cpu()))
        }
        Err(error) if kernel_functions().any(|it| it == function) => {
            Err(refused(format!("the kernel does not allow that there ({error})")))
        }
        Err(_) => Err(refused(format!(
            "the kernel has no such function{}",
            suggest(function, kernel_functions())
        ))),
    }
}

fn kernel_functions() -> impl Iterator<Item = String> {
    let file = std::fs::File::open("/proc/kallsyms").into_iter();
    file.flat_map(|it| io::BufReader::new(it).lines()).map_while(Result::ok).filter_map(|line| {
        let mut words = line.split_whitespace().skip(1);
        let (kind, name) = (words.next()?, words.next()?);
        (kind.eq_ignore_ascii_case("t") && !name.starts_with("__pfx_")).then(|| name.to_owned())
    })
}

fn any_cpu() -> u32 {
    rustix::thread::sched_getcpu() as u32
}

fn counter_attributes(counter: Counter, rate: Rate) -> perf_event_attr {
    let software = |config: u32| attributes(abi::PERF_TYPE_SOFTWARE, config.into());
    let hardware = |config: u32| attributes(abi::PERF_TYPE_HARDWARE, config.into());
    let mut attr = match counter {
        Counter::PageFaults => software(abi::PERF_COUNT_SW_PAGE_FAULTS),
        Counter::MinorFaults => software(abi::PERF_COUNT_SW_PAGE_FAULTS_MIN),
        Counter::MajorFaults => software(abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
        Counter::ContextSwitches => software(abi::PERF_COUNT_SW_CONTEXT_SWITCHES),
        Counter::CpuMigrations => software(abi::PERF_COUNT_SW_CPU_MIGRATIONS),
        Counter::Cycles => hardware(abi::PERF_COUNT_HW_CPU_CYCLES),
        Counter::Instructions => hardware(abi::PERF_COUNT_HW_INSTRUCTIONS),
        Counter::CacheReferences => hardware(abi::PERF_COUNT_HW_CACHE_REFERENCES),
        Counter::CacheMisses => hardware(abi::PERF_COUNT_HW_CACHE_MISSES),
        Counter::Branches => hardware(abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
        Counter::BranchMisses => hardware(abi::PERF_COUNT_HW_BRANCH_MISSES),
        Counter::Raw(code) => attributes(abi::PERF_TYPE_RAW, code),
    };
    let (Rate::Frequency(number) | Rate::Period(number)) = rate;
    // The field holds the frequency if the flag says so.
    attr.sample_period = number.into();
    attr.set_freq(matches!(rate, Rate::Frequency(_)).into());
    attr
}

fn attributes(kind: u32, config: u64) -> perf_event_attr {
    let mut attr = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: kind,
        config,
        ..Default::default()
    };
    attr.set_disabled(1);
    attr
}

/// Returns a link, which keeps the event open. aya has none for an event that it did not open.
fn attach(
    name: &str,
    event: &OwnedFd,
    program: BorrowedFd<'_>,
    cookie: u64,
) -> Result<OwnedFd, StartError> {
    let link = link(event, program, cookie);
    let link = link.map_err(during(format!("attach a BPF program to {name}")))?;
    enable(event).map(|()| link)
}

fn link(event: &OwnedFd, program: BorrowedFd<'_>, cookie: u64) -> io::Result<OwnedFd> {
    const BPF_LINK_CREATE: i32 = 28;
    const BPF_PERF_EVENT: u32 = 41;

    #[repr(C)]
    struct Request {
        program: i32,
        event: i32,
        kind: u32,
        flags: u32,
        cookie: u64,
    }

    let (program, kind) = (program.as_raw_fd(), BPF_PERF_EVENT);
    let request = Request { program, event: event.as_raw_fd(), kind, flags: 0, cookie };
    // SAFETY: the request is laid out as `bpf_attr`'s `link_create`.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, &raw const request, size_of::<Request>())
    };
    match descriptor(result as i32) {
        // Before Linux 5.15 there are neither such links nor cookies, and the event holds the program.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            // SAFETY: both descriptors are open, and the request takes a number.
            check(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program as u32) })?;
            event.try_clone()
        }
        outcome => outcome,
    }
}

fn open(attr: perf_event_attr, cpu: u32) -> Result<OwnedFd, StartError> {
    try_open(attr, cpu).map_err(|error| refusal(error, cpu))
}

fn try_open(attr: perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    open_for(attr, -1, cpu as i32)
}

/// Either number may be -1, for any.
fn open_for(mut attr: perf_event_attr, pid: i32, cpu: i32) -> io::Result<OwnedFd> {
    // SAFETY: `attr` is as large as it says, and the callers keep alive what it points to.
    descriptor(unsafe {
        perf_event_open(&mut attr, pid, cpu, -1, abi::PERF_FLAG_FD_CLOEXEC.into())
    })
}

/// Takes the result of a system call that makes a descriptor.
pub fn descriptor(result: i32) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, and nobody else has it.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn refusal(error: io::Error, cpu: u32) -> StartError {
    let action = format!("open perf events on CPU {cpu}");
    if error.kind() != io::ErrorKind::PermissionDenied {
        return during(action)(error);
    }
    let is_admin = capabilities::held().contains(CapabilitySet::SYS_ADMIN);
    let remedy = match sysctl("perf_event_paranoid") {
        Some(3..) if !is_admin => "grant CAP_SYS_ADMIN or set kernel.perf_event_paranoid to 2",
        // The other capabilities have been checked before.
        _ => "allow perf_event_open in Cairn's seccomp profile and in the host's security policy",
    };
    StartError::Denied { action, remedy }
}

fn enable(event: &OwnedFd) -> Result<(), StartError> {
    // SAFETY: the descriptor is open, and the request takes a number.
    check(unsafe { ioctls::ENABLE(event.as_raw_fd(), 0) })
        .map(drop)
        .map_err(during("enable a perf event"))
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// One CPU's tracking event, which counts nothing, and the ring that its records come through.
pub struct PerfRing {
    event: OwnedFd,
    memory: MmapRaw,
    page: usize,
}

impl PerfRing {
    /// The ring is smaller than `bytes` if the limit on locked memory demands it.
    pub(super) fn open(cpu: u32, bytes: u32) -> Result<Self, StartError> {
        let page = rustix::param::page_size();
        let mut bytes = (ring_bytes(bytes) as usize).max(SMALLEST_RING);
        loop {
            let event = open(Self::attributes(bytes), cpu)?;
            match MmapOptions::new().len(page + bytes).map_raw(&event) {
                Ok(memory) => {
                    return enable(&event).map(|()| Self { event, memory, page });
                }
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(during("map a perf ring")(error));
                }
                Err(_) if bytes > SMALLEST_RING.max(page) => bytes /= 2,
                Err(_) => {
                    return Err(StartError::Denied {
                        action: "lock memory for the perf rings".to_owned(),
                        remedy: "raise `ulimit -l` or kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK",
                    });
                }
            }
        }
    }

    fn attributes(bytes: usize) -> perf_event_attr {
        let mut attr = attributes(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_ksymbol(1);
        // Every record ends with its time, on BPF's clock.
        attr.set_sample_id_all(1);
        attr.sample_type = abi::PERF_SAMPLE_TIME.into();
        attr.set_use_clockid(1);
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr.set_watermark(1);
        attr.wakeup_watermark = bytes as u32 / 4;
        attr
    }

    pub fn capacity(&self) -> usize {
        self.memory.len() - self.page
    }

    /// Lends `read` the unread bytes, in two parts if they wrap, and then frees them.
    ///
    /// Returns the most that the ring held until then, counting what was written meanwhile.
    pub fn read(&mut self, read: impl FnOnce(&[u8], &[u8])) -> usize {
        let control = self.memory.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the first page is the control page, and these two words are used atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        if from == to {
            return 0;
        }
        let start = from as usize % self.capacity();
        let length = (to.wrapping_sub(from) as usize).min(self.capacity());
        let first = length.min(self.capacity() - start);
        // SAFETY: both parts lie within the ring, and the kernel leaves them alone until the tail moves.
        unsafe {
            let data = self.memory.as_ptr().add(self.page);
            read(
                std::slice::from_raw_parts(data.add(start), first),
                std::slice::from_raw_parts(data, length - first),
            );
        }
        tail.store(to, Ordering::SeqCst);
        head.load(Ordering::SeqCst).wrapping_sub(from) as usize
    }
}

impl AsFd for PerfRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

//! Measures what a breakpoint costs on this machine, and what probes cost a process.
//!
//! A program can time its own work, but not the trap around it, which under a hypervisor may take
//! ten times as long as elsewhere. So the agent probes itself once, and times that.

use std::arch::naked_asm;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use cairn_ebpf::probe::{Cookie, Role};
use cairn_profile::units::{Address, Pid, Timestamp};

use crate::profiler::kernel::{Breakpoint, ProbeLink, Uprobes};
use crate::profiler::model::MAX_LAYOUT_BYTES;
use crate::profiler::track;

/// The best of so many turns of so many calls counts.
const TURNS: u32 = 5;
const CALLS: u32 = 20;

/// A process is judged by a stretch of at least this long.
const WINDOW: Duration = Duration::from_millis(500);
/// Below this share of one CPU, probes are harmless however idle their process is.
const HARMLESS: f64 = 0.02;

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct TrapCosts {
    pub emulated: u32,
    pub stepped: u32,
}

/// Begins with an instruction that the kernel emulates.
#[unsafe(naked)]
extern "C" fn emulated() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rax", "pop rax", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("ret");
}

/// Begins with one that it single-steps.
#[unsafe(naked)]
extern "C" fn stepped() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("xor eax, eax", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, 0", "ret");
}

impl TrapCosts {
    /// Also returns the probes, which take long to close.
    pub fn measure(uprobes: &Uprobes) -> io::Result<(Self, Vec<ProbeLink>)> {
        let (own, functions) = (Pid(std::process::id()), [emulated, stepped]);
        let code =
            track::code(own, Timestamp::now(), MAX_LAYOUT_BYTES)?.ok_or(io::ErrorKind::NotFound)?;
        let breakpoint = |function: extern "C" fn()| {
            let address = Address(function as usize as u64);
            let mapping = code.mappings.iter().find(|it| it.range.contains(&address))?;
            let cookie = Cookie::new(Role::Hit, 0, 0);
            Some(Breakpoint { offset: mapping.offset_of(address), semaphore: None, cookie })
        };
        let breakpoints: Option<Vec<_>> = functions.map(breakpoint).into_iter().collect();
        let breakpoints = breakpoints.ok_or(io::ErrorKind::NotFound)?;
        let probes = uprobes.attach(own, File::open("/proc/self/exe")?.as_fd(), &breakpoints)?;
        let [emulated, stepped] = functions.map(|function| {
            let turn = |_| {
                let start = Instant::now();
                (0..CALLS).for_each(|_| function());
                start.elapsed().as_nanos() as u32 / CALLS
            };
            (0..TURNS).map(turn).min().unwrap_or(0)
        });
        Ok((Self { emulated, stepped }, probes))
    }
}

/// A process's figures at the start of a window.
pub struct Meter {
    time: Instant,
    cpu: Duration,
    cost: Duration,
}

impl Meter {
    pub fn start(pid: Pid) -> Self {
        Self { time: Instant::now(), cpu: cpu_time(pid).unwrap_or_default(), cost: Duration::ZERO }
    }

    pub fn add(&mut self, cost: Duration) {
        self.cost += cost;
    }

    /// At a window's end, the share of the process's CPU time that probes took, unless it is harmless.
    pub fn overhead(&mut self, pid: Pid) -> Option<f64> {
        let elapsed = Some(self.time.elapsed()).filter(|&elapsed| elapsed >= WINDOW)?;
        let Self { cpu, cost, .. } = std::mem::replace(self, Self::start(pid));
        let cpu = self.cpu.checked_sub(cpu)?;
        (cost.div_duration_f64(elapsed) > HARMLESS).then(|| cost.div_duration_f64(cpu.max(cost)))
    }
}

fn cpu_time(pid: Pid) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls write only to the locals that they are given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.0 as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

//! Runs a program an instruction at a time, and unwinds its main thread.

use std::fs;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use cairn_ebpf::unwind::{Registers, Step, Truncation, step};
use object::{Object, ObjectSymbol, SymbolKind};

use super::*;

const DEADLINE_SECONDS: u32 = 60;

/// A frame's file, by its path, and its place there.
pub type Place = (String, FileOffset);

pub struct Tracee {
    child: Child,
    memory: Option<fs::File>,
    mappings: Vec<(Range<u64>, Place)>,
    files: HashMap<String, File>,
    signal: i32,
}

impl Tracee {
    /// Starts the program, and stops it at its first instruction.
    pub fn start(path: &Path) -> Self {
        let mut command = Command::new(path);
        // SAFETY: the closure makes only system calls, which is safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::alarm(DEADLINE_SECONDS);
                match libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) {
                    0 => Ok(()),
                    _ => Err(std::io::Error::last_os_error()),
                }
            })
        };
        let mut tracee = Self {
            child: command.spawn().unwrap(),
            memory: None,
            mappings: Vec::new(),
            files: HashMap::new(),
            signal: 0,
        };
        tracee.wait();
        tracee.memory = fs::File::open(format!("/proc/{}/mem", tracee.child.id())).ok();
        tracee
    }

    /// The other threads stay stopped from then on, or Go would keep preempting this slow one.
    pub fn run_to_sigstop(&mut self) {
        while self.resume(libc::PTRACE_CONT) {}
        self.signal = libc::SIGSTOP;
        self.resume(libc::PTRACE_CONT);
    }

    /// Returns false at a SIGSTOP.
    pub fn step(&mut self) -> bool {
        self.resume(libc::PTRACE_SINGLESTEP)
    }

    fn resume(&mut self, request: libc::c_uint) -> bool {
        // SAFETY: these requests take a signal's number, and touch none of this process's memory.
        let result = unsafe { libc::ptrace(request, self.child.id(), 0, i64::from(self.signal)) };
        assert_eq!(result, 0);
        self.wait() != libc::SIGSTOP
    }

    fn wait(&mut self) -> i32 {
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(self.child.id() as i32, &raw mut status, 0) };
        assert!(libc::WIFSTOPPED(status), "the program ended: {status:#x}");
        let signal = libc::WSTOPSIG(status);
        assert_ne!(signal, libc::SIGALRM, "the program is stuck");
        let is_ours = matches!(signal, libc::SIGTRAP | libc::SIGSTOP);
        self.signal = if is_ours { 0 } else { signal };
        signal
    }

    /// The stack, leaf first, and why it was cut short if it was.
    pub fn unwind(&mut self) -> (Vec<Place>, Option<Truncation>) {
        let mut registers = self.registers();
        let mut stack = Vec::new();
        while stack.len() < 100 {
            let Some(place) = self.place(registers.instruction()) else {
                return (stack, Some(Truncation::UnknownCode));
            };
            let rule = self.files.get_mut(&place.0).unwrap().rule(place.1);
            stack.push(place);
            let read = |address| {
                let mut word = [0; 8];
                self.memory.as_ref()?.read_exact_at(&mut word, address).ok()?;
                Some(u64::from_le_bytes(word))
            };
            match step(&rule.pack(), &mut registers, read) {
                Ok(Step::Caller) => {}
                Ok(Step::Outermost) => return (stack, None),
                Err(reason) => return (stack, Some(reason)),
            }
        }
        (stack, Some(Truncation::Depth))
    }

    fn registers(&self) -> Registers {
        // SAFETY: the struct is plain integers, and is what PTRACE_GETREGS fills in.
        let r = unsafe {
            let mut registers: libc::user_regs_struct = std::mem::zeroed();
            libc::ptrace(libc::PTRACE_GETREGS, self.child.id(), 0, &raw mut registers);
            registers
        };
        let general = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15,
        ];
        Registers::interrupted(r.rip, general)
    }

    fn place(&mut self, address: u64) -> Option<Place> {
        if !self.mappings.iter().any(|it| it.0.contains(&address)) {
            self.read_mappings();
        }
        let (range, (path, offset)) = self.mappings.iter().find(|it| it.0.contains(&address))?;
        Some((path.clone(), FileOffset(address - range.start + offset.0)))
    }

    fn read_mappings(&mut self) {
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.child.id())).unwrap();
        self.mappings.clear();
        for line in maps.lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [range, "r-xp", offset, _, _, path] = fields[..] else {
                continue;
            };
            let (start, end) = range.split_once('-').unwrap();
            let range = hex(start)..hex(end);
            self.files.entry(path.to_owned()).or_insert_with(|| {
                if path != "[vdso]" {
                    return File::new(fs::read(path).unwrap());
                }
                let mut image = vec![0; range.clone().count()];
                let memory = self.memory.as_ref().unwrap();
                memory.read_exact_at(&mut image, range.start).unwrap();
                File::new(image)
            });
            self.mappings.push((range, (path.to_owned(), FileOffset(hex(offset)))));
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            self.child.wait().unwrap();
        }
    }
}

/// The functions of a program, from its symbol table.
pub struct Symbols {
    path: String,
    starts: Vec<(FileOffset, String)>,
}

impl Symbols {
    pub fn of(program: &Program) -> Self {
        let data = program.bytes();
        let layout = Elf::parse(&data).unwrap().layout;
        let mut starts: Vec<_> = (object::File::parse(&data[..]).unwrap().symbols())
            .filter(|it| matches!(it.kind(), SymbolKind::Text | SymbolKind::Unknown))
            .filter(|it| it.section_index().is_some())
            .filter_map(|it| Some((layout.offset_of(it.address())?, it.name().ok()?.to_owned())))
            .collect();
        starts.sort();
        let path = program.path.to_str().unwrap().to_owned();
        Self { path, starts }
    }

    /// Root first, with a semicolon after each. A frame in another file has that file's path.
    pub fn fold(&self, stack: &[Place]) -> String {
        let mut folded = String::new();
        for (path, offset) in stack.iter().rev() {
            let after = self.starts.partition_point(|(start, _)| start <= offset);
            let symbol = after.checked_sub(1).filter(|_| *path == self.path);
            let name = symbol.map_or(path, |at| &self.starts[at].1);
            folded.extend([name.trim_end_matches(".abi0"), ";"]);
        }
        folded
    }
}

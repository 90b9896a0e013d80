use std::io::{self, BufRead, Cursor};
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Command;
use std::sync::{Mutex, MutexGuard};

use proptest::prelude::*;

use super::source::BpfFunction;
use super::*;
use crate::testing::seeded;

const CORE: &str = "\
ffffffff81000000 T startup
ffffffff81000000 T _stext
ffffffff81000100 T __pfx_vfs_read
ffffffff81000110 T vfs_read
ffffffff81000200 T __ia32_sys_getpid
ffffffff81000200 T __x64_sys_getpid
ffffffff81000200 T __sched_text_start
ffffffff81000300 T _etext
ffffffff82000000 t freed_after_boot
";
const TEXT: u64 = 0xffff_ffff_8100_0000;
const LOADED: u64 = 0xffff_ffff_c000_0000;
const UNKNOWN: &str = "[unknown]";

#[derive(Default)]
struct State {
    second: u64,
    kallsyms: String,
    modules: Option<String>,
    programs: Vec<BpfFunction>,
    listings: usize,
}

#[derive(Clone, Default)]
struct Fake(Arc<Mutex<State>>);

impl Fake {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Source for Fake {
    fn now(&self) -> Timestamp {
        second(self.state().second)
    }

    fn kallsyms(&self) -> io::Result<Box<dyn BufRead>> {
        self.state().listings += 1;
        Ok(Box::new(Cursor::new(self.state().kallsyms.clone())))
    }

    fn modules(&self) -> Option<String> {
        self.state().modules.clone()
    }

    fn build_id(&self) -> Option<String> {
        Some("abcd".to_owned())
    }

    fn bpf_functions(&self) -> Vec<BpfFunction> {
        self.state().programs.clone()
    }
}

struct Machine {
    fake: Fake,
    symbols: KernelSymbols,
}

impl Machine {
    fn new() -> Self {
        let fake = Fake::default();
        fake.state().kallsyms = CORE.to_owned();
        let symbols = KernelSymbols::reading(Box::new(fake.clone()));
        Self { fake, symbols }
    }

    fn frame(&mut self, address: u64, seconds: Range<u64>) -> Frame {
        self.fake.state().second = seconds.end;
        let span = second(seconds.start)..second(seconds.end);
        self.symbols.name(&[KernelAddress(address)], span).remove(0)
    }

    fn name(&mut self, address: u64, seconds: Range<u64>) -> String {
        self.frame(address, seconds).lines.remove(0).function
    }

    fn change(&mut self, time: u64, name: &str, removed: bool) {
        self.symbols.observe(KernelCodeChange {
            time: second(time),
            range: program_range(),
            name: name.to_owned(),
            removed,
        });
    }

    fn list_program(&self, name: &str, loaded: u64) {
        let mut state = self.fake.state();
        state.kallsyms = format!("{CORE}{:x} t {name}\t[bpf]\n", LOADED + 0x40);
        state.programs = vec![BpfFunction { range: program_range(), loaded: second(loaded) }];
    }

    fn load_module(&self, name: &str) {
        let mut state = self.fake.state();
        state.modules = Some(format!("{name} 65536 0 - Live {LOADED:#x} (OE)\n"));
        state.kallsyms = format!(
            "{CORE}{:x} t {name}_last\t[{name}]\n{LOADED:x} t {name}_first\t[{name}]\n",
            LOADED + 0x1800
        );
    }
}

fn second(second: u64) -> Timestamp {
    Timestamp(second * 1_000_000_000)
}

fn program_range() -> Range<KernelAddress> {
    KernelAddress(LOADED + 0x40)..KernelAddress(LOADED + 0x80)
}

#[test]
fn the_core_is_listed_once_and_only_its_functions_have_names() {
    let mut machine = Machine::new();
    assert_eq!(machine.fake.state().listings, 0);
    let frame = machine.frame(TEXT + 0x1ff, 0..15);
    assert_eq!(frame.lines, [Line::function("vfs_read")]);
    assert_eq!((frame.kind, frame.named), (FrameKind::Kernel, true));
    let module = frame.module.unwrap();
    assert_eq!(module.path, "[kernel]");
    assert_eq!(module.build_id.as_deref(), Some("abcd"));

    assert_eq!(machine.name(TEXT, 15..30), "startup");
    assert_eq!(machine.name(TEXT + 0x200, 15..30), "__x64_sys_getpid");
    for address in [TEXT - 1, TEXT + 0x108, TEXT + 0x300, TEXT + 0x100_0000, LOADED] {
        assert_eq!(machine.name(address, 30..45), UNKNOWN);
    }
    assert_eq!(machine.fake.state().listings, 1);
}

#[test]
fn hidden_addresses_are_said_to_be_until_they_are_shown() {
    let mut machine = Machine::new();
    machine.fake.state().kallsyms = "0000000000000000 T _stext\n".to_owned();
    for start in 0..5 {
        let frame = machine.frame(TEXT, start..start + 1);
        assert_eq!(frame.lines, [Line::function("[kernel: symbols hidden]")]);
        assert_eq!((frame.named, frame.address), (false, 0));
    }
    assert_eq!(machine.fake.state().listings, 1);
    machine.fake.state().kallsyms = CORE.to_owned();
    assert_eq!(machine.name(TEXT, 5..20), "startup");
}

#[test]
fn a_program_is_named_unless_another_had_its_address_in_the_span() {
    let mut machine = Machine::new();
    machine.change(5, "bpf_prog_a", false);
    let frame = machine.frame(LOADED + 0x40, 0..15);
    assert_eq!(frame.lines, [Line::function("bpf_prog_a")]);
    assert_eq!(frame.module.unwrap().path, "[bpf]");
    assert_eq!(machine.name(LOADED + 0x80, 0..15), UNKNOWN);

    machine.change(35, "bpf_prog_a", true);
    machine.change(36, "bpf_prog_b", false);
    machine.change(50, "bpf_prog_b", true);
    assert_eq!(machine.name(LOADED + 0x50, 15..30), "bpf_prog_a");
    assert_eq!(machine.name(LOADED + 0x50, 30..45), UNKNOWN);
    assert_eq!(machine.name(LOADED + 0x50, 45..60), "bpf_prog_b");
    assert_eq!(machine.name(LOADED + 0x50, 60..75), UNKNOWN);
}

#[test]
fn an_older_program_is_named_within_its_size_until_it_goes() {
    let mut machine = Machine::new();
    machine.list_program("bpf_prog_old", 0);
    assert_eq!(machine.name(LOADED + 0x7f, 5..15), "bpf_prog_old");
    assert_eq!(machine.name(LOADED + 0x80, 5..15), UNKNOWN);
    machine.change(20, "bpf_prog_old", true);
    assert_eq!(machine.name(LOADED + 0x7f, 30..45), UNKNOWN);
}

#[test]
fn a_listing_does_not_name_samples_from_before_a_program_was_loaded() {
    let mut machine = Machine::new();
    machine.list_program("bpf_prog_new", 16);
    assert_eq!(machine.name(LOADED + 0x40, 0..15), UNKNOWN);
}

#[test]
fn a_loss_casts_doubt_on_programs_that_came_during_the_span() {
    let mut machine = Machine::new();
    machine.change(1, "bpf_prog_a", false);
    assert_eq!(machine.name(LOADED + 0x40, 0..15), "bpf_prog_a");
    machine.list_program("bpf_prog_b", 18);
    machine.symbols.observe_loss(second(20));
    assert_eq!(machine.name(LOADED + 0x40, 15..30), UNKNOWN);
    assert_eq!(machine.name(LOADED + 0x40, 30..45), "bpf_prog_b");
    machine.symbols.observe_loss(second(50));
    assert_eq!(machine.name(LOADED + 0x40, 45..60), "bpf_prog_b");
}

#[test]
fn a_module_loaded_later_is_named_within_its_code() {
    let mut machine = Machine::new();
    assert_eq!(machine.name(TEXT, 0..15), "startup");
    machine.load_module("xfs");
    assert_eq!(machine.name(LOADED, 15..16), UNKNOWN, "too soon to list");
    let frame = machine.frame(LOADED + 0x17ff, 16..30);
    assert_eq!(frame.lines, [Line::function("xfs_first")]);
    assert_eq!(frame.module.unwrap().path, "[xfs]");
    assert_eq!(machine.name(LOADED + 0x1fff, 30..45), "xfs_last");
    assert_eq!(machine.name(LOADED + 0x2000, 45..60), UNKNOWN);
    assert_eq!(machine.fake.state().listings, 2);
}

#[test]
fn a_module_that_takes_the_place_of_another_gets_neither_name_for_that_span() {
    let mut machine = Machine::new();
    machine.load_module("xfs");
    assert_eq!(machine.name(LOADED, 0..15), "xfs_first");
    machine.load_module("nfs");
    assert_eq!(machine.name(LOADED, 15..30), UNKNOWN);
    assert_eq!(machine.name(LOADED, 31..45), "nfs_first");
    machine.fake.state().modules = Some(String::new());
    assert_eq!(machine.name(LOADED, 45..60), UNKNOWN);
}

fn name_now(symbols: &mut KernelSymbols, address: u64) -> Frame {
    let now = Timestamp::now();
    symbols.name(&[KernelAddress(address)], now..now).remove(0)
}

fn listed_address(suffix: &str) -> u64 {
    let kallsyms = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let line = kallsyms.lines().find(|it| it.ends_with(suffix)).unwrap();
    u64::from_str_radix(&line[..16], 16).unwrap()
}

#[test]
fn the_running_kernel_is_named_as_perf_names_it() {
    let perf = |arguments: &[&str]| {
        let output = Command::new("perf").args(arguments).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let mut symbols = KernelSymbols::new();
    for function in [" vfs_read", " memcpy", " schedule"] {
        let address = listed_address(function);
        let frame = name_now(&mut symbols, address + 1);
        let found = perf(&["kallsyms", &frame.lines[0].function]);
        assert!(found.contains(&format!(" {address:#x}-")), "{found}");
    }
    let build_id = symbols.kernel.build_id.as_deref();
    assert_eq!(build_id, Some(perf(&["buildid-list", "-k"]).trim()));
}

#[test]
fn a_program_that_the_running_kernel_has_loaded_is_named() {
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    const SOCKET_FILTER: u64 = 1;
    let mut attributes = [0_u64; 8];
    attributes[0] = SOCKET_FILTER | (RETURN_ZERO.len() as u64) << 32;
    attributes[1] = RETURN_ZERO.as_ptr() as u64;
    attributes[2] = c"MIT".as_ptr() as u64;
    attributes[6] = u64::from_le_bytes(*b"cairn_ks");
    // SAFETY: `attributes` is a request to load a program, and its pointers are to constants.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, 5, &raw const attributes, 64) };
    assert!(fd >= 0, "{}", io::Error::last_os_error());
    // SAFETY: the descriptor is new, and nothing else owns it.
    let _program = unsafe { OwnedFd::from_raw_fd(fd as i32) };

    let address = listed_address("_cairn_ks\t[bpf]");
    let mut symbols = KernelSymbols::new();
    let frame = name_now(&mut symbols, address + 1);
    assert!(frame.lines[0].function.ends_with("_cairn_ks"), "{frame:?}");
    assert_ne!(name_now(&mut symbols, address + 63).lines, frame.lines);
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn damaged_listings_give_a_frame_for_each_address(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"0f \n[t"[..])), 1..12),
    ) {
        let mut machine = Machine::new();
        machine.load_module("xfs");
        let damaged = |text: &str| {
            let mut bytes = text.as_bytes().to_vec();
            edits.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            String::from_utf8(bytes).unwrap()
        };
        {
            let mut state = machine.fake.state();
            state.kallsyms = damaged(&state.kallsyms);
            state.modules = state.modules.as_deref().map(damaged);
        }
        for address in [0, TEXT + 0x120, LOADED + 0x1900, u64::MAX] {
            prop_assert!(!machine.name(address, 0..15).is_empty());
        }
    }
}

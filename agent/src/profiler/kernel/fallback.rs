//! Chooses another build of the programs, on a kernel that lacks helpers.
//!
//! That for Linux 5.15 loops with `bpf_for_each_map_elem`, and reads the kernel's tree of mappings
//! itself. That for 5.10 is *reduced*: it has only short loops, and so takes only CPU profiles.

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use cairn_ebpf::setup::LookupLayout;
use cairn_profile::Event;
use cairn_worker::procfs::read_maps;

use super::btf::Types;
use super::error::during;
use super::version::Version;
use super::{StartError, offsets};

/// Set to 1, it has Cairn use the programs for Linux 5.15, whatever the kernel has or says.
const SWITCH: &str = "CAIRN_AS_LINUX_5_15";

/// What the reduced programs go without.
pub const MISSING_WHEN_REDUCED: &str = "on this kernel Cairn takes only CPU profiles of native code, Go \
    and JIT files: it has no other event, no frames of interpreters and VMs, and no spans or labels \
    of applications";

const HELPERS_OF_5_10: [&str; 1] = ["bpf_ringbuf_output"];
const HELPERS_OF_5_15: [&str; 3] =
    ["bpf_for_each_map_elem", "bpf_get_attach_cookie", "bpf_task_pt_regs"];
const NEWER_HELPERS: [&str; 2] = ["bpf_loop", "bpf_find_vma"];

/// The most mappings that [`prove`] looks up.
const PROBED_MAPPINGS: usize = 64;

#[derive(Clone, Copy)]
pub struct Fallback {
    pub object: &'static [u8],
    pub layout: LookupLayout,
    /// Whether these are the programs for Linux 5.10.
    pub is_reduced: bool,
}

impl Fallback {
    pub fn choose(types: &Types) -> Result<Option<Self>, StartError> {
        let missing =
            |helpers: &[&'static str]| helpers.iter().copied().find(|it| !types.has_helper(it));
        let lacking = |helper| StartError::Lacking(format!("the BPF helper {helper}"));
        let is_forced = std::env::var_os(SWITCH).is_some_and(|value| value == "1");
        let (object, is_reduced) = if let Some(helper) = missing(&HELPERS_OF_5_10) {
            return Err(lacking(helper));
        } else if let Some(helper) = missing(&HELPERS_OF_5_15) {
            (cairn_ebpf::OBJECT_FOR_5_10.ok_or_else(|| lacking(helper))?, true)
        } else if let Some(helper) =
            missing(&NEWER_HELPERS).or(is_forced.then_some(NEWER_HELPERS[0]))
        {
            if !is_forced {
                check_verifier(types)?;
            }
            (cairn_ebpf::OBJECT_FOR_5_15.ok_or_else(|| lacking(helper))?, false)
        } else {
            return Ok(None);
        };
        Ok(Some(Self { object, layout: offsets::lookup_layout(types)?, is_reduced }))
    }

    /// No events stand for `cairn maps`.
    pub fn check_events(&self, events: &[Event]) -> Result<(), StartError> {
        match events.iter().find(|event| !matches!(event, Event::Cpu { .. })) {
            _ if !self.is_reduced => Ok(()),
            Some(event) => Err(StartError::Reduced(format!("the event {}", event.name()))),
            None if events.is_empty() => Err(StartError::Reduced("cairn maps".to_owned())),
            None => Ok(()),
        }
    }
}

fn check_verifier(types: &Types) -> Result<(), StartError> {
    match Version::running() {
        Some(version) if !types.has_helper("bpf_loop") && !version.can_verify_fallbacks() => {
            Err(StartError::EarlyKernel(version.to_string()))
        }
        _ => Ok(()),
    }
}

/// Has `probe` look up the agent's own mappings, and requires it to agree with `/proc`.
pub fn prove(probe: &mut RawTracePoint) -> Result<(), StartError> {
    /// Another thread may be mapping something.
    const ATTEMPTS: u32 = 20;
    probe.load().map_err(during("load the BPF program probe_lookup"))?;
    for attempt in 0..ATTEMPTS {
        thread::sleep(Duration::from_millis(1) * attempt);
        let agrees = |case: &[u64; 3]| {
            let mut options = RawTracePointRunOptions::new();
            options.args[..3].copy_from_slice(case);
            probe.test_run(options).is_ok_and(|outcome| outcome.return_value == 1)
        };
        if own_mappings()?.iter().all(agrees) {
            return Ok(());
        }
    }
    Err(StartError::Lacking("bpf_find_vma, and a tree of mappings that Cairn can read".to_owned()))
}

/// Addresses at the edges of mapped files, each with the start and end of its mapping, or with zeros
/// if it is in a gap.
fn own_mappings() -> Result<Vec<[u64; 3]>, StartError> {
    let (mut cases, mut last_end, mut left) = (vec![[0; 3]], 0, PROBED_MAPPINGS);
    read_maps("/proc/self", |line| {
        let (start, end) = (line.range.start.0, line.range.end.0);
        if line.name.starts_with(b"/") {
            cases.extend([[start, start, end], [end - 1, start, end]]);
            cases.extend((last_end < start).then(|| [start - 1, 0, 0]));
            left -= 1;
        }
        last_end = end;
        if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .map_err(during("read /proc/self/maps"))?;
    Ok(cases)
}

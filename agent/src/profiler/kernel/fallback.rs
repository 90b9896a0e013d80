//! Chooses the programs for Linux 5.15, on a kernel that lacks `bpf_loop` or `bpf_find_vma`.
//!
//! They are a second build of the same source. They loop with `bpf_for_each_map_elem`, and read the
//! kernel's tree of mappings themselves.

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use cairn_ebpf::setup::LookupLayout;
use cairn_worker::procfs::read_maps;

use super::btf::Types;
use super::error::during;
use super::version::Version;
use super::{StartError, offsets};

/// Set to 1, it has Cairn use nothing that Linux 5.15 lacks, whatever the kernel has.
const SWITCH: &str = "CAIRN_AS_LINUX_5_15";

const NEWER_HELPERS: [&str; 2] = ["bpf_loop", "bpf_find_vma"];

/// The most mappings that [`prove`] looks up.
const PROBED_MAPPINGS: usize = 64;

#[derive(Clone, Copy)]
pub struct Fallback {
    pub object: &'static [u8],
    pub layout: LookupLayout,
}

impl Fallback {
    pub fn choose(types: &Types) -> Result<Option<Self>, StartError> {
        let missing = NEWER_HELPERS.into_iter().find(|helper| !types.has_helper(helper));
        let is_forced = std::env::var_os(SWITCH).is_some_and(|value| value == "1");
        let Some(helper) = missing.or(is_forced.then_some(NEWER_HELPERS[0])) else {
            return Ok(None);
        };
        let lacking = || StartError::Lacking(format!("the BPF helper {helper}"));
        let object = cairn_ebpf::OBJECT_FOR_5_15.ok_or_else(lacking)?;
        Ok(Some(Self { object, layout: offsets::lookup_layout(types)? }))
    }
}

/// Requires what no fallback replaces.
pub fn check_helpers(types: &Types) -> Result<(), StartError> {
    const HELPERS: [&str; 3] =
        ["bpf_for_each_map_elem", "bpf_get_attach_cookie", "bpf_task_pt_regs"];
    if let Some(helper) = HELPERS.into_iter().find(|helper| !types.has_helper(helper)) {
        return Err(StartError::Lacking(format!("the BPF helper {helper}")));
    }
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

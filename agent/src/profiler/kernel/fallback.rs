//! Chooses another build of the programs, on a kernel that lacks helpers.
//!
//! That for Linux 5.15 loops with `bpf_for_each_map_elem`, and reads the kernel's tree of mappings
//! itself. That for 5.10 is *reduced*: it has only short loops, and so takes only CPU profiles.

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use cairn_ebpf::setup::LookupLayout;
use cairn_ebpf::{OBJECT_FOR_5_10, OBJECT_FOR_5_15};
use cairn_profile::Event;
use cairn_worker::procfs::read_maps;
use tracing::{info, warn};

use super::btf::Types;
use super::error::{FULL_KERNEL, during};
use super::version::Version;
use super::{StartError, offsets};

/// Set to 1 or `true`, it has Cairn use the programs for Linux 5.15, whatever the kernel has or says.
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
    build: Build,
}

/// The builds of the programs, other than the usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Build {
    /// For the first helper that the kernel lacks.
    For5_15(&'static str),
    For5_10(&'static str),
    Switched,
}

impl Build {
    fn choose(
        has_helper: impl Fn(&str) -> bool,
        version: impl Fn() -> Option<Version>,
        is_switched: bool,
    ) -> Result<Option<Self>, StartError> {
        let missing = |helpers: &[&'static str]| helpers.iter().copied().find(|it| !has_helper(it));
        let would_spin =
            || !has_helper("bpf_loop") && version().is_some_and(|it| !it.can_verify_fallbacks());
        match [&HELPERS_OF_5_10[..], &HELPERS_OF_5_15, &NEWER_HELPERS].map(missing) {
            [Some(helper), ..] => Err(lacking(helper)),
            [_, Some(helper), _] => Ok(Some(Self::For5_10(helper))),
            _ if is_switched => Ok(Some(Self::Switched)),
            [.., Some(helper)] if would_spin() => Ok(Some(Self::For5_10(helper))),
            [.., Some(helper)] => Ok(Some(Self::For5_15(helper))),
            [.., None] => Ok(None),
        }
    }
}

fn lacking(helper: &str) -> StartError {
    StartError::Lacking(format!("the BPF helper {helper}"))
}

impl Fallback {
    pub fn choose(types: &Types) -> Result<Option<Self>, StartError> {
        let is_switched = std::env::var_os(SWITCH).is_some_and(|it| it == "1" || it == "true");
        let build = Build::choose(|it| types.has_helper(it), Version::running, is_switched)?;
        let Some(build) = build else { return Ok(None) };
        let object = match build {
            Build::For5_15(helper) => OBJECT_FOR_5_15.ok_or_else(|| lacking(helper)),
            Build::For5_10(helper) => OBJECT_FOR_5_10.ok_or_else(|| lacking(helper)),
            Build::Switched => OBJECT_FOR_5_15.ok_or_else(|| StartError::Failed {
                action: "use the programs for Linux 5.15".to_owned(),
                cause: format!("only x86-64 has them; unset {SWITCH}"),
            }),
        }?;
        let layout = offsets::lookup_layout(types)?;
        Ok(Some(Self { object, layout, build }))
    }

    /// Whether these are the programs for Linux 5.10.
    pub fn is_reduced(&self) -> bool {
        matches!(self.build, Build::For5_10(_))
    }

    /// Says why the usual programs are not used.
    pub fn log(&self) {
        match self.build {
            Build::For5_15(helper) => {
                info!("using the programs for Linux 5.15: {helper} is missing")
            }
            Build::For5_10(_) => warn!("{MISSING_WHEN_REDUCED}; for those, use {FULL_KERNEL}"),
            Build::Switched => info!("using the programs for Linux 5.15: {SWITCH} is set"),
        }
    }

    /// No events stand for `cairn maps`.
    pub fn check_events(&self, events: &[Event]) -> Result<(), StartError> {
        match events.iter().find(|event| !matches!(event, Event::Cpu { .. })) {
            _ if !self.is_reduced() => Ok(()),
            Some(event) => Err(StartError::Reduced(format!("the event {}", event.name()))),
            None if events.is_empty() => Err(StartError::Reduced("cairn maps".to_owned())),
            None => Ok(()),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernel_gets_the_best_programs_that_it_can_verify() {
        let helpers = [&HELPERS_OF_5_10[..], &HELPERS_OF_5_15, &NEWER_HELPERS].concat();
        for (version, has, is_switched, expected) in [
            ([5, 10, 200], 1, false, Some(Build::For5_10("bpf_for_each_map_elem"))),
            ([5, 10, 200], 1, true, Some(Build::For5_10("bpf_for_each_map_elem"))),
            ([5, 15, 100], 4, false, Some(Build::For5_10("bpf_loop"))),
            ([5, 15, 100], 4, true, Some(Build::Switched)),
            ([5, 15, 167], 4, false, Some(Build::For5_15("bpf_loop"))),
            ([5, 16, 20], 4, false, Some(Build::For5_10("bpf_loop"))),
            ([6, 1, 100], 6, false, None),
            ([6, 1, 100], 6, true, Some(Build::Switched)),
        ] {
            let has_helper = |name: &str| helpers[..has].contains(&name);
            let chosen = Build::choose(has_helper, || Some(Version(version)), is_switched);
            assert_eq!(chosen.unwrap(), expected, "{version:?}");
        }
        let refusal = Build::choose(|_| false, || Some(Version([5, 4, 0])), false).unwrap_err();
        assert!(refusal.to_string().contains("bpf_ringbuf_output"), "{refusal}");
    }
}

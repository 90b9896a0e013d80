//! Whole stacks through each kind of frame, with no frame pointers.

use anyhow::{Result, ensure};
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::record::Recording;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{NO_FRAME_POINTERS, Workload};

fn frames() -> Result<String> {
    Workload::new("frames.c").flags(NO_FRAME_POINTERS).flags(&["-Wl,-z,lazy"]).build()
}

fn record(scene: &str, depth: &str) -> Result<Recording> {
    Sandbox::new()?.record(&[&frames()?, scene, "2000", depth])
}

/// Over 99% of the samples reach `main` through `function`.
fn check(scene: &str, function: &str) -> Result<Profile> {
    let profile = record(scene, "0")?.profile;
    profile.ensure_share("reach main", 99, |sample| sample.has_chain(&["main", function]))?;
    Ok(profile)
}

fn depth_in(sample: &Sample, function: &str) -> usize {
    sample.frames.iter().filter(|frame| frame.function == function).count()
}

#[test]
fn through_a_qsort_callback() -> Result<()> {
    check("qsort", "through_qsort")?
        .ensure_share("in the callback", 2, |sample| sample.has("compare"))
}

#[test]
fn through_a_signal_handler() -> Result<()> {
    check("signal", "through_signal")?
        .ensure_share("in the handler", 90, |sample| sample.has("handler"))
}

/// The handler returns to the first instruction of the C library's `rt_sigreturn` call.
#[test]
fn a_signal_trampoline_has_its_own_address() -> Result<()> {
    const MOV_15_TO_RAX: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0";
    const MOV_139_TO_X8: &[u8] = &0xd280_1168_u32.to_le_bytes();
    let profile = record("signal", "0")?.profile;
    let trampolines = profile.samples.iter().filter_map(|sample| {
        let handler = sample.frames.iter().position(|frame| frame.function == "handler")?;
        sample.frames.get(handler + 1).map(|frame| (frame.path(), frame.offset))
    });
    let trampolines = std::collections::BTreeSet::from_iter(trampolines);
    ensure!(trampolines.len() == 1, "{trampolines:?}");
    for (path, offset) in trampolines {
        let file = if path == "[vdso]" { own_vdso()? } else { std::fs::read(path)? };
        let code = &file[offset as usize..];
        ensure!(code.starts_with(MOV_15_TO_RAX) || code.starts_with(MOV_139_TO_X8), "{offset:#x}");
    }
    Ok(())
}

fn own_vdso() -> Result<Vec<u8>> {
    use std::os::unix::fs::FileExt;
    // SAFETY: it only reads the auxiliary vector.
    let (start, mut page) = (unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) }, vec![0; 4096]);
    std::fs::File::open("/proc/self/mem")?.read_exact_at(&mut page, start)?;
    Ok(page)
}

/// A cold sample copies only the alternate stack, so the first few cannot be whole.
#[test]
fn through_a_signal_handler_on_an_alternate_stack() -> Result<()> {
    record("alternate-stack", "0")?.profile.ensure_share("reach main", 90, |sample| {
        sample.passes(&["main", "through_signal", "handler", "leaf"])
    })
}

#[test]
fn through_the_vdso() -> Result<()> {
    check("vdso", "through_vdso")?.ensure_share("in the vDSO", 30, |sample| {
        sample.frames.iter().any(|frame| frame.path() == "[vdso]")
    })
}

#[test]
fn through_a_system_call() -> Result<()> {
    let profile = check("system-call", "through_system_call")?;
    profile.ensure_share("in the kernel", 50, |sample| sample.frames[0].is_kernel())
}

#[test]
fn through_plt_stubs() -> Result<()> {
    check("plt", "through_plt")?.ensure_share("in a stub", 10, |sample| {
        let frames = Vec::from_iter(sample.user_frames());
        matches!(frames[..], [stub, caller, ..] if stub.file_name() == "frames" && caller.function == "through_plt")
    })
}

#[test]
fn through_the_dynamic_linkers_resolver() -> Result<()> {
    let command = ["env", "LD_BIND_NOT=1", &frames()?, "resolver", "2000"];
    let profile = Sandbox::new()?.record(&command)?.profile.of_process("frames");
    profile.ensure_share("reach main", 99, |sample| sample.has_chain(&["main", "through_plt"]))?;
    profile
        .ensure_share("in the linker", 50, |sample| sample.frames[0].file_name().starts_with("ld-"))
}

#[test]
fn through_a_frame_that_is_found_by_a_dereference() -> Result<()> {
    check("realigned", "through_realigned").map(drop)
}

#[test]
#[cfg(target_arch = "aarch64")]
fn through_signed_return_addresses() -> Result<()> {
    ensure!(std::fs::read_to_string("/proc/cpuinfo")?.contains(" paca"), "this CPU signs nothing");
    let program = Workload::new("frames.c").flags(&["-mbranch-protection=pac-ret+leaf"]).build()?;
    let profile = Sandbox::new()?.record(&[&program, "deep", "1000", "5"])?.profile;
    profile.ensure_share("whole", 99, |it| it.root() == "_start" && depth_in(it, "descend") == 5)
}

#[test]
fn a_stack_of_700_frames_is_whole() -> Result<()> {
    let profile = record("deep", "700")?.profile;
    profile.ensure_whole(99)?;
    profile.ensure_share("with every frame", 99, |sample| depth_in(sample, "descend") == 700)
}

#[test]
fn a_stack_of_3000_frames_keeps_its_leaf_end_and_says_that_it_was_cut() -> Result<()> {
    const MARK: &str = "[truncated: depth]";
    let Recording { profile, metrics, .. } = record("deep", "3000")?;
    for sample in profile.samples.iter().filter(|sample| sample.has("leaf")) {
        let length = sample.frames.len();
        ensure!(length <= 1000, "a stack has {length} frames");
        ensure!(sample.root().starts_with("[truncated: "), "the root is {}", sample.root());
    }
    profile.ensure_share("cut at the limit", 95, |sample| {
        sample.root() == MARK && sample.frames.len() > 990 && sample.has_chain(&["descend", "leaf"])
    })?;
    let marked = profile.count_of(|sample| sample.root() == MARK);
    let counted = metrics.count("cairn_truncated_samples_total{reason=\"depth\"}")?;
    ensure!(marked == counted, "{marked} are marked and {counted} counted");
    Ok(())
}

/// 20 frames of 16 KiB, in processes that live for a few samples each. The ring holds six such stacks,
/// so each time that the agent is kept from running, some are cut. Those must stay within the 2%.
#[test]
fn large_frames_are_whole_from_a_processs_first_sample() -> Result<()> {
    let script = "for turn in $(seq 400); do \"$0\" large 5 20; done";
    let profile = Sandbox::new()?.record(&["sh", "-c", script, &frames()?])?.profile;
    profile.only(|sample| sample.has("leaf")).ensure_share("whole", 98, |sample| {
        sample.root() == "_start" && depth_in(sample, "descend_large") == 20
    })
}

/// 100 frames of 16 KiB, which is more than a cold sample copies.
#[test]
fn large_frames_unwind_once_the_code_is_warm() -> Result<()> {
    record("large", "100")?.profile.ensure_share("whole", 85, |sample| {
        sample.root() == "_start" && depth_in(sample, "descend_large") == 100
    })
}

#[test]
fn code_with_no_rules_and_no_frame_pointer_is_marked() -> Result<()> {
    let flags = ["-fomit-frame-pointer", "-fno-asynchronous-unwind-tables"];
    let program = Workload::new("frames.c").flags(&flags).build()?;
    let profile = Sandbox::new()?.record(&[&program, "deep", "300", "5"])?.profile;
    profile.ensure_share("marked, or else whole", 95, |sample| {
        let whole = sample.root() == "_start" && depth_in(sample, "descend") == 5;
        sample.has("leaf") && (whole || sample.root().starts_with("[truncated: "))
    })
}

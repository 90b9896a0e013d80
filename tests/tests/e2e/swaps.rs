//! Different code at one address, every few milliseconds.

use anyhow::Result;
use cairn_tests::colours::swap;
use cairn_tests::pace::lengthened;
use cairn_tests::process::reported;
use cairn_tests::profile::Sample;
use cairn_tests::record::Recording;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{FRAME_POINTERS, NO_FRAME_POINTERS};

fn record(how: &str, turns: u32, flags: &[&str]) -> Result<Recording> {
    let recording = Sandbox::new()?.record(&swap(how, turns, flags)?)?;
    recording.profile.ensure_no_wrong_name()?;
    Ok(recording)
}

/// No wrong name, and over 90% of the samples right, callers included.
fn check(how: &str, flags: &[&str]) -> Result<Recording> {
    let recording = record(how, 250, flags)?;
    let profile = &recording.profile;
    profile.ensure_share("named rightly", 90, Sample::runs_any_colour)?;
    for colour in ["red", "green"] {
        profile.ensure_share(colour, 10, |sample| sample.runs(colour) && sample.has("main"))?;
    }
    Ok(recording)
}

/// The loader chooses the address, so the workload reports that it was often the same.
fn check_dlopen(how: &str, flags: &[&str]) -> Result<()> {
    // In a guest, opening a shared file takes longer than a usual turn.
    let turn = format!("-DTURN_US={}", lengthened(5000, 6));
    let flags = &[flags, &[&turn]].concat();
    reported(&check(how, flags)?.stdout, "same_address").map(drop)
}

#[test]
fn dlopen_with_frame_pointers() -> Result<()> {
    check_dlopen("dlopen", FRAME_POINTERS)
}

#[test]
fn dlopen_without_frame_pointers() -> Result<()> {
    check_dlopen("dlopen", NO_FRAME_POINTERS)
}

#[test]
fn dlopen_beside_a_loading_thread_with_frame_pointers() -> Result<()> {
    check_dlopen("dlopen-beside-thread", FRAME_POINTERS)
}

#[test]
fn dlopen_beside_a_loading_thread_without_frame_pointers() -> Result<()> {
    check_dlopen("dlopen-beside-thread", NO_FRAME_POINTERS)
}

#[test]
fn map_fixed_over_code() -> Result<()> {
    check("map-fixed", NO_FRAME_POINTERS).map(drop)
}

#[test]
fn mremap_over_code() -> Result<()> {
    check("mremap", NO_FRAME_POINTERS).map(drop)
}

#[test]
fn mprotect_makes_a_file_code() -> Result<()> {
    check("mprotect", NO_FRAME_POINTERS).map(drop)
}

#[test]
fn records_from_several_cpus_apply_in_time_order() -> Result<()> {
    check("across-cpus", NO_FRAME_POINTERS).map(drop)
}

#[test]
fn data_mapped_over_code_does_not_inherit_its_names() -> Result<()> {
    check_anonymous("as-data")
}

#[test]
fn nor_does_a_copy_of_code_that_is_moved_over_it() -> Result<()> {
    check_anonymous("as-copy")?;
    check_anonymous("as-shared-copy")
}

fn check_anonymous(how: &str) -> Result<()> {
    let profile = record(how, 200, FRAME_POINTERS)?.profile;
    profile.ensure_share("red", 40, |sample| sample.runs("red"))?;
    profile.ensure_share("anonymous code, by frame pointer", 40, |sample| {
        sample.passes(&["main", "call_green"])
    })
}

#[test]
fn a_fork_beside_a_swapping_thread_inherits_the_right_library() -> Result<()> {
    let profile = record("fork-beside-thread", 150, NO_FRAME_POINTERS)?.profile;
    let in_a_library = |sample: &Sample| {
        let leaf = sample.user_frames().next();
        leaf.is_some_and(|leaf| leaf.function.ends_with("_work") || !leaf.is_named())
    };
    // The library of a fork that overlaps a swap cannot be known.
    let children = profile.only(in_a_library);
    children.ensure_share("named rightly", 50, Sample::runs_any_colour)
}

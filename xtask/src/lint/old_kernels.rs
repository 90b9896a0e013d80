//! Checks that the BPF objects for Linux 5.15 and 5.10 use nothing that those releases lack.
//!
//! The numbers are those of `include/uapi/linux/bpf.h` in Linux 5.15.100. Which type of program may
//! call which helper is from its `kernel/trace/bpf_trace.c` and `kernel/bpf/helpers.c`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use aya_obj::generated::bpf_insn;
use aya_obj::{Object, ProgramSection};

use super::bpf_stack;
use crate::build_ebpf::Build;
use crate::paths;

/// The helpers that every tracing program may call. The last is `bpf_task_pt_regs`.
const HELPERS: &[i32] = &[
    1, 2, 3, 4, 5, 6, 7, 8, 12, 14, 15, 16, 22, 25, 27, 35, 36, 37, 42, 45, 55, 67, 80, 87, 88, 89,
    93, 94, 109, 112, 113, 114, 115, 117, 118, 120, 123, 125, 130, 131, 132, 133, 134, 141, 149,
    153, 154, 156, 157, 158, 164, 165, 173, 175,
];
const PERF_PROG_READ_VALUE: i32 = 56;
const READ_BRANCH_RECORDS: i32 = 119;
const GET_ATTACH_COOKIE: i32 = 174;
/// `BPF_MAP_TYPE_TASK_STORAGE`. Every lower number is a type too.
const LAST_MAP_TYPE: u32 = 29;

/// `bpf_redirect_peer`.
const LAST_HELPER_OF_5_10: i32 = 155;
/// Those of the object for Linux 5.10 that Cairn loads there.
const PROGRAMS_OF_5_10: &str = "sample probe_lookup forked executed exited leave_call enter_mmap \
    enter_munmap enter_mprotect enter_mremap enter_fork";

#[derive(Clone, Copy, PartialEq)]
enum Linux {
    V5_10,
    V5_15,
}

pub fn check_5_15() -> Result<()> {
    check(Build::FOR_5_15, Linux::V5_15)
}

pub fn check_5_10() -> Result<()> {
    check(Build::FOR_5_10, Linux::V5_10)
}

fn check(build: Build, linux: Linux) -> Result<()> {
    let lacking = Vec::from_iter(lacking(build, linux)?).join("\n");
    ensure!(lacking.is_empty(), "that release lacks:\n{lacking}");
    Ok(())
}

fn lacking(build: Build, linux: Linux) -> Result<BTreeSet<String>> {
    let bytes = fs::read(paths::workspace().join(build.object()))?;
    let mut object = Object::parse(&bytes)?;
    // This appends to each program the functions that it uses.
    let sections = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_calls(&sections)?;

    let mut lacking = BTreeSet::new();
    for (name, map) in object.maps.iter().filter(|(_, map)| map.map_type() > LAST_MAP_TYPE) {
        lacking.insert(format!("the map type {}, of {name}", map.map_type()));
    }
    let is_loaded =
        |name| linux == Linux::V5_15 || PROGRAMS_OF_5_10.split(' ').any(|it| it == name);
    for (name, program) in object.programs.iter().filter(|(name, _)| is_loaded(name.as_str())) {
        let Some(own_helpers) = own_helpers(&program.section) else {
            lacking.insert(format!("the program type {:?}, of {name}", program.section));
            continue;
        };
        let function = object.functions.get(&program.function_key()).context("it has no code")?;
        let faults = function.instructions.iter().filter_map(|it| fault(it, own_helpers, linux));
        let faults = faults.chain(bpf_stack::excess(&function.instructions));
        lacking.extend(faults.map(|fault| format!("{fault}, in {name}")));
    }
    Ok(lacking)
}

/// What a type of program may call besides [`HELPERS`]. `None` if 5.15 has no such tracing program.
fn own_helpers(section: &ProgramSection) -> Option<&'static [i32]> {
    match section {
        ProgramSection::PerfEvent => {
            Some(&[GET_ATTACH_COOKIE, PERF_PROG_READ_VALUE, READ_BRANCH_RECORDS])
        }
        ProgramSection::TracePoint
        | ProgramSection::KProbe
        | ProgramSection::KRetProbe
        | ProgramSection::UProbe { sleepable: false }
        | ProgramSection::URetProbe { sleepable: false } => Some(&[GET_ATTACH_COOKIE]),
        ProgramSection::RawTracePoint => Some(&[]),
        _ => None,
    }
}

fn fault(instruction: &bpf_insn, own_helpers: &[i32], linux: Linux) -> Option<String> {
    const CALL: u8 = 0x85;
    // What a call's source register says that it calls.
    const HELPER: u8 = 0;
    const KERNEL_FUNCTION: u8 = 2;
    let (code, helper) = (instruction.code, instruction.imm);
    let is_allowed = (HELPERS.contains(&helper) || own_helpers.contains(&helper))
        && (linux == Linux::V5_15 || helper <= LAST_HELPER_OF_5_10);
    match (code, instruction.src_reg()) {
        (CALL, HELPER) if !is_allowed => Some(format!("the helper {helper}")),
        (CALL, KERNEL_FUNCTION) => Some("kernel functions for tracing programs".to_owned()),
        // Before Linux 5.12, the only atomic operation is an addition that returns nothing.
        (0xc3 | 0xdb, _) if linux == Linux::V5_10 && instruction.imm != 0 => {
            Some(format!("the atomic operation {:#x}", instruction.imm))
        }
        // Signed loads, a byte swap and a long jump came with Linux 6.6, and `may_goto` later.
        (0x81 | 0x89 | 0x91 | 0xd7 | 0x06 | 0xe5, _) => Some(format!("the opcode {code:#x}")),
        // So did signed division and signed moves, which are arithmetic with an offset.
        _ if matches!(code & 7, 4 | 7) && instruction.off != 0 => {
            Some(format!("an offset to the opcode {code:#x}"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Arch;

    #[test]
    fn the_usual_object_is_found_to_call_bpf_loop_and_bpf_find_vma() {
        let lacking = lacking(Build::usual(Arch::Amd64), Linux::V5_15).unwrap();
        for expected in ["the helper 181, in sample", "the helper 180, in executed"] {
            assert!(lacking.contains(expected), "{lacking:?}");
        }
    }

    #[test]
    fn the_object_for_5_15_is_found_to_have_callbacks_and_atomics_that_5_10_lacks() {
        let lacking = lacking(Build::FOR_5_15, Linux::V5_10).unwrap();
        for expected in ["the helper 164, in sample", "the atomic operation 0x1, in sample"] {
            assert!(lacking.contains(expected), "{lacking:?}");
        }
    }
}

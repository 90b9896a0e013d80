//! Links that hold many uprobes, which aya cannot make.
//!
//! Their program must be loaded for that purpose, and aya has no means to say so. So this has aya's
//! parser relocate the program again, to the maps that aya has made.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use aya_obj::generated::bpf_attach_type::BPF_TRACE_UPROBE_MULTI;
use aya_obj::generated::bpf_cmd::{BPF_BTF_LOAD, BPF_LINK_CREATE, BPF_PROG_LOAD};
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_KPROBE;
use aya_obj::generated::{bpf_attr, bpf_cmd};

use super::object::{Object, PROBE_PROGRAM};
use super::perf::descriptor;

/// Fails if the kernel has no such links, or lets a link's other threads pass unseen, as it did until
/// Linux 6.10 and 6.6.35.
pub fn load(object: &Object) -> io::Result<OwnedFd> {
    // SAFETY: all zeros are a valid request.
    let mut request: bpf_attr = unsafe { std::mem::zeroed() };
    // SAFETY: as above.
    let load = unsafe { &mut request.__bindgen_anon_3 };
    load.prog_type = BPF_PROG_TYPE_KPROBE as u32;
    load.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
    load.license = c"Dual MIT/GPL".as_ptr() as u64;
    let mut with_code = |code: *const u8, instructions: usize| {
        // SAFETY: as above.
        let load = unsafe { &mut request.__bindgen_anon_3 };
        (load.insns, load.insn_cnt) = (code as u64, instructions as u32);
        request
    };

    // `r0 = 0; exit`. The fix for threads also made a negative PID an invalid one.
    let trial = call(BPF_PROG_LOAD, with_code([0xb7_u64, 0x95].as_ptr().cast(), 2))?;
    let refusal = |pid| link(trial.as_fd(), pid, c"/", &[[0; 3]]).err()?.raw_os_error();
    if [0, u32::MAX].map(refusal) != [Some(libc::EBADF), Some(libc::EINVAL)] {
        return Err(io::ErrorKind::Unsupported.into());
    }

    let (function, types) = relocate(object).map_err(io::Error::other)?;
    let (types, functions) = (load_types(&types)?, function.func_info.func_info_bytes());
    let mut request = with_code(function.instructions.as_ptr().cast(), function.instructions.len());
    // SAFETY: as above.
    let load = unsafe { &mut request.__bindgen_anon_3 };
    load.prog_name.iter_mut().zip(PROBE_PROGRAM.bytes()).for_each(|(to, byte)| *to = byte as _);
    (load.prog_btf_fd, load.func_info) = (types.as_raw_fd() as u32, functions.as_ptr() as u64);
    load.func_info_rec_size = function.func_info_rec_size as u32;
    load.func_info_cnt = function.func_info.len() as u32;
    call(BPF_PROG_LOAD, request)
}

/// The program with all that it calls, and the object's BTF.
fn relocate(object: &Object) -> anyhow::Result<(aya_obj::Function, Vec<u8>)> {
    let lacking = || anyhow::anyhow!("the BPF object is stale");
    let mut parsed = aya_obj::Object::parse(cairn_ebpf::OBJECT)?;
    let features = aya::features().btf().ok_or_else(lacking)?;
    let types = parsed.fixup_and_sanitize_btf(features)?.ok_or_else(lacking)?.to_bytes();
    let maps = std::mem::take(&mut parsed.maps);
    let maps = maps.iter().filter_map(|(name, map)| {
        Some((name.as_str(), object.map_descriptor(name)?.as_raw_fd(), map))
    });
    let sections = parsed.functions.keys().map(|&(section, _)| section).collect();
    parsed.relocate_maps(maps, &sections)?;
    parsed.programs.retain(|name, _| name == PROBE_PROGRAM);
    parsed.relocate_calls(&sections)?;
    let key = parsed.programs.get(PROBE_PROGRAM).ok_or_else(lacking)?.function_key();
    Ok((parsed.functions.remove(&key).ok_or_else(lacking)?, types))
}

fn load_types(types: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: all zeros are a valid request.
    let mut request: bpf_attr = unsafe { std::mem::zeroed() };
    request.__bindgen_anon_7.btf = types.as_ptr() as u64;
    request.__bindgen_anon_7.btf_size = types.len() as u32;
    call(BPF_BTF_LOAD, request)
}

/// Each of `probes` is an offset in the file, that of a semaphore or zero, and a cookie.
pub fn link(
    program: BorrowedFd<'_>,
    pid: u32,
    path: &CStr,
    probes: &[[u64; 3]],
) -> io::Result<OwnedFd> {
    let [offsets, semaphores, cookies] =
        [0, 1, 2].map(|field| Vec::from_iter(probes.iter().map(|probe| probe[field])));
    // SAFETY: all zeros are a valid request.
    let mut request: bpf_attr = unsafe { std::mem::zeroed() };
    request.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    request.link_create.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
    // SAFETY: as above.
    let link = unsafe { &mut request.link_create.__bindgen_anon_3.uprobe_multi };
    (link.path, link.pid, link.cnt) = (path.as_ptr() as u64, pid, probes.len() as u32);
    (link.offsets, link.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
    link.ref_ctr_offsets = semaphores.as_ptr() as u64;
    call(BPF_LINK_CREATE, request)
}

fn call(command: bpf_cmd, request: bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the callers keep alive what their requests point to, and these commands only read that.
    descriptor(unsafe {
        libc::syscall(libc::SYS_bpf, command as u32, &raw const request, size_of::<bpf_attr>())
    } as i32)
}

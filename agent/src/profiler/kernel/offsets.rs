//! Where the kernel keeps things. Rust emits no CO-RE relocations, so the programs are given offsets.

use bytemuck::Zeroable;
use cairn_ebpf::setup::{BRANCH_PIVOTS, LEAF_PIVOTS, LockLayout, LookupLayout, Offsets};

use super::StartError;
use super::btf::Types;

/// The field of `thread_struct` that holds it, or begins with it.
const THREAD_POINTER: &str = if cfg!(target_arch = "aarch64") { "uw" } else { "fsbase" };

/// On x86-64. KASAN doubles it.
const KERNEL_STACK_BYTES: u32 = 16 << 10;

pub fn read(types: &Types) -> Result<Offsets, StartError> {
    let task = |field| types.offset("task_struct", field);
    let mm = |field| types.offset("mm_struct", field);
    let vma = |field| types.offset("vm_area_struct", field);
    let inum = types.offset("ns_common", "inum")?;
    Ok(Offsets {
        task_cgroups: task("cgroups")?,
        task_comm: task("comm")?,
        task_files: task("files")?,
        task_flags: task("flags")?,
        task_group_leader: task("group_leader")?,
        task_mm: task("mm")?,
        task_nsproxy: task("nsproxy")?,
        task_personality: task("personality")?,
        task_self_exec_id: task("self_exec_id")?,
        task_signal: task("signal")?,
        task_start_time: task("start_time")?,
        task_state: task("__state").or_else(|_| task("state"))?,
        task_thread_pid: task("thread_pid")?,
        task_thread_pointer: task("thread")? + types.offset("thread_struct", THREAD_POINTER)?,
        signal_live: types.offset("signal_struct", "live")?,
        pid_level: types.offset("pid", "level")?,
        pid_numbers: types.offset("pid", "numbers")?,
        upid_nr: types.offset("upid", "nr")?,
        upid_ns: types.offset("upid", "ns")?,
        upid_size: types.size("upid")?,
        pid_namespace_inum: types.offset("pid_namespace", "ns")? + inum,
        nsproxy_mnt_ns: types.offset("nsproxy", "mnt_ns")?,
        mnt_namespace_inum: types.offset("mnt_namespace", "ns")? + inum,
        css_set_pids: match types.enumerator("cgroup_subsys_id", "pids_cgrp_id") {
            Some(index) => types.offset("css_set", "subsys")? + index * 8,
            None => u32::MAX,
        },
        css_cgroup: types.offset("cgroup_subsys_state", "cgroup")?,
        cgroup_kn: types.offset("cgroup", "kn")?,
        kernfs_node_id: types.offset("kernfs_node", "id")?,
        mm_brk: mm("brk")?,
        mm_end_code: mm("end_code")?,
        mm_exe_file: mm("exe_file")?,
        mm_exec_vm: mm("exec_vm")?,
        mm_start_brk: mm("start_brk")?,
        mm_start_stack: mm("start_stack")?,
        vma_start: vma("vm_start")?,
        vma_end: vma("vm_end")?,
        vma_file: vma("vm_file")?,
        vma_flags: vma("vm_flags")?,
        vma_ops: vma("vm_ops")?,
        vma_pgoff: vma("vm_pgoff")?,
        files_fdt: types.offset("files_struct", "fdt")?,
        fdtable_max_fds: types.offset("fdtable", "max_fds")?,
        fdtable_fd: types.offset("fdtable", "fd")?,
        file_mnt: types.offset("file", "f_path")? + types.offset("path", "mnt")?,
        file_dentry: types.offset("file", "f_path")? + types.offset("path", "dentry")?,
        dentry_name: types.offset("dentry", "d_name")? + types.offset("qstr", "name")?,
        dentry_parent: types.offset("dentry", "d_parent")?,
        vfsmount_root: types.offset("vfsmount", "mnt_root")?,
        mount_mnt: types.offset("mount", "mnt")?,
        mount_parent: types.offset("mount", "mnt_parent")?,
        mount_mountpoint: types.offset("mount", "mnt_mountpoint")?,
    })
}

pub fn lookup_layout(types: &Types) -> Result<LookupLayout, StartError> {
    let mm = |field| types.offset("mm_struct", field);
    let mm_map_count = mm("map_count")?;
    let has_kasan = types.offset("task_struct", "kasan_depth").is_ok();
    let common = LookupLayout {
        mm_lock_count: mm("mmap_lock")? + types.offset("rw_semaphore", "count")?,
        mm_map_count,
        // From Linux 6.1 to 6.3, and on kernels without locks for single mappings, there is none.
        mm_sequence: mm("mm_lock_seq").unwrap_or(mm_map_count),
        task_stack: types.offset("task_struct", "stack")?,
        stack_registers: (KERNEL_STACK_BYTES << u32::from(has_kasan)) - types.size("pt_regs")?,
        ..Zeroable::zeroed()
    };
    if lock_layout(types).is_some() {
        return Ok(common);
    }
    Ok(LookupLayout {
        is_red_black: 1,
        mm_sequence: mm("vmacache_seqnum")?,
        mm_root: mm("mm_rb")? + types.offset("rb_root", "rb_node")?,
        vma_node: types.offset("vm_area_struct", "vm_rb")?,
        node_left: types.offset("rb_node", "rb_left")?,
        node_right: types.offset("rb_node", "rb_right")?,
        ..common
    })
}

/// `None` if the kernel lacks these tracepoints, or keeps its mappings in another kind of tree.
pub fn lock_layout(types: &Types) -> Option<LockLayout> {
    let has_pivots = |node, pivots: usize| {
        types.offset(node, "slot").is_ok_and(|offset| offset as usize == (1 + pivots) * 8)
    };
    if !has_pivots("maple_range_64", LEAF_PIVOTS) || !has_pivots("maple_arange_64", BRANCH_PIVOTS) {
        return None;
    }
    Some(LockLayout {
        has_cgroup_path: match types.arguments("mmap_lock_acquire_returned")? {
            3 => 0,
            4 => 1,
            _ => return None,
        },
        mm_tree: types.offset("mm_struct", "mm_mt").ok()?,
        tree_root: types.offset("maple_tree", "ma_root").ok()?,
        leaf_kind: types.enumerator("maple_type", "maple_leaf_64")?,
        branch_kind: types.enumerator("maple_type", "maple_arange_64")?,
    })
}

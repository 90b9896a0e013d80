//! Reads the kernel's BTF: Rust emits no CO-RE relocations, so the programs are given offsets.

use btf_rs::{Btf, Struct, Type};
use cairn_ebpf::setup::Offsets;

use super::StartError;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

/// The helpers that the programs call and that the oldest kernels lack.
const HELPERS: [&str; 3] = ["bpf_loop", "bpf_find_vma", "bpf_task_pt_regs"];

/// The field of `thread_struct` that holds it, or begins with it.
const THREAD_POINTER: &str = if cfg!(target_arch = "aarch64") { "uw" } else { "fsbase" };

pub fn read() -> Result<Offsets, StartError> {
    let lacking = |cause: String| StartError::Lacking(format!("BTF ({VMLINUX}: {cause})"));
    // Read at once: btf-rs would make a system call for each type.
    let bytes = std::fs::read(VMLINUX).map_err(|error| lacking(error.to_string()))?;
    let btf = Btf::from_bytes(&bytes).map_err(|error| lacking(error.to_string()))?;
    let types = Types(btf);
    if let Some(helper) = HELPERS.into_iter().find(|helper| !types.has_helper(helper)) {
        return Err(StartError::Lacking(format!("the BPF helper {helper}")));
    }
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
        task_state: task("__state")?,
        task_thread_pid: task("thread_pid")?,
        task_thread_pointer: task("thread")? + types.offset("thread_struct", THREAD_POINTER)?,
        signal_live: types.offset("signal_struct", "live")?,
        pid_level: types.offset("pid", "level")?,
        pid_numbers: types.offset("pid", "numbers")?,
        upid_nr: types.offset("upid", "nr")?,
        upid_ns: types.offset("upid", "ns")?,
        upid_size: types.structure("upid")?.size() as u32,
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

struct Types(Btf);

impl Types {
    fn named(&self, name: &str) -> impl Iterator<Item = Type> + use<> {
        self.0.resolve_types_by_name(name).unwrap_or_default().into_iter()
    }

    fn has_helper(&self, name: &str) -> bool {
        let wanted = name.replacen("bpf_", "BPF_FUNC_", 1);
        self.enumerator("bpf_func_id", &wanted).is_some()
    }

    fn enumerator(&self, enumeration: &str, wanted: &str) -> Option<u32> {
        self.named(enumeration).find_map(|found| match found {
            Type::Enum(found) => found
                .members
                .iter()
                .find(|&member| self.0.resolve_name(member).is_ok_and(|name| name == wanted))
                .map(|member| member.val()),
            _ => None,
        })
    }

    fn structure(&self, name: &str) -> Result<Struct, StartError> {
        self.named(name)
            .find_map(|found| match found {
                Type::Struct(structure) => Some(structure),
                _ => None,
            })
            .ok_or_else(|| StartError::Lacking(format!("struct {name}")))
    }

    fn offset(&self, structure: &str, field: &str) -> Result<u32, StartError> {
        self.find(&self.structure(structure)?, field)
            .ok_or_else(|| StartError::Lacking(format!("the field {field} of struct {structure}")))
    }

    /// Looks inside anonymous structs and unions too.
    fn find(&self, structure: &Struct, field: &str) -> Option<u32> {
        structure.members.iter().find_map(|member| {
            let offset = member.bit_offset() / 8;
            match self.0.resolve_name(member).unwrap_or_default().as_str() {
                "" => match self.0.resolve_chained_type(member).ok()? {
                    Type::Struct(inner) | Type::Union(inner) => {
                        Some(offset + self.find(&inner, field)?)
                    }
                    _ => None,
                },
                name => (name == field).then_some(offset),
            }
        })
    }
}

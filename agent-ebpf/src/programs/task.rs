//! Reads `task_struct` and what hangs from it, at the offsets that the agent found in BTF.

use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_get_current_task_btf};
use bytemuck::Pod;

use crate::helpers::{IS_FOR_5_10, read_kernel};
use crate::maps::setup;

const PF_EXITING: u32 = 0x4;
const PF_IO_WORKER: u32 = 0x10;
const PF_KTHREAD: u32 = 0x20_0000;
const TASK_RUNNING: u32 = 0;
const READ_IMPLIES_EXEC: u32 = 0x40_0000;

/// How deep the agent's own PID namespace may be nested. Workloads' may be deeper.
const MAX_AGENT_LEVEL: u32 = 7;

#[inline(always)]
pub fn field<T: Pod>(object: u64, offset: u32) -> T {
    read_kernel(object.wrapping_add(offset.into()))
}

/// The address of a `task_struct`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: takes nothing.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(field(self.0, setup!(offsets.task_group_leader)))
    }

    /// The thread's number in the agent's PID namespace. Zero if it has none, as for the idle task.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        namespace_tid(self.0)
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        field(self.0, setup!(offsets.task_comm))
    }

    #[inline(always)]
    pub fn start_time(self) -> u64 {
        field(self.0, setup!(offsets.task_start_time))
    }

    /// Whether it could run, and waits for nothing but a CPU.
    #[inline(always)]
    pub fn is_runnable(self) -> bool {
        field::<u32>(self.0, setup!(offsets.task_state)) == TASK_RUNNING
    }

    /// The base of its thread-local storage.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        field(self.0, setup!(offsets.task_thread_pointer))
    }

    /// Rises with each exec.
    #[inline(always)]
    pub fn execs(self) -> u64 {
        field(self.0, setup!(offsets.task_self_exec_id))
    }

    /// The ID of its cgroup for the `pids` controller, or zero.
    #[inline(always)]
    pub fn pids_cgroup(self) -> u64 {
        if setup!(offsets.css_set_pids) == u32::MAX {
            return 0;
        }
        let set = field(self.0, setup!(offsets.task_cgroups));
        let state = field(set, setup!(offsets.css_set_pids));
        let cgroup = field(state, setup!(offsets.css_cgroup));
        let node = field(cgroup, setup!(offsets.cgroup_kn));
        field(node, setup!(offsets.kernfs_node_id))
    }

    /// The address of its `mm_struct`, or zero.
    #[inline(always)]
    pub fn mm(self) -> u64 {
        field(self.0, setup!(offsets.task_mm))
    }

    /// The pages that it has mapped executable and not writable.
    #[inline(always)]
    pub fn executable_pages(self) -> u64 {
        field(self.mm(), setup!(offsets.mm_exec_vm))
    }

    /// Where its executable's last code segment ends.
    #[inline(always)]
    pub fn end_of_code(self) -> u64 {
        field(self.mm(), setup!(offsets.mm_end_code))
    }

    /// The stack pointer with which its program began.
    #[inline(always)]
    pub fn start_of_stack(self) -> u64 {
        field(self.mm(), setup!(offsets.mm_start_stack))
    }

    /// The end of its heap.
    #[inline(always)]
    pub fn program_break(self) -> u64 {
        field(self.mm(), setup!(offsets.mm_brk))
    }

    /// The address of its executable's `struct file`.
    #[inline(always)]
    pub fn executable(self) -> u64 {
        field(self.mm(), setup!(offsets.mm_exe_file))
    }

    /// The address of the `struct file` behind a descriptor, or zero.
    #[inline(always)]
    pub fn open_file(self, descriptor: u32) -> u64 {
        let table = field(field(self.0, setup!(offsets.task_files)), setup!(offsets.files_fdt));
        if descriptor >= field(table, setup!(offsets.fdtable_max_fds)) {
            return 0;
        }
        let files: u64 = field(table, setup!(offsets.fdtable_fd));
        read_kernel(files.wrapping_add(u64::from(descriptor) * 8))
    }

    #[inline(always)]
    pub fn mount_namespace(self) -> u32 {
        let proxy: u64 = field(self.0, setup!(offsets.task_nsproxy));
        field(field(proxy, setup!(offsets.nsproxy_mnt_ns)), setup!(offsets.mnt_namespace_inum))
    }

    /// The threads of its process that have not begun to exit.
    #[inline(always)]
    pub fn live_threads(self) -> u32 {
        field(field(self.0, setup!(offsets.task_signal)), setup!(offsets.signal_live))
    }

    /// Of the current task. Nearly every `mmap` asks, so this calls no helper to read it.
    #[inline(always)]
    pub fn read_implies_exec() -> bool {
        let offset = setup!(offsets.task_personality);
        let personality: u32 = if IS_FOR_5_10 {
            field(Self::current().0, offset)
        } else {
            // SAFETY: the verifier knows the offset, and checks the load against the kernel's types.
            unsafe {
                bpf_get_current_task_btf().byte_add(offset as usize).cast::<u32>().read_volatile()
            }
        };
        personality & READ_IMPLIES_EXEC != 0
    }

    #[inline(always)]
    pub fn flags(self) -> TaskFlags {
        TaskFlags(field(self.0, setup!(offsets.task_flags)))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn namespace_tid(task: u64) -> u32 {
    let pid: u64 = field(task, setup!(offsets.task_thread_pid));
    let deepest: u32 = field(pid, setup!(offsets.pid_level));
    let mut upid = pid.wrapping_add(setup!(offsets.pid_numbers).into());
    for level in 0..=MAX_AGENT_LEVEL {
        if level > deepest {
            break;
        }
        let namespace: u64 = field(upid, setup!(offsets.upid_ns));
        if field::<u32>(namespace, setup!(offsets.pid_namespace_inum)) == setup!(pid_namespace) {
            return field(upid, setup!(offsets.upid_nr));
        }
        upid = upid.wrapping_add(setup!(offsets.upid_size).into());
    }
    0
}

#[derive(Clone, Copy)]
pub struct TaskFlags(u32);

impl TaskFlags {
    pub fn is_kernel_thread(self) -> bool {
        self.0 & PF_KTHREAD != 0
    }

    /// Whether the task will run user code again.
    pub fn returns_to_user(self) -> bool {
        self.0 & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING) == 0
    }
}

//! Spells out a file's path, which the kernel does for no tracepoint's program.

use core::ffi::c_void;
use core::hint::black_box;
use core::ops::ControlFlow;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use cairn_ebpf::mapping::Description;

use crate::helpers::repeat;
use crate::maps::setup;
use crate::task::field;

const MAX_PATH_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 256;
const MAX_STEPS: u32 = 256;

/// A record in the making, which is sent straight from `description` and `names`.
#[repr(C)]
pub struct Draft {
    /// Where the walk towards the root has got to: a `dentry` and a `mount`.
    dentry: u64,
    mount: u64,
    used: u64,
    pub description: Description,
    names: [u8; MAX_PATH_BYTES + MAX_NAME_BYTES],
}

impl Draft {
    #[inline(always)]
    pub fn length(&self) -> usize {
        size_of::<Description>() + black_box(self.used as usize).min(self.names.len())
    }

    /// The path is from the root of the mount namespace. A `file` of zero has none.
    #[inline(always)]
    pub fn set_path(&mut self, file: u64) {
        self.used = 0;
        self.description.path_is_cut = (file != 0).into();
        if file == 0 {
            return;
        }
        self.dentry = field(file, setup!(offsets.file_dentry));
        let inner: u64 = field(file, setup!(offsets.file_mnt));
        self.mount = inner.wrapping_sub(setup!(offsets.mount_mnt).into());
        repeat(MAX_STEPS, |_| self.climb());
    }

    #[inline(always)]
    fn climb(&mut self) -> ControlFlow<()> {
        let (dentry, mount) = (self.dentry, self.mount);
        let root = setup!(offsets.mount_mnt).wrapping_add(setup!(offsets.vfsmount_root));
        if dentry == field(mount, root) {
            self.dentry = field(mount, setup!(offsets.mount_mountpoint));
            self.mount = field(mount, setup!(offsets.mount_parent));
            return self.finish_if(self.mount == mount);
        }
        let name: u64 = field(dentry, setup!(offsets.dentry_name));
        let used = black_box(self.used as usize);
        if used >= MAX_PATH_BYTES {
            return ControlFlow::Break(());
        }
        // SAFETY: the names have room for one more.
        let length = unsafe {
            let place = self.names.as_mut_ptr().add(used).cast();
            bpf_probe_read_kernel_str(place, MAX_NAME_BYTES as u32, name as *const c_void)
        };
        self.used += length.max(0) as u64;
        self.dentry = field(dentry, setup!(offsets.dentry_parent));
        // As a memfd is its own parent.
        self.finish_if(self.dentry == dentry)
    }

    #[inline(always)]
    fn finish_if(&mut self, at_root: bool) -> ControlFlow<()> {
        if !at_root {
            return ControlFlow::Continue(());
        }
        self.description.path_is_cut = 0;
        ControlFlow::Break(())
    }
}

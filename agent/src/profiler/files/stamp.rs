//! What the kernel knows about a file without asking its file system, which may hang.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use cairn_profile::units::Timestamp;
use rustix::fs::{AtFlags, FileType, StatxFlags, StatxTimestamp, statx};
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

const NANOS: i128 = 1_000_000_000;
/// From Linux 6.8 on, a mount ID that is never used again. Older kernels give the ordinary one.
const MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MountId(pub u64);

/// Nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WallTime(pub i128);

impl WallTime {
    pub fn now() -> Self {
        Self(nanos(clock_gettime(ClockId::Realtime)))
    }

    /// Errs towards later, by the time between two readings of the clock.
    pub fn of(time: Timestamp) -> Self {
        let age = Timestamp::now().since(time);
        Self(Self::now().0 - age.as_nanos() as i128)
    }

    /// At most now. `None` before the machine started.
    pub fn to_timestamp(self) -> Option<Timestamp> {
        let age = (Self::now().0 - self.0).max(0).try_into().ok()?;
        Timestamp::now().0.checked_sub(age).map(Timestamp)
    }

    /// Files are dated by a clock that lags by up to a tick.
    pub fn a_tick_earlier(self) -> Self {
        Self(self.0 - nanos(clock_getres(ClockId::RealtimeCoarse)))
    }

    pub fn is_whole_seconds(self) -> bool {
        self.0 % NANOS == 0
    }
}

impl From<StatxTimestamp> for WallTime {
    fn from(time: StatxTimestamp) -> Self {
        Self(i128::from(time.tv_sec) * NANOS + i128::from(time.tv_nsec))
    }
}

fn nanos(time: Timespec) -> i128 {
    i128::from(time.tv_sec) * NANOS + i128::from(time.tv_nsec)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub is_regular: bool,
    pub is_world_writable: bool,
    pub mount: MountId,
    pub device: Device,
    pub inode: u64,
    pub generation: Option<u32>,
    pub size: u64,
    pub owner: u32,
    pub links: u32,
    pub born: Option<WallTime>,
    pub modified: WallTime,
    /// The ctime, which no program can set.
    pub changed: WallTime,
}

impl Stamp {
    pub fn of(file: impl AsFd) -> Option<Self> {
        let stamp = Self::without_generation(&file)?;
        Some(Self { generation: generation(file.as_fd(), stamp.inode), ..stamp })
    }

    /// Takes half as long, and is enough to tell whether an open file has changed.
    pub fn without_generation(file: impl AsFd) -> Option<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let status = statx(&file, c"", flags, wanted | MNT_ID_UNIQUE).ok()?;
        let has_birth = status.stx_mask & StatxFlags::BTIME.bits() != 0;
        Some(Self {
            is_regular: FileType::from_raw_mode(status.stx_mode.into()) == FileType::RegularFile,
            is_world_writable: status.stx_mode & 0o002 != 0,
            mount: MountId(status.stx_mnt_id),
            device: Device { major: status.stx_dev_major, minor: status.stx_dev_minor },
            inode: status.stx_ino,
            generation: None,
            owner: status.stx_uid,
            size: status.stx_size,
            links: status.stx_nlink,
            born: has_birth.then(|| status.stx_btime.into()),
            modified: status.stx_mtime.into(),
            changed: status.stx_ctime.into(),
        })
    }

    /// Whether nothing shows that the file was written to since `earlier`.
    pub fn looks_like(&self, earlier: &Self) -> bool {
        (self.size, self.modified) == (earlier.size, earlier.modified)
    }
}

/// Read from the file's NFS handle, because the ioctl for it needs the file to be really open.
fn generation(file: BorrowedFd, inode: u64) -> Option<u32> {
    #[repr(C)]
    struct Handle {
        bytes: u32,
        kind: i32,
        words: [u32; 8],
    }
    let mut handle = Handle { bytes: 32, kind: 0, words: [0; 8] };
    let mut mount = 0_i32;
    // SAFETY: `Handle` is a `struct file_handle` with as many bytes after it as it declares, and
    // all pointers outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            file.as_raw_fd(),
            c"".as_ptr(),
            &raw mut handle,
            &raw mut mount,
            libc::AT_EMPTY_PATH,
        )
    };
    let (number, generation) = match (result, handle.kind, handle.bytes, handle.words) {
        // ext4 and most others; tmpfs; XFS; Btrfs.
        (0, 0x01, 8, [number, generation, ..])
        | (0, 0x01, 12, [generation, number, ..])
        | (0, 0x81, 12, [number, _, generation, ..])
        | (0, 0x4d, 20, [number, _, _, _, generation, ..]) => (number, generation),
        _ => return None,
    };
    (number == inode as u32).then_some(generation)
}

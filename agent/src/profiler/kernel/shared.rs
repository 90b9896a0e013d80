//! Arrays that the agent and the programs share as memory.
//!
//! Besides being quicker, this keeps the agent out of the `bpf` system call, during which the
//! kernel runs no tracing program on that CPU.

use std::sync::atomic::AtomicU64;

use aya::maps::Map;
use memmap2::{MmapOptions, MmapRaw};

use super::StartError;
use super::error::during;
use super::object::Object;

pub struct SharedArray {
    memory: MmapRaw,
    /// The programs refer to the map by this descriptor until they are loaded.
    _map: Map,
}

impl SharedArray {
    pub fn open(object: &mut Object, name: &str) -> Result<Self, StartError> {
        let action = || format!("map the BPF array {name}");
        let map = object.untyped_map(name)?;
        let Map::Array(data) = &map else {
            return Err(StartError::Failed {
                action: action(),
                cause: "it is no array".to_owned(),
            });
        };
        let info = data.info().map_err(during(action()))?;
        let bytes = info.max_entries() as usize * info.value_size() as usize;
        let memory = MmapOptions::new()
            .len(bytes)
            .map_raw(&std::os::fd::AsFd::as_fd(data.fd()))
            .map_err(during(action()))?;
        Ok(Self { memory, _map: map })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }

    /// # Safety
    ///
    /// The programs must not write to this array.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: as in `words`, and only `&mut self` can change the bytes.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), self.memory.len()) }
    }

    /// # Safety
    ///
    /// As for `bytes`.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`. That the programs may be reading is no concern of this process.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_mut_ptr(), self.memory.len()) }
    }
}

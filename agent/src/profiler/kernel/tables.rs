//! The maps that the sampler unwinds from.

use aya::maps::{HashMap, IterableMap, MapData, MapError};
use cairn_ebpf::unwind::{Cell, ChunkKey, ChunkPlace, HotRanges};
use cairn_profile::units::Pid;

use super::StartError;
use super::error::during;
use super::object::Object;
use super::shared::SharedArray;

pub struct UnwindTables {
    hot_ranges: HashMap<MapData, u32, HotRanges>,
    chunks: HashMap<MapData, ChunkKey, ChunkPlace>,
    arena: SharedArray,
    pub max_processes: usize,
    pub max_chunks: usize,
}

impl UnwindTables {
    pub(super) fn open(object: &mut Object) -> Result<Self, StartError> {
        let hot_ranges: HashMap<_, _, _> = object.map("HOT_RANGES")?;
        let chunks: HashMap<_, _, _> = object.map("CHUNKS")?;
        let capacity = |map: &MapData| map.info().map(|info| info.max_entries() as usize);
        Ok(Self {
            max_processes: capacity(hot_ranges.map())
                .map_err(during("measure the map of hot ranges"))?,
            max_chunks: capacity(chunks.map()).map_err(during("measure the map of chunks"))?,
            arena: SharedArray::open(object, "ARENA")?,
            hot_ranges,
            chunks,
        })
    }

    pub fn cells(&self) -> &[Cell] {
        // SAFETY: the sampler only reads the arena.
        bytemuck::cast_slice(unsafe { self.arena.bytes() })
    }

    pub fn cells_mut(&mut self) -> &mut [Cell] {
        // SAFETY: as in `cells`.
        bytemuck::cast_slice_mut(unsafe { self.arena.bytes_mut() })
    }

    pub fn publish_chunk(&mut self, key: ChunkKey, place: ChunkPlace) -> Result<(), MapError> {
        self.chunks.insert(key, place, 0)
    }

    pub fn withdraw_chunk(&mut self, key: ChunkKey) {
        // This fails only if the chunk could not be published.
        let _ = self.chunks.remove(&key);
    }

    pub fn publish_ranges(&mut self, pid: Pid, ranges: &HotRanges) -> Result<(), MapError> {
        self.hot_ranges.insert(pid.0, ranges, 0)
    }

    pub fn withdraw_ranges(&mut self, pid: Pid) {
        // The process may have ended, or the map may have evicted it.
        let _ = self.hot_ranges.remove(&pid.0);
    }
}

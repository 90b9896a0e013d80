use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{Map, MapData, RingBuf};

use super::StartError;
use super::error::during;
use super::object::Object;

/// What the kernel puts before each record.
const HEADER_BYTES: usize = 8;

/// A BPF ring, which all CPUs share.
pub struct Ring {
    ring: RingBuf<MapData>,
    capacity: usize,
}

impl Ring {
    pub(super) fn open(object: &mut Object, name: &str) -> Result<Self, StartError> {
        let action = || format!("map the BPF ring {name}");
        let map = object.untyped_map(name)?;
        let capacity = match &map {
            Map::RingBuf(data) => data.info().map_err(during(action()))?.max_entries() as usize,
            _ => 0,
        };
        Ok(Self { ring: map.try_into().map_err(during(action()))?, capacity })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Reads at least the records that are there now, and returns the bytes that they took.
    ///
    /// It stops after a ringful, so that writers cannot keep it going. No wake-up follows then.
    pub fn read(&mut self, mut each: impl FnMut(&[u8])) -> usize {
        let mut bytes = 0;
        while bytes < self.capacity
            && let Some(record) = self.ring.next()
        {
            bytes += HEADER_BYTES + record.len();
            each(&record);
        }
        bytes
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

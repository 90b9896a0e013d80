//! A set of hashes that the agent writes and the sampler reads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cairn_ebpf::sampling::key_slot;

use super::StartError;
use super::object::Object;
use super::shared::SharedArray;

#[derive(Clone)]
pub struct KeySet(Arc<SharedArray>);

impl KeySet {
    pub(super) fn open(object: &mut Object, name: &str) -> Result<Self, StartError> {
        Ok(Self(Arc::new(SharedArray::open(object, name)?)))
    }

    /// A key displaces any other in its slot, so the sampler must be right without any of them.
    pub fn set(&self, key: u64, is_member: bool) {
        match self.0.words().get(key_slot(key) as usize) {
            Some(slot) if is_member => slot.store(key, Relaxed),
            Some(slot) if slot.load(Relaxed) == key => slot.store(0, Relaxed),
            _ => {}
        }
    }
}

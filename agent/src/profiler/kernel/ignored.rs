//! The cgroups and processes that the sampler passes over.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cairn_ebpf::sampling::ignored_slot;

use super::StartError;
use super::object::Object;
use super::shared::SharedArray;

#[derive(Clone)]
pub struct Ignored(Arc<SharedArray>);

impl Ignored {
    pub(super) fn open(object: &mut Object) -> Result<Self, StartError> {
        Ok(Self(Arc::new(SharedArray::open(object, "IGNORED")?)))
    }

    /// A key displaces any other in its slot, which is then sampled again.
    pub fn set(&self, key: u64, ignored: bool) {
        match self.0.words().get(ignored_slot(key) as usize) {
            Some(slot) if ignored => slot.store(key, Relaxed),
            Some(slot) if slot.load(Relaxed) == key => slot.store(0, Relaxed),
            _ => {}
        }
    }
}

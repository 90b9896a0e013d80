//! Which stack mapped each part of one address space.

use std::collections::BTreeMap;
use std::rc::Rc;

use cairn_profile::Tag;
use cairn_profile::units::{Address, AddressRange};

use super::origins::Origin;

#[derive(Clone)]
pub struct Region {
    pub range: AddressRange,
    pub origin: Rc<Origin>,
    pub tag: Option<Tag>,
}

impl Region {
    pub fn bytes(&self) -> u64 {
        self.range.end.0 - self.range.start.0
    }
}

/// Keeps each origin's `bytes` true.
#[derive(Default)]
pub struct Regions(BTreeMap<Address, Region>);

impl Regions {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes out what lies in `range`, in order.
    pub fn remove(&mut self, range: &AddressRange) -> Vec<Region> {
        if range.is_empty() {
            return Vec::new();
        }
        self.split_at(range.start);
        self.split_at(range.end);
        let removed = self.0.extract_if(range.clone(), |_, _| true).map(|(_, region)| region);
        let count = |gone: &Region| gone.origin.bytes.update(|bytes| bytes - gone.bytes());
        removed.inspect(count).collect()
    }

    pub fn remove_all(&mut self) -> Vec<Region> {
        self.remove(&(Address(0)..Address(u64::MAX)))
    }

    pub fn remove_last(&mut self) {
        if let Some(range) = self.0.last_key_value().map(|(_, last)| last.range.clone()) {
            self.remove(&range);
        }
    }

    /// It replaces what it overlaps, and joins its neighbours of the same origin.
    pub fn insert(&mut self, mut region: Region) {
        self.remove(&region.range);
        region.origin.bytes.update(|bytes| bytes + region.bytes());
        let is_alike = |other: &Region| Rc::ptr_eq(&other.origin, &region.origin);
        let (start, mut end) = (region.range.start, region.range.end);
        if self.0.get(&end).is_some_and(is_alike) {
            end = self.0.remove(&end).map_or(end, |next| next.range.end);
        }
        match self.0.range_mut(..start).next_back() {
            Some((_, before)) if before.range.end == start && is_alike(before) => {
                before.range.end = end;
            }
            _ => {
                region.range.end = end;
                self.0.insert(start, region);
            }
        }
    }

    fn split_at(&mut self, address: Address) {
        if let Some((_, region)) = self.0.range_mut(..address).next_back()
            && region.range.end > address
        {
            let upper = Region { range: address..region.range.end, ..region.clone() };
            region.range.end = address;
            self.0.insert(address, upper);
        }
    }
}

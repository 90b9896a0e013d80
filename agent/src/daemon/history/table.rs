//! One copy of each value, under a small number, for as long as something holds it.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;

/// Is given to another value once its own has been released.
pub struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    /// Less than [`Values::places`].
    pub fn place(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> Hash for Id<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

pub trait Interned: Clone + Eq + Hash {
    fn heap_bytes(&self) -> usize;
}

/// A table as it was at one moment. The table copies its values if it changes while this lives.
pub struct Values<T>(Arc<Vec<Option<T>>>);

impl<T> Values<T> {
    pub fn get(&self, id: Id<T>) -> Option<&T> {
        self.0.get(id.place())?.as_ref()
    }

    pub fn places(&self) -> usize {
        self.0.len()
    }
}

pub struct Table<T> {
    values: Arc<Vec<Option<T>>>,
    holds: Vec<u32>,
    ids: HashMap<T, Id<T>>,
    vacant: Vec<Id<T>>,
    bytes: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let (values, holds, ids, vacant) = Default::default();
        Self { values, holds, ids, vacant, bytes: 0 }
    }
}

impl<T: Interned> Table<T> {
    pub fn values(&self) -> Values<T> {
        Values(self.values.clone())
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn contains(&self, value: &T) -> bool {
        self.ids.contains_key(value)
    }

    /// Also says whether the value is new.
    pub fn hold(&mut self, value: T) -> (Id<T>, bool) {
        if let Some(&id) = self.ids.get(&value) {
            self.hold_again(id);
            return (id, false);
        }
        let values = Arc::make_mut(&mut self.values);
        let id = self.vacant.pop().unwrap_or_else(|| {
            let id = Id(NonZeroU32::MIN.saturating_add(values.len() as u32), PhantomData);
            values.push(None);
            self.holds.push(0);
            id
        });
        self.bytes += Self::cost(&value);
        self.holds[id.place()] = 1;
        values[id.place()] = Some(value.clone());
        self.ids.insert(value, id);
        (id, true)
    }

    pub fn hold_again(&mut self, id: Id<T>) {
        self.holds[id.place()] += 1;
    }

    /// Returns the value if this was the last hold on it.
    pub fn release(&mut self, id: Id<T>) -> Option<T> {
        let holds = &mut self.holds[id.place()];
        *holds = holds.checked_sub(1)?;
        if *holds > 0 {
            return None;
        }
        let value = Arc::make_mut(&mut self.values)[id.place()].take()?;
        self.ids.remove(&value);
        if self.ids.len() < self.ids.capacity() / 8 {
            self.ids.shrink_to(2 * self.ids.len());
        }
        self.vacant.push(id);
        self.bytes -= Self::cost(&value);
        Some(value)
    }

    /// The vectors and the map grow by doubling, so each may be half empty.
    fn cost(value: &T) -> u64 {
        let places = size_of::<Option<T>>() + size_of::<u32>() + size_of::<(T, Id<T>)>() + 1;
        (2 * places + value.heap_bytes()) as u64
    }
}

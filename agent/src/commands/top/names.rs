//! One copy of each name, so that stacks are small and are compared by pointers.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;

use cairn_profile::text::printable;

/// A function, or a group of processes. Its text is safe to show.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text {
    pub name: String,
    /// For a function, the name of its file.
    pub file: String,
}

#[derive(Clone, Debug)]
pub struct Name(Arc<Text>);

#[derive(Default)]
pub struct Names(HashSet<Arc<Text>>);

impl Names {
    pub fn get(&mut self, name: &str, file: &str) -> Name {
        let text = Text { name: printable(name).into(), file: printable(file).into() };
        Name(self.0.get(&text).cloned().unwrap_or_else(|| {
            let text = Arc::new(text);
            self.0.insert(text.clone());
            text
        }))
    }

    pub fn forget_unused(&mut self) {
        self.0.retain(|text| Arc::strong_count(text) > 1);
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl Deref for Name {
    type Target = Text;

    fn deref(&self) -> &Text {
        &self.0
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ptr::hash(Arc::as_ptr(&self.0), state);
    }
}

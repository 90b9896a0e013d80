//! A compact table of the kernel's functions, or of a module's.
//!
//! The kernel has over 100,000 functions, whose names are made of far fewer words, and neighbours
//! mostly begin with the same ones: `tcp_v4_connect` lies beside `tcp_v4_err`. So the table holds
//! each word once, and for each function only the words that differ from its predecessor's. That
//! takes about a third of the room of the names themselves.

use std::hash::BuildHasher;
use std::ops::Range;

use cairn_profile::units::KernelAddress;
use hashbrown::HashTable;

/// A search decodes at most this many entries.
const BLOCK: usize = 32;

/// A function's distance from its predecessor, how many of the predecessor's words its name begins
/// with, and its other words. An entry with no words marks bytes that are in no function.
type Entry = (u64, usize, Vec<u32>);

/// The functions of one stretch of code, each reaching to the next.
#[derive(Default)]
pub struct Functions {
    range: Range<u64>,
    /// The start of every `BLOCK`th function, and the offset of its entry, which stands alone.
    blocks: Vec<(u64, usize)>,
    /// In postcard's encoding, in which a small number takes one byte.
    entries: Vec<u8>,
    /// All words, one after another. An entry refers to a word by its place in `starts`.
    words: String,
    starts: Vec<u32>,
}

impl Functions {
    pub fn covers(&self, address: KernelAddress) -> bool {
        self.range.contains(&address.0)
    }

    pub fn name(&self, address: KernelAddress) -> Option<String> {
        let after = self.blocks.partition_point(|&(start, _)| start <= address.0);
        let (mut start, offset) = self.blocks[after.checked_sub(1)?];
        let end = self.blocks.get(after).map_or(self.entries.len(), |next| next.1);
        let (mut rest, mut name) = (&self.entries[offset..end], Vec::new());
        while let Ok(((distance, shared, own), next)) = postcard::take_from_bytes::<Entry>(rest)
            && start + distance <= address.0
        {
            (start, rest) = (start + distance, next);
            name.splice(shared.., own);
        }
        let words = Vec::from_iter(name.into_iter().map(|word| self.word(word)));
        (self.covers(address) && !words.is_empty()).then(|| words.join("_"))
    }

    fn word(&self, index: u32) -> &str {
        let start = |index| self.starts.get(index).map_or(self.words.len(), |&at| at as usize);
        &self.words[start(index as usize)..start(index as usize + 1)]
    }
}

#[derive(Default)]
pub struct FunctionsBuilder {
    table: Functions,
    known_words: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    count: usize,
    /// The start and words of the last function in the table.
    written: (u64, Vec<u32>),
    /// Those of the function after that, which another name for its address may yet replace.
    pending: (u64, Vec<u32>),
}

impl FunctionsBuilder {
    /// Symbols come in order of address. Of several names for one address the last is kept, as perf
    /// does.
    pub fn push(&mut self, KernelAddress(start): KernelAddress, name: &str) {
        if start > self.pending.0 {
            self.write_pending();
            self.pending.0 = start;
            self.pending.1.clear();
        }
        if start == self.pending.0 && is_function(name) {
            self.pending.1.clear();
            let mut rest = Some(name);
            while let Some(text) = rest {
                // Words are short, and a plain loop finds their ends sooner than `split` does.
                let end = text.bytes().position(|byte| byte == b'_').unwrap_or(text.len());
                let index = self.intern(&text[..end]);
                self.pending.1.push(index);
                rest = text.get(end + 1..);
            }
        }
    }

    pub fn finish(mut self, range: Range<KernelAddress>) -> Functions {
        self.write_pending();
        let mut table = Functions { range: range.start.0..range.end.0, ..self.table };
        table.entries.shrink_to_fit();
        table.words.shrink_to_fit();
        table.starts.shrink_to_fit();
        table
    }

    fn intern(&mut self, word: &str) -> u32 {
        let table = &mut self.table;
        if let Some(&index) = self.written.1.get(self.pending.1.len())
            && table.word(index) == word
        {
            return index;
        }
        let hash = self.hasher.hash_one(word);
        if let Some(&index) = self.known_words.find(hash, |&index| table.word(index) == word) {
            return index;
        }
        let index = table.starts.len() as u32;
        table.starts.push(table.words.len() as u32);
        table.words.push_str(word);
        self.known_words.insert_unique(hash, index, |&it| self.hasher.hash_one(table.word(it)));
        index
    }

    fn write_pending(&mut self) {
        let (start, words) = &self.pending;
        if self.count.is_multiple_of(BLOCK) {
            self.table.blocks.push((*start, self.table.entries.len()));
            self.written.0 = *start;
            self.written.1.clear();
        }
        let shared = self.written.1.iter().zip(words).take_while(|(old, new)| old == new).count();
        let (own, entries) = (&words[shared..], &mut self.table.entries);
        let head = [start - self.written.0, shared as u64, own.len() as u64];
        head.into_iter().for_each(|number| push_number(entries, number));
        own.iter().for_each(|&word| push_number(entries, word.into()));
        self.count += 1;
        std::mem::swap(&mut self.written, &mut self.pending);
    }
}

/// Seven bits to a byte, as postcard reads them. Its own writer takes several times as long.
fn push_number(entries: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        entries.push(number as u8 | 0x80);
        number >>= 7;
    }
    entries.push(number as u8);
}

/// False for the padding before a function and for the bounds of a section.
fn is_function(name: &str) -> bool {
    let name = name.strip_prefix("__pi_").unwrap_or(name);
    let bound = name.starts_with("__")
        && ["_text_start", "_text_end"].iter().any(|end| name.ends_with(end));
    let padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
    !(bound || padding || matches!(name, "_text" | "_stext" | "_etext"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_running_kernels_functions_read_back_from_under_half_the_room_of_their_names() {
        let kallsyms = std::fs::read_to_string("/proc/kallsyms").unwrap();
        let (mut builder, mut expected) = (FunctionsBuilder::default(), BTreeMap::new());
        for line in kallsyms.lines() {
            if let [address, "t" | "T", name] = Vec::from_iter(line.split_whitespace())[..] {
                let address = KernelAddress(u64::from_str_radix(address, 16).unwrap());
                builder.push(address, name);
                expected.extend(is_function(name).then_some((address, name)));
            }
        }
        let table = builder.finish(KernelAddress(0)..KernelAddress(u64::MAX));
        for (&address, &name) in &expected {
            assert_eq!(table.name(address).as_deref(), Some(name));
        }
        let bytes = table.entries.len() + table.words.len() + size_of_val(&table.starts[..]);
        let plain: usize = expected.values().map(|name| name.len() + 8).sum();
        assert!(bytes < plain / 2, "{bytes} bytes for {plain}");
    }
}

//! Places chunks in the arena, one after another and round again. The oldest make room.

use std::collections::VecDeque;

use cairn_ebpf::unwind::{Cell, ChunkKey, ChunkPlace, ROWS_PER_CELL};
use cairn_worker::chunk::Chunk;
use foldhash::HashMap;

pub struct Arena {
    cells: usize,
    max_chunks: usize,
    /// Counts on past the arena's end.
    next: u64,
    /// Oldest first, each with the `next` at which it begins and its length.
    chunks: VecDeque<(u64, usize, ChunkKey)>,
    places: HashMap<ChunkKey, (u64, ChunkPlace)>,
    used: usize,
}

impl Arena {
    pub fn new(cells: usize, max_chunks: usize) -> Self {
        Self {
            cells,
            max_chunks,
            next: 0,
            chunks: VecDeque::new(),
            places: HashMap::default(),
            used: 0,
        }
    }

    pub fn place(&self, key: ChunkKey) -> Option<ChunkPlace> {
        self.places.get(&key).map(|&(_, place)| place)
    }

    pub fn used_cells(&self) -> usize {
        self.used
    }

    pub fn chunks(&self) -> usize {
        self.chunks.len()
    }

    pub fn fits(&self, chunk: &Chunk) -> bool {
        row_cells(chunk) + chunk.rules().len() <= self.cells / 2
    }

    /// Finds a place for a chunk that `fits`, and returns it with the chunks that had to go.
    ///
    /// They go a sixteenth of the arena ahead of need, so that a sampler which has just looked one
    /// up has long finished when its cells are written to.
    pub fn allocate(&mut self, key: ChunkKey, chunk: &Chunk) -> (ChunkPlace, Vec<ChunkKey>) {
        let (cells, length) = (self.cells as u64, row_cells(chunk) + chunk.rules().len());
        if self.next % cells + length as u64 > cells {
            self.next = self.next.next_multiple_of(cells);
        }
        let start = self.next;
        self.next += length as u64;

        let mut evicted = Vec::new();
        while let Some(&(begins, length, old)) = self.chunks.front()
            && (begins + cells < self.next + cells / 16 || self.chunks.len() >= self.max_chunks)
        {
            self.chunks.pop_front();
            self.used -= length;
            if self.places.get(&old).is_some_and(|&(current, _)| current == begins) {
                self.places.remove(&old);
                evicted.push(old);
            }
        }

        let rows = (start % cells) as u32;
        let place = ChunkPlace { rows, rules: rows + row_cells(chunk) as u32 };
        self.chunks.push_back((start, length, key));
        self.places.insert(key, (start, place));
        self.used += length;
        (place, evicted)
    }

    /// Its cells stay in use until their turn comes.
    pub fn forget(&mut self, key: ChunkKey) {
        self.places.remove(&key);
    }
}

pub fn write(cells: &mut [Cell], place: ChunkPlace, chunk: &Chunk) {
    let (rows, rules) = cells[place.rows as usize..].split_at_mut(row_cells(chunk));
    let padded = chunk.rows().iter().chain(chunk.rows().last().into_iter().cycle());
    for (slot, &row) in rows.as_flattened_mut().iter_mut().zip(padded) {
        *slot = row;
    }
    for (cell, &rule) in rules.iter_mut().zip(chunk.rules()) {
        *cell = bytemuck::cast(rule);
    }
}

fn row_cells(chunk: &Chunk) -> usize {
    chunk.rows().len().div_ceil(ROWS_PER_CELL)
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use cairn_ebpf::unwind::{CHUNK_BYTES, Cfa, Register, ReturnAddress, Row, Rule, Saved};
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    /// Each row's rule says which chunk and which row it is.
    fn rule(file: u32, start: u16) -> Rule {
        Rule::Frame {
            cfa: Cfa::Offset { base: Register::SP, offset: (file << 16) as i32 | i32::from(start) },
            return_address: ReturnAddress::OnStack,
            bp: Saved::Unchanged,
            bx: Saved::Unchanged,
        }
    }

    fn chunk(file: u32, starts: &[u16]) -> Chunk {
        let rows = starts.iter().zip(0..).map(|(&start, rule)| Row { start, rule }).collect();
        Chunk::new(rows, starts.iter().map(|&start| rule(file, start).pack()).collect()).unwrap()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn every_chunk_that_has_a_place_reads_back(
            chunks in vec((0..12_u32, btree_set(1..CHUNK_BYTES as u16, 0..100)), 1..40),
            probes in vec(0..CHUNK_BYTES as u16, 8),
        ) {
            let (mut arena, mut cells) = (Arena::new(256, 8), [Cell::zeroed(); 256]);
            let mut published = HashMap::default();
            for (file, starts) in chunks {
                let starts: Vec<u16> = std::iter::once(0).chain(starts).collect();
                let (key, chunk) = (ChunkKey { file, index: 0 }, chunk(file, &starts));
                prop_assert!(arena.fits(&chunk));
                let (place, evicted) = arena.allocate(key, &chunk);
                published.retain(|key, _| !evicted.contains(key));
                write(&mut cells, place, &chunk);
                published.insert(key, starts);

                prop_assert!(published.len() <= 8 && arena.used_cells() <= 256);
                for (&key, starts) in &published {
                    for &offset in probes.iter().chain(starts) {
                        let found = arena.place(key).unwrap().rule(offset.into(), |cell| cells.get(cell as usize));
                        let expected = starts.iter().rfind(|&&start| start <= offset).unwrap();
                        prop_assert_eq!(found.unwrap().unpack(), rule(key.file, *expected));
                    }
                }
            }
        }
    }

    #[test]
    fn a_row_for_every_byte_is_within_the_search() {
        let starts: Vec<u16> = (0..CHUNK_BYTES as u16).collect();
        let (mut arena, mut cells) = (Arena::new(1 << 17, 1), vec![Cell::zeroed(); 1 << 17]);
        let (place, _) = arena.allocate(ChunkKey::zeroed(), &chunk(1, &starts));
        write(&mut cells, place, &chunk(1, &starts));
        for start in starts {
            assert_eq!(
                place.rule(start.into(), |cell| cells.get(cell as usize)).unwrap().unpack(),
                rule(1, start)
            );
        }
    }
}

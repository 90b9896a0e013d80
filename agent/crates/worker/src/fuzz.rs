//! Entry points for fuzzing. None may panic, whatever the bytes.

use cairn_profile::units::FileOffset;

use crate::chunk::ChunkIndex;
use crate::formats::go::GoTable;
use crate::formats::rows::RowSource;
pub use crate::formats::rows::fuzz as code;
use crate::{aliases, image, plt};

pub fn go(bytes: &[u8]) {
    let offsets = (0..64).map(|part| FileOffset(bytes.len() as u64 * part / 64));
    if let Some(table) = GoTable::parse(bytes) {
        offsets.for_each(|offset| _ = table.lines(bytes, offset));
    }
}

/// Does what a parser does with a file, but for what blazesym would.
pub fn elf(bytes: &[u8]) {
    let offsets = (0..8).map(|eighth| FileOffset(bytes.len() as u64 * eighth / 8));
    if let Ok(rows) = RowSource::parse(bytes) {
        for offset in offsets.clone() {
            rows.chunk(bytes, ChunkIndex::containing(offset));
            rows.function_start(bytes, offset);
        }
    }
    if let Ok(elf) = image::Elf::parse(bytes) {
        let (plt, aliases) = (plt::Plt::default(), aliases::Aliases::new(&elf));
        for at in offsets.filter_map(|offset| image::linked_address(&elf, offset)) {
            plt.target(&elf, at);
            aliases.covering(&elf, at);
        }
    }
}

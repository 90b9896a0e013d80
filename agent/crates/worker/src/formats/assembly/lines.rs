//! Finds a line in a portable PDB, which has a list of *sequence points* for each method.

use cairn_profile::Line;

use super::metadata::{DOCUMENTS, METHOD_LINES, Metadata};
use super::reader::Reader;

const MAX_PATH_PARTS: usize = 64;

/// All but the function's name. An `instruction` of all ones is unknown.
pub fn find(symbols: &Metadata, method: u32, instruction: u32) -> Option<Line> {
    let mut points = Reader(symbols.blob(symbols.cell(METHOD_LINES, method, 1)?)?);
    let _signature = points.compressed()?;
    let mut document = symbols
        .cell(METHOD_LINES, method, 0)
        .filter(|&it| it != 0)
        .or_else(|| points.compressed())?;
    // Each point has its distances from the one before.
    let (mut offset, mut line) = (None::<u32>, None::<u32>);
    let (mut first, mut found) = (None, None);
    while let Some(distance) = points.compressed() {
        if distance == 0 && offset.is_some() {
            document = points.compressed()?;
            continue;
        }
        offset = offset.unwrap_or(0).checked_add(distance);
        // A point with no extent is hidden. The columns' signs do not matter here.
        if [points.compressed()?, points.compressed()?] == [0, 0] {
            continue;
        }
        line = match line {
            None => points.compressed(),
            Some(line) => line.checked_add_signed(points.compressed_signed()?),
        };
        let _column = points.compressed()?;
        first = first.or(line.map(|line| (document, line)));
        if offset? <= instruction && instruction != u32::MAX {
            found = line.map(|line| (document, line));
        }
    }
    Some(Line {
        file: path(symbols, found.or(first)?.0),
        line: found.map(|(_, line)| line),
        start_line: first.map(|(_, line)| line),
        ..Line::function("")
    })
}

/// A separator, and the blobs that it goes between.
fn path(symbols: &Metadata, document: u32) -> Option<String> {
    let mut name = Reader(symbols.blob(symbols.cell(DOCUMENTS, document, 0)?)?);
    let separator = name.bytes(1).filter(|it| *it != [0]).unwrap_or_default();
    let parts =
        std::iter::from_fn(|| symbols.blob(name.compressed()?).filter(|it| it.len() < 4096));
    Some(
        String::from_utf8_lossy(&Vec::from_iter(parts.take(MAX_PATH_PARTS)).join(separator))
            .into_owned(),
    )
}

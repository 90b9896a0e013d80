//! Gets symbols from a parser, and goes on without source lines if those fail or take too long.

use std::sync::Arc;
use std::time::Instant;

use cairn_profile::units::FileOffset;
use cairn_worker::protocol::{Key, Request, Symbols};

use super::content::Feature;
use super::debug_files::Search;
use super::process::Failure;
use super::reader::Reader;
use super::scope::Purpose;
use super::{File, Names, Symbol};
use crate::budget::Detail;

const BATCH: usize = 512;

pub fn fetch(reader: &mut Reader, file: &File, offsets: &[FileOffset]) -> Names {
    // In this order, the parser reads each unit of DWARF once.
    let mut order = Vec::from_iter(0..offsets.len());
    order.sort_unstable_by_key(|&at| offsets[at]);
    let (sorted, is_final) =
        fetch_first(reader, file, &Vec::from_iter(order.iter().map(|&at| offsets[at])));
    let (is_complete, mut symbols) =
        (sorted.len() == offsets.len(), vec![Symbol::UNKNOWN; offsets.len()]);
    order.into_iter().zip(sorted).for_each(|(at, symbol)| symbols[at] = symbol);
    Names { symbols, is_final: is_final && is_complete }
}

/// Returns symbols for as many of the first offsets as could be looked up, and whether asking
/// again would give the same.
fn fetch_first(reader: &mut Reader, file: &File, offsets: &[FileOffset]) -> (Vec<Symbol>, bool) {
    let (shared, content) = (Arc::clone(&reader.shared), &file.0.content);
    let started = Instant::now();
    let (mut symbols, mut is_final) = (Vec::with_capacity(offsets.len()), true);
    let mut lines = shared.settings.lines && !shared.sheds(Detail::Lines);
    while content.has(Feature::Symbols) && started.elapsed() < shared.patience() {
        let rest = &offsets[symbols.len()..];
        let batch = &rest[..rest.len().min(BATCH)];
        let in_time = started.elapsed() < shared.settings.worker_deadline;
        lines &= content.has(Feature::Lines);
        let at_stake = if lines && in_time { Feature::Lines } else { Feature::Symbols };
        let named = reader.with(file, Purpose::Names, |reader, key| {
            ask(reader, file, key, batch, lines && in_time).map_err(|failure| (at_stake, failure))
        });
        match named {
            Ok(named) => {
                // Names that went without lines only for lack of time get another chance.
                is_final &= in_time || !lines;
                symbols.extend(named);
                if symbols.len() == offsets.len() {
                    break;
                }
            }
            Err((Feature::Lines, _)) => lines = false,
            Err(_) => break,
        }
    }
    (symbols, is_final)
}

fn ask(
    reader: &mut Reader,
    File(pin): &File,
    key: Key,
    offsets: &[FileOffset],
    lines: bool,
) -> Result<Vec<Symbol>, Failure> {
    if offsets.is_empty() {
        return Ok(Vec::new());
    }
    reader.has_read_lines |= lines;
    let request = Request::Name { key, offsets: offsets.to_vec(), lines };
    let reply = reader.ask(&request, |it: Symbols| it.is_valid(offsets.len()).then_some(it))?;
    if reply.damaged {
        pin.content.mark_damaged(&reader.shared.metrics);
    }
    if let Some(split) = &reply.needs {
        Search { reader, pin, key }.attach_split(split)?;
    }
    Ok(reply.symbols)
}

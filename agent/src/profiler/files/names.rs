//! Gets names from the cache, or else from a parser.

use std::sync::Arc;
use std::time::Instant;

use cairn_profile::units::FileOffset;
use cairn_profile::{Dictionary, Frame, FrameKind, Id, Line, Location, Module, Text};
use cairn_worker::protocol::Summary;

use super::content::{Content, Freshness};
use super::name_cache::Revision;
use super::parse::ParseJob;
use super::pool::Pool;
use super::{File, Names, Shared, Symbol};
use crate::budget::Detail;

/// `None` until the file's debug files have been looked for. Also if it has been touched, until a
/// parser has found it to be the same.
pub fn revision(shared: &Shared, File(pin): &File) -> Option<Revision> {
    take_up_download(shared, &pin.content);
    let sources = pin.content.revision() << 1 | u32::from(shared.sheds(Detail::Lines));
    let revision = Revision(u64::from(pin.scope.get()?.key.0) << 32 | u64::from(sources));
    (pin.freshness(&shared.metrics) == Freshness::Same).then_some(revision)
}

/// A location for each offset, and the revision under which all of them hold, if there is one.
pub fn locations(
    shared: &Shared,
    pool: &Pool<ParseJob>,
    (file, path): (Option<&File>, &Text),
    offsets: &[FileOffset],
    deadline: Instant,
    dictionary: &Dictionary,
) -> (Vec<Id<Location>>, Option<Revision>) {
    let before = file.and_then(|file| revision(shared, file));
    let cached = |&offset: &FileOffset| shared.names.lock().get(&(before?, path.clone(), offset));
    let cached = Vec::from_iter(offsets.iter().map(cached));
    let missing = offsets.iter().zip(&cached).filter(|(_, hit)| hit.is_none());
    let missing = Vec::from_iter(missing.map(|(&offset, _)| offset));
    if missing.is_empty() {
        return (cached.into_iter().flatten().collect(), before);
    }

    let names = match file {
        Some(file) if Instant::now() < deadline => name(shared, pool, file, &missing),
        _ => Names { symbols: vec![Symbol::UNKNOWN; missing.len()], is_final: false },
    };
    let after = file.and_then(|file| revision(shared, file));
    if after != before && missing.len() < offsets.len() {
        // What came from the cache is out of date.
        return locations(shared, pool, (file, path), offsets, deadline, dictionary);
    }
    let summary = file.and_then(|file| file.0.content.summary());
    let build_id = summary.and_then(Summary::build_id_hex);
    let code = summary.and_then(|summary| summary.code);
    let module = Arc::new(Module { path: path.to_string(), build_id, code });
    let revision = after.filter(|_| names.is_final);
    let mut fetched = missing.into_iter().zip(names.symbols).map(|(offset, symbol)| {
        let location = dictionary.location(&frame(&module, offset, symbol));
        if let Some(revision) = revision {
            shared.names.lock().put((revision, path.clone(), offset), location.clone());
        }
        location
    });
    (cached.into_iter().filter_map(|hit| hit.or_else(|| fetched.next())).collect(), revision)
}

fn frame(module: &Arc<Module>, offset: FileOffset, symbol: Symbol) -> Frame {
    let (lines, named) = match symbol {
        Symbol::Named(lines) => (lines, true),
        Symbol::Unnamed { function } => {
            let (file, start) = (module.file_name(), function.unwrap_or(offset).0);
            (vec![Line::function(format!("{file}+{start:#x}"))], false)
        }
    };
    let (kind, module) = (FrameKind::Native, Some(Arc::clone(module)));
    Frame { kind, runtime: None, module, address: offset.0, lines, named }
}

/// Asks a parser. A debug file that arrives meanwhile is used at once.
pub fn name(shared: &Shared, pool: &Pool<ParseJob>, file: &File, offsets: &[FileOffset]) -> Names {
    take_up_download(shared, &file.0.content);
    loop {
        let is_changed = file.0.freshness(&shared.metrics) == Freshness::Changed;
        let mut names =
            if is_changed { Names::default() } else { pool.names(file, offsets.into()) };
        if !take_up_download(shared, &file.0.content) {
            names.symbols.resize(offsets.len(), Symbol::UNKNOWN);
            return names;
        }
    }
}

/// Whether a debug file has arrived, which puts all names so far out of date.
fn take_up_download(shared: &Shared, content: &Content) -> bool {
    let awaited = shared.downloads.as_ref().zip(content.awaited_download.lock().clone());
    let arrived = awaited.is_some_and(|(downloads, build_id)| downloads.await_briefly(&build_id));
    if arrived {
        *content.awaited_download.lock() = None;
        content.start_new_revision();
    }
    arrived
}

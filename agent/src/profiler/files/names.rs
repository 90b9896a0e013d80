//! Gets names from the cache, or from a parser, with less detail each time that one fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

use cairn_profile::units::FileOffset;
use cairn_worker::protocol::{Key, Request, Summary, Symbols};

use super::content::{Content, Feature, Freshness};
use super::name_cache::Revision;
use super::pool::{Holding, Job, Lane, Pool};
use super::reader::{Fault, Reader};
use super::{File, Names, Shared, Symbol, debug_files};
use crate::budget::Detail;
use cairn_profile::{Dictionary, Frame, FrameKind, Id, Line, Location, Module, Text};

const BATCH: usize = 512;

/// `None` if the file has been touched, until a parser has found it to be the same.
pub fn revision(shared: &Shared, File(pin): &File) -> Option<Revision> {
    take_up_download(shared, &pin.content);
    let sources = pin.content.revision() << 1 | u32::from(shared.sheds(Detail::Lines));
    let revision = Revision(u64::from(pin.content.id.0) << 32 | u64::from(sources));
    (pin.freshness(&shared.metrics) == Freshness::Same).then_some(revision)
}

/// A location for each offset, and the revision under which all of them hold, if there is one.
pub fn locations(
    shared: &Shared,
    pool: &Pool<NameJob>,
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
    let module = Arc::new(Module { path: path.to_string(), build_id });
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
    Frame { kind, module, address: offset.0, lines, named }
}

/// Asks a parser. A debug file that arrives meanwhile is used at once.
pub fn name(shared: &Shared, pool: &Pool<NameJob>, file: &File, offsets: &[FileOffset]) -> Names {
    let ask = || {
        let (answer, answered) = sync_channel(1);
        if file.0.freshness(&shared.metrics) != Freshness::Changed {
            pool.submit(NameJob {
                file: file.clone(),
                offsets: offsets.into(),
                answer: Some(answer),
            });
        } else {
            drop(answer);
        }
        let mut names: Names = answered.recv().unwrap_or_default();
        names.is_final &= names.symbols.len() == offsets.len();
        names.symbols.resize(offsets.len(), Symbol::UNKNOWN);
        names
    };
    take_up_download(shared, &file.0.content);
    let names = ask();
    if take_up_download(shared, &file.0.content) { ask() } else { names }
}

/// Whether a debug file has arrived, which puts all names so far out of date.
fn take_up_download(shared: &Shared, content: &Content) -> bool {
    let arrived = content.awaits_download.load(Relaxed)
        && (shared.downloads.as_ref())
            .zip(content.summary().and_then(Summary::build_id_hex))
            .is_some_and(|(downloads, build_id)| downloads.await_briefly(&build_id));
    if arrived {
        content.awaits_download.store(false, Relaxed);
        content.start_new_revision();
    }
    arrived
}

pub struct NameJob {
    file: File,
    offsets: Vec<FileOffset>,
    answer: Option<SyncSender<Names>>,
}

impl NameJob {
    /// Only looks for the debug file, so that its download starts before names are wanted.
    pub fn look_ahead(file: &File) -> Self {
        Self { file: file.clone(), offsets: Vec::new(), answer: None }
    }
}

impl Job for NameJob {
    /// It has symbols for as many of the first offsets as could be named.
    type Outcome = Names;
    const NAME: &str = "names";
    const LANES: usize = 1;

    fn subject(&self) -> u32 {
        self.file.id().0
    }

    fn finish(&self, _: &Shared, outcome: Option<Self::Outcome>) {
        if let Some(answer) = &self.answer {
            // The caller waits for this one message, so there is room and a receiver.
            let _ = answer.try_send(outcome.unwrap_or_default());
        }
    }
}

pub struct NameLane {
    reader: Reader,
    has_read_lines: bool,
}

impl NameLane {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self { reader: Reader::new(shared), has_read_lines: false }
    }
}

impl Lane<NameJob> for NameLane {
    fn run(&mut self, NameJob { file, offsets, .. }: &NameJob) -> Names {
        let (shared, content) = (Arc::clone(&self.reader.shared), &file.0.content);
        let started = Instant::now();
        let (mut symbols, mut is_final) = (Vec::with_capacity(offsets.len()), true);
        // What has failed is not tried again here, even if the file was not to blame.
        let (mut lines, mut debug_file) =
            (shared.settings.lines && !shared.sheds(Detail::Lines), true);
        self.has_read_lines |= lines;
        while content.has(Feature::Symbols) && started.elapsed() < shared.patience() {
            let rest = &offsets[symbols.len()..];
            let batch = &rest[..rest.len().min(BATCH)];

            let in_time = started.elapsed() < shared.settings.worker_deadline;
            lines &= content.has(Feature::Lines);
            debug_file &= content.has(Feature::DebugFile);
            let named = self.reader.with(file, |reader, key| {
                if reader.needs_preparing(key) && debug_file {
                    let attached = debug_files::attach(reader, &file.0, key);
                    attached.map_err(|failure| (Feature::DebugFile, failure))?;
                }
                ask(reader, content, key, batch, lines && in_time)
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
                Err((Feature::DebugFile, _)) => debug_file = false,
                Err(_) => break,
            }
        }
        Names { symbols, is_final }
    }

    fn tidy(&mut self) -> Holding {
        // Only its end makes a parser give up the DWARF that it has read.
        if self.reader.shared.sheds(Detail::Lines) && std::mem::take(&mut self.has_read_lines) {
            self.reader.stop();
        }
        self.reader.tidy()
    }
}

fn ask(
    reader: &mut Reader,
    content: &Content,
    key: Key,
    offsets: &[FileOffset],
    lines: bool,
) -> Result<Vec<Symbol>, Fault> {
    if offsets.is_empty() {
        return Ok(Vec::new());
    }
    let request = Request::Name { key, offsets: offsets.to_vec(), lines };
    let at_stake = if lines { Feature::Lines } else { Feature::Symbols };
    let check = |reply: Symbols| reply.is_valid(offsets.len()).then_some(reply);
    let reply = reader.ask(&request, check).map_err(|failure| (at_stake, failure))?;
    if reply.damaged {
        content.mark_damaged(&reader.shared.metrics);
    }
    Ok(reply.symbols)
}

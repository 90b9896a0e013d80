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

const BATCH: usize = 512;

pub fn name(shared: &Shared, pool: &Pool<NameJob>, file: &File, offsets: &[FileOffset]) -> Names {
    let content = &file.0.content;
    take_up_download(shared, content);
    let mut symbols = gather(shared, pool, file, offsets);
    if take_up_download(shared, content) {
        symbols = gather(shared, pool, file, offsets);
    }
    Names { build_id: content.summary().and_then(Summary::build_id_hex), symbols }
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

pub fn from_cache(shared: &Shared, file: &File, offsets: &[FileOffset]) -> Names {
    let cached = cached(shared, file, offsets).unwrap_or_else(|| vec![None; offsets.len()]);
    Names {
        build_id: file.0.content.summary().and_then(Summary::build_id_hex),
        symbols: cached.into_iter().map(|hit| hit.unwrap_or(Symbol::UNKNOWN)).collect(),
    }
}

/// `None` if the file has changed, and so has no names to give.
fn cached(shared: &Shared, file: &File, offsets: &[FileOffset]) -> Option<Vec<Option<Symbol>>> {
    let revision = Revision::of(&file.0.content);
    match file.0.freshness(&shared.metrics) {
        Freshness::Same => {
            Some(offsets.iter().map(|&offset| shared.names.get(revision, offset)).collect())
        }
        Freshness::Touched(_) => Some(vec![None; offsets.len()]),
        Freshness::Changed => None,
    }
}

fn gather(
    shared: &Shared,
    pool: &Pool<NameJob>,
    file: &File,
    offsets: &[FileOffset],
) -> Vec<Symbol> {
    let content = &file.0.content;
    let Some(cached) = cached(shared, file, offsets) else {
        return vec![Symbol::UNKNOWN; offsets.len()];
    };
    let missing = offsets.iter().zip(&cached).filter(|(_, hit)| hit.is_none());
    let missing: Vec<_> = missing.map(|(&offset, _)| offset).collect();
    let mut fetched = Vec::new().into_iter();
    if !missing.is_empty() || content.summary().is_none() {
        let (answer, answered) = sync_channel(1);
        pool.submit(NameJob { file: file.clone(), offsets: missing, answer: Some(answer) });
        fetched = answered.recv().unwrap_or_default().into_iter();
    }
    let symbols = cached.into_iter().map(|hit| hit.or_else(|| fetched.next()));
    symbols.map(|symbol| symbol.unwrap_or(Symbol::UNKNOWN)).collect()
}

pub struct NameJob {
    file: File,
    offsets: Vec<FileOffset>,
    answer: Option<SyncSender<Vec<Symbol>>>,
}

impl NameJob {
    /// Only looks for the debug file, so that its download starts before names are wanted.
    pub fn look_ahead(file: &File) -> Self {
        Self { file: file.clone(), offsets: Vec::new(), answer: None }
    }
}

impl Job for NameJob {
    /// For as many of the first offsets as could be named.
    type Outcome = Vec<Symbol>;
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
    fn run(&mut self, NameJob { file, offsets, .. }: &NameJob) -> Vec<Symbol> {
        let (shared, content) = (Arc::clone(&self.reader.shared), &file.0.content);
        let started = Instant::now();
        let mut symbols = Vec::with_capacity(offsets.len());
        // What has failed is not tried again here, even if the file was not to blame.
        let (mut lines, mut debug_file) =
            (shared.settings.lines && !shared.sheds(Detail::Lines), true);
        self.has_read_lines |= lines;
        while content.has(Feature::Symbols) && started.elapsed() < shared.patience() {
            let rest = &offsets[symbols.len()..];
            let batch = &rest[..rest.len().min(BATCH)];
            let revision = Revision::of(content);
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
                    if in_time || !lines {
                        for (&offset, symbol) in batch.iter().zip(&named) {
                            shared.names.put(revision, offset, symbol.clone());
                        }
                    }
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
        symbols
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

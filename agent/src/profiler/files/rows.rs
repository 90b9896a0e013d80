//! Gets chunks of unwind rows from a parser that does nothing else.

use std::sync::Arc;

use cairn_ebpf::unwind::Rule;
use cairn_worker::chunk::{Chunk, ChunkIndex};
use cairn_worker::protocol::{Request, Rows};

use super::content::Feature;
use super::find::is_memfd;
use super::names::NameJob;
use super::pool::{Holding, Job, Lane, Pool};
use super::process::Failure;
use super::reader::Reader;
use super::stamp::Device;
use super::{File, Reply, Shared};

pub struct RowJob {
    pub file: File,
    pub index: ChunkIndex,
}

impl Job for RowJob {
    type Outcome = Option<Chunk>;
    const NAME: &str = "rows";
    const LANES: usize = 3;

    fn subject(&self) -> u32 {
        self.file.id().0
    }

    fn device(&self) -> Option<Device> {
        Some(self.file.0.content.stamp.device)
    }

    fn finish(&self, shared: &Shared, outcome: Option<Self::Outcome>) {
        (shared.reply)(Reply::Rows {
            file: self.file.id(),
            index: self.index,
            chunk: outcome.flatten().unwrap_or_else(|| Chunk::uniform(Rule::Unreadable)),
        });
    }
}

pub struct RowLane {
    reader: Reader,
    names: Arc<Pool<NameJob>>,
}

impl RowLane {
    pub fn new(shared: &Arc<Shared>, names: &Arc<Pool<NameJob>>) -> Self {
        Self { reader: Reader::new(shared), names: Arc::clone(names) }
    }
}

impl Lane<RowJob> for RowLane {
    fn run(&mut self, RowJob { file, index }: &RowJob) -> Option<Chunk> {
        let content = &file.0.content;
        // A JIT's file changes all the time, and is not looked at twice.
        if content.summary().is_some_and(|summary| !summary.is_elf) {
            return Some(Chunk::uniform(Rule::FramePointer));
        }
        if !content.has(Feature::Rows) {
            return None;
        }
        let is_new = content.summary().is_none();
        let check = |rows: Option<Rows>| match rows {
            Some(rows) => rows.into_chunk().map(Some),
            None => Some(None),
        };
        let chunk = self.reader.with(file, |reader, key| {
            let reply = reader.ask(&Request::Rows(key, *index), check);
            reply.map_err(|failure| (Feature::Rows, failure))
        });
        if is_new && matches!(chunk, Err((_, Failure::Changed))) && is_memfd(&file.0.origin.path) {
            return Some(Chunk::uniform(Rule::FramePointer));
        }
        let (chunk, shared) = (chunk.ok()?, &self.reader.shared);
        if chunk.is_none() {
            content.mark_damaged(&shared.metrics);
        }
        if is_new && shared.downloads.is_some() {
            self.names.submit(NameJob::look_ahead(file));
        }
        chunk
    }

    fn tidy(&mut self) -> Holding {
        self.reader.tidy()
    }
}

//! The jobs that need a parser.
//!
//! Unwind rows and names share one queue, so that usually one process serves both and opens each
//! file once. A job that takes long does not hold up the rest: a spare lane then steps in.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use cairn_ebpf::unwind::Rule;
use cairn_profile::units::FileOffset;
use cairn_worker::chunk::{Chunk, ChunkIndex};

use cairn_worker::protocol::{Published, Sites, Wanted};

use super::pool::{Holding, Job, Lane, Pool};
use super::reader::Reader;
use super::stamp::Device;
use super::{File, Names, Reply, Shared, publishers, rows, sites, symbols};

pub struct ParseJob {
    pub file: File,
    pub question: Question,
}

pub enum Question {
    /// Look for the workload's debug files, while it still runs. There is no answer.
    DebugFiles,
    Rows(ChunkIndex),
    Names(Vec<FileOffset>, SyncSender<Names>),
    Publishers(SyncSender<Option<Option<Published>>>),
    Sites(Wanted, SyncSender<Option<Sites>>),
}

/// Only the part that answers the question is filled in.
#[derive(Default)]
pub struct Answer {
    chunk: Option<Chunk>,
    names: Names,
    published: Option<Option<Published>>,
    sites: Option<Sites>,
}

impl Pool<ParseJob> {
    /// Blocks. The answer has no symbols if the job was given up.
    pub fn names(&self, file: &File, offsets: Vec<FileOffset>) -> Names {
        let (sender, receiver) = sync_channel(1);
        self.submit(ParseJob { file: file.clone(), question: Question::Names(offsets, sender) });
        receiver.recv().unwrap_or_default()
    }

    /// Blocks. `None` if the job was given up.
    pub fn publishers(&self, file: &File) -> Option<Option<Published>> {
        let (sender, receiver) = sync_channel(1);
        self.submit(ParseJob { file: file.clone(), question: Question::Publishers(sender) });
        receiver.recv().ok()?
    }

    /// Likewise.
    pub fn sites(&self, file: &File, wanted: Wanted) -> Option<Sites> {
        let (sender, receiver) = sync_channel(1);
        self.submit(ParseJob { file: file.clone(), question: Question::Sites(wanted, sender) });
        receiver.recv().ok()?
    }
}

impl Job for ParseJob {
    type Outcome = Answer;
    const THREAD_NAME: &str = "cairn-parse";
    /// Enough for the first names of the C library on a busy CPU, since a spare parser costs 2 MiB.
    const HELD_UP: Duration = Duration::from_millis(250);

    fn kind(&self) -> &'static str {
        match self.question {
            Question::Rows(_) => "rows",
            _ => "names",
        }
    }

    fn target(&self) -> u32 {
        self.file.id().0
    }

    fn device(&self) -> Option<Device> {
        Some(self.file.0.content.stamp.device)
    }

    fn finish(&self, shared: &Shared, outcome: Option<Answer>) {
        if outcome.is_none() {
            shared.report_hang(&self.file.0.origin.path);
        }
        let Answer { chunk, names, published, sites } = outcome.unwrap_or_default();
        match &self.question {
            Question::DebugFiles => {}
            &Question::Rows(index) => {
                let chunk = chunk.unwrap_or_else(|| Chunk::uniform(Rule::Unreadable));
                (shared.reply)(Reply::Rows { file: self.file.id(), index, chunk });
            }
            // The caller waits for this one message, so there is room and a receiver.
            Question::Names(_, sender) => _ = sender.try_send(names),
            Question::Publishers(sender) => _ = sender.try_send(published),
            Question::Sites(_, sender) => _ = sender.try_send(sites),
        }
    }
}

impl Lane<ParseJob> for Reader {
    fn run(&mut self, ParseJob { file, question }: &ParseJob) -> Answer {
        let mut answer = Answer::default();
        match question {
            Question::DebugFiles => self.secure_debug_files(file),
            Question::Rows(index) => answer.chunk = rows::fetch(self, file, *index),
            Question::Names(offsets, _) => answer.names = symbols::fetch(self, file, offsets),
            Question::Publishers(_) => answer.published = publishers::fetch(self, file),
            Question::Sites(wanted, _) => answer.sites = sites::fetch(self, file, wanted),
        }
        answer
    }

    fn tidy(&mut self) -> Holding {
        self.close_idle()
    }
}

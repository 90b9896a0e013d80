//! Lets any number of readers see every batch, so that none takes samples from another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_ebpf::setup::MAX_EVENTS;
use cairn_profile::{Batch, Event, Merger};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::broadcast;
use tokio::time::sleep;

use super::allowance::Lease;
use super::deaths::Deaths;
use super::engine::Engine;
use super::history::History;
use super::refusal::Refusal;

/// How many rounds a reader may be behind.
pub const BACKLOG: usize = 64;
/// How often a capture looks whether its first round has begun.
const POLL: Duration = Duration::from_millis(5);

pub struct Feed {
    live: broadcast::Sender<Arc<Batch>>,
    history: Mutex<History>,
    pub deaths: Mutex<Deaths>,
}

impl Feed {
    pub fn new(history: History) -> Self {
        Self {
            live: broadcast::Sender::new(BACKLOG * MAX_EVENTS),
            history: Mutex::new(history),
            deaths: Mutex::default(),
        }
    }

    pub fn publish(&self, batch: Arc<Batch>) {
        self.history().push(&batch, Instant::now());
        self.deaths.lock().add(&batch);
        // This fails whenever nobody is reading.
        drop(self.live.send(batch));
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// Returns once the history holds every sample of `event` that was taken before the call.
    pub async fn catch_up(&self, engine: &dyn Engine, event: &Event) {
        let mut batches = self.live.subscribe();
        let round = engine.cut();
        while batches.recv().await.is_ok_and(|batch| batch.round < round || batch.event != *event) {
        }
    }

    /// Adds the samples of `duration`, from the start of the next round. That is at once, unless an
    /// earlier round is held up. Returns how many found no room.
    pub async fn capture(
        &self,
        engine: &dyn Engine,
        event: &Event,
        duration: Duration,
        merger: &mut Merger,
        lease: &mut Lease,
    ) -> Result<u64, Refusal> {
        let mut batches = self.live.subscribe();
        let before = engine.cut();
        let mut end = std::pin::pin!(async {
            while engine.round() <= before {
                sleep(POLL).await;
            }
            sleep(duration).await;
        });
        let (mut last, mut refused) = (None, 0);
        loop {
            tokio::select! {
                () = &mut end, if last.is_none() => last = Some(engine.cut()),
                batch = batches.recv() => {
                    let batch = batch.map_err(|_| Refusal::overloaded())?;
                    if batch.event != *event {
                        continue;
                    }
                    if batch.round > before && last.is_none_or(|last| batch.round <= last) {
                        refused += merger.add(&batch);
                        lease.cover(merger.bytes())?;
                    }
                    if last.is_some_and(|last| batch.round >= last) {
                        return Ok(refused);
                    }
                }
            }
        }
    }
}

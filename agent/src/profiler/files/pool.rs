//! A queue that one thread serves, with spare threads that step in while it is held up.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Shared;
use super::metrics::count;
use super::stamp::Device;

/// A lane is one thread, with its own workers. All lanes but the first are spares.
pub const LANES: usize = 4;
const MAX_QUEUED: usize = 1 << 15;

pub trait Job: Send + Sync + 'static {
    type Outcome;
    const THREAD_NAME: &str;
    /// A job that has run for this long no longer keeps the others waiting.
    const HELD_UP: Duration;

    /// The job's kind, as the metrics label it.
    fn kind(&self) -> &'static str;

    /// The process or file that the job is about. Jobs of one kind and target run in turn, because
    /// what holds up the first would hold up the next.
    fn target(&self) -> u32;

    /// Jobs on one device never take the last free lane, in case that device hangs.
    fn device(&self) -> Option<Device> {
        None
    }

    /// Called exactly once, with `None` if the job was given up.
    fn finish(&self, shared: &Shared, outcome: Option<Self::Outcome>);
}

/// Whether a lane has a worker that it must end some day.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    Nothing,
    Worker,
}

/// What one thread keeps between jobs.
pub trait Lane<J: Job>: Send + 'static {
    fn run(&mut self, job: &J) -> J::Outcome;

    /// Called once a tick, between jobs, until it says that nothing is left.
    fn tidy(&mut self) -> Holding;
}

struct Running<J> {
    job: Arc<J>,
    submitted: Instant,
    started: Instant,
    given_up: bool,
}

struct State<J> {
    queue: VecDeque<(J, Instant)>,
    lanes: Vec<Option<Running<J>>>,
    closed: bool,
}

struct Inner<J> {
    shared: Arc<Shared>,
    state: Mutex<State<J>>,
    /// One for each lane.
    wake: Vec<Condvar>,
}

pub struct Pool<J: Job>(Arc<Inner<J>>);

impl<J: Job> Pool<J> {
    pub fn start<L: Lane<J>>(shared: &Arc<Shared>, lane: impl Fn(usize) -> L) -> io::Result<Self> {
        let pool = Self(Arc::new(Inner {
            shared: Arc::clone(shared),
            state: Mutex::new(State {
                queue: VecDeque::new(),
                lanes: (0..LANES).map(|_| None).collect(),
                closed: false,
            }),
            wake: (0..LANES).map(|_| Condvar::new()).collect(),
        }));
        for index in 0..LANES {
            let (inner, lane) = (Arc::clone(&pool.0), lane(index));
            let thread = thread::Builder::new().name(J::THREAD_NAME.to_owned());
            thread.spawn(move || inner.serve(index, lane))?;
        }
        Ok(pool)
    }

    pub fn submit(&self, job: J) {
        let mut state = self.0.state.lock();
        if state.queue.len() >= MAX_QUEUED {
            drop(state);
            return self.0.give_up(&job);
        }
        state.queue.push_back((job, Instant::now()));
        self.0.wake_first_free(state);
    }

    /// Gives up the jobs that have taken too long, whether they wait or run.
    pub fn expire(&self) {
        let is_late = |submitted: Instant| submitted.elapsed() > self.0.shared.patience();
        let mut state = self.0.state.lock();
        let waiting = state.queue.partition_point(|(_, at)| is_late(*at));
        let mut late: Vec<_> = state.queue.drain(..waiting).map(|(job, _)| Arc::new(job)).collect();
        for running in state.lanes.iter_mut().flatten() {
            if !running.given_up && is_late(running.submitted) {
                running.given_up = true;
                late.push(Arc::clone(&running.job));
            }
        }
        drop(state);
        late.iter().for_each(|job| self.0.give_up(job));
    }
}

impl<J: Job> Drop for Pool<J> {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        for lane in &self.0.wake {
            lane.notify_one();
        }
    }
}

impl<J: Job> Inner<J> {
    fn give_up(&self, job: &J) {
        count(&self.shared.metrics.abandoned, job.kind());
        job.finish(&self.shared, None);
    }

    fn wake_first_free(&self, state: MutexGuard<State<J>>) {
        let free = state.lanes.iter().position(Option::is_none);
        let free = free.filter(|_| !state.queue.is_empty());
        drop(state);
        if let Some(free) = free {
            self.wake[free].notify_one();
        }
    }

    fn serve(&self, index: usize, mut lane: impl Lane<J>) {
        let mut next_tidy = None;
        loop {
            if next_tidy.is_some_and(|due| Instant::now() >= due) {
                next_tidy =
                    (lane.tidy() == Holding::Worker).then(|| Instant::now() + self.shared.tick());
            }
            let mut state = self.state.lock();
            if state.closed {
                return;
            }
            if state.queue.is_empty() {
                match next_tidy {
                    Some(due) => _ = self.wake[index].wait_until(&mut state, due),
                    None => self.wake[index].wait(&mut state),
                }
                if index == 0 || state.queue.is_empty() {
                    continue;
                }
            }
            if !state.is_turn_of(index) {
                // Not on the condition variable, or every job of a burst would wake this thread.
                drop(state);
                thread::sleep(J::HELD_UP / 2);
                continue;
            }
            let Some(job) = state.start_next(index) else {
                self.wake[index].wait_for(&mut state, J::HELD_UP / 4);
                continue;
            };
            self.wake_first_free(state);
            let outcome = lane.run(&job);
            next_tidy.get_or_insert_with(|| Instant::now() + self.shared.tick());
            let running = self.state.lock().lanes[index].take();
            if running.is_some_and(|running| !running.given_up) {
                job.finish(&self.shared, Some(outcome));
            }
        }
    }
}

impl<J: Job> State<J> {
    fn is_turn_of(&self, lane: usize) -> bool {
        let is_held_up = |running: &Running<J>| running.started.elapsed() >= J::HELD_UP;
        self.lanes[..lane].iter().all(|lane| lane.as_ref().is_some_and(is_held_up))
    }

    fn start_next(&mut self, lane: usize) -> Option<Arc<J>> {
        let running = || self.lanes.iter().flatten().map(|running| &running.job);
        let position = self.queue.iter().position(|(job, _)| {
            let on_device = running().filter(|other| other.device() == job.device());
            running().all(|other| (other.kind(), other.target()) != (job.kind(), job.target()))
                && (job.device().is_none() || on_device.count() + 1 < LANES)
        })?;
        let (job, submitted) = self.queue.remove(position)?;
        let job = Arc::new(job);
        self.lanes[lane] = Some(Running {
            job: Arc::clone(&job),
            submitted,
            started: Instant::now(),
            given_up: false,
        });
        Some(job)
    }
}

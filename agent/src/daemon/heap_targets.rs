//! The processes whose heaps the daemon follows: those that rules choose, and those that requests
//! have asked for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::http::StatusCode;
use cairn_profile::text::printable;
use cairn_profile::units::Pid;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::census;
use super::engine::Engine;
use super::refusal::Refusal;

const NO_TARGETS: &str = "heap has no targets; add pid=PID or service=NAME to the request, annotate \
    a pod with cairn/heap: \"true\", or have a rule set __heap__ to true";

/// What the rules make of a process that they keep.
#[derive(Clone)]
pub struct Candidate {
    pub service: Arc<str>,
    pub is_chosen: bool,
}

#[derive(Default)]
pub struct HeapTargets {
    wanted: Mutex<Wanted>,
    /// Held while the profiler is told, so that it hears the latest last.
    telling: Mutex<()>,
}

#[derive(Default)]
struct Wanted {
    candidates: HashMap<Pid, Candidate>,
    /// A process is here once for each request.
    requested: Vec<Pid>,
}

impl Wanted {
    fn all(&self) -> HashSet<Pid> {
        let chosen = self.candidates.iter().filter(|(_, it)| it.is_chosen).map(|(pid, _)| pid);
        chosen.chain(&self.requested).copied().collect()
    }
}

/// Its processes are targets until it is dropped.
pub struct Loan {
    pids: Vec<Pid>,
    targets: Arc<HeapTargets>,
    engine: Arc<dyn Engine>,
}

impl HeapTargets {
    pub fn set_candidates(
        self: &Arc<Self>,
        candidates: HashMap<Pid, Candidate>,
        engine: &Arc<dyn Engine>,
    ) {
        let mut wanted = self.wanted.lock();
        let before = wanted.all();
        wanted.candidates = candidates;
        if wanted.all() != before {
            self.tell_soon(engine);
        }
    }

    /// For a request with these parameters. `None` if it is for the targets that there are already.
    pub async fn borrow(
        self: &Arc<Self>,
        parameters: &HashMap<String, String>,
        engine: &Arc<dyn Engine>,
    ) -> Result<Option<Loan>, Refusal> {
        let pids = match (parameters.get("pid"), parameters.get("service")) {
            (Some(_), Some(_)) => {
                return Err(Refusal::bad_request("give pid or service, not both"));
            }
            (Some(pid), _) => {
                vec![Pid(pid.parse().map_err(|_| Refusal::bad_request("pid must be a number"))?)]
            }
            (_, Some(service)) => self.processes_of(service).await?,
            _ if self.wanted.lock().all().is_empty() => {
                return Err(Refusal::bad_request(NO_TARGETS));
            }
            _ => return Ok(None),
        };
        self.wanted.lock().requested.extend(&pids);
        let loan =
            Loan { pids: pids.clone(), targets: Arc::clone(self), engine: Arc::clone(engine) };
        let (targets, engine) = (Arc::clone(self), Arc::clone(engine));
        match spawn_blocking(move || targets.tell(&*engine, pids)).await? {
            Some(failures) if failures.len() < loan.pids.len() => Ok(Some(loan)),
            Some(failures) => {
                Err(Refusal(StatusCode::CONFLICT, printable(&failures.join("; ")).into()))
            }
            None => Err(Refusal::overloaded()),
        }
    }

    async fn processes_of(&self, service: &str) -> Result<Vec<Pid>, Refusal> {
        let find = || {
            let candidates = &self.wanted.lock().candidates;
            Vec::from_iter(candidates.iter().filter(|it| *it.1.service == *service).map(|it| *it.0))
        };
        if find().is_empty() {
            // It may have just started.
            sleep(census::PERIOD * 5 / 4).await;
        }
        let why = || format!("no process belongs to the service {}", printable(service));
        Some(find())
            .filter(|pids| !pids.is_empty())
            .ok_or_else(|| Refusal(StatusCode::NOT_FOUND, why()))
    }

    fn tell_soon(self: &Arc<Self>, engine: &Arc<dyn Engine>) {
        let (targets, engine) = (Arc::clone(self), Arc::clone(engine));
        // Probes must not stay in a process because the profiler was too busy to hear.
        spawn_blocking(move || {
            while targets.tell(&*engine, Vec::new()).is_none() && engine.is_sampling() {
                std::thread::sleep(census::PERIOD);
            }
        });
    }

    fn tell(&self, engine: &dyn Engine, asked: Vec<Pid>) -> Option<Vec<String>> {
        let _turn = self.telling.lock();
        let all = self.wanted.lock().all();
        engine.follow_heaps(all, asked)
    }
}

impl Loan {
    /// Its processes, unless one has lost its probes. That one would seem to have freed everything.
    pub async fn end(self) -> Result<Vec<Pid>, Refusal> {
        let (engine, pids) = (Arc::clone(&self.engine), self.pids.clone());
        match spawn_blocking(move || engine.lost_probes(pids)).await?.first() {
            Some(why) => Err(Refusal(StatusCode::CONFLICT, printable(why).into())),
            None => Ok(self.pids.clone()),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut own = HashSet::<_>::from_iter(&self.pids);
        self.targets.wanted.lock().requested.retain(|pid| !own.remove(pid));
        self.targets.tell_soon(&self.engine);
    }
}

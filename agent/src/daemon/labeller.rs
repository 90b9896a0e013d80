//! Labels each batch's samples, and tells the sampler to skip the processes that the rules drop.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use cairn_ebpf::sampling::key_slot;
use cairn_profile::units::Pid;
use cairn_profile::{Attributes, Batch, Dictionary, Id, Process};
use prometheus::Registry;

use super::census::Resident;
use super::engine::Engine;
use super::heap_targets::Candidate;
use super::inspector::Inspector;
use super::series::SeriesLabels;
use crate::config::Context;
use crate::output::discovery::{Discovery, Place};
use crate::output::label::{Policy, Verdict};

pub struct Labeller {
    discovery: Discovery,
    policy: Policy,
    pub inspector: Inspector,
    series: SeriesLabels,
    dictionary: Dictionary,
    /// What the sampler's table holds, by slot.
    ignored: HashMap<u32, Ignored>,
    /// What the rules made of each process in the last census, by its identity, and in which place.
    judged: HashMap<u64, (Place, Option<Candidate>)>,
    /// Whether the rules have kept a process, or the log has said that they keep none.
    is_policy_proven: bool,
}

struct Ignored {
    key: u64,
    /// The process that the rules dropped, and what was then known of its pod or service.
    process: Id<Process>,
    place: Place,
}

impl Labeller {
    pub fn new(
        discovery: Discovery,
        policy: Policy,
        context: &Context,
        dictionary: Dictionary,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let series = SeriesLabels::new(context, dictionary.clone(), registry)?;
        Ok(Self {
            discovery,
            inspector: Inspector::start(policy.wanted_details())?,
            policy,
            series,
            dictionary,
            ignored: HashMap::new(),
            judged: HashMap::new(),
            is_policy_proven: false,
        })
    }

    /// Waits, for a bounded time, for the details and the pods of a batch's processes.
    pub async fn prepare(&mut self, batch: &Batch) {
        self.inspector.learn(batch).await;
        let cgroups = batch.samples.iter().map(|sample| sample.process().cgroups);
        self.discovery.settle(cgroups.collect()).await;
    }

    /// Returns how many samples the rules have taken out of the batch.
    pub fn label(&mut self, batch: &mut Batch, engine: &dyn Engine) -> u64 {
        let mut labelled = HashMap::new();
        let mut dropped = 0;
        batch.samples.retain_mut(|sample| {
            let process = labelled
                .entry(sample.process().clone())
                .or_insert_with_key(|process| self.judge(process, engine));
            match process {
                Some(process) => {
                    let attributes = Attributes {
                        process: process.clone(),
                        ..Attributes::clone(&sample.attributes)
                    };
                    sample.attributes = self.dictionary.intern(attributes);
                }
                None => dropped += sample.count,
            }
            process.is_some()
        });
        self.series.bound(&mut batch.samples, Instant::now());
        if !labelled.is_empty()
            && !std::mem::replace(&mut self.is_policy_proven, true)
            && batch.samples.is_empty()
        {
            tracing::warn!(
                "relabel_configs drop every process that has been sampled so far; check their `keep` rules"
            );
        }
        dropped
    }

    /// The processes that the rules keep.
    pub fn candidates(&mut self, residents: &[Arc<Resident>]) -> HashMap<Pid, Candidate> {
        let (mut before, mut kept) = (std::mem::take(&mut self.judged), HashMap::new());
        let needs_details = !self.policy.wanted_details().is_empty();
        for Resident { process, cgroup } in residents.iter().map(Arc::as_ref) {
            let place = self.discovery.place_of(Arc::clone(cgroup));
            let candidate = match (before.remove(&process.identity), self.inspector.of(process)) {
                (Some((earlier, candidate)), _) if earlier == place => candidate,
                (_, None) if needs_details => {
                    // If there is no room, the next census asks again.
                    let _ =
                        self.inspector.new_processes().try_send((process.pid, process.identity));
                    continue;
                }
                (_, findings) => {
                    let details = findings.as_ref().map(|found| &found.details);
                    self.policy.apply(process, details, &place).ok().map(|(labels, is_chosen)| {
                        Candidate { service: labels.service_name().into(), is_chosen }
                    })
                }
            };
            kept.extend(candidate.clone().map(|candidate| (process.pid, candidate)));
            self.judged.insert(process.identity, (place, candidate));
        }
        kept
    }

    pub fn ignores_any(&self) -> bool {
        !self.ignored.is_empty()
    }

    /// Resumes sampling the processes that the rules no longer drop, because their pod has changed
    /// or become known.
    pub fn review(&mut self, engine: &dyn Engine) {
        self.ignored.retain(|_, ignored| {
            let place = self.discovery.place(ignored.process.cgroups);
            if place == ignored.place {
                return true;
            }
            let findings = self.inspector.of(&ignored.process);
            let details = findings.as_ref().map(|found| &found.details);
            let verdict = self.policy.judge(&ignored.process, details, &place);
            let stands = key_to_ignore(&ignored.process, &verdict) == Some(ignored.key);
            engine.set_ignored(ignored.key, stands);
            ignored.place = place;
            stands
        });
    }

    pub fn set_policy(&mut self, policy: Policy, engine: &dyn Engine) {
        self.inspector.want(policy.wanted_details());
        (self.policy, self.is_policy_proven) = (policy, false);
        self.judged.clear();
        for (_, ignored) in self.ignored.drain() {
            engine.set_ignored(ignored.key, false);
        }
    }

    fn judge(&mut self, process: &Id<Process>, engine: &dyn Engine) -> Option<Id<Process>> {
        let place = self.discovery.place(process.cgroups);
        let findings = self.inspector.of(process);
        let verdict =
            self.policy.judge(process, findings.as_ref().map(|found| &found.details), &place);
        if let Some(key) = key_to_ignore(process, &verdict) {
            engine.set_ignored(key, true);
            let process = process.clone();
            self.ignored.insert(key_slot(key), Ignored { key, process, place });
        }
        let Verdict::Keep(labels) = verdict else {
            return None;
        };
        Some(self.dictionary.intern(Process {
            script: findings.and_then(|found| found.script.clone()),
            labels: Some(Arc::new(labels)),
            ..Process::clone(process)
        }))
    }
}

fn key_to_ignore(process: &Process, verdict: &Verdict) -> Option<u64> {
    // An executable is unknown during exec and after a loss. The rules may keep it once it is known.
    let is_known = process.executable.is_some() || process.kernel_thread;
    match verdict {
        Verdict::Keep(_) | Verdict::DropForNow => None,
        Verdict::DropProcess => is_known.then_some(process.identity),
        Verdict::DropPlace => Some(process.cgroups.key()),
    }
}

//! What the stand-in takes in and keeps.

use std::collections::BTreeMap;

use super::rules::{self, Limiter, Refusal};
use super::{Labels, Request, Response, Setup, Stored, otlp, query};
use crate::profile::decompress;

pub struct Store {
    setup: Setup,
    limiter: Limiter,
    /// One profile for each tenant, label set, sample type and millisecond.
    profiles: BTreeMap<(String, Labels, Vec<String>, i64), Stored>,
    /// How the client has broken the contract.
    faults: Vec<String>,
    /// With the status of its refusal.
    pub unwelcome_service: Option<(String, u16)>,
}

impl Store {
    pub fn new(setup: Setup) -> Self {
        let (profiles, faults, unwelcome_service) = Default::default();
        Self { limiter: Limiter::new(setup.rate_limit), setup, profiles, faults, unwelcome_service }
    }

    /// It is an error if the client has broken the contract.
    pub fn profiles(&mut self) -> anyhow::Result<impl Iterator<Item = &mut Stored>> {
        anyhow::ensure!(self.faults.is_empty(), "bad pushes: {:#?}", self.faults);
        Ok(self.profiles.values_mut())
    }

    pub fn answer(&mut self, request: &Request) -> Response {
        let tenant = match request.header("x-scope-orgid") {
            _ if !self.setup.has_tenants => "anonymous",
            Some(tenant) => tenant,
            None => return Refusal::new(401, "no org id").response(),
        };
        let body = match request.path.strip_prefix(query::PATH) {
            Some(method) => {
                let own = self.profiles.iter().filter(|(key, _)| key.0 == tenant);
                query::answer(method, &request.body, &Vec::from_iter(own.map(|(_, it)| it)))
                    .map_err(|error| self.note(Refusal::new(400, error)))
            }
            None if request.path == otlp::PATH => self.export(request, tenant).map(|()| Vec::new()),
            None => self.push(request, tenant).map(|()| Vec::new()),
        };
        match body {
            Ok(body) => Response::Answer { status: 200, content_type: "application/proto", body },
            Err(refusal) => refusal.response(),
        }
    }

    /// Profiles succeed one by one. The first refusal sets the status, and the message names all.
    fn push(&mut self, request: &Request, tenant: &str) -> Result<(), Refusal> {
        let mut refusals = Vec::new();
        for (index, pushed) in
            rules::unpack(request).map_err(|it| self.note(it))?.into_iter().enumerate()
        {
            let id = pushed.id.clone();
            let admitted = rules::admit(pushed, &mut self.limiter);
            if let Err(refusal) = admitted.and_then(|stored| self.keep(tenant, stored)) {
                let Refusal { status, message, .. } = self.note(refusal);
                refusals.push((
                    status,
                    format!("push series with index {index} and id {id} failed: {message}"),
                ));
            }
        }
        let Some(&(status, _)) = refusals.first() else { return Ok(()) };
        Err(Refusal::new(status, Vec::from_iter(refusals.into_iter().map(|it| it.1)).join("; ")))
    }

    fn export(&mut self, request: &Request, tenant: &str) -> Result<(), Refusal> {
        let read = || {
            anyhow::ensure!(request.header("content-type") == Some("application/x-protobuf"));
            anyhow::Ok((decompress(&request.body)?.len(), otlp::decode(&request.body, false)?))
        };
        let (bytes, profiles) = read().map_err(|error| self.note(Refusal::new(400, error)))?;
        self.limiter.charge(bytes).map_err(|it| self.note(it))?;
        let charged_bytes = bytes / profiles.len().max(1);
        for (labels, profile) in profiles {
            rules::check_converted(&labels, &profile).map_err(|it| self.note(it))?;
            let digest = super::digest(format!("{profile:?}").as_bytes());
            self.keep(tenant, Stored { labels, profile, charged_bytes, copies: 1, digest })?;
        }
        Ok(())
    }

    fn note(&mut self, refusal: Refusal) -> Refusal {
        self.faults.extend(refusal.is_final.then(|| refusal.message.clone()));
        refusal
    }

    fn keep(&mut self, tenant: &str, stored: Stored) -> Result<(), Refusal> {
        if let Some((service, status)) = &self.unwelcome_service
            && *service == stored.labels["service_name"]
        {
            return Err(Refusal { is_final: false, ..Refusal::new(*status, "scripted") });
        }
        let Stored { labels, profile, .. } = &stored;
        let millisecond = profile.time_nanos / 1_000_000;
        let key = (tenant.to_owned(), labels.clone(), profile.sample_types.clone(), millisecond);
        match self.profiles.get_mut(&key) {
            Some(old) if old.digest == stored.digest => old.copies += 1,
            Some(_) => self.faults.push(format!("two different profiles share {key:?}")),
            None => _ = self.profiles.insert(key, stored),
        }
        Ok(())
    }
}

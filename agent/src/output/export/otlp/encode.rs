//! Makes OTLP requests of an interval's profile, with a resource for each set of labels.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use cairn_profile::pprof::application_key;
use cairn_profile::{Event, LabelSet, Profile, Sample};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::profiles::v1development::{
    self as otlp, ResourceProfiles, ScopeProfiles, ValueType,
};
use prost::Message;

use super::resource;
use super::tables::Tables;
use crate::output::export::payload::{Compressor, Encoded, Payload};
use crate::output::export::series::{self, MAX_STACKS, PIECE_SPACING};

/// A request ends once it has this many bytes or resources. Pyroscope gives each profile symbols of
/// its own before it applies its limits, so both are far below what OTLP allows.
const FULL_BYTES: usize = 256 << 10;
const FULL_RESOURCES: usize = 256;
/// What a sample takes at most, besides its attributes.
const SAMPLE_BYTES: usize = 24;

/// One request.
#[derive(Debug)]
pub struct Export {
    pub gzip: Box<[u8]>,
    pub uncompressed_bytes: usize,
    pub profiles: u64,
    pub samples: u64,
}

impl Payload for Export {
    fn samples(&self) -> u64 {
        self.samples
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.gzip.len()
    }

    fn charged_bytes(&self) -> usize {
        self.uncompressed_bytes
    }
}

impl Export {
    /// Pyroscope refuses a request that has no resource at all.
    pub fn empty() -> Option<Self> {
        let resources = vec![ResourceProfiles::default()];
        Draft { resources, ..Draft::new() }.finish(&mut Compressor::new())
    }
}

/// One of an event's sample types, each of which is a profile of its own.
struct Column {
    name: String,
    unit: &'static str,
    value: fn(&Sample) -> u64,
}

/// For CPU time and waits, these are what OpenTelemetry's own profiler sends.
fn columns(event: &Event) -> Vec<Column> {
    let column = |name: &str, unit, value| Column { name: name.to_owned(), unit, value };
    let weight = |name: &str| column(name, event.unit().name(), |it: &Sample| it.weight);
    if let Some(own) = cairn_profile::columns::of(event) {
        return own.iter().map(|it| column(it.name, it.unit.name(), it.value)).collect();
    }
    match event {
        Event::Cpu { .. } => vec![column("samples", "count", |it| it.count)],
        Event::OffCpu { .. } => vec![weight("off_cpu")],
        _ => vec![weight(&event.weight_name())],
    }
}

/// The indices of a stack, its attributes and its link.
type Identity = (i32, Vec<i32>, i32);

/// A request that is being filled.
struct Draft<'a> {
    tables: Tables<'a>,
    resources: Vec<ResourceProfiles>,
    resource_bytes: usize,
    samples: u64,
}

pub fn pack(profile: &Profile, sample_labels: usize) -> Encoded<Export> {
    let series = series::split(profile.samples.clone(), sample_labels + resource::ADDED_LABELS);
    let (mut encoded, mut compressor) = (Encoded::default(), Compressor::new());
    let mut finish = |draft: Draft<'_>| {
        let samples = draft.samples;
        match draft.finish(&mut compressor) {
            Some(export) => encoded.payloads.push(Arc::new(export)),
            None => encoded.unencodable += samples,
        }
    };
    let mut draft = Draft::new();
    for (labels, samples) in &series {
        let (mut rest, mut start) = (&samples[..], profile.start);
        while !rest.is_empty() {
            if draft.bytes() >= FULL_BYTES || draft.resources.len() == FULL_RESOURCES {
                finish(mem::replace(&mut draft, Draft::new()));
            }
            rest = &rest[draft.add(labels, rest, profile, start)..];
            start += PIECE_SPACING;
        }
    }
    if !draft.resources.is_empty() {
        finish(draft);
    }
    encoded
}

impl<'a> Draft<'a> {
    fn new() -> Self {
        Self { tables: Tables::new(), resources: Vec::new(), resource_bytes: 0, samples: 0 }
    }

    fn bytes(&self) -> usize {
        self.tables.bytes + self.resource_bytes
    }

    /// Adds a resource with as many of the samples as fit, and returns how many that is.
    fn add(
        &mut self,
        labels: &LabelSet,
        samples: &'a [Sample],
        profile: &Profile,
        start: SystemTime,
    ) -> usize {
        let columns = columns(&profile.event);
        let (mut totals, mut taken) = (BTreeMap::<Identity, Sample>::new(), 0);
        for sample in samples.iter().take(MAX_STACKS) {
            totals.entry(self.identify(sample)).or_insert_with(|| sample.blank()).add(sample);
            self.samples += sample.count;
            taken += 1;
            if self.bytes() + totals.len() * columns.len() * SAMPLE_BYTES >= FULL_BYTES {
                break;
            }
        }
        let profiles = columns.into_iter().map(|it| self.profile(it, &totals, profile, start));
        let scope = ScopeProfiles {
            profiles: profiles.filter(|it| !it.samples.is_empty()).collect(),
            scope: Some(InstrumentationScope {
                name: "cairn".to_owned(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let resource = ResourceProfiles {
            resource: Some(resource::of(labels)),
            scope_profiles: vec![scope],
            ..Default::default()
        };
        // What has no room for one series' next sample takes no other series either.
        self.resource_bytes +=
            if taken < samples.len() { FULL_BYTES } else { resource.encoded_len() };
        self.resources.push(resource);
        taken
    }

    fn identify(&mut self, sample: &'a Sample) -> Identity {
        let (context, tables) = (sample.context(), &mut self.tables);
        let thread = sample.attributes.thread.as_ref().map(|it| ("thread.name", &*it.name));
        let own = thread.into_iter().chain(sample.attributes.tag.map(|tag| tag.label()));
        let mut attributes = Vec::from_iter(own.map(|(key, it)| tables.attribute(key, Some(it))));
        for (key, value) in context.labels() {
            attributes.push(tables.attribute(application_key(key), Some(value)));
        }
        (tables.stack(&sample.stack), attributes, context.span.map_or(0, |it| tables.link(it)))
    }

    fn profile(
        &mut self,
        column: Column,
        totals: &BTreeMap<Identity, Sample>,
        Profile { event, duration, .. }: &Profile,
        start: SystemTime,
    ) -> otlp::Profile {
        let signed = |number: u64| number.try_into().unwrap_or(i64::MAX);
        let totals = totals.iter().map(|(identity, total)| (identity, (column.value)(total)));
        let samples = totals.filter(|&(_, value)| value != 0).map(|(identity, value)| {
            let (stack_index, attribute_indices, link_index) = identity.clone();
            let values = vec![signed(value)];
            otlp::Sample {
                stack_index,
                attribute_indices,
                link_index,
                values,
                ..Default::default()
            }
        });
        // Pyroscope names a profile after its period's type, and wants a period with that.
        let (period_name, period_unit, period) = match event {
            Event::Cpu { .. } => (event.weight_name(), event.unit().name(), event.period()),
            Event::OffCpu { .. } => (String::new(), "", 0),
            _ => (event.profile_name(), event.unit().name(), event.period().max(1)),
        };
        otlp::Profile {
            samples: samples.collect(),
            sample_type: Some(self.value_type(column.name, column.unit)),
            time_unix_nano: start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
            duration_nano: duration.as_nanos() as u64,
            period_type: Some(self.value_type(period_name, period_unit)),
            period: signed(period),
            // By this a receiver can tell a retry from a new profile.
            profile_id: fastrand::u128(1..).to_be_bytes().into(),
            ..Default::default()
        }
    }

    fn value_type(&mut self, name: String, unit: &'static str) -> ValueType {
        ValueType {
            type_strindex: self.tables.string(name),
            unit_strindex: self.tables.string(unit),
        }
    }

    fn finish(self, compressor: &mut Compressor) -> Option<Export> {
        let scopes = self.resources.iter().flat_map(|resource| &resource.scope_profiles);
        let profiles = scopes.map(|scope| scope.profiles.len() as u64).sum();
        let dictionary = Some(self.tables.finish());
        let message =
            ExportProfilesServiceRequest { resource_profiles: self.resources, dictionary };
        let bytes = message.encode_to_vec();
        let gzip = compressor.gzip(&bytes)?;
        Some(Export { gzip, uncompressed_bytes: bytes.len(), profiles, samples: self.samples })
    }
}

//! A flame graph and its table of functions, as the page reads them.

use std::borrow::Cow;
use std::cmp::Reverse;

use cairn_profile::text::printable;
use cairn_profile::tree::{self, Path, Weights};
use cairn_profile::{Event, FrameKind, Names, Sample, noise};
use foldhash::HashMap;
use serde::Serialize;

use crate::daemon::history::{process_of, service_of};

pub const MAX_FRAMES: usize = 6000;
/// This many of the hottest functions are listed even if all their frames are left out.
const HOTTEST: usize = 500;

#[derive(Serialize)]
pub struct Graph<'a> {
    labels: Vec<Label<'a>>,
    /// A caller comes before its callees.
    frames: Vec<Frame>,
    omitted_frames: usize,
}

#[derive(Serialize)]
struct Label<'a> {
    name: Cow<'a, str>,
    file: Option<Cow<'a, str>>,
    kind: Kind,
    #[serde(rename = "self")]
    own: Weights,
    total: Weights,
    /// The largest changes of those two that sampling alone would explain.
    noise: [f64; 2],
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Service,
    Process,
    User,
    Kernel,
    Unnamed,
    Marker,
}

/// `caller` and `label` are positions in their lists.
#[derive(Serialize)]
struct Frame {
    caller: Option<usize>,
    label: usize,
    weight: Weights,
}

impl<'a> Graph<'a> {
    /// The roots are the processes of one service, or else the services. `scale` takes the baseline
    /// to the range's length.
    pub fn new(
        event: &Event,
        names: &'a Names,
        samples: impl Iterator<Item = (&'a Sample, Weights)> + Clone,
        is_one_service: bool,
        scale: f64,
    ) -> Self {
        let paths = Vec::from_iter(samples.clone().map(|(sample, weights)| Path {
            root: Some(if is_one_service { process_of(sample) } else { service_of(sample) }),
            stack: &sample.stack,
            tag: sample.attributes.tag,
            weights,
        }));
        let totals =
            names.totals(paths.iter().map(|it| (it.stack, it.weights)), |sum, more| *sum += more);
        let (mut own, mut whole) = (vec![Weights::default(); totals.len()], Weights::default());
        let variance = |sample: &Sample, weights: Weights| {
            // A gauge is read, not sampled.
            let weight = if event.is_gauge() {
                0.0
            } else {
                weights.range as f64 + scale * weights.baseline as f64
            };
            noise::variance(weight, sample.count)
        };
        let variances = samples.clone().map(|(it, weights)| (&*it.stack, variance(it, weights)));
        let total_variances = names.totals(variances, |sum, more| *sum += more);
        let mut own_variances = vec![0.0; totals.len()];
        let mut of_tags = HashMap::<_, Weights>::default();
        for (sample, weights) in samples {
            whole += weights;
            *of_tags.entry(sample.attributes.tag).or_default() += weights;
            if let Some(location) = sample.self_frame(event) {
                own[names.position(location.function())] += weights;
                own_variances[names.position(location.function())] += variance(sample, weights);
            }
        }

        let (mut labels, mut positions) = (Vec::new(), HashMap::default());
        let mut position_of = |label: tree::Label<'a>, weight: Weights| {
            let plain = |kind, total| Label {
                name: label.text(names),
                file: None,
                kind,
                own: Weights::default(),
                total,
                noise: [0.0; 2],
            };
            *positions.entry(label).or_insert_with(|| {
                labels.push(match label {
                    tree::Label::Root(_) if is_one_service => plain(Kind::Process, weight),
                    tree::Label::Root(_) => plain(Kind::Service, weight),
                    tree::Label::Tag(tag) => plain(Kind::Marker, of_tags[&Some(tag)]),
                    tree::Label::Function(at) => Label {
                        noise: [own_variances[at], total_variances[at]].map(noise::margin),
                        ..Label::of(&names.all[at], own[at], totals[at])
                    },
                });
                labels.len() - 1
            })
        };
        let (nodes, omitted_frames) = tree::widest(names, &paths, MAX_FRAMES);
        let mut callers = Vec::new();
        let frames = Vec::from_iter(nodes.iter().enumerate().map(|(position, node)| {
            callers.truncate(node.depth);
            let caller = callers.last().copied();
            callers.push(position);
            Frame { caller, label: position_of(node.label, node.total), weight: node.total }
        }));
        let mut hottest =
            Vec::from_iter((0..own.len()).filter(|&at| own[at] != Weights::default()));
        hottest.sort_by_cached_key(|&at| Reverse(own[at].share_of(whole)));
        for &at in hottest.iter().take(HOTTEST) {
            position_of(tree::Label::Function(at), totals[at]);
        }
        Self { labels, frames, omitted_frames }
    }
}

impl<'a> Label<'a> {
    fn of(name: &'a cairn_profile::Name, own: Weights, total: Weights) -> Self {
        let kind = match name.function.kind {
            FrameKind::Marker => Kind::Marker,
            _ if !name.function.named => Kind::Unnamed,
            FrameKind::Kernel => Kind::Kernel,
            FrameKind::Native | FrameKind::Interpreted | FrameKind::Generated => Kind::User,
        };
        let file = name.function.binary.as_deref().map(printable);
        Self { name: name.text.as_str().into(), file, kind, own, total, noise: [0.0; 2] }
    }
}

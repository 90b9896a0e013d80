//! A flame graph and its table of functions, as the page reads them.

use std::cmp::Reverse;
use std::collections::HashMap;

use cairn_profile::FrameKind;
use serde::Serialize;

use super::sides::Sides;
use super::tree::Tree;
use crate::daemon::history::{FunctionId, Snapshot, Total};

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
    name: &'a str,
    file: Option<&'a str>,
    kind: Kind,
    #[serde(flatten)]
    cost: Cost,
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

#[derive(Clone, Copy, Default, Serialize)]
struct Cost {
    #[serde(rename = "self")]
    own: Sides,
    /// A stack counts once, however often the function is in it.
    total: Sides,
}

/// `caller` and `label` are places in their lists.
#[derive(Serialize)]
struct Frame {
    caller: Option<usize>,
    label: usize,
    weight: Sides,
}

impl<'a> Graph<'a> {
    /// The roots are the processes of one service, or else the services.
    pub fn new(
        snapshot: &'a Snapshot,
        totals: impl Iterator<Item = (&'a Total<'a>, Sides)> + Clone,
        is_one_service: bool,
    ) -> Self {
        let root_kind = if is_one_service { Kind::Process } else { Kind::Service };
        let root_of = |total: &Total<'a>| match is_one_service {
            true => &*total.origin.process,
            false => &*total.origin.service,
        };
        let tree = Tree::new(snapshot, totals.clone(), root_of, MAX_FRAMES);
        let (costs, hottest) = costs(snapshot, totals);

        let mut graph =
            Self { labels: Vec::new(), frames: Vec::new(), omitted_frames: tree.omitted };
        let mut labelled = HashMap::new();
        let mut label_of = |graph: &mut Self, function: FunctionId| {
            *labelled.entry(function).or_insert_with(|| {
                graph.labels.extend(Label::of(snapshot, function, costs[function.place()]));
                graph.labels.len().saturating_sub(1)
            })
        };
        let mut places = HashMap::new();
        for frame in tree.frames {
            places.insert((frame.root, frame.call), graph.frames.len());
            let (caller, label) = match frame.call.and_then(|call| snapshot.calls.get(call)) {
                Some(call) => (
                    places.get(&(frame.root, call.caller)).copied(),
                    label_of(&mut graph, call.function),
                ),
                None => {
                    let cost = Cost { total: frame.weight, ..Cost::default() };
                    graph.labels.push(Label {
                        name: frame.root,
                        file: None,
                        kind: root_kind,
                        cost,
                    });
                    (None, graph.labels.len() - 1)
                }
            };
            graph.frames.push(Frame { caller, label, weight: frame.weight });
        }
        for function in hottest {
            label_of(&mut graph, function);
        }
        graph
    }
}

impl<'a> Label<'a> {
    fn of(snapshot: &'a Snapshot, function: FunctionId, cost: Cost) -> Option<Self> {
        let function = snapshot.functions.get(function)?;
        let kind = match function.kind {
            FrameKind::Marker => Kind::Marker,
            _ if !function.named => Kind::Unnamed,
            FrameKind::Kernel => Kind::Kernel,
            FrameKind::Native | FrameKind::Interpreted | FrameKind::Generated => Kind::User,
        };
        Some(Self { name: &function.name, file: function.file.as_deref(), kind, cost })
    }
}

/// Each function's cost, by its place, and the functions whose own cost is highest.
fn costs<'a>(
    snapshot: &Snapshot,
    totals: impl Iterator<Item = (&'a Total<'a>, Sides)>,
) -> (Vec<Cost>, Vec<FunctionId>) {
    let mut costs = vec![Cost::default(); snapshot.functions.places()];
    let mut last_stack = vec![0; costs.len()];
    let (mut self_frames, mut whole) = (Vec::new(), Sides::default());
    for ((total, weight), number) in totals.zip(1_usize..) {
        whole += weight;
        let own = &mut costs[total.self_frame.place()].own;
        if own.is_zero() {
            self_frames.push(total.self_frame);
        }
        *own += weight;
        for (_, function) in snapshot.calls(total.stack) {
            if std::mem::replace(&mut last_stack[function.place()], number) != number {
                costs[function.place()].total += weight;
            }
        }
    }
    self_frames.sort_by_cached_key(|function| Reverse(costs[function.place()].own.share_of(whole)));
    self_frames.truncate(HOTTEST);
    (costs, self_frames)
}

//! A sample's attributes and context as pprof's labels, and back.

use std::borrow::Cow;

use cairn_ebpf::sampling::Tag;

use crate::context::{Context, Span};
use crate::dictionary::Dictionary;
use crate::sample::{Attributes, Process, Sample, Thread};
use crate::units::{Pid, Tid};

/// An application's label with one of these keys is written with `app_` before it.
const OWN_KEYS: [&str; 11] = [
    "process",
    "pid",
    "service_name",
    "thread",
    "tid",
    "thread_state",
    "mapping",
    "signal",
    "timestamp",
    "trace_id",
    "span_id",
];

/// A key with its text, or else with its number.
pub type Label<'a> = (Cow<'a, str>, Cow<'a, str>, u64);

pub fn of(sample: &Sample, has_process: bool, has_trace: bool) -> Vec<Label<'_>> {
    let (process, context) = (Some(sample.process()).filter(|_| has_process), sample.context());
    let (thread, tag) = (sample.attributes.thread.as_ref(), sample.attributes.tag.map(Tag::label));
    let texts = [
        ("process", process.map(|it| Cow::from(&it.name))),
        ("service_name", process.and_then(|it| it.service.as_deref()).map(Cow::from)),
        (tag.unwrap_or_default().0, tag.map(|(_, value)| value.into())),
        ("thread", thread.map(|it| Cow::from(&*it.name))),
        ("trace_id", context.span.filter(|_| has_trace).and_then(Span::trace_hex).map(Cow::from)),
        ("span_id", context.span.map(|span| span.span_hex().into())),
    ];
    let numbers = [
        ("pid", process.map(|it| it.pid.0.into())),
        ("tid", thread.map(|it| it.tid.0.into()).filter(|&tid| tid != 0)),
        ("timestamp", context.time),
    ];
    let texts = texts.into_iter().filter_map(|(key, text)| Some((key.into(), text?, 0)));
    let numbers = numbers.into_iter().filter_map(|(key, it)| Some((key.into(), "".into(), it?)));
    let others =
        context.labels().iter().map(|(key, value)| (application_key(key), value.into(), 0));
    texts.chain(numbers).chain(others).collect()
}

/// The key of an application's label, kept apart from Cairn's own.
pub fn application_key(key: &str) -> Cow<'_, str> {
    if OWN_KEYS.contains(&key) { format!("app_{key}").into() } else { key.into() }
}

pub fn interpret<'a>(
    labels: impl Iterator<Item = Label<'a>>,
    dictionary: &Dictionary,
) -> (Attributes, Context) {
    let (mut process, mut tag, mut time) = (Process::named(Pid(0), ""), None, None);
    let (mut thread, mut tid, mut others) = (None, Tid(0), Vec::new());
    for (key, text, number) in labels {
        let as_tag = Tag::ALL.into_iter().find(|tag| tag.label() == (&*key, &*text));
        match &*key {
            _ if as_tag.is_some() => tag = as_tag,
            "process" => process.name = text.into(),
            "service_name" => process.service = Some(text.into()),
            "thread" => thread = Some(text),
            "pid" if text.is_empty() => process.pid = Pid(number as u32),
            "tid" if text.is_empty() => tid = Tid(number as u32),
            "timestamp" if text.is_empty() => time = Some(number),
            _ if text.is_empty() => others.push((key.into(), number.to_string())),
            _ => others.push((key.into(), text.into())),
        }
    }
    let thread = thread.or((tid.0 != 0).then_some("".into()));
    let thread = thread.map(|name| Thread { tid, name: dictionary.text(&name) });
    let span = Span::take_from(&mut others);
    let attributes = Attributes { thread, tag, ..Attributes::of(dictionary.intern(process)) };
    (attributes, Context { time, span, labels: dictionary.labels(others) })
}

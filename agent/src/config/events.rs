//! The events to sample, as flags and the file name them.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use cairn_ebpf::setup::MAX_EVENTS;
use cairn_profile::{Counter, Event, Probe, Rate};
use cairn_worker::protocol::MAX_TEXT_BYTES;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::Frequency;
use super::values::{Count, GIB, Size};

/// Up to this many waits a second, every wait is sampled.
const OFF_CPU_FREQUENCY: u32 = 1000;

/// The bytes for each sample of the heap.
const HEAP_PERIOD: u32 = 64 << 10;

pub type Period = Count<1, { u32::MAX }>;

/// An event's name, and its sampling rate if that is not the default.
#[derive(Clone, Debug, PartialEq)]
pub struct EventChoice {
    kind: Kind,
    rate: Option<Rate>,
    filter: Option<String>,
}

/// Events with commas between them. A function's name may have commas too.
#[derive(Clone, Debug)]
pub struct EventList(pub Vec<EventChoice>);

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Cpu,
    OffCpu,
    Wall,
    Mmap,
    Heap,
    Crash,
    Oom,
    Counter(Counter),
    Tracepoint(String),
    Probe(Probe),
}

impl EventChoice {
    pub const CPU: Self = Self { kind: Kind::Cpu, rate: None, filter: None };

    /// `frequency` is the default for an event that is sampled on each CPU and was given no rate.
    pub fn resolve(&self, frequency: u32) -> Event {
        let own_or = |default| match self.rate {
            Some(Rate::Frequency(own)) => own,
            _ => default,
        };
        let rate = self.rate.unwrap_or(Rate::Frequency(frequency));
        match &self.kind {
            Kind::Cpu => Event::Cpu { frequency: own_or(frequency) },
            Kind::OffCpu => Event::OffCpu { frequency: own_or(OFF_CPU_FREQUENCY) },
            Kind::Wall => Event::Wall { frequency: own_or(frequency) },
            Kind::Mmap => Event::Mmap,
            &Kind::Counter(counter) => Event::Counter { counter, rate },
            Kind::Heap => Event::Heap {
                period: if let Rate::Period(bytes) = rate { bytes } else { HEAP_PERIOD },
            },
            Kind::Crash => Event::Crash,
            Kind::Oom => Event::Oom,
            Kind::Tracepoint(name) => {
                let filter = self.filter.as_deref().map(Into::into);
                Event::Tracepoint { name: name.as_str().into(), rate, filter }
            }
            Kind::Probe(probe) => Event::Probe { probe: probe.clone().into(), rate },
        }
    }

    /// Fails if the event does not take this kind of rate, or already has a rate.
    pub fn at_rate(self, rate: Rate) -> Result<Self, String> {
        let name = self.resolve(1).name();
        match (&self.kind, rate) {
            _ if self.rate.is_some() => Err(format!("give {name} one frequency or one period")),
            (Kind::Mmap, _) => Err("mmap takes no frequency or period: it sees every call".into()),
            (Kind::Crash | Kind::Oom, _) => {
                Err(format!("{name} takes no frequency or period: it sees every kill"))
            }
            (Kind::Heap, Rate::Frequency(_)) => {
                Err("heap takes a period in bytes, not a frequency".into())
            }
            (Kind::Cpu | Kind::OffCpu | Kind::Wall, Rate::Period(_)) => {
                Err(format!("{name} takes a frequency, not a period"))
            }
            _ => Ok(Self { rate: Some(rate), ..self }),
        }
    }

    /// Fails unless the event is a tracepoint.
    pub fn filtered(self, filter: &str) -> Result<Self, String> {
        match self.kind {
            Kind::Tracepoint(_) => Ok(Self { filter: Some(filter.to_owned()), ..self }),
            _ => Err("only a tracepoint takes a filter".to_owned()),
        }
    }

    /// That of `heap` is a size.
    fn with_period(self, text: &str) -> Result<Self, String> {
        let period = match self.kind {
            Kind::Heap => text.parse::<Size<1, GIB>>()?.0 as u32,
            _ => text.parse::<Period>()?.0,
        };
        self.at_rate(Rate::Period(period))
    }
}

impl FromStr for EventList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut parentheses, mut brackets) = (0_u32, 0_u32);
        let is_separator = |character| {
            match character {
                '(' => (parentheses, brackets) = (parentheses + 1, 0),
                ')' => (parentheses, brackets) = (parentheses.saturating_sub(1), 0),
                '<' => brackets += 1,
                '>' => brackets = brackets.saturating_sub(1),
                _ => {}
            }
            character == ',' && parentheses + brackets == 0
        };
        text.split(is_separator).map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

/// `NAME`, or as in perf `NAME/period=N/` or `NAME/freq=N/`.
impl FromStr for EventChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // A probe has slashes in its path, and in Go in its symbol too.
        let end = match text.starts_with("uprobe:") || text.starts_with("usdt:") {
            true => {
                ["/period=", "/freq=", "/frequency="].iter().filter_map(|it| text.find(it)).min()
            }
            false => text.find('/'),
        };
        let (name, terms) = text.split_at(end.unwrap_or(text.len()));
        let choice = Self { kind: name.parse()?, ..Self::CPU };
        terms.split('/').filter(|term| !term.is_empty()).try_fold(choice, |choice, term| match term
            .split_once('=')
        {
            Some(("period" | "interval", number)) => choice.with_period(number),
            Some(("freq" | "frequency", hz)) => {
                choice.at_rate(Rate::Frequency(hz.parse::<Frequency>()?.0))
            }
            _ => Err(format!("expected period=N or freq=N after the name, not {term:?}")),
        })
    }
}

/// `None` if `name` does not begin as a probe's does.
fn probe(name: &str) -> Option<Result<Probe, String>> {
    let (kind, rest) = name.split_once(':')?;
    let parts = |count| {
        let mut parts = Vec::from_iter(rest.splitn(count, ':').map(str::to_owned));
        if count > 1 && parts[0].contains('/') {
            parts[0] = std::path::absolute(&parts[0]).ok()?.into_os_string().into_string().ok()?;
        }
        parts.iter().all(|part| (1..=MAX_TEXT_BYTES).contains(&part.len())).then_some(parts)
    };
    let (probe, form) = match kind {
        "uprobe" => {
            let parts = parts(2).and_then(|parts| parts.try_into().ok());
            (parts.map(|[path, symbol]: [_; 2]| Probe::Function { path, symbol }), "PATH:SYMBOL")
        }
        "usdt" => {
            let parts = parts(3).and_then(|parts| parts.try_into().ok());
            let probe =
                parts.map(|[path, provider, name]: [_; 3]| Probe::Usdt { path, provider, name });
            (probe, "PATH:PROVIDER:NAME")
        }
        "kprobe" => (parts(1).map(|_| Probe::Kernel { symbol: rest.to_owned() }), "SYMBOL"),
        "uretprobe" | "kretprobe" => {
            return Some(Err(format!(
                "Cairn has no return probes; use {}",
                kind.replace("ret", "")
            )));
        }
        _ => return None,
    };
    Some(probe.ok_or_else(|| format!("expected {kind}:{form}, not {name:?}")))
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(probe) = probe(name) {
            return probe.map(Self::Probe);
        }
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let is_tracepoint = name.split_once(':').is_some_and(|(a, b)| is_word(a) && is_word(b));
        match name.to_ascii_lowercase().replace('_', "-").as_str() {
            other
                if other
                    .split_once(':')
                    .is_some_and(|(name, _)| Counter::named(name).is_some()) =>
            {
                Err(format!(
                    "a counter takes no modifier, as in {name:?}; leave out the colon and what follows"
                ))
            }
            _ if is_tracepoint => Ok(Self::Tracepoint(name.to_owned())),
            "cpu" | "cpu-clock" => Ok(Self::Cpu),
            "off-cpu" | "offcpu" => Ok(Self::OffCpu),
            "wall" | "wall-clock" => Ok(Self::Wall),
            "mmap" => Ok(Self::Mmap),
            "heap" => Ok(Self::Heap),
            "crash" => Ok(Self::Crash),
            "oom" => Ok(Self::Oom),
            other => Counter::named(other).map(Self::Counter).ok_or_else(|| {
                let counters = Counter::NAMED.map(|(counter, _)| counter.to_string()).join(", ");
                format!(
                    "there is no event {name:?}; choose cpu, off-cpu, wall, mmap, heap, crash, oom, \
                     {counters}, a raw code such as r01c2, a tracepoint such as sched:sched_switch, \
                     uprobe:PATH:SYMBOL, usdt:PATH:PROVIDER:NAME or kprobe:SYMBOL"
                )
            }),
        }
    }
}

/// A name, or a section with `name`, a `frequency` or `period`, and a `filter`.
impl<'de> Deserialize<'de> for EventChoice {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Section {
            name: String,
            frequency: Option<Frequency>,
            #[serde(alias = "interval")]
            period: Option<String>,
            filter: Option<String>,
        }
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = EventChoice;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an event's name, or keys and values")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<EventChoice, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<EventChoice, A::Error> {
                let Section { name, frequency, period, filter } =
                    Section::deserialize(de::value::MapAccessDeserializer::new(map))?;
                let choice = || {
                    let mut rate = frequency.map(|hz| Rate::Frequency(hz.0)).into_iter();
                    let choice = rate.try_fold(name.parse()?, EventChoice::at_rate)?;
                    let choice = period.iter().try_fold(choice, |it, text| it.with_period(text))?;
                    filter.iter().try_fold(choice, |it, text| it.filtered(text))
                };
                choice().map_err(de::Error::custom)
            }
        }

        from.deserialize_any(Either)
    }
}

pub fn check_events(events: &[EventChoice]) -> Result<(), String> {
    if !(1..=MAX_EVENTS).contains(&events.len()) {
        return Err(format!("expected from 1 to {MAX_EVENTS} events, not {}", events.len()));
    }
    if [Kind::Wall, Kind::OffCpu].iter().all(|kind| events.iter().any(|it| it.kind == *kind)) {
        return Err("wall has the waits of off-cpu; give one of the two".to_owned());
    }
    let mut taken = HashSet::new();
    let mut events = events.iter().map(|choice| choice.resolve(1));
    match events.find(|event| !taken.insert(event.profile_name())) {
        Some(event) => Err(format!("{} is given twice", event.name())),
        None => Ok(()),
    }
}

pub fn list<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<EventChoice>, D::Error> {
    let events = Vec::deserialize(from)?;
    check_events(&events).map_err(de::Error::custom)?;
    Ok(events)
}

//! The events to sample, as flags and the file name them.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use cairn_ebpf::setup::MAX_EVENTS;
use cairn_profile::{Counter, Event, Rate};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::Frequency;
use super::values::Count;

/// Up to this many waits a second, every wait is sampled.
const OFF_CPU_FREQUENCY: u32 = 1000;

pub type Period = Count<1, { u32::MAX }>;

/// An event's name, and its sampling rate if that is not the default.
#[derive(Clone, Debug, PartialEq)]
pub struct EventChoice {
    kind: Kind,
    rate: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Cpu,
    OffCpu,
    Wall,
    Mmap,
    Counter(Counter),
    Tracepoint(String),
}

impl EventChoice {
    pub const CPU: Self = Self { kind: Kind::Cpu, rate: None };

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
            Kind::Tracepoint(name) => Event::Tracepoint { name: name.as_str().into(), rate },
        }
    }

    /// Fails if the event does not take this kind of rate, or already has a rate.
    pub fn at_rate(self, rate: Rate) -> Result<Self, String> {
        let name = self.resolve(1).name();
        match (&self.kind, rate) {
            _ if self.rate.is_some() => Err(format!("give {name} one frequency or one period")),
            (Kind::Mmap, _) => Err("mmap takes no frequency or period: it sees every call".into()),
            (Kind::Cpu | Kind::OffCpu | Kind::Wall, Rate::Period(_)) => {
                Err(format!("{name} takes a frequency, not a period"))
            }
            _ => Ok(Self { rate: Some(rate), ..self }),
        }
    }
}

/// `NAME`, or as in perf `NAME/period=N/` or `NAME/freq=N/`.
impl FromStr for EventChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.trim().split('/');
        let choice = Self { kind: parts.next().unwrap_or_default().parse()?, rate: None };
        parts.filter(|term| !term.is_empty()).try_fold(choice, |choice, term| {
            choice.at_rate(match term.split_once('=') {
                Some(("period", number)) => Rate::Period(number.parse::<Period>()?.0),
                Some(("freq" | "frequency", hz)) => Rate::Frequency(hz.parse::<Frequency>()?.0),
                _ => {
                    return Err(format!(
                        "expected period=N or freq=N after the name, not {term:?}"
                    ));
                }
            })
        })
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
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
            other => Counter::named(other).map(Self::Counter).ok_or_else(|| {
                let counters = Counter::NAMED.map(|(counter, _)| counter.to_string()).join(", ");
                format!(
                    "there is no event {name:?}; choose cpu, off-cpu, wall, mmap, {counters}, a raw \
                     code such as r01c2, or a tracepoint such as sched:sched_switch"
                )
            }),
        }
    }
}

/// A name, or a section with `name` and a `frequency` or `period`.
impl<'de> Deserialize<'de> for EventChoice {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Section {
            name: String,
            frequency: Option<Frequency>,
            period: Option<Period>,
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
                let Section { name, frequency, period } =
                    Section::deserialize(de::value::MapAccessDeserializer::new(map))?;
                let rates = frequency.map(|hz| Rate::Frequency(hz.0)).into_iter();
                let mut rates = rates.chain(period.map(|period| Rate::Period(period.0)));
                let choice =
                    name.parse().and_then(|name| rates.try_fold(name, EventChoice::at_rate));
                choice.map_err(de::Error::custom)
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

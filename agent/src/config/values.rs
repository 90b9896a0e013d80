//! Values as people write them, in flags and in the file. Each type knows its own range.

use std::fmt;
use std::marker::PhantomData;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use clap::ValueEnum;
use serde::de::{self, Deserialize, Deserializer, Visitor};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const TIB: u64 = 1 << 40;

pub const SECOND_MS: u64 = 1000;
pub const HOUR_MS: u64 = 3600 * SECOND_MS;

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count<const MIN: u32, const MAX: u32>(pub u32);

/// From `MIN` to `MAX` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size<const MIN: u64, const MAX: u64>(pub u64);

/// From `MIN` to `MAX` milliseconds. A bare number means seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span<const MIN: u64, const MAX: u64>(pub Duration);

/// An address to listen on: `IP:PORT`, `localhost:PORT`, or `:PORT` for every interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen(pub SocketAddr);

/// A share from 0 to 1, written as from `0%` to `100%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Without its sign, 0.5 could be meant for half.
        let number = text.trim().strip_suffix('%').and_then(|it| it.trim().parse().ok());
        let in_range = number.filter(|number| (0.0..=100.0).contains(number));
        let share = in_range.map(|number: f64| Self(number / 100.0));
        share
            .ok_or_else(|| format!("expected a share from 0% to 100%, with its sign, not {text:?}"))
    }
}

impl<const MIN: u32, const MAX: u32> FromStr for Count<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().replace('_', "").parse().ok();
        number
            .filter(|number| (MIN..=MAX).contains(number))
            .map(Self)
            .ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}, not {text:?}"))
    }
}

impl<const MIN: u64, const MAX: u64> FromStr for Size<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.trim().parse().ok().map(|ByteSize(bytes)| bytes);
        let in_range = bytes.filter(|bytes| (MIN..=MAX).contains(bytes));
        in_range.map(Self).ok_or_else(|| {
            let (min, max) = (ByteSize(MIN), ByteSize(MAX));
            format!("expected a size from {min} to {max}, not {text:?}")
        })
    }
}

impl<const MIN: u64, const MAX: u64> FromStr for Span<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (min, max) = (Duration::from_millis(MIN), Duration::from_millis(MAX));
        let span = match text.trim().parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text.trim()).ok(),
        };
        let in_range = span.filter(|span| (min..=max).contains(span));
        in_range.map(Self).ok_or_else(|| {
            let [min, max] = [min, max].map(humantime::format_duration);
            format!("expected a duration from {min} to {max}, not {text:?}")
        })
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let on = |ip: Ipv4Addr, port: &str| Some((ip, port.parse().ok()?).into());
        let address = match text.trim().split_once(':') {
            Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
            Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST, port),
            _ => text.trim().parse().ok(),
        };
        address.map(Self).ok_or_else(|| {
            format!("expected an IP address and a port, such as 127.0.0.1:7420, not {text:?}")
        })
    }
}

/// One of a few words, in any case.
pub fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let words = Vec::from_iter(values.map(|value| value.get_name().to_owned()));
        format!("expected one of {}, not {text:?}", words.join(", "))
    })
}

/// Parses a scalar inside the visitor, where the YAML reader still knows its line.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(from: D) -> Result<T, D::Error> {
    struct Scalar<T>(PhantomData<T>);

    impl<T: FromStr<Err = String>> Visitor<'_> for Scalar<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a single value")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    from.deserialize_str(Scalar(PhantomData))
}

/// Implements `Deserialize` through `FromStr`.
macro_rules! deserialize_parsed {
    ($type:ident $(<$(const $bound:ident: $kind:ty),+>)?) => {
        impl<'de $($(, const $bound: $kind)+)?> serde::Deserialize<'de> for $type $(<$($bound),+>)? {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::config::values::parsed(from)
            }
        }
    };
}
pub(super) use deserialize_parsed;

deserialize_parsed!(Count<const MIN: u32, const MAX: u32>);
deserialize_parsed!(Size<const MIN: u64, const MAX: u64>);
deserialize_parsed!(Span<const MIN: u64, const MAX: u64>);
deserialize_parsed!(Listen);
deserialize_parsed!(Percent);

/// A section whose keys must agree with one another.
pub trait Consistent {
    fn check(&self) -> Result<(), String>;
}

/// A list of sections, each checked where the YAML reader still knows its line.
pub fn consistent<'de, D, T>(from: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Consistent,
{
    struct Checked<T>(T);
    struct Section<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de> + Consistent> Deserialize<'de> for Checked<T> {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_map(Section(PhantomData)).map(Self)
        }
    }

    impl<'de, T: Deserialize<'de> + Consistent> Visitor<'de> for Section<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("keys and values")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            let section = T::deserialize(de::value::MapAccessDeserializer::new(map))?;
            section.check().map_err(de::Error::custom)?;
            Ok(section)
        }
    }

    let sections = Vec::<Checked<T>>::deserialize(from)?.into_iter();
    Ok(sections.map(|Checked(section)| section).collect())
}

//! The small values of requests and answers, in the forms that `aqctl --json` prints.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use aq_core::{MessageId, Retention};
use chrono::{DateTime, SecondsFormat, Utc};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::error::{Answer, Problem};

macro_rules! schema {
    ($type:ident: $schema:tt) => {
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// Gives one of the library's enums a schema.
macro_rules! named {
    ($($type:ident($inner:ty): $names:tt;)*) => {$(
        #[derive(Clone, Copy, Serialize, Deserialize)]
        #[serde(transparent)]
        pub(super) struct $type(pub(super) $inner);

        schema!($type: {"type": "string", "enum": $names});
    )*};
}

named! {
    Kind(aq_core::BodyKind): ["json", "xml", "text", "bytes", "map", "stream", "object", "empty"];
    State(aq_core::State): ["ready", "waiting", "in_flight", "processed", "dead"];
    Reason(aq_core::DeadReason): ["max_retries_exceeded", "expired", "rejected"];
    Mode(aq_core::DeliveryModes): ["both", "persistent", "buffered"];
    Order(aq_core::SortOrder): ["priority", "arrival", "commit_time", "priority_commit_time"];
    Direction(aq_core::Direction): ["both", "enqueue", "dequeue"];
    Privilege(aq_core::Privilege): ["enqueue", "dequeue", "manage", "execute"];
    Event(aq_core::notify::Event): ["ready", "push", "failure", "dead_letter"];
}

#[derive(Clone, Copy)]
pub(super) struct Seconds(pub(super) Duration);

schema!(Seconds: {"type": "number", "minimum": 0});

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_secs_f64().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seconds = f64::deserialize(deserializer)?;
        let bad = |_| D::Error::custom(format!("{seconds:e} is not a duration in seconds"));
        Duration::try_from_secs_f64(seconds).map(Self).map_err(bad)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Time(pub(super) SystemTime);

schema!(Time: {"type": "string", "format": "date-time"});

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = DateTime::<Utc>::from(self.0);
        time.to_rfc3339_opts(SecondsFormat::Micros, true).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?);
        let bad = |_| D::Error::custom("a time must be such as 2030-01-31T08:00:00Z");
        time.map(|time| Self(time.into())).map_err(bad)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Id(pub(super) MessageId);

schema!(Id: {"type": "string", "format": "uuid"});

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a number of seconds, or \"forever\"")]
#[schemars(inline)]
pub(super) enum RetentionForm {
    For(Seconds),
    Forever(Forever),
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(super) enum Forever {
    Forever,
}

impl From<Retention> for RetentionForm {
    fn from(retention: Retention) -> Self {
        match retention {
            Retention::For(span) => Self::For(Seconds(span)),
            _ => Self::Forever(Forever::Forever),
        }
    }
}

impl From<RetentionForm> for Retention {
    fn from(kept: RetentionForm) -> Self {
        match kept {
            RetentionForm::For(span) => Self::For(span.0),
            RetentionForm::Forever(_) => Self::Forever,
        }
    }
}

/// For a field where `null` says something, so that only a missing one is `None`.
pub(super) fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

pub(super) fn within<T: PartialOrd + std::fmt::Debug>(
    name: &str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Answer<T> {
    let (least, most) = (range.start(), range.end());
    let outside = || Problem::invalid(format!("{name} must be from {least:?} to {most:?}"));
    range.contains(&value).then_some(value).ok_or_else(outside)
}

/// Calls each builder method whose option was given.
macro_rules! with_options {
    ($builder:expr, { $($method:ident: $option:expr),* $(,)? }) => {{
        let builder = $builder;
        $(let builder = match $option {
            Some(value) => builder.$method(value),
            None => builder,
        };)*
        builder
    }};
}

/// Calls each builder method whose flag is set.
macro_rules! with_flags {
    ($builder:expr, { $($method:ident: $flag:expr),* $(,)? }) => {{
        let builder = $builder;
        $(let builder = if $flag { builder.$method() } else { builder };)*
        builder
    }};
}

pub(super) use {with_flags, with_options};

//! The keys of the file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use aq::notify::Event;
use aq::{BodyKind, DeliveryModes, Forward, QueueSpec, SortOrder};
use aq_forms::settings::{CountLimit, RateLimit};
use serde::Deserialize;
use toml::Spanned;

use super::assignments::Assignments;
use crate::scalars::Typed;

pub(super) type Named<T> = BTreeMap<Spanned<String>, T>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct File {
    pub(super) tables: Named<Table>,
    pub(super) queues: Named<Queue>,
    pub(super) transforms: Named<Transform>,
    pub(super) links: Named<Link>,
    pub(super) schedules: Vec<Spanned<Schedule>>,
    pub(super) notifications: Named<Notification>,
    pub(super) sources: Named<Source>,
    pub(super) recurring: Named<super::recurring::Keys>,
}

/// Declares a struct with the keys that a queue takes from its table, between two sets of its own.
/// serde cannot refuse unknown keys beside flattened ones.
macro_rules! with_table_keys {
    (struct $name:ident { $($before:tt)* } { $($after:tt)* }) => {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub(super) struct $name {
            $($before)*
            pub(super) multi_consumer: Option<bool>,
            pub(super) payload: Option<Typed<Option<BodyKind>>>,
            pub(super) schema: Option<PathBuf>,
            pub(super) sort_order: Option<SortOrder>,
            pub(super) group_by_transaction: Option<bool>,
            pub(super) node: Option<String>,
            $($after)*
        }
    };
}

with_table_keys! {
    struct Table {} {
        pub(super) comment: Option<String>,
    }
}

macro_rules! queue {
    ({} $($key:ident: $type:ty, $_name:tt, $_default:tt, $_title:tt, $_help:tt;)*) => {
        with_table_keys! {
            struct Queue {
                pub(super) table: Option<String>,
                pub(super) exception: bool,
            } {
                $($key: Option<Typed<$type>>,)*
                pub(super) subscribers: Named<Subscriber>,
            }
        }

        impl Queue {
            pub(super) fn give_settings(&mut self, spec: QueueSpec) -> QueueSpec {
                aq_forms::with_options!(spec, { $($key: self.$key.take().map(|value| value.0)),* })
            }
        }
    };
}

aq_forms::queue_settings!(queue! {});

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Subscriber {
    pub(super) rule: Option<Spanned<String>>,
    pub(super) selector: Option<Spanned<String>>,
    pub(super) transform: Option<String>,
    pub(super) delivery_mode: DeliveryModes,
    pub(super) forward_to: Option<Typed<Forward>>,
    pub(super) rate_limit: Option<Typed<RateLimit>>,
    pub(super) max_in_flight: Option<Typed<CountLimit>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Transform {
    pub(super) file: Option<PathBuf>,
    pub(super) set: Assignments,
    pub(super) remove: Vec<String>,
    pub(super) reshape: bool,
    pub(super) xslt: Option<PathBuf>,
    pub(super) documents: Vec<String>,
    pub(super) params: Assignments,
    pub(super) params_from: Assignments,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a url")]
pub(super) struct Link {
    pub(super) url: String,
    pub(super) password_env: Option<String>,
    pub(super) password_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Schedule {
    pub(super) queue: Option<String>,
    pub(super) link: Option<String>,
    pub(super) start: Option<Typed<SystemTime>>,
    pub(super) window: Option<Typed<Duration>>,
    pub(super) every: Option<Typed<Duration>>,
    pub(super) latency: Option<Typed<Duration>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a queue")]
pub(super) struct Notification {
    pub(super) queue: String,
    pub(super) consumer: Option<String>,
    pub(super) on: Option<Event>,
    pub(super) webhook: Option<String>,
    pub(super) key_env: Option<String>,
    pub(super) key_file: Option<PathBuf>,
    pub(super) email: Option<String>,
    pub(super) function: Option<String>,
    pub(super) context: Option<String>,
    pub(super) time_limit: Option<Typed<Duration>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with from and to")]
pub(super) struct Source {
    pub(super) from: String,
    pub(super) to: String,
    pub(super) selector: Option<String>,
    pub(super) rule: Option<String>,
    pub(super) transform: Option<String>,
    pub(super) rejects: Option<String>,
}

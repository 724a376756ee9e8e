//! All that is defined, in the file's own keys and with nothing secret.

use std::collections::BTreeMap;

use aq::transform::Definition;
use aq::{Admin, QueueInfo, SubscriberInfo, TableInfo};
use aq_forms::definitions::{place_of, step_types};
use aq_forms::delivery_limits::Rate;
use aq_forms::message::Content;
use aq_forms::queue;
use serde::Serialize;
use serde_json::Value;

use super::step::{Kind, Subject};
use crate::record::{Record, duration_text, time_text};

pub(super) struct Picture(pub(super) BTreeMap<(Kind, String), (Subject, Settings)>);

#[derive(Clone, Default)]
pub(super) struct Settings(pub(super) Vec<Setting>);

#[derive(Clone)]
pub(super) struct Setting {
    pub(super) key: String,
    pub(super) value: Value,
    /// Whether it goes without saying, where a whole definition is shown.
    pub(super) is_plain: bool,
}

impl Settings {
    fn unless(mut self, key: &str, value: impl Serialize, plain: impl Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        let is_plain = serde_json::to_value(plain).is_ok_and(|plain| plain == value);
        self.0.push(Setting { key: key.to_owned(), value, is_plain });
        self
    }

    fn with(self, key: &str, value: impl Serialize) -> Self {
        self.unless(key, value, ())
    }

    /// Each value inside under its path, for when one changes.
    fn with_parts(self, path: &str, value: &Value) -> Self {
        let inside = |key: &dyn std::fmt::Display| {
            format!("{path}.{key}").trim_start_matches('.').to_owned()
        };
        match value {
            Value::Object(all) => {
                all.iter().fold(self, |s, (key, v)| s.with_parts(&inside(key), v))
            }
            Value::Array(all) => {
                (1..).zip(all).fold(self, |s, (n, v)| s.with_parts(&inside(&n), v))
            }
            value => self.unless(path, value, value),
        }
    }

    pub(super) fn get(&self, key: &str) -> &Value {
        self.0.iter().find(|setting| setting.key == key).map_or(&Value::Null, |s| &s.value)
    }
}

impl Picture {
    pub(super) async fn of(admin: &Admin) -> aq::Result<Self> {
        let mut all = Vec::new();
        for table in admin.tables().await? {
            let settings = traits(Settings::default(), &table).with("comment", &table.comment);
            all.push((Subject::new(Kind::Table, &table.name), settings));
        }
        for queue in admin.queues().await? {
            all.push((Subject::new(Kind::Queue, &queue.name), of_queue(&queue)?));
            let subscribers = queue.subscribers.iter();
            all.extend(
                subscribers.map(|s| (Subject::subscriber(&queue.name, &s.name), of_subscriber(s))),
            );
        }
        for aq::TransformInfo { name, definition, .. } in admin.transforms().await? {
            all.push((Subject::new(Kind::Transform, &name), of_transform(&definition)));
        }
        for link in admin.links().await? {
            let settings = Settings::default().with("url", link.address);
            all.push((Subject::new(Kind::Link, &link.name), settings));
        }
        for schedule in admin.schedules().await? {
            let start = schedule.start.map(time_text);
            let settings = Settings::default()
                .with("start", start)
                .with("window", schedule.window.map(duration_text))
                .with("every", schedule.every.map(duration_text))
                .unless("latency", duration_text(schedule.latency), "0s")
                .unless("enabled", schedule.enabled, true);
            let subject = Subject::schedule(schedule.queue.as_deref(), schedule.link.as_deref());
            all.push((subject, settings));
        }
        for registration in admin.registrations().await? {
            let settings = Settings::default()
                .with("queue", registration.queue)
                .with("consumer", registration.consumer)
                .with("on", registration.event)
                .with(&registration.kind, registration.address)
                .with("context", registration.context);
            all.push((Subject::new(Kind::Notification, &registration.name), settings));
        }
        for source in admin.sources().await? {
            let settings = Settings::default()
                .with("from", place_of(&source))
                .with("to", source.queue)
                .with("selector", source.selector)
                .with("rule", source.rule)
                .with("transform", source.transform)
                .with("rejects", source.rejects);
            all.push((Subject::new(Kind::Source, &source.name), settings));
        }
        for info in admin.recurring_messages().await? {
            all.push((Subject::new(Kind::Recurring, &info.name), of_recurring(&info)));
        }
        Ok(Self(all.into_iter().map(|entry| (entry.0.key(), entry)).collect()))
    }

    pub(super) fn get(&self, subject: &Subject) -> Option<&Settings> {
        self.0.get(&subject.key()).map(|(_, settings)| settings)
    }

    pub(super) fn all(&self, kind: Kind) -> impl Iterator<Item = &(Subject, Settings)> {
        self.0.values().filter(move |(subject, _)| subject.kind == kind)
    }
}

fn traits(settings: Settings, table: &TableInfo) -> Settings {
    settings
        .unless("multi_consumer", table.multi_consumer, false)
        .with("payload", table.payload)
        .with("schema", &table.schema)
        .unless("sort_order", table.sort_order, aq::SortOrder::default())
        .unless("group_by_transaction", table.group_by_transaction, false)
        .with("node", &table.node)
}

fn of_queue(queue: &QueueInfo) -> aq::Result<Settings> {
    let named = Settings::default().unless("table", &queue.table.name, &queue.name);
    let named = named.unless("exception", queue.is_exception, false);
    let fixed = if queue.is_exception { named } else { traits(named, &queue.table) };
    let written = |queue: &QueueInfo| Record::of(queue::Settings::of(queue)).into_written();
    let all = written(queue).zip(written(&aq_core::ext::default_queue(queue)?));
    Ok(all.fold(fixed, |settings, ((key, value), (_, plain))| settings.unless(&key, value, plain)))
}

fn of_subscriber(subscriber: &SubscriberInfo) -> Settings {
    Settings::default()
        .with(if subscriber.is_selector { "selector" } else { "rule" }, &subscriber.rule)
        .with("transform", &subscriber.transform)
        .unless("delivery_mode", subscriber.modes, aq::DeliveryModes::default())
        .with("forward_to", subscriber.forward_to.as_ref().map(ToString::to_string))
        .with("rate_limit", subscriber.rate_limit.map(Rate))
        .with("max_in_flight", subscriber.max_in_flight)
}

fn of_recurring(info: &aq::RecurringInfo) -> Settings {
    let message = &info.message;
    let properties = Some(message.properties()).filter(|all| !all.is_empty());
    Settings::default()
        .with("queue", &info.queue)
        .with("cron", &info.cron)
        .unless("time_zone", &info.time_zone, "UTC")
        .unless("catch_up", info.catch_up, aq::CatchUp::default())
        .with("body", Content::printed(message).body)
        .unless("type", message.body().kind(), message.body().kind())
        .unless("priority", message.priority(), 0)
        .with("correlation", message.correlation())
        .with("group", message.group_key())
        .with("sender", message.sender())
        .with("expiration", message.expiration().map(duration_text))
        .with("properties", properties)
}

fn of_transform(definition: &Definition) -> Settings {
    let parts = serde_json::from_str(definition.source()).unwrap_or_default();
    Settings::default().with("steps", step_types(definition).join(", ")).with_parts("", &parts)
}

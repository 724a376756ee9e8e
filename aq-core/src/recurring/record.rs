//! The stored forms of a recurring message and of its progress. PostgreSQL's `aq.put_tick` reads both.

use aq_model::ext::from_stored;
use aq_model::{BodyKind, Error, ErrorKind, Message, Result, name};
use aq_store::{
    Change, DefinitionRecord, Micros, QueueId, RECURRING, StoredMessage, Unknown, to_json,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::timetable::{Timetable, tick_text};
use super::{CatchUp, Recurring};

/// Starts the name of the checkpoint that has a definition's [`Progress`].
pub(crate) const PROGRESS: &str = "recurring/";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// Random, and the same through every change.
    pub(crate) id: String,
    pub(crate) queue: String,
    pub(crate) cron: String,
    pub(crate) time_zone: String,
    pub(crate) catch_up: CatchUp,
    /// When it got this schedule and queue. Only later ticks count.
    pub(crate) since: Micros,
    pub(crate) least_gap: Micros,
    /// Set in an export of a database that goes on running.
    pub(crate) is_held: bool,
    pub(crate) recipients: Vec<String>,
    pub(crate) message: Content,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

/// A [`StoredMessage`], with the definition's id in place of the time of the tick.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Content {
    kind: BodyKind,
    /// In Base64.
    body: String,
    priority: i32,
    delay: Micros,
    expiration: Option<Micros>,
    correlation: Option<String>,
    group_key: Option<String>,
    sender: Option<String>,
    exception_queue: Option<String>,
    pub(super) attributes: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The last tick that was sent or skipped.
    pub(crate) tick: Option<Micros>,
    pub(crate) last_sent: Option<Micros>,
    /// Why the queue refused the tick after that.
    pub(crate) error: Option<String>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl From<StoredMessage> for Content {
    fn from(stored: StoredMessage) -> Self {
        Self {
            kind: stored.kind,
            body: BASE64_STANDARD.encode(&stored.body),
            priority: stored.priority,
            delay: stored.delay,
            expiration: stored.expiration,
            correlation: stored.correlation,
            group_key: stored.group_key,
            sender: stored.sender,
            exception_queue: stored.exception_queue,
            attributes: stored.attributes.unwrap_or_default(),
        }
    }
}

impl Record {
    pub(crate) fn checkpoint(&self) -> String {
        format!("{PROGRESS}{}", self.id)
    }

    pub(crate) fn timetable(&self) -> Result<Timetable> {
        Timetable::parse(&self.cron, &self.time_zone)
    }

    /// The time up to which no tick is left to send.
    pub(crate) fn done_until(&self, progress: &Progress) -> Micros {
        progress.tick.map_or(self.since, |tick| tick.max(self.since))
    }

    pub(super) fn message_for(&self, tick: Micros) -> Result<Message> {
        let content = self.message.clone();
        let damaged = |_| Error::new(ErrorKind::Storage, "the stored body is damaged");
        let (message, damage) = from_stored(StoredMessage {
            kind: content.kind,
            body: BASE64_STANDARD.decode(&content.body).map_err(damaged)?.into(),
            priority: content.priority,
            delay: content.delay,
            expiration: content.expiration,
            correlation: content.correlation,
            group_key: content.group_key,
            sender: content.sender,
            exception_queue: content.exception_queue,
            attributes: Some(content.attributes.replace(&self.id, &tick_text(tick))),
            ..StoredMessage::default()
        });
        damage
            .map_or_else(|| Ok(self.recipients.iter().fold(message, Message::with_recipient)), Err)
    }

    /// The message as it was defined.
    pub(super) fn message(&self) -> Result<Message> {
        Ok(self.message_for(0)?.without_property(Recurring::NAME).without_property(Recurring::TICK))
    }

    pub(crate) fn storing(&self, name: &str, queue: QueueId) -> Result<Change> {
        let (category, kind) = (RECURRING.to_owned(), queue.0.to_string());
        let definition =
            DefinitionRecord { category, name: name.to_owned(), kind, source: to_json(self)? };
        Ok(Change::PutDefinition { definition })
    }
}

pub(super) fn key(name: &str) -> Result<String> {
    name::key("recurring message", name)
}

//! What a queue holds, in the terms of no one store. The serde forms are those of an export file.

use aq_model::{BodyKind, DeadReason, MessageId, Result, State};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{ClientId, ErrorRecord, Micros, Token};

/// One thing that is kept with a queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportRecord {
    /// A message that was sent to the queue, wherever its copies are.
    Message(Box<ExportedMessage>),
    /// A deduplication key that is still remembered.
    DedupKey {
        /// The key.
        key: String,
        /// The first message that had it.
        #[serde(with = "id_as_text")]
        id: MessageId,
        /// When it is forgotten.
        expires_at: Micros,
        /// What is left of [`copies_to_free_key`](super::NewMessage::copies_to_free_key).
        #[serde(default, skip_serializing_if = "Option::is_none")]
        copies: Option<u32>,
    },
    /// A [`Checkpoint`](super::Checkpoint).
    Checkpoint {
        /// Its name.
        name: String,
        /// Its version.
        version: i64,
        /// Its text.
        state: String,
    },
}

impl ExportRecord {
    /// A [`ExportRecord::Checkpoint`].
    pub fn checkpoint(name: String, version: i64, state: String) -> Self {
        Self::Checkpoint { name, version, state }
    }

    /// From its serde form, which has no body.
    pub fn from_json(json: &str, body: Vec<u8>) -> Result<Self> {
        let mut kept = super::json::from_json("message", json)?;
        if let Self::Message(message) = &mut kept {
            message.body = body.into();
        }
        Ok(kept)
    }

    /// A message's body; empty for anything else.
    pub fn body(&self) -> &[u8] {
        if let Self::Message(message) = self { &message.body } else { &[] }
    }
}

/// A message with all its copies.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of a stored message and its copies")]
pub struct ExportedMessage {
    #[serde(with = "id_as_text")]
    pub id: MessageId,
    pub kind: BodyKind,
    pub priority: i32,
    pub rank: i32,
    pub delay: Micros,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliver_at: Option<Micros>,
    /// Its [sender's key](super::NewMessage::senders_key).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedup_key: Option<String>,
    /// How many copies it was given, less those that were discarded unconsumed, if that is known.
    /// It is more than `copies` has if one was consumed and is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception_queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<String>,
    pub enqueued_at: Micros,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enqueued_by: Option<String>,
    /// At least one, each for another consumer.
    pub copies: Vec<ExportedCopy>,
    #[serde(skip)]
    pub body: Bytes,
}

/// One consumer's copy of a [`ExportedMessage`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the other fields are those of a stored copy")]
pub struct ExportedCopy {
    pub consumer: String,
    /// Never [`State::Dead`].
    pub state: State,
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared_losses: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_suspect: bool,
    pub buffered: bool,
    /// When it is or became ready, if that is after the enqueue. For a processed copy, when it goes;
    /// without it, that one stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Micros>,
    /// The client that has leased it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<ClientId>,
    /// That lease's token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<ErrorRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_reason: Option<DeadReason>,
    /// The exception queue that a dead copy is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_in: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unsubscribed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dequeued_at: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dequeued_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

mod id_as_text {
    use serde::{Deserialize, Deserializer, Serializer};

    use aq_model::MessageId;

    pub(super) fn serialize<S: Serializer>(id: &MessageId, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(id)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<MessageId, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

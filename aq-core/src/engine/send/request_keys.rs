//! Sends that a server's client may repeat under a key of its choice.
//!
//! A store knows only deduplication keys, each with the id of its first message. So each message gets
//! a key of the request's key and its place. One more key goes to a *marker*, a message for no
//! consumer whose id is the request's fingerprint. The store keeps only the marker's key and id, and
//! gives that id back at a repeat, which tells whether the content is the same.

use std::sync::Arc;

use aq_model::ext::to_stored;
use aq_model::{Error, ErrorKind, Message, MessageId, Result};
use aq_store::NewMessage;

use super::Sender;
use crate::engine::queues::QueueState;
use crate::engine::transactions::OwnTransaction;

/// No sender may choose a key that starts so, or it could spend or probe the keys of another login.
const PREFIX: &str = "\u{1}request ";

/// What tells the repeat of a request from a new one, and from a mistake.
#[derive(Clone, Copy, Debug)]
pub struct RequestKey {
    /// A digest of the sender and of the key that it chose.
    pub key: u128,
    /// A digest of all that the request asks for.
    pub fingerprint: u128,
}

pub(super) fn check_not_reserved(key: Option<&str>) -> Result<()> {
    if key.is_some_and(|key| key.starts_with(PREFIX)) {
        return Err(Error::invalid(format!("a deduplication key cannot start with {PREFIX:?}")));
    }
    Ok(())
}

impl Sender {
    /// Gives the stored ids. Stores nothing if the key was used with another fingerprint.
    pub(super) async fn commit_request(
        self: &Arc<Self>,
        queue: &QueueState,
        mut routed: Vec<NewMessage>,
        request: RequestKey,
    ) -> Result<Vec<MessageId>> {
        let key = |place: usize| format!("{PREFIX}{:032x} {place}", request.key);
        for (index, new) in routed.iter_mut().enumerate() {
            // A late repeat of the request must not bring back the part of it that was purged.
            (new.dedup_key, new.keeps_key) = (Some(key(index + 1)), true);
        }
        let is_batch = routed.len() > 1;
        let fingerprint = MessageId::from_bytes(request.fingerprint.to_be_bytes());
        let message = to_stored(&Message::empty(), fingerprint, &self.base.config.limits)?;
        // The marker is last, since a transaction group takes its headers from the first message.
        routed.push(NewMessage { message, dedup_key: Some(key(0)), ..NewMessage::default() });

        // A lone message is a duplicate whenever its marker is, so only a batch may need undoing.
        let _write = self.base.writes.token();
        let mut tx = if is_batch {
            Some(OwnTransaction::begin(&self.leases, Some(&queue.record)).await?)
        } else {
            None
        };
        let connection = tx.as_mut().map(|tx| tx.connection_mut());
        let mut ids =
            self.base.store.messages().enqueue(connection, &queue.record, &routed).await?;
        let reused = (ids.pop() != Some(fingerprint))
            .then(|| "the key was used for a request with other content".to_owned());
        if let Some(tx) = tx {
            tx.end(reused.clone()).await?;
        }
        self.base.signals.wake(queue.record.id);
        reused.map_or(Ok(ids), |why| Err(Error::new(ErrorKind::AlreadyExists, why)))
    }
}

//! The target queue's side of a route.

use std::sync::Arc;

use aq_model::{Error, ErrorKind, Message, Result};
use aq_store::{ForwardRecord, NewMessage, PutCheckpoint, QueueRecord, Token};
use serde::{Deserialize, Serialize};

use super::source_queue::SourceQueue;
use crate::config::Config;
use crate::connector::is_refusal;
use crate::engine::Engine;
use crate::engine::queues::{QueueState, Reloads};
use crate::engine::routing::misses_of;
use crate::engine::send::{SendOptions, check_accepts_messages};
use crate::engine::transactions::OwnTransaction;

/// The checkpoint whose version tells a queue from those of all other databases.
const IDENTITY: &str = "receipt/identity";

#[derive(Default, Serialize, Deserialize)]
struct Receipt {
    /// The token of the last batch that was stored.
    applied: Token,
}

pub(super) struct Target {
    engine: Arc<Engine>,
    queue: Arc<QueueState>,
    pub(super) identity: i64,
    pub(super) recipient: Option<String>,
    options: SendOptions,
    receipt: String,
    /// The receipt's version as this runner left it.
    version: i64,
}

/// A batch that only needs its commit.
pub(super) struct Staged {
    tx: OwnTransaction,
    version: i64,
}

/// Gives up on a target that has gone silent, as behind a cut cable.
pub(super) async fn with_time_limit<T>(
    config: &Config,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let time_limit = config.time_limit();
    let silent = || {
        Error::new(ErrorKind::Unavailable, format!("the target did not answer in {time_limit:?}"))
    };
    tokio::time::timeout(time_limit, call).await.unwrap_or_else(|_| Err(silent()))
}

pub(super) async fn identity(engine: &Engine, queue: &QueueRecord) -> Result<i64> {
    let checkpoints = engine.store.require_checkpoints()?;
    match checkpoints.checkpoint(queue, IDENTITY).await?.version {
        0 => {
            let put = PutCheckpoint::new(IDENTITY, 0, &Receipt::default())?;
            let written = checkpoints.put_checkpoint(None, queue, &put).await?;
            written.map(|_| put.version).ok_or_else(aq_store::stale)
        }
        known => Ok(known),
    }
}

impl Target {
    /// Shuts out whoever wrote to the target before, and gives the token of the last batch stored.
    pub(super) async fn fence(
        engine: &Arc<Engine>,
        to: &ForwardRecord,
        source: &SourceQueue<'_>,
    ) -> Result<(Self, Token)> {
        let fencing = async {
            let queue = engine.queues.load(None, &to.queue).await?;
            let identity = identity(engine, &queue.record).await?;
            if identity == source.identity {
                let text =
                    format!("queue {:?} is the source queue itself, or a copy of it", to.queue);
                return Err(Error::invalid(text));
            }
            let checkpoints = engine.store.require_checkpoints()?;
            let receipt = format!("receipt/{}", to.id);
            let last = checkpoints.checkpoint(&queue.record, &receipt).await?;
            let state: Receipt = last.parse()?;
            let put = PutCheckpoint::new(&receipt, last.version, &state)?;
            let written = checkpoints.put_checkpoint(None, &queue.record, &put).await?;
            written.ok_or_else(aq_store::stale)?;
            let (engine, recipient) = (engine.clone(), to.consumer.clone());
            let is_transformed = source.transform.is_some();
            let options = SendOptions { is_transformed, ..SendOptions::default() };
            Ok((
                Self { engine, queue, identity, recipient, options, receipt, version: put.version },
                state.applied,
            ))
        };
        with_time_limit(&engine.config, fencing).await.map_err(at_the_target)
    }

    pub(super) fn groups_by_transaction(&self) -> bool {
        self.queue.record.table.settings.group_by_transaction
    }

    /// Writes the messages and the receipt, without committing. If the target refuses any for good,
    /// it gives their indexes and the reasons, and what is staged must be dropped.
    pub(super) async fn stage(
        &mut self,
        token: Token,
        messages: &[Message],
    ) -> Result<(Staged, Vec<(usize, Error)>)> {
        let engine = self.engine.clone();
        let staging = async {
            let mut current = Reloads::of(self.queue.clone());
            loop {
                match self.try_to_stage(token, messages).await {
                    Ok(staged) => return Ok(staged),
                    Err(error) => current.after(error, &engine.queues, None).await?,
                }
                let is_alike = current.queue.record.id == self.queue.record.id;
                self.queue = is_alike.then(|| current.queue.clone()).ok_or_else(aq_store::stale)?;
            }
        };
        let staged = with_time_limit(&engine.config, staging).await.map_err(at_the_target)?;
        // Another runner has taken over.
        staged.ok_or_else(aq_store::stale)
    }

    async fn try_to_stage(
        &self,
        token: Token,
        messages: &[Message],
    ) -> Result<Option<(Staged, Vec<(usize, Error)>)>> {
        let (store, record) = (&self.engine.store, &self.queue.record);
        let (routed, refused) = self.route(messages).await?;
        self.engine.sender.wait_for_buffer_room(&self.queue, &routed).await?;
        let put = PutCheckpoint::new(&self.receipt, self.version, &Receipt { applied: token })?;
        let mut tx = OwnTransaction::begin(&self.engine.leases, Some(record)).await?;
        // Even with no message, this shows that the refusals were by the current definition.
        let stored = if refused.is_empty() { &routed[..] } else { &[] };
        store.messages().enqueue(Some(tx.connection_mut()), record, stored).await?;
        let checkpoints = store.require_checkpoints()?;
        let written = checkpoints.put_checkpoint(Some(tx.connection_mut()), record, &put).await?;
        Ok(written.map(|_| (Staged { tx, version: put.version }, refused)))
    }

    async fn route(&self, messages: &[Message]) -> Result<(Vec<NewMessage>, Vec<(usize, Error)>)> {
        // What is wrong with the route is no message's fault.
        check_accepts_messages(&self.queue)?;
        self.queue.schema.clone().transpose()?;
        if self.recipient.is_some() {
            self.queue.consumer_key(self.recipient.as_deref())?;
        }
        let (mut routed, mut refused) = (Vec::with_capacity(messages.len()), Vec::new());
        for (index, message) in messages.iter().enumerate() {
            match self.engine.sender.route(&self.queue, message, false, &self.options).await {
                Ok(new) => routed.push(new),
                Err(error) if is_refusal(&error) => {
                    refused.push((index, error.context("the target refused it")));
                }
                Err(error) => return Err(error),
            }
        }
        Ok((routed, refused))
    }

    /// Drops what is staged, and counts the refusals that were for want of a subscriber.
    pub(super) async fn abandon(&self, staged: Staged, refused: &[(usize, Error)]) {
        drop(staged);
        let misses =
            Vec::from_iter(refused.iter().flat_map(|(_, error)| misses_of(error)).cloned());
        let counting = self.engine.sender.count_misses(None, &self.queue.record, &misses);
        // The next try finds a target that has gone silent.
        tokio::time::timeout(self.engine.config.time_limit(), counting).await.ok();
    }

    /// After an error, only the receipt can say whether the batch arrived.
    pub(super) async fn commit(&mut self, staged: Staged) -> Result<()> {
        with_time_limit(&self.engine.config, staged.tx.end(None)).await.map_err(at_the_target)?;
        self.version = staged.version;
        self.engine.signals.wake(self.queue.record.id);
        Ok(())
    }
}

pub(super) fn at_the_target(error: Error) -> Error {
    error.context("at the target")
}

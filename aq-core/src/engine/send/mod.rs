//! The enqueue path: transform, validate, route, store.

mod amend;
mod prepare;
pub(crate) mod request_keys;

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use aq_model::ext::{headers, to_stored_for};
use aq_model::{BodyKind, Error, ErrorKind, Message, MessageId, Result, name};
use aq_store::{Miss, NewMessage, QueueId, QueueRecord, Tx, closed};
use tokio::sync::oneshot;

use super::base::{Base, lend};
use super::lease::Leases;
use super::merger::Merger;
use super::queues::{QueueState, Queues, takes_no_enqueue};
use super::routing::{Routing, misses_of};
use super::spans;
use super::transforms::Compiled;
use crate::connector::outlet::is_route_key;
use crate::wait::Wait;
use request_keys::RequestKey;

#[derive(Clone, Debug, Default)]
pub(crate) struct SendOptions {
    pub(crate) transform: Option<String>,
    /// Whether a runner has transformed the messages already.
    pub(crate) is_transformed: bool,
    pub(crate) allow_no_recipients: bool,
    /// Whether the sender is a server's client, whose next message is a round trip away.
    pub(crate) is_from_remote_client: bool,
    /// Whether the keys guard against a broker's redelivery, which must not undo a purge.
    pub(crate) keeps_keys: bool,
    pub(crate) request: Option<RequestKey>,
    /// The server's user for whom it is sent.
    pub(crate) owner: Option<String>,
}

pub(crate) struct Sender {
    base: Arc<Base>,
    queues: Arc<Queues>,
    leases: Arc<Leases>,
    sends: Merger<SendLine, PendingSend>,
}

/// What sends must share in order to merge.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SendLine {
    queue: QueueId,
    version: i64,
    is_buffered: bool,
    is_from_remote_client: bool,
}

struct PendingSend {
    message: NewMessage,
    reply: oneshot::Sender<Result<()>>,
}

impl Sender {
    pub(super) fn new(base: &Arc<Base>, queues: &Arc<Queues>, leases: &Arc<Leases>) -> Arc<Self> {
        let (base, queues, leases) = (base.clone(), queues.clone(), leases.clone());
        Arc::new(Self { base, queues, leases, sends: Merger::default() })
    }

    pub(crate) async fn send(
        self: &Arc<Self>,
        tx: Tx<'_>,
        queue: &str,
        mut messages: Vec<Message>,
        options: &SendOptions,
    ) -> Result<Vec<Enqueued>> {
        let span = spans::send_span(&self.base.config, queue, &mut messages);
        let sent =
            spans::traced(&span, pin!(self.send_untraced(tx, queue, messages, options))).await;
        sent.inspect(|sent| spans::note_ids(&span, sent.iter().map(Enqueued::id)))
    }

    async fn send_untraced(
        self: &Arc<Self>,
        mut tx: Tx<'_>,
        queue: &str,
        messages: Vec<Message>,
        options: &SendOptions,
    ) -> Result<Vec<Enqueued>> {
        self.base.check_can_write_in(&tx)?;
        let mut current = self.queues.cached(lend(&mut tx), queue).await?;
        let mut outgoing = Outgoing::new(messages, options.transform.as_deref());
        loop {
            let sent = match outgoing.messages(&self.queues, lend(&mut tx), &current.queue).await {
                Ok(messages) => {
                    self.try_send(lend(&mut tx), &current.queue, messages, options).await
                }
                Err(error) => Err(error),
            };
            let Err(error) = sent else { return sent };
            if let Err(error) = current.after(error, &self.queues, lend(&mut tx)).await {
                self.count_misses(tx, &current.queue.record, misses_of(&error)).await;
                return Err(error);
            }
        }
    }

    async fn try_send(
        self: &Arc<Self>,
        tx: Tx<'_>,
        queue: &Arc<QueueState>,
        messages: &[Message],
        options: &SendOptions,
    ) -> Result<Vec<Enqueued>> {
        check_accepts_messages(queue)?;
        let mut routed = Vec::with_capacity(messages.len());
        for (index, message) in messages.iter().enumerate() {
            let new = self.route(queue, message, tx.is_some(), options).await;
            routed.push(new.map_err(|error| error.of_message(index, messages.len()))?);
        }
        if queue.record.table.settings.group_by_transaction {
            follow_the_first(&mut routed);
        }
        self.wait_for_buffer_room(queue, &routed).await?;

        let new_ids: Vec<MessageId> = routed.iter().map(|new| new.message.id).collect();
        let stored_ids = match tx {
            Some(_) => self.base.store.messages().enqueue(tx, &queue.record, &routed).await?,
            None => {
                self.commit_alone(queue, routed, options).await?.unwrap_or_else(|| new_ids.clone())
            }
        };
        let pairs = stored_ids.into_iter().zip(new_ids);
        Ok(pairs.map(|(id, new_id)| Enqueued { id, is_duplicate: id != new_id }).collect())
    }

    pub(crate) async fn route(
        &self,
        queue: &QueueState,
        message: &Message,
        in_tx: bool,
        options: &SendOptions,
    ) -> Result<NewMessage> {
        let ora = if options.transform.is_some() { 24094 } else { 25215 };
        let typed = as_payload_type(queue, message).map_err(|error| error.with_ora(ora))?;
        let message = typed.as_ref().unwrap_or(message);
        let id = headers(message).id.unwrap_or_else(MessageId::generate);
        let stored =
            to_stored_for(options.owner.as_deref(), message, id, &self.base.config.limits)?;
        check_headers(queue, message, in_tx)?;
        request_keys::check_not_reserved(message.dedup_key())?;
        check_schema(queue, message, ora).await?;
        let routing = consumers(queue, message, stored.id)?;
        if routing.consumers.is_empty() && !options.allow_no_recipients {
            // What a transformation has added is not for the sender, or a reader of rejects, to see.
            let may_quote = options.transform.is_none() && !options.is_transformed;
            return Err(routing.into_refusal(queue, may_quote));
        }
        let by_priority = queue.record.table.settings.sort_order.heeds_priority();
        Ok(NewMessage {
            rank: if by_priority { stored.priority } else { 0 },
            message: stored,
            dedup_key: headers(message).dedup_key.clone(),
            keeps_key: options.keeps_keys || message.dedup_key().is_some_and(is_route_key),
            consumers: routing.consumers,
            misses: routing.misses,
        })
    }

    /// Gives the stored ids, or `None` if they are those of the messages.
    async fn commit_alone(
        self: &Arc<Self>,
        queue: &Arc<QueueState>,
        mut routed: Vec<NewMessage>,
        options: &SendOptions,
    ) -> Result<Option<Vec<MessageId>>> {
        if let Some(request) = options.request {
            return self.commit_request(queue, routed, request).await.map(Some);
        }
        // A deduplication key may have to wait for another transaction, which must not hold up
        // other senders; and on a queue that groups by transaction each call is its own group.
        let merges = !queue.record.table.settings.group_by_transaction
            && matches!(&routed[..], [only] if only.dedup_key.is_none());
        if merges && let Some(message) = routed.pop() {
            return self
                .send_merged(queue, message, options.is_from_remote_client)
                .await
                .map(|()| None);
        }
        let _write = self.base.writes.token();
        let ids = self.base.store.messages().enqueue(None, &queue.record, &routed).await?;
        self.base.signals.wake(queue.record.id);
        Ok(Some(ids))
    }

    async fn send_merged(
        self: &Arc<Self>,
        queue: &Arc<QueueState>,
        message: NewMessage,
        is_from_remote_client: bool,
    ) -> Result<()> {
        let (version, is_buffered) = (queue.record.version, message.message.buffered);
        let line = SendLine { queue: queue.record.id, version, is_buffered, is_from_remote_client };
        // Remote clients come back one by one, and a second flusher would take them so.
        let flushers = if is_from_remote_client { 1 } else { self.base.most_flushers() };
        let bytes = message.message.body.len();
        let (reply, replied) = oneshot::channel();
        if self.sends.push(line, PendingSend { message, reply }, bytes, flushers) {
            let (sender, queue) = (self.clone(), queue.clone());
            let flush = async move {
                while let Some(batch) = sender.sends.gather(&line).await {
                    let served = batch.len();
                    sender.flush_sends(&queue, batch).await;
                    if is_from_remote_client {
                        sender.sends.await_return(&line, served).await;
                    }
                }
            };
            self.base.spawn_write(flush);
        }
        replied.await.map_err(|_| closed())?
    }

    async fn flush_sends(&self, queue: &QueueState, batch: Vec<PendingSend>) {
        let wanted = batch.into_iter().filter(|send| !send.reply.is_closed());
        let (messages, replies): (Vec<_>, Vec<_>) = wanted.map(|s| (s.message, s.reply)).unzip();
        if messages.is_empty() {
            return;
        }
        let result =
            self.base.store.messages().enqueue(None, &queue.record, &messages).await.map(drop);
        self.base.signals.wake(queue.record.id);
        for reply in replies {
            reply.send(result.clone()).ok();
        }
    }

    /// Counts misses that go with no message. A failure is only logged, so that it hides no refusal.
    pub(crate) async fn count_misses(&self, tx: Tx<'_>, queue: &QueueRecord, misses: &[Miss]) {
        if misses.is_empty() {
            return;
        }
        let _write = self.base.writes.token();
        if let Err(error) = self.base.store.statistics().count_misses(tx, queue, misses).await {
            tracing::warn!(%error, queue = queue.name, "could not count an unwanted message");
        }
    }

    /// Flow control. The backlog is counted only when the room found last time is used up.
    pub(crate) async fn wait_for_buffer_room(
        &self,
        queue: &QueueState,
        routed: &[NewMessage],
    ) -> Result<()> {
        const RECOUNT: Duration = Duration::from_millis(50);
        let mut needs: HashMap<&Option<String>, u64> = HashMap::new();
        for new in routed.iter().filter(|new| new.message.buffered) {
            *needs.entry(&new.message.sender).or_default() += 1;
        }
        let limit = u64::from(queue.record.settings.buffered_limit);
        for (sender, needed) in needs {
            let deadline = Wait::from(self.base.config.flow_control_wait).deadline();
            let mut room = queue
                .buffered_credit
                .lock()
                .get_mut(sender)
                .map_or(0, |credit| std::mem::replace(credit, credit.saturating_sub(needed)));
            while room < needed {
                let backlog = self
                    .base
                    .store
                    .messages()
                    .buffered_backlog(&queue.record, sender.as_deref())
                    .await?;
                room = limit.saturating_sub(backlog);
                if room >= needed {
                    queue.buffered_credit.lock().insert(sender.clone(), room - needed);
                    break;
                }
                self.queues.check_current(queue).await?;
                if deadline.has_passed() || needed > limit {
                    let text = format!(
                        "queue {:?} holds {backlog} unread buffered messages from this sender, \
                         and its buffered limit is {limit}; slow down or add consumers",
                        queue.name()
                    );
                    return Err(Error::new(ErrorKind::FlowControl, text).with_ora(25307));
                }
                tokio::time::sleep(RECOUNT).await;
            }
        }
        Ok(())
    }
}

pub(crate) fn check_accepts_messages(queue: &QueueState) -> Result<()> {
    let settings = &queue.record.settings;
    if settings.is_exception {
        return Err(takes_no_enqueue(queue.name()).with_ora(25206));
    }
    if settings.enqueue_enabled { Ok(()) } else { Err(queue.stopped("enqueue", 25207)) }
}

fn check_headers(queue: &QueueState, message: &Message, in_tx: bool) -> Result<()> {
    let grouped = queue.record.table.settings.group_by_transaction;
    if grouped && (message.group_key().is_some() || message.is_buffered()) {
        return Err(Error::invalid(format!(
            "queue {:?} groups by transaction, so it takes no group key and no buffered message",
            queue.name()
        )));
    }
    if message.is_buffered() && in_tx {
        let text = "a buffered message cannot be part of a transaction; enqueue it without in_tx";
        return Err(Error::invalid(text).with_ora(25298));
    }
    if message.is_buffered() && (!message.delay().is_zero() || message.delivery_time().is_some()) {
        let text = "a buffered message cannot have a delay or a time of delivery";
        return Err(Error::invalid(text).with_ora(25297));
    }
    Ok(())
}

/// Gives the message anew if its body must be converted to the queue's type.
fn as_payload_type(queue: &QueueState, message: &Message) -> Result<Option<Message>> {
    let (body, kind) = (message.body(), message.body().kind());
    let wanted = queue.record.table.settings.payload;
    let Some(wanted) = wanted.filter(|wanted| kind != *wanted && kind != BodyKind::Empty) else {
        return Ok(None);
    };
    let refusal = || format!("queue {:?} takes {wanted} bodies, not {kind}", queue.name());
    let as_sent = Some(body.as_sent()).filter(|sent| sent.kind() == wanted).cloned();
    match as_sent.map(Ok).or_else(|| body.to_document(wanted, &queue.limits)) {
        Some(Ok(body)) => Ok(Some(message.clone().with_body(body))),
        Some(Err(error)) => Err(error.context(refusal())),
        None => Err(Error::payload(refusal())),
    }
}

async fn check_schema(queue: &QueueState, message: &Message, ora: u32) -> Result<()> {
    if let Some(schema) = queue.schema.clone().transpose()? {
        schema.apply(message.clone()).await.map_err(|error| {
            let text =
                format!("the body breaks the schema of queue {:?}: {}", queue.name(), error.text());
            Error::payload(text).with_ora(ora)
        })?;
    }
    Ok(())
}

/// A message's consumers are fixed here, once.
fn consumers(queue: &QueueState, message: &Message, id: MessageId) -> Result<Routing> {
    match (queue.has_named_consumers(), message.recipients()) {
        (false, []) => Ok(Routing::to(vec![String::new()])),
        (false, _) => Err(Error::invalid(format!(
            "queue {:?} is a single-consumer queue, so a message cannot name recipients",
            queue.name()
        ))
        .with_ora(24039)),
        (true, []) => Ok(Routing::of(queue, message, id)),
        (true, recipients) => {
            let mut seen = HashSet::new();
            let once = |recipient: &String| match name::key("recipient", recipient)? {
                key if seen.insert(key.clone()) => Ok(key),
                _ => Err(Error::invalid(format!("the recipient {recipient:?} is listed twice"))
                    .with_ora(25232)),
            };
            recipients.iter().map(once).collect::<Result<_>>().map(Routing::to)
        }
    }
}

/// A transaction group travels as one, by its first message's priority, delay and expiration.
fn follow_the_first(routed: &mut [NewMessage]) {
    let Some((first, rest)) = routed.split_first_mut() else { return };
    for new in rest {
        new.rank = first.rank;
        new.message.priority = first.message.priority;
        new.message.delay = first.message.delay;
        new.message.deliver_at = first.message.deliver_at;
        new.message.expiration = first.message.expiration;
    }
}

/// What a send says of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enqueued {
    pub(crate) id: MessageId,
    pub(crate) is_duplicate: bool,
}

impl Enqueued {
    /// The message's id; for a duplicate, that of the first message with its key.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// Whether the deduplication key had been seen, so that nothing was stored.
    pub fn is_duplicate(&self) -> bool {
        self.is_duplicate
    }
}

/// The messages of one send, which may have to start again under a newer definition.
struct Outgoing<'a> {
    given: Vec<Message>,
    transform: Option<&'a str>,
    /// What a transformation made of them, so that it runs again only if it has changed.
    made: Option<(Compiled, Result<Vec<Message>>)>,
}

impl<'a> Outgoing<'a> {
    fn new(given: Vec<Message>, transform: Option<&'a str>) -> Self {
        Self { given, transform, made: None }
    }

    async fn messages(
        &mut self,
        queues: &Queues,
        tx: Tx<'_>,
        queue: &QueueState,
    ) -> Result<&[Message]> {
        let Some(name) = self.transform else { return Ok(&self.given) };
        let transform = queues.transform_on(tx, queue, name).await?;
        let made = match self.made.take().filter(|(by, _)| Arc::ptr_eq(by, &transform)) {
            Some((_, made)) => made,
            None => transform.apply_to_all_or_none(self.given.clone()).await,
        };
        self.made.insert((transform, made)).1.as_deref().map_err(Error::clone)
    }
}

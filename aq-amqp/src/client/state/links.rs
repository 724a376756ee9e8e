//! A link's life, which may span several attachments and connections.

use std::time::{Duration, Instant};

use aq_core::{Error, Result};
use fe2o3_amqp_types::messaging::TargetArchetype;
use fe2o3_amqp_types::performatives::Attach;

use super::inbox::Inbox;
use super::losses::{Loss, lost_temporary};
use super::outbox::Outbox;
use super::{Mode, State, TEMPORARIES};
use crate::client::connection::Key;
use crate::client::errors::{Reply, answer, closed, protocol_error, subscription_in_use};
use crate::client::terminus::{Node, unique_name};
use crate::mapping::Product;

/// How often a link that waits for a session looks for one.
const SESSION_POLL: Duration = Duration::from_millis(10);

pub(super) struct Link {
    pub(super) session: Key,
    pub(super) node: Node,
    name: String,
    pub(super) stage: Stage,
    /// When it came to its stage, or last had a message or an outcome.
    pub(super) moved_at: Instant,
    /// When the broker was last seen to work on a message that was sent before `moved_at`.
    pub(super) excused_at: Instant,
    /// Why it is not attached.
    pub(super) error: Option<Error>,
    /// How many attachments in a row have ended before a message moved.
    pub(super) failures: u32,
    pub(super) retry_at: Instant,
    /// Who waits for the first attachment, and since when.
    pub(super) opening: Option<(Reply, Instant)>,
    /// It is set once the link is to close, and has those who wait for that.
    pub(super) closing: Option<Vec<Reply>>,
    /// The address of a temporary destination.
    address: String,
    pub(super) outbox: Outbox,
    pub(super) inbox: Inbox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Detached,
    /// A [`Job`] finds its address.
    Preparing,
    Attaching,
    Attached,
    /// This side has ended the attachment, and the link stays when the broker has answered.
    Suspending,
    /// It is gone when the broker has answered.
    Leaving,
    /// It will not be attached again.
    Dead,
}

/// Work at RabbitMQ's management node, which takes several steps and so is done outside the state.
/// Its result goes to [`State::finish_job`].
pub(in crate::client) struct Job {
    pub(in crate::client) link: Key,
    pub(in crate::client) node: Node,
    /// It is set if the node is to be removed, and is what its preparation gave.
    pub(in crate::client) removal: Option<String>,
}

impl Link {
    pub(super) fn wants_attaching(&self) -> bool {
        let is_reading = matches!(self.node, Node::Source(_)) && self.closing.is_none();
        self.stage == Stage::Detached
            && (is_reading || self.opening.is_some() || self.outbox.has_waiting())
    }

    /// Whether it is closed, and stays only for messages that were taken from it.
    fn is_lingering(&self) -> bool {
        self.closing.is_some() && self.inbox.has_taken()
    }
}

impl State {
    /// Adds a link. The reply comes when it is first attached, or cannot be.
    pub(in crate::client) fn open_link(
        &mut self,
        session: Key,
        node: Node,
        prefetch: u32,
        reply: Option<Reply>,
    ) -> Result<Key> {
        if !self.sessions.contains_key(&session) && !matches!(node, Node::Management { .. }) {
            return Err(closed());
        }
        node.check()?;
        let mut rivals = self.links.values().filter(|link| link.node.excludes(&node));
        if rivals.any(|link| link.closing.is_none() || link.is_lingering()) {
            return Err(subscription_in_use());
        }
        if let Some(address) = node.temporary_source()
            && !self.links.values().any(|it| it.stage == Stage::Attached && it.address == address)
        {
            return Err(lost_temporary());
        }
        let is_global = self.settings.client_id.is_none();
        let is_free = |name: &String| self.links.values().all(|link| link.name != *name);
        let name = node.link_name(is_global, is_free).unwrap_or_else(unique_name);
        let link = Link {
            session: if matches!(node, Node::Temporary { .. }) { TEMPORARIES } else { session },
            node,
            name,
            stage: Stage::Detached,
            moved_at: self.now,
            excused_at: self.now,
            error: None,
            failures: 0,
            retry_at: self.now,
            opening: reply.map(|reply| (reply, self.now)),
            closing: None,
            address: String::new(),
            outbox: Outbox::default(),
            inbox: Inbox::new(prefetch),
        };
        let key = self.new_key();
        self.links.insert(key, link);
        self.touch(key);
        Ok(key)
    }

    /// The address of a temporary destination, for as long as that exists.
    pub(in crate::client) fn temporary(&self, key: Key) -> Result<&str> {
        let link = self.links.get(&key).filter(|link| link.stage == Stage::Attached);
        link.map(|link| &*link.address).ok_or_else(lost_temporary)
    }

    /// Closes a link once its sends have ended and what was taken from it is settled.
    pub(in crate::client) fn close_link(&mut self, key: Key, reply: Option<Reply>) {
        let Some(link) = self.links.get_mut(&key) else { return answer(reply, &Ok(())) };
        let is_first = link.closing.is_none();
        link.closing.get_or_insert_default().extend(reply);
        answer(link.opening.take().map(|(reply, _)| reply), &Err(closed()));
        link.inbox.refuse(&closed());
        if is_first && link.node.takes_messages() {
            self.recall(key, None);
        }
        self.touch(key);
    }

    pub(super) fn advance_link(&mut self, key: Key) {
        let Some(link) = self.links.get(&key) else { return };
        match link.stage {
            Stage::Detached if link.wants_attaching() => self.begin_attaching(key),
            Stage::Detached | Stage::Dead if link.closing.is_some() => {
                let is_told =
                    self.settings.mode != Mode::Jms || matches!(link.node, Node::Subscription(_));
                let failure = link.error.clone().filter(|_| is_told);
                self.remove_link(key, &failure.map_or(Ok(()), Err));
            }
            Stage::Attached => {
                let is_closing = link.closing.is_some();
                if link.node.is_receiver() {
                    self.advance_inbox(key);
                }
                if is_closing {
                    self.leave(key);
                }
            }
            _ => {}
        }
    }

    fn begin_attaching(&mut self, key: Key) {
        let Some(link) = self.links.get(&key).filter(|_| self.is_open) else { return };
        if link.retry_at > self.now {
            self.due = self.due.min(link.retry_at);
            return;
        }
        // An earlier link of its subscription is still closing.
        if self.links.range(..key).any(|(_, earlier)| earlier.node.excludes(&link.node)) {
            return;
        }
        let (node, is_supported) = (link.node.clone(), link.node.check_for(&self.peer));
        let needs_job = self.peer.product == Product::RabbitMq
            && is_supported.is_ok()
            && !matches!(node, Node::Management { .. });
        if needs_job && self.awaits_session() {
            let retry_at = self.now + SESSION_POLL;
            self.links.entry(key).and_modify(|link| link.retry_at = retry_at);
            self.due = self.due.min(retry_at);
            return;
        }
        self.enter(key, Stage::Preparing);
        if needs_job {
            return self.jobs.push(Job { link: key, node, removal: None });
        }
        self.attach(key, is_supported.map(|()| node.address_at(&self.peer)));
    }

    /// Gives whether a link must wait until a session has ended. At RabbitMQ each link and each job
    /// has one of its own, and there are only 64 by default. So the sender that has been idle for
    /// longest gives its session up, and is attached again for its next message.
    fn awaits_session(&mut self) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        let is_working = |link: &&Link| matches!(link.stage, Stage::Preparing | Stage::Leaving);
        let working = self.links.values().filter(is_working).count();
        if connection.free_channels() >= 2 * (working + 1) {
            return false;
        }
        let senders = self.links.iter().filter(|(_, link)| {
            matches!(link.node, Node::Target(_))
                && !matches!(link.stage, Stage::Detached | Stage::Dead)
        });
        let will_free_one = working > 0 || senders.clone().next().is_some();
        let idle =
            senders.filter(|(_, link)| link.stage == Stage::Attached && link.outbox.is_idle());
        if let Some((&key, _)) = idle.min_by_key(|(_, link)| link.moved_at) {
            connection.detach(key);
            self.enter(key, Stage::Suspending);
        }
        will_free_one
    }

    pub(super) fn enter(&mut self, key: Key, stage: Stage) {
        if let Some(link) = self.links.get_mut(&key) {
            (link.stage, link.moved_at) = (stage, self.now);
        }
    }

    /// `address` is the broker's own for the link's node.
    fn attach(&mut self, key: Key, address: Result<String>) {
        let (Some(link), Some(connection)) = (self.links.get(&key), &mut self.connection) else {
            return;
        };
        // RabbitMQ ends the whole session when it refuses a link. A browser cannot give back what it
        // holds, and would then hold up its session.
        let is_alone = match &link.node {
            Node::Management { .. } => false,
            Node::Source(terminus) if terminus.is_browsing => true,
            _ => self.peer.product == Product::RabbitMq,
        };
        let group = if is_alone { key } else { link.session };
        let is_global = self.settings.client_id.is_none();
        let attached = address.and_then(|address| {
            let attach = link.node.attach(link.name.clone(), address, is_global);
            connection.attach((key, group), attach, link.node.is_durable())
        });
        match attached {
            Ok(()) => self.enter(key, Stage::Attaching),
            Err(error) => self.lose_link(key, Loss::Link, &self.named(error), Vec::new()),
        }
    }

    /// Takes the address that a job has found, or the end of a removal.
    pub(in crate::client) fn finish_job(&mut self, key: Key, result: Result<String>) {
        let Some(link) = self.links.get_mut(&key) else { return };
        match (link.stage, result) {
            (Stage::Preparing, Ok(address)) if link.node.is_only_managed() => {
                link.address = address;
                self.note_attached(key);
            }
            (Stage::Preparing, Ok(address)) => self.attach(key, Ok(address)),
            // The management links have named the broker already.
            (Stage::Preparing, Err(error)) => self.lose_link(key, Loss::Link, &error, Vec::new()),
            (Stage::Leaving, result) => self.remove_link(key, &result.map(drop)),
            _ => {}
        }
    }

    pub(super) fn on_attached(&mut self, key: Key, answer: &Attach) {
        let Some(link) = self.links.get_mut(&key) else { return };
        link.outbox.largest_message = answer.max_message_size.filter(|size| *size > 0);
        let mut checked = link.node.check_answer(answer);
        if matches!(link.node, Node::Temporary { .. }) {
            match answer.target.as_deref() {
                Some(TargetArchetype::Target(target)) if target.address.is_some() => {
                    link.address = target.address.clone().unwrap_or_default();
                }
                _ => checked = Err(protocol_error("a temporary destination has no address")),
            }
        }
        match checked {
            Ok(()) => self.note_attached(key),
            Err(error) => self.break_link(key, error),
        }
    }

    fn note_attached(&mut self, key: Key) {
        self.enter(key, Stage::Attached);
        let Some(link) = self.links.get_mut(&key) else { return };
        link.error = None;
        answer(link.opening.take().map(|(reply, _)| reply), &Ok(()));
        self.touch(key);
    }

    /// Detaches a closing link, if nothing keeps it any longer.
    fn leave(&mut self, key: Key) {
        let is_coordinating = self.transactions.values().any(|it| it.coordinator == key);
        let (Some(link), Some(connection)) = (self.links.get_mut(&key), &mut self.connection)
        else {
            return;
        };
        if link.inbox.is_recalling() || !link.outbox.is_idle() || is_coordinating {
            return;
        }
        if link.is_lingering() {
            // A session's close also waits for the end of its transactions, at the coordinator.
            return self.unflushed.extend(link.closing.iter_mut().flat_map(std::mem::take));
        }
        while let Some((id, state)) = link.inbox.deferred.pop(None) {
            connection.settle(key, id, state);
        }
        if self.peer.product == Product::RabbitMq && link.node.is_only_managed() {
            let removal = Some(link.address.clone());
            self.jobs.push(Job { link: key, node: link.node.clone(), removal });
        }
        connection.detach(key);
        self.enter(key, Stage::Leaving);
    }

    pub(super) fn remove_link(&mut self, key: Key, result: &Result<()>) {
        let Some(link) = self.links.remove(&key) else { return };
        answer(link.closing.into_iter().flatten(), result);
        let rivals = self.links.iter().filter(|(_, later)| later.node.excludes(&link.node));
        self.touched.extend(rivals.map(|(key, _)| key));
    }
}

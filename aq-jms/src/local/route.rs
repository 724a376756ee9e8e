//! Finding, and if need be creating, the native queue behind a destination.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use aq_core::calls::Enqueue;
use aq_core::ext::jms::ORIGIN;
use aq_core::ext::{Prepared, enqueue_prepared};
use aq_core::{AnyConnection, Aq, Enqueued, ErrorKind as Native, Message, QueueInfo, QueueSpec};
use parking_lot::Mutex;

use crate::destination::Destination;
use crate::error::{Error, ErrorKind, Result};
use crate::filter::Filter;
use crate::provider::ConnectionSpec;

const MAX_ROUTES: usize = 1024;

pub(crate) type Call<R> = Enqueue<'static, R, AnyConnection>;

/// A destination that was found to exist, and to be of its kind. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Route {
    /// Where it leads.
    pub destination: Destination,
    /// Whether messages that are stored together would become one group.
    pub groups_by_transaction: bool,
    pub(crate) queue: aq_core::Queue,
}

impl Route {
    /// Only a publication may go to nobody, even if a topic has since taken a queue's name.
    pub(crate) fn admit<R>(&self, send: Call<R>) -> Call<R> {
        if self.destination.is_topic() { send.allow_no_recipients() } else { send }
    }

    pub(crate) fn store(&self, messages: Vec<Prepared>) -> Call<Vec<Enqueued>> {
        self.admit(enqueue_prepared(&self.queue, messages))
    }
}

/// One connection's way to its destinations.
pub(crate) struct Router {
    aq: Aq,
    creates_destinations: bool,
    /// What marks this connection's publications for `no_local`.
    origin: String,
    /// Whether any subscription may be looking for that mark.
    marks_origin: AtomicBool,
    pub(crate) routes: Mutex<HashMap<Destination, Route>>,
}

impl Router {
    pub(super) fn new(aq: Aq, spec: &ConnectionSpec) -> Self {
        let origin = spec.client_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let (marks_origin, routes) = Default::default();
        Self { aq, creates_destinations: spec.creates_destinations, origin, marks_origin, routes }
    }

    /// Marks publications with their origin, which a `no_local` subscription may now look for.
    pub(super) fn mark_from_now_on(&self) {
        self.marks_origin.store(true, Ordering::Relaxed);
    }

    /// The filter for a `no_local` subscription.
    pub(crate) fn no_local(&self, filter: Filter) -> Filter {
        self.mark_from_now_on();
        filter.without_origin(&self.origin)
    }

    pub(crate) async fn route(&self, destination: &Destination) -> Result<Route> {
        if let Some(known) = self.routes.lock().get(destination) {
            return Ok(known.clone());
        }
        let queue = self.look_up(destination).await?;
        let route = Route {
            destination: destination.clone(),
            queue: self.aq.queue(queue.name),
            groups_by_transaction: queue.table.group_by_transaction,
        };
        // Temporary destinations are not remembered, since a server replies to ever new ones.
        if !destination.is_temporary() {
            let mut routes = self.routes.lock();
            if routes.len() >= MAX_ROUTES {
                routes.clear();
            }
            routes.insert(destination.clone(), route.clone());
        }
        Ok(route)
    }

    /// Notes a publication's origin, if a `no_local` subscription may look for it.
    pub(crate) fn mark(&self, route: &Route, mut message: Message, is_transacted: bool) -> Message {
        if !route.destination.is_topic() {
            return message;
        }
        message.properties_mut().remove(ORIGIN);
        // A commit may come after the connection's first `no_local` subscription.
        if is_transacted || self.marks_origin.load(Ordering::Relaxed) {
            message = message.with_property(ORIGIN, self.origin.as_str());
        }
        message
    }

    /// The error of a send, in JMS's terms.
    pub(crate) fn send_error(&self, route: &Route, error: aq_core::Error) -> Error {
        // A temporary destination is stopped just before it goes.
        if error.kind() == Native::Stopped && route.destination.is_temporary() {
            return Error::of_kind(ErrorKind::InvalidDestination, error);
        }
        if matches!(error.kind(), Native::NotFound | Native::NoRecipients) {
            self.routes.lock().remove(&route.destination);
        }
        if error.kind() == Native::NoRecipients {
            let error = error.context("the Queue has been replaced by a Topic");
            return Error::of_kind(ErrorKind::InvalidDestination, error);
        }
        error.into()
    }

    /// Fails unless a queue of this name and kind exists, or may be created.
    pub(crate) async fn look_up(&self, destination: &Destination) -> Result<QueueInfo> {
        let (admin, name) = (self.aq.admin(), destination.name());
        let may_create = self.creates_destinations && !destination.is_temporary();
        let queue = match admin.queue(name).await {
            Err(error) if error.kind() == Native::NotFound && may_create => {
                let spec = QueueSpec::new(name);
                let spec = if destination.is_topic() { spec.multi_consumer() } else { spec };
                match (admin.create_queue(spec).await, admin.queue(name).await) {
                    // Somebody else may have been quicker.
                    (_, Ok(queue)) => Ok(queue),
                    (Err(error), _) => Err(error.context(format!("cannot create {name:?}"))),
                    (Ok(()), missing) => missing,
                }
            }
            found => found,
        };
        let queue = queue.map_err(|error| match error.kind() {
            Native::InvalidInput | Native::AlreadyExists => {
                Error::of_kind(ErrorKind::InvalidDestination, error)
            }
            _ => error.into(),
        })?;
        let is_topic = is_topic(&queue);
        if is_topic == destination.is_topic() {
            return Ok(queue);
        }
        let (is, is_not) = if is_topic { ("Topic", "Queue") } else { ("Queue", "Topic") };
        let text = format!("{:?} is a {is}, not a {is_not}", queue.name);
        Err(Error::new(ErrorKind::InvalidDestination, text))
    }
}

/// An exception queue is a JMS queue even in a multi-consumer table.
pub(crate) fn is_topic(queue: &QueueInfo) -> bool {
    queue.table.multi_consumer && !queue.is_exception
}

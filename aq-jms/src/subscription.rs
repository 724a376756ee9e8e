//! The four kinds of subscription. Each is a native subscriber that a reservation owns.
//!
//! The reservation has the JMS name, which is arbitrary text, and remembers the subscriber's.

use std::sync::Arc;

use aq_core::{ErrorKind as Native, QueueInfo, Reservation, ReservationSpec};

use crate::connection_state::{ConnectionState, UseGuard, release_unused};
use crate::destination::Destination;
use crate::error::{Error, ErrorKind, Result};
use crate::filter::Filter;
use crate::names::{check_name, quoted};

/// One of the four kinds of subscription. The default is unshared and not durable.
#[derive(Clone, Debug, Default)]
pub struct Subscription {
    /// An unshared, non-durable one has none.
    pub name: Option<String>,
    /// Whether several consumers may read it.
    pub is_shared: bool,
    /// Whether it outlives its consumers.
    pub is_durable: bool,
    /// Whether a gateway's client asks that the name be not scoped by its client id.
    pub is_global: bool,
}

/// What an open consumer keeps in use, so that it cannot be deleted or opened a second time.
#[derive(Debug, Default)]
pub struct InUse {
    guards: Vec<UseGuard>,
    pub(crate) subscription: Option<Arc<Reservation>>,
}

impl InUse {
    /// Finds the queue behind a destination that is to be read. A temporary one must be this
    /// connection's own.
    pub(crate) async fn open(
        connection: &ConnectionState,
        of: &Destination,
    ) -> Result<(Self, QueueInfo)> {
        let (name, mut in_use) = (of.name(), Self::default());
        if of.is_temporary() {
            let guard =
                connection.resources()?.temporaries.get(name).map(|(_, guard)| guard.clone());
            let text = format!("{name:?} is temporary, and was deleted or is another connection's");
            in_use.guards.push(guard.ok_or(Error::new(ErrorKind::InvalidDestination, text))?);
        }
        Ok((in_use, connection.router.look_up(of).await?))
    }

    /// As dropping it, but waits until the subscription is left.
    pub async fn leave(self) {
        release_unused(Vec::from_iter(self.subscription)).await;
    }
}

/// Whether joining would give the subscriber of its name another rule.
pub(crate) fn would_alter(topic: &QueueInfo, name: &str, filter: &Filter) -> bool {
    topic.subscribers.iter().any(|known| known.name == name && filter.contradicts(known))
}

impl Subscription {
    /// Creates the subscription or joins it, and gives the name of its native subscriber.
    pub(crate) async fn join(
        &self,
        connection: &ConnectionState,
        destination: &Destination,
        topic: &QueueInfo,
        filter: &Filter,
        in_use: &mut InUse,
    ) -> Result<String> {
        let unique = self.unique_subscriber_name(connection);
        let title =
            reservation_name(connection, self.name.as_deref().unwrap_or(&unique), self.is_durable)?;
        if self.is_durable && destination.is_temporary() {
            let text = "a temporary topic cannot have a durable subscription";
            return Err(Error::new(ErrorKind::InvalidDestination, text));
        }
        if self.is_durable && !self.is_shared {
            in_use.guards.push(claim_unshared(connection, &title)?);
        }
        let reserve = async |subscriber: &str| {
            let spec = ReservationSpec::new(&title)
                .kind(if self.is_shared { "shared" } else { "unshared" })
                .shared(format!("the topic {} with {filter}", topic.name.to_ascii_lowercase()));
            let subscriber = filter.subscriber(subscriber);
            let spec = if self.is_durable {
                spec.durable_subscriber(&topic.name, subscriber)
            } else {
                spec.temporary_subscriber(&topic.name, subscriber)
            };
            connection.aq.admin().reserve(spec).await
        };
        let plain = self.plain_subscriber_name(connection);
        let existing = topic.subscribers.iter().find(|known| Some(known.name.as_str()) == plain);
        let reservation: Reservation = match reserve(plain.unwrap_or(&unique)).await {
            // The name is taken by a subscriber whose name differs only in case.
            Err(error) if error.kind() == Native::AlreadyExists => reserve(&unique).await?,
            // A role that may only dequeue can still read what an administrator has set up.
            Err(error) if error.kind() == Native::PermissionDenied => {
                let suitable = existing.filter(|known| !filter.contradicts(known));
                return Ok(suitable.ok_or(error)?.name.clone());
            }
            reserved => reserved?,
        };
        let name = reservation.subscriber().unwrap_or(&unique).to_owned();
        if existing.is_some_and(|known| known.name == name && filter.contradicts(known))
            && connection.aq.admin().reserved_subscriber(&title).await?.is_none()
        {
            // An administrator's subscriber is altered, as in Oracle, and keeps its messages.
            connection.aq.admin().alter_subscriber(&topic.name, filter.subscriber(&name)).await?;
        }
        in_use.subscription = Some(Arc::new(reservation));
        Ok(name)
    }

    /// A shared durable subscription without a client id is the subscriber of its name, if it can be.
    pub(crate) fn plain_subscriber_name(&self, connection: &ConnectionState) -> Option<&str> {
        let is_plain = self.is_durable && self.is_shared && connection.client_id.is_none();
        self.name.as_deref().filter(|name| is_plain && name.chars().all(is_native))
    }

    /// A native name that an operator can still recognise.
    fn unique_subscriber_name(&self, connection: &ConnectionState) -> String {
        let part = |text: &str| -> String {
            text.chars().take(40).map(|c| if is_native(c) { c } else { '_' }).chain(['.']).collect()
        };
        let parts = [connection.client_id.as_deref(), self.name.as_deref()];
        let parts: String = parts.into_iter().flatten().map(part).collect();
        format!("jms${parts}{}", uuid::Uuid::new_v4().simple())
    }
}

fn is_native(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-' | '$')
}

/// The name of a subscription's reservation. It is stored, so it must never change.
fn reservation_name(connection: &ConnectionState, name: &str, is_durable: bool) -> Result<String> {
    check_name("subscription name", name, ErrorKind::IllegalArgument)?;
    let kind = if is_durable { "durable" } else { "non-durable" };
    let client = connection.client_id.as_deref().map(|id| format!(" of the client {}", quoted(id)));
    Ok(format!("the {kind} JMS subscription {}{}", quoted(name), client.unwrap_or_default()))
}

/// Fails if an unshared durable subscription has a consumer already.
fn claim_unshared(connection: &ConnectionState, title: &str) -> Result<UseGuard> {
    if connection.client_id.is_none() {
        let text = "an unshared durable subscription needs a client id; give the factory one";
        return Err(Error::new(ErrorKind::IllegalState, text));
    }
    let unshared = &mut connection.resources()?.unshared;
    unshared.retain(|_, guard| guard.strong_count() > 0);
    if unshared.contains_key(title) {
        return Err(Error::new(ErrorKind::IllegalState, format!("{title} has a consumer already")));
    }
    let guard = UseGuard::default();
    unshared.insert(title.to_owned(), Arc::downgrade(&guard));
    Ok(guard)
}

pub(crate) async fn unsubscribe(connection: &ConnectionState, name: &str) -> Result<()> {
    let cancelled =
        connection.aq.admin().cancel_reservation(&reservation_name(connection, name, true)?).await;
    cancelled.map_err(|error| match error.kind() {
        Native::InUse => Error::from(error)
            .context("close its consumers and settle their messages before unsubscribing"),
        _ => error.into(),
    })
}

/// The topic and the subscriber that were made for a durable subscription.
pub(crate) async fn find(
    connection: &ConnectionState,
    name: &str,
) -> Result<Option<(String, String)>> {
    Ok(connection
        .aq
        .admin()
        .reserved_subscriber(&reservation_name(connection, name, true)?)
        .await?)
}

/// The native name of a durable subscription to the topic, or else of a subscriber or recipient.
pub(crate) async fn reader_name(
    connection: &ConnectionState,
    topic: &QueueInfo,
    name: &str,
) -> Result<String> {
    match find(connection, name).await?.filter(|(queue, _)| *queue == topic.name) {
        Some((_, subscriber)) => Ok(subscriber),
        None => check_recipient(name).map(|()| name.to_owned()),
    }
}

pub(crate) fn check_recipient(name: &str) -> Result<()> {
    check_name("recipient", name, ErrorKind::IllegalArgument)?;
    if name.chars().all(is_native) {
        return Ok(());
    }
    let text = format!("{name:?} cannot name a recipient: use ASCII letters, digits and _ . - $");
    Err(Error::new(ErrorKind::IllegalArgument, text))
}

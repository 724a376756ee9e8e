//! What a reservation should be, and the changes that bring it about.

use std::sync::Arc;

use aq_model::ext::check_limit;
use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{Catalog, Change, SubscriberRecord, Unknown};

use super::record::{Holder, Owned, Record, editing_holding_clients, key};
use crate::admin::already_exists;
use crate::catalog::queues;
use crate::catalog::spec::QueueSpec;
use crate::catalog::subscribers::{Subscriber, subscribable};
use crate::engine::Engine;
use crate::engine::transforms::{Transforms, transform_named};

/// Describes a [`Reservation`](crate::Reservation): a name, and at most one queue or subscriber
/// that goes with it.
#[derive(Clone, Debug)]
pub struct ReservationSpec {
    pub(super) name: String,
    kind: String,
    terms: Option<String>,
    dependent: Option<Dependent<Subscriber>>,
}

#[derive(Clone, Debug)]
enum Dependent<S> {
    Queue(Box<QueueSpec>),
    Subscriber { queue: String, subscriber: Box<S>, is_durable: bool },
}

impl ReservationSpec {
    /// For one holder at a time. The name is any text of up to 1,200 bytes, and its case counts.
    /// Errors call the reservation by it.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), kind: String::new(), terms: None, dependent: None }
    }

    /// For any number of holders that all give the same terms.
    #[must_use]
    pub fn shared(mut self, terms: impl Into<String>) -> Self {
        self.terms = Some(terms.into());
        self
    }

    /// Says what it is for. While the name is held or has a durable subscriber, any other kind
    /// is refused with [`InUse`](ErrorKind::InUse).
    #[must_use]
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.kind = kind.into();
        self
    }

    /// Creates a queue that is dropped, with its messages, when the reservation ends. Its table
    /// stays, so let such queues share one. The reservation cannot be shared.
    #[must_use]
    pub fn temporary_queue(mut self, queue: impl Into<QueueSpec>) -> Self {
        self.dependent = Some(Dependent::Queue(Box::new(queue.into())));
        self
    }

    /// Adds a subscriber that is removed, with its pending messages, when the last holder has gone.
    #[must_use]
    pub fn temporary_subscriber(self, queue: &str, subscriber: impl Into<Subscriber>) -> Self {
        self.subscriber(queue, subscriber.into(), false)
    }

    /// Adds a subscriber that outlasts its holders, until it is
    /// [cancelled](crate::Admin::cancel_reservation). Reserving the name on other terms meanwhile
    /// replaces it, and its pending messages are lost.
    ///
    /// If an administrator has added a subscriber of exactly this name, that one serves as it is,
    /// and is never removed.
    #[must_use]
    pub fn durable_subscriber(self, queue: &str, subscriber: impl Into<Subscriber>) -> Self {
        self.subscriber(queue, subscriber.into(), true)
    }

    fn subscriber(mut self, queue: &str, subscriber: Subscriber, is_durable: bool) -> Self {
        self.dependent = Some(Dependent::Subscriber {
            queue: queue.into(),
            subscriber: subscriber.into(),
            is_durable,
        });
        self
    }

    pub(super) fn check(self, engine: &Engine) -> Result<Wish> {
        let Self { name, kind, terms, dependent } = self;
        let limits = &engine.config.limits;
        let mut names = Vec::new();
        let dependent = match dependent {
            Some(Dependent::Queue(_)) if terms.is_some() => {
                return Err(Error::invalid("a reservation with a queue cannot be shared"));
            }
            Some(Dependent::Queue(mut spec)) => {
                names = spec.prepare(crate::admin::Put::Create, engine)?;
                Some(Dependent::Queue(spec))
            }
            Some(Dependent::Subscriber { queue, subscriber, is_durable }) => {
                let mut subscriber = subscriber.into_record(limits)?;
                subscriber.settings.is_reserved = true;
                names.push(name::queue_key(&queue)?);
                names.extend(subscriber.settings.transform.as_deref().map(name::fold));
                Some(Dependent::Subscriber { queue, subscriber: subscriber.into(), is_durable })
            }
            None => None,
        };
        let (most_subscribers, transforms) = (limits.subscribers, engine.transforms.clone());
        Ok(Wish { name, kind, terms, dependent, names, most_subscribers, transforms })
    }
}

/// A spec that has been checked as far as it can be without the catalog.
pub(super) struct Wish {
    name: String,
    kind: String,
    terms: Option<String>,
    dependent: Option<Dependent<SubscriberRecord>>,
    /// The catalog entries that it depends on.
    pub(super) names: Vec<String>,
    most_subscribers: usize,
    transforms: Arc<Transforms>,
}

impl Wish {
    /// The changes that add a holder, and the name of the subscriber.
    pub(super) fn joining(
        &self,
        catalog: &Catalog,
        old: Option<Record>,
        holder: Holder,
    ) -> Result<(Vec<Change>, Option<String>)> {
        let (mut holders, mut owned, mut unknown) = (Vec::new(), None, Unknown::default());
        let mut changes = Vec::new();
        if let Some(old) = old {
            let old_owned = old.owned.clone().filter(|owned| owned.queue_in(catalog).is_some());
            if !old.holders.is_empty() || old_owned.is_some() {
                self.check_fits(&old)?;
            }
            holders = old.holders;
            if old.terms == self.terms {
                (owned, unknown) = (old_owned, old.unknown);
            } else {
                changes.extend(old_owned.and_then(|owned| owned.removing(catalog)));
            }
        }
        if owned.is_none() {
            owned = self.creating(catalog, &mut changes)?;
        }
        let subscriber = match (&owned, &self.dependent) {
            (Some(owned), _) => owned.subscriber.clone(),
            (None, Some(Dependent::Subscriber { subscriber, .. })) => Some(subscriber.name.clone()),
            (None, _) => None,
        };
        holders.push(holder);
        let record =
            Record { kind: self.kind.clone(), terms: self.terms.clone(), holders, owned, unknown };
        changes.extend(record.storing(catalog, &key(&self.name)?)?);
        changes.extend(editing_holding_clients(catalog, |all| all.insert(holder.client))?);
        Ok((changes, subscriber))
    }

    fn check_fits(&self, old: &Record) -> Result<()> {
        let fault = match &old.terms {
            _ if old.kind != self.kind => format!("exists as another kind: {}", old.kind),
            _ if old.holders.is_empty() => return Ok(()),
            Some(terms) if Some(terms) == self.terms.as_ref() => return Ok(()),
            Some(terms) => format!("is in use on other terms: {terms}"),
            None => "is in use".to_owned(),
        };
        Err(Error::new(ErrorKind::InUse, format!("{} {fault}", self.name)))
    }

    fn creating(&self, catalog: &Catalog, changes: &mut Vec<Change>) -> Result<Option<Owned>> {
        match &self.dependent {
            None => Ok(None),
            Some(Dependent::Queue(spec)) => {
                if catalog.find_queue(&spec.name).is_some() {
                    return Err(already_exists("queue", &spec.name, 24006));
                }
                changes.extend(queues::creating(catalog, spec)?);
                let queue = spec.name.clone();
                Ok(Some(Owned { queue, ..Owned::default() }))
            }
            Some(Dependent::Subscriber { queue, subscriber, is_durable }) => {
                let (queue, name) = (subscribable(catalog, queue)?, &subscriber.name);
                let makes_way = changes.iter().any(|change| {
                    matches!(change, Change::RemoveSubscriber { queue: of, consumer, .. }
                        if *of == queue.id && consumer.eq_ignore_ascii_case(name))
                });
                match queue.find_subscriber(name).filter(|_| !makes_way) {
                    Some(other)
                        if *is_durable && other.name == *name && !other.settings.is_reserved =>
                    {
                        return Ok(None);
                    }
                    Some(other) => return Err(already_exists("subscriber", &other.name, 24034)),
                    None => {}
                }
                let count = queue.subscribers.len() + usize::from(!makes_way);
                let most = self.most_subscribers;
                check_limit("the number of subscribers", count, "subscribers", most)?;
                if let Some(transform) = &subscriber.settings.transform {
                    let stored = transform_named(&catalog.definitions, transform)?;
                    self.transforms.check_attachable(stored, queue)?;
                }
                changes.push(Change::PutSubscriber {
                    queue: queue.id,
                    subscriber: (**subscriber).clone(),
                });
                Ok(Some(Owned {
                    queue: queue.name.clone(),
                    queue_id: Some(queue.id),
                    subscriber: Some(name.clone()),
                    is_durable: *is_durable,
                    unknown: Unknown::default(),
                }))
            }
        }
    }
}

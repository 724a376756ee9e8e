use std::collections::{BTreeSet, HashMap, HashSet};

use aq_model::ext::check_limit;
use aq_model::{Error, ErrorKind, Limits, Result, name};
use aq_store::{
    Catalog, Change, DeliveryModes, ForwardRecord, QueueRecord, SubscriberRecord,
    SubscriberSettings,
};
use parking_lot::Mutex;

use super::delivery_limits::{NamedLimits, limit_methods};
use super::forward::{Forward, has_same_address};
use crate::admin::{Admin, Put};
use crate::engine::queues::not_a_subscriber;
use crate::engine::transforms::transform_named;

/// Describes a subscriber of a multi-consumer queue. A name alone converts into it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Subscriber {
    name: String,
    settings: SubscriberSettings,
    modes: Option<DeliveryModes>,
    limits: NamedLimits,
    forward: Option<Forward>,
    names_rule: bool,
    names_transform: bool,
}

impl Subscriber {
    /// A subscriber that gets every message enqueued from now on.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            settings: SubscriberSettings::default(),
            modes: None,
            limits: NamedLimits::default(),
            forward: None,
            names_rule: false,
            names_transform: false,
        }
    }

    /// Gets only the messages for which this expression is true when they are enqueued.
    pub fn rule(mut self, rule: impl Into<String>) -> Self {
        self.settings.rule = Some(rule.into());
        self.settings.is_selector = false;
        self.names_rule = true;
        self
    }

    /// As [`rule`](Self::rule), in the language of JMS selectors.
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.settings.rule = Some(selector.into());
        self.settings.is_selector = true;
        self.names_rule = true;
        self
    }

    /// Passes its messages through a stored transformation when it takes them. The rule sees
    /// them as they were sent.
    pub fn transform(mut self, name: impl Into<String>) -> Self {
        self.settings.transform = Some(name.into());
        self.names_transform = true;
        self
    }

    /// Has no rule or selector. A subscriber that exists otherwise keeps the one that it has.
    pub fn without_rule(mut self) -> Self {
        (self.settings.rule, self.settings.is_selector, self.names_rule) = (None, false, true);
        self
    }

    /// Has no transformation. A subscriber that exists otherwise keeps the one that it has.
    pub fn without_transform(mut self) -> Self {
        (self.settings.transform, self.names_transform) = (None, true);
        self
    }

    /// Makes it a remote subscriber: a [`Runner`](crate::Runner) moves its messages to another
    /// queue, such as `"orders@paris"`. This cannot change later.
    pub fn forward_to(mut self, target: impl Into<Forward>) -> Self {
        self.forward = Some(target.into());
        self
    }

    /// Gets only persistent messages, or only buffered ones. This cannot change later.
    pub fn modes(mut self, modes: DeliveryModes) -> Self {
        self.modes = Some(modes);
        self
    }

    limit_methods!();

    pub(crate) fn into_record(self, limits: &Limits) -> Result<SubscriberRecord> {
        let Self { name, mut settings, modes, forward, .. } = self;
        if forward.is_some() {
            return Err(Error::invalid("a remote subscriber cannot belong to a reservation"));
        }
        name::key("subscriber", &name)?;
        settings.transform.as_deref().map(|t| name::key("transformation", t)).transpose()?;
        settings.rule.iter().try_for_each(|rule| name::check_text("rule", rule))?;
        settings.jsonpath =
            settings.compile_rule(limits)?.and_then(|rule| aq_expr::ext::to_jsonpath(&rule));
        settings.modes = modes.unwrap_or_default();
        settings.limits = self.limits.apply(settings.limits)?;
        Ok(SubscriberRecord { name, settings })
    }
}

impl From<String> for Subscriber {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl From<&str> for Subscriber {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl Admin {
    /// Adds a subscriber, and fails if the queue has one of that name.
    /// See [`ensure_subscriber`](Self::ensure_subscriber) for an example.
    pub async fn add_subscriber(
        &self,
        queue: &str,
        subscriber: impl Into<Subscriber>,
    ) -> Result<()> {
        self.put_subscribers(queue, vec![subscriber.into()], Put::Create).await.map(drop)
    }

    /// Adds a subscriber, or gives the one that exists the rule, transformation and limits that are
    /// named. What is not named stays, so a name alone changes nothing. It fails if they differ in
    /// where the subscriber forwards to, or in delivery modes that are named.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let admin = aq.admin();
    /// # admin.ensure_queue(QueueSpec::new("orders").multi_consumer()).await?;
    /// admin.ensure_subscriber("orders", Subscriber::new("europe").rule("region = 'EU'")).await?;
    /// aq.queue("orders").enqueue(Message::text("a lamp").with_property("region", "EU")).await?;
    /// assert!(aq.queue("orders").dequeue().consumer("europe").await?.is_some());
    /// # Ok(()) }
    /// ```
    pub async fn ensure_subscriber(
        &self,
        queue: &str,
        subscriber: impl Into<Subscriber>,
    ) -> Result<()> {
        self.put_subscribers(queue, vec![subscriber.into()], Put::Ensure).await.map(drop)
    }

    /// As [`ensure_subscriber`](Self::ensure_subscriber) for each, but as one change: all of them or
    /// none, and in far less time for hundreds. Gives the names of those that were added or changed.
    pub async fn ensure_subscribers(
        &self,
        queue: &str,
        subscribers: impl IntoIterator<Item = impl Into<Subscriber>>,
    ) -> Result<Vec<String>> {
        self.put_subscribers(queue, subscribers.into_iter().map(Into::into).collect(), Put::Ensure)
            .await
    }

    /// Changes the rule, transformation or limits of a subscriber; what is not named stays.
    /// Messages already queued are not routed again.
    pub async fn alter_subscriber(
        &self,
        queue: &str,
        subscriber: impl Into<Subscriber>,
    ) -> Result<()> {
        self.put_subscribers(queue, vec![subscriber.into()], Put::Alter).await.map(drop)
    }

    /// Removes a subscriber and withdraws its pending messages. Its dead letters stay.
    /// [`remove_if_empty`](Self::remove_if_empty) deletes no message.
    pub async fn remove_subscriber(&self, queue: &str, name: &str) -> Result<()> {
        self.remove_subscribers(queue, &[name]).await
    }

    /// Gives the names, as they were passed, of those that were added or changed.
    async fn put_subscribers(
        &self,
        queue: &str,
        subscribers: Vec<Subscriber>,
        put: Put,
    ) -> Result<Vec<String>> {
        let limits = &self.engine.config.limits;
        let wishes = subscribers.into_iter().map(|subscriber| Wish::new(subscriber, limits));
        let wishes = wishes.collect::<Result<Vec<_>>>()?;
        let (mut names, mut listed) = (BTreeSet::from([name::queue_key(queue)?]), HashSet::new());
        for Wish { record, forward, .. } in &wishes {
            if !listed.insert(name::fold(&record.name)) {
                return Err(Error::invalid(format!(
                    "subscriber {:?} is listed twice",
                    record.name
                )));
            }
            names.extend(record.settings.transform.as_deref().map(name::fold));
            names.extend(forward.as_ref().map(Forward::check).transpose()?.flatten());
        }
        let changed = Mutex::new(Vec::new());
        let plan = |catalog: &Catalog| {
            let queue = subscribable(catalog, queue)?;
            let known: HashMap<_, _> =
                queue.subscribers.iter().map(|old| (name::fold(&old.name), old)).collect();
            let (mut changes, mut changed, mut count) = (Vec::new(), changed.lock(), known.len());
            changed.clear();
            for wish in &wishes {
                let old = known.get(&name::fold(&wish.record.name)).copied();
                let new = self.subscriber_as_wished(wish, old, put, catalog, queue)?;
                if old.is_none() {
                    count += 1;
                    check_limit(
                        "the number of subscribers",
                        count,
                        "subscribers",
                        limits.subscribers,
                    )?;
                }
                if old != Some(&new) {
                    changed.push(wish.record.name.clone());
                    changes.push(Change::PutSubscriber { queue: queue.id, subscriber: new });
                }
            }
            Ok(changes)
        };
        self.edit(Some(&Vec::from_iter(names)), plan).await?;
        Ok(changed.into_inner())
    }

    fn subscriber_as_wished(
        &self,
        wish: &Wish,
        old: Option<&SubscriberRecord>,
        put: Put,
        catalog: &Catalog,
        queue: &QueueRecord,
    ) -> Result<SubscriberRecord> {
        let Wish {
            record: SubscriberRecord { name, settings },
            forward,
            modes,
            limits,
            names_rule,
            names_transform,
        } = wish;
        let mut new = SubscriberRecord { name: name.clone(), settings: settings.clone() };
        if let Some(transform) = &mut new.settings.transform {
            let stored = transform_named(&catalog.definitions, transform)?;
            self.engine.transforms.check_attachable(stored, queue)?;
            transform.clone_from(&stored.name);
        }
        match (old, put) {
            (Some(old), Put::Create) => {
                let text =
                    format!("{:?} is already a subscriber of queue {:?}", old.name, queue.name);
                return Err(Error::new(ErrorKind::AlreadyExists, text).with_ora(24034));
            }
            (None, Put::Alter) => return Err(not_a_subscriber(name, &queue.name)),
            (None, _) => {}
            (Some(old), _) if modes.is_some_and(|modes| modes != old.settings.modes) => {
                let text = format!("the delivery modes of subscriber {name:?} cannot be changed");
                return Err(Error::invalid(text));
            }
            (Some(old), _) => {
                new.name.clone_from(&old.name);
                new.settings.modes = old.settings.modes;
                new.settings.is_reserved = old.settings.is_reserved;
                new.settings.id.clone_from(&old.settings.id);
                new.settings.unknown.clone_from(&old.settings.unknown);
                if !names_transform {
                    new.settings.transform.clone_from(&old.settings.transform);
                }
                if !names_rule {
                    let transform = new.settings.transform;
                    new.settings = SubscriberSettings { transform, ..old.settings.clone() };
                }
                new.settings.limits = limits.apply(old.settings.limits)?;
            }
        }
        let asked = forward
            .as_ref()
            .map(|to| to.to_record(catalog, queue, &self.engine.config))
            .transpose()?;
        new.settings.forward = lasting_target(old, asked, put)?;
        Ok(new)
    }
}

/// A checked [`Subscriber`], with what the caller named and what is to stay as it is.
struct Wish {
    record: SubscriberRecord,
    forward: Option<Forward>,
    modes: Option<DeliveryModes>,
    limits: NamedLimits,
    names_rule: bool,
    names_transform: bool,
}

impl Wish {
    fn new(mut subscriber: Subscriber, limits: &Limits) -> Result<Self> {
        let Subscriber { modes, limits: named, names_rule, names_transform, .. } = subscriber;
        let forward = subscriber.forward.take();
        Ok(Self {
            record: subscriber.into_record(limits)?,
            forward,
            modes,
            limits: named,
            names_rule,
            names_transform,
        })
    }
}

/// Only the old target could tell what became of a batch that is under way.
fn lasting_target(
    old: Option<&SubscriberRecord>,
    asked: Option<ForwardRecord>,
    put: Put,
) -> Result<Option<ForwardRecord>> {
    let Some(old) = old else { return Ok(asked) };
    match (&old.settings.forward, asked) {
        (Some(kept), Some(asked)) if has_same_address(kept, &asked) => Ok(Some(kept.clone())),
        (kept, None) if kept.is_none() || put == Put::Alter => Ok(kept.clone()),
        _ => Err(Error::invalid(format!(
            "where subscriber {:?} forwards to cannot be changed; add another subscriber",
            old.name
        ))),
    }
}

pub(crate) fn subscribable<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a QueueRecord> {
    let queue = catalog.queue(name)?;
    if queue.settings.is_exception {
        let text = format!("{name:?} is an exception queue, which has no subscribers");
        return Err(Error::invalid(text).with_ora(24050));
    }
    if !queue.table.settings.multi_consumer {
        let text = format!(
            "queue {name:?} is a single-consumer queue; only a multi-consumer queue has subscribers"
        );
        return Err(Error::invalid(text).with_ora(24039));
    }
    Ok(queue)
}

//! Finding what a link leads to, and ending what goes with it.

use std::sync::{Arc, Weak};

use aq_core::Privilege;
use aq_jms::gateway::{Route, Subscribed, Subscription};
use aq_jms::{Destination, Topic};
use fe2o3_amqp_types::definitions::{AmqpError, Error, Role};
use fe2o3_amqp_types::messaging::{
    DistributionMode, Source, Target, TargetArchetype, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::transaction::{Coordinator, TxnCapability};

use super::client::{Client, Need};
use super::conditions::condition;
use super::outlet::Outlet;
use super::supply::Supply;
use super::terminus;
use crate::protocol::{LinkId, Termini, error};

/// An attached link.
pub(super) struct Served {
    pub(super) purpose: Purpose,
    /// The temporary destination that goes with it.
    temporary: Option<Destination>,
    /// The subscription that goes if it is closed for good.
    durable: Option<Subscription>,
    /// The subscription that goes with it, unless a transaction has messages of that.
    pub(super) fleeting: Weak<Subscribed>,
}

pub(super) enum Purpose {
    /// With no route, each message names its own.
    Producer(Option<Route>),
    Coordinator,
    Consumer(Outlet),
    /// It was attached only to be closed.
    Unsubscribing,
}

impl Served {
    fn new(purpose: Purpose) -> Self {
        Self { purpose, temporary: None, durable: None, fleeting: Weak::new() }
    }

    /// Waits until its messages are settled and what it kept has gone.
    pub(super) async fn end(self, client: &Client, is_closing: bool) -> Result<(), Error> {
        if let Purpose::Consumer(outlet) = self.purpose {
            outlet.finish().await;
        }
        if let Some(temporary) = &self.temporary {
            client.peer.delete_temporary(temporary).await;
        }
        match self.durable.filter(|_| is_closing) {
            Some(durable) => client.unsubscribe(&durable).await.map_err(condition),
            None => Ok(()),
        }
    }
}

impl Client {
    pub(super) async fn attach(
        self: &Arc<Self>,
        link: LinkId,
        attach: Attach,
    ) -> Result<(Served, Termini), Error> {
        let Attach { name, role, mut source, mut target, .. } = attach;
        let served = match (role, &mut source, target.as_deref_mut()) {
            (Role::Sender, _, Some(TargetArchetype::Coordinator(coordinator))) => {
                let offered = [TxnCapability::LocalTransactions, TxnCapability::MultiTxnsPerSsn];
                *coordinator = Coordinator { capabilities: Some(offered.into_iter().collect()) };
                Served::new(Purpose::Coordinator)
            }
            (Role::Sender, _, Some(TargetArchetype::Target(target))) => {
                self.attach_producer(link, target).await?
            }
            (Role::Sender, _, None) => {
                return Err(error(AmqpError::InvalidField, "a sender must have a target"));
            }
            (Role::Receiver, Some(source), _) => {
                let largest = attach.max_message_size.filter(|bytes| *bytes > 0);
                self.attach_consumer(link, &name, source, largest).await?
            }
            (Role::Receiver, source @ None, _) => {
                let durable = terminus::subscription(&name, true, &attach.desired_capabilities);
                *source = Some(Box::new(self.stored_source(&durable).await?));
                Served { durable: Some(durable), ..Served::new(Purpose::Unsubscribing) }
            }
        };
        Ok((served, Termini { source, target }))
    }

    async fn attach_producer(&self, link: LinkId, target: &mut Target) -> Result<Served, Error> {
        let is_topic = terminus::is_topic(&target.capabilities);
        let temporary = self.temporary_if(target.dynamic, is_topic, &mut target.address).await?;
        let Some(address) = target.address.as_deref().filter(|address| !address.is_empty()) else {
            return Ok(Served::new(Purpose::Producer(None)));
        };
        let route = self.or_delete(&temporary, self.route(address, is_topic).await).await?;
        target.capabilities = terminus::capabilities(route.destination(), &Subscription::default());
        self.needs.lock().insert(link, Need::new(Privilege::Enqueue, route.destination().clone()));
        Ok(Served { temporary, ..Served::new(Purpose::Producer(Some(route))) })
    }

    async fn attach_consumer(
        self: &Arc<Self>,
        link: LinkId,
        name: &str,
        source: &mut Source,
        largest: Option<u64>,
    ) -> Result<Served, Error> {
        let is_topic = terminus::is_topic(&source.capabilities);
        let temporary = self.temporary_if(source.dynamic, is_topic, &mut source.address).await?;
        let opened = self.open_supply(name, source, is_topic).await;
        let (supply, need, subscription) = self.or_delete(&temporary, opened).await?;
        let (destination, may_delete) = (need.on.clone(), need.subscriber.is_none());
        source.capabilities = terminus::capabilities(&destination, &subscription);
        let fleeting = match &supply {
            Supply::Consumer(_, subscribed)
                if terminus::kind_of(&destination).is_topic() && !subscription.is_durable =>
            {
                Arc::downgrade(subscribed)
            }
            _ => Weak::new(),
        };
        let limited_to = need.subscriber.clone().map(|name| (self.identity.clone(), name));
        self.needs.lock().insert(link, need);
        let outlet =
            Outlet::start(self.wire.clone(), link, supply, destination, largest, limited_to);
        let durable = Some(subscription).filter(|it| it.is_durable && may_delete);
        Ok(Served { purpose: Purpose::Consumer(outlet), temporary, durable, fleeting })
    }

    async fn open_supply(
        &self,
        name: &str,
        source: &mut Source,
        is_topic: Option<bool>,
    ) -> Result<(Supply, Need, Subscription), Refusal> {
        let no_address = || error(AmqpError::InvalidField, "a source must have an address");
        let address = source.address.as_deref().ok_or_else(no_address)?;
        let subscriber = match terminus::subscriber(name, source) {
            Some(name) if self.reads_only(address, &name).await? => Some(name),
            _ => None,
        };
        let destination = match subscriber {
            Some(_) => self.peer.destination(address, is_topic).await?,
            None => self.destination(Privilege::Dequeue, address, is_topic).await?,
        };
        let is_topic = terminus::kind_of(&destination).is_topic();
        let mut reading = terminus::reading(name, source, is_topic)?;
        let need = Need { privilege: Privilege::Dequeue, on: destination, subscriber };
        let (consumer, subscribed) = if let Some(name) = &need.subscriber {
            self.peer.consume_subscriber(&need.on, name, &reading).await?
        } else if !is_topic && source.distribution_mode == Some(DistributionMode::Copy) {
            let browser = self.peer.browse(&need.on, &reading.selector).await?;
            return Ok((Supply::Browser(Some(browser)), need, reading.subscription));
        } else {
            if reading.subscription.is_durable {
                // Opening it on another topic deletes it.
                self.topic_of(&reading.subscription).await?;
            }
            reading.may_administer = self.identity.require_manage().await.is_ok();
            self.peer.consume(&need.on, &reading).await?
        };
        let consumer = consumer.label(&self.label).held_by(&self.holder);
        Ok((Supply::Consumer(consumer, Arc::new(subscribed)), need, reading.subscription))
    }

    async fn temporary_if(
        &self,
        is_dynamic: bool,
        is_topic: Option<bool>,
        address: &mut Option<String>,
    ) -> Result<Option<Destination>, Error> {
        if !is_dynamic {
            return Ok(None);
        }
        let temporary = self.peer.create_temporary(is_topic == Some(true)).await;
        let temporary = temporary.map_err(condition)?;
        *address = Some(temporary.name().to_owned());
        Ok(Some(temporary))
    }

    /// A link that is refused leaves no temporary destination behind.
    async fn or_delete<T>(
        &self,
        temporary: &Option<Destination>,
        result: Result<T, impl Into<Refusal>>,
    ) -> Result<T, Error> {
        let result = result.map_err(|refusal| refusal.into().0);
        if let Some(temporary) = temporary.as_ref().filter(|_| result.is_err()) {
            self.peer.delete_temporary(temporary).await;
        }
        result
    }

    /// The topic of a durable subscription that exists, which the user must be allowed to read.
    async fn topic_of(&self, durable: &Subscription) -> aq_jms::Result<Option<Destination>> {
        let Some(name) = self.peer.topic_of(durable).await? else { return Ok(None) };
        let topic = Topic::new(name).into();
        self.require(Privilege::Dequeue, &topic).await.map(|()| Some(topic))
    }

    async fn stored_source(&self, durable: &Subscription) -> Result<Source, Error> {
        let Some(topic) = self.topic_of(durable).await.map_err(condition)? else {
            let name = durable.name.as_deref().unwrap_or_default();
            return Err(error(AmqpError::NotFound, format!("no durable subscription is {name:?}")));
        };
        Ok(Source {
            address: Some(topic.name().to_owned()),
            durable: TerminusDurability::UnsettledState,
            expiry_policy: TerminusExpiryPolicy::Never,
            capabilities: terminus::capabilities(&topic, durable),
            ..Source::default()
        })
    }

    /// A subscriber that an administrator has added is not the client's to delete, and stays.
    async fn unsubscribe(&self, durable: &Subscription) -> aq_jms::Result<()> {
        match self.topic_of(durable).await? {
            Some(_) => self.peer.unsubscribe(durable).await,
            None => Ok(()),
        }
    }
}

/// Either kind of error, in AMQP's terms.
struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<aq_jms::Error> for Refusal {
    fn from(cause: aq_jms::Error) -> Self {
        Self(condition(cause))
    }
}

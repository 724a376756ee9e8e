//! The broker's end of a link, as a JMS client would ask for it.

use aq_core::{Error, ErrorKind, Result};
use fe2o3_amqp_types::definitions::{self, AmqpError, SenderSettleMode};
use fe2o3_amqp_types::messaging::{
    DistributionMode, FilterSet, Outcome, Source, Target, TargetArchetype, TerminusDurability,
    TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::transaction::{Coordinator, TxnCapability};
use serde_amqp::Value;
use serde_amqp::descriptor::Descriptor;

use super::connection::property;
use super::errors::{condition, invalid, unsupported};
use super::state::Peer;
use crate::mapping::{Kind, Product};
use crate::protocol::performatives::{attach, failed};
use crate::protocol::{
    CONDITION_FILTER, NO_LOCAL_FILTER, SELECTOR_FILTER, SHARED_SUBS, describe, node_capabilities,
    symbols,
};

const DELETE_ON_CLOSE: u64 = 0x2b;
const MANAGEMENT: &str = "/management";
const OUTCOMES: [&str; 4] =
    ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

/// A queue or topic, and for a receiver what it reads of that.
#[derive(Clone, Debug)]
pub(crate) struct Terminus {
    pub(crate) address: String,
    pub(crate) kind: Kind,
    pub(crate) selector: Option<String>,
    /// A rule in AQ's language.
    pub(crate) condition: Option<String>,
    /// It means nothing for a queue.
    pub(crate) no_local: bool,
    pub(crate) is_browsing: bool,
    pub(crate) subscription: Option<Subscription>,
}

/// It belongs to the client's id, and is global if there is none.
#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub(crate) name: String,
    pub(crate) is_shared: bool,
    pub(crate) is_durable: bool,
}

/// A filter's key in a source, how an error names it, and its value.
type Filter = (&'static str, &'static str, Value);

impl Terminus {
    pub(crate) fn new(address: impl Into<String>, kind: Kind) -> Self {
        let (selector, condition, no_local, is_browsing, subscription) = Default::default();
        let address = address.into();
        Self { address, kind, selector, condition, no_local, is_browsing, subscription }
    }

    fn is_temporary(&self) -> bool {
        matches!(self.kind, Kind::TemporaryQueue | Kind::TemporaryTopic)
    }

    fn is_shared(&self) -> bool {
        self.subscription.as_ref().is_some_and(|it| it.is_shared)
    }

    fn filters(&self) -> impl Iterator<Item = Filter> {
        let selector = self.selector.clone().map(|text| {
            ("jms-selector", "JMS selectors", describe(Descriptor::Code(SELECTOR_FILTER.0), text))
        });
        let condition = self.condition.clone().map(|text| {
            let descriptor = Descriptor::Name(CONDITION_FILTER.into());
            ("aq-condition", "conditions in AQ's language", describe(descriptor, text))
        });
        let no_local = (self.no_local && self.kind.is_topic()).then(|| {
            let descriptor = Descriptor::Code(NO_LOCAL_FILTER.0);
            ("no-local", "no_local", describe(descriptor, Value::List(Vec::new())))
        });
        [selector, condition, no_local].into_iter().flatten()
    }

    fn source(&self, address: String, is_global: bool) -> Source {
        let is_shared = self.is_shared();
        let filters: FilterSet =
            self.filters().map(|(key, _, value)| (key.into(), value)).collect();
        let (durable, expiry_policy) = match &self.subscription {
            Some(it) if it.is_durable => {
                (TerminusDurability::UnsettledState, TerminusExpiryPolicy::Never)
            }
            _ => (TerminusDurability::None, TerminusExpiryPolicy::LinkDetach),
        };
        Source {
            address: Some(address),
            durable,
            expiry_policy,
            distribution_mode: self.is_browsing.then_some(DistributionMode::Copy),
            filter: Some(filters).filter(|filters| !filters.is_empty()),
            default_outcome: Some(Outcome::Modified(failed(Some(false)))),
            capabilities: node_capabilities(
                self.kind.capability(),
                is_shared,
                is_shared && is_global,
            ),
            ..plain_source()
        }
    }
}

/// What a link leads to.
#[derive(Clone, Debug)]
pub(super) enum Node {
    Target(Terminus),
    Source(Terminus),
    /// A destination that the broker makes for the link, and deletes with it.
    Temporary {
        is_topic: bool,
    },
    /// The durable subscription of this name, which closing the link deletes.
    Subscription(String),
    Coordinator,
    /// One of the pair of links to RabbitMQ's management node.
    Management {
        is_sender: bool,
    },
}

impl Node {
    pub(super) fn is_receiver(&self) -> bool {
        matches!(self, Self::Source(_) | Self::Management { is_sender: false })
    }

    /// Whether its deliveries are kept from other consumers until they are settled.
    pub(super) fn takes_messages(&self) -> bool {
        matches!(self, Self::Source(source) if !source.is_browsing)
    }

    /// Whether it would be something else if it were attached again. A browser would start over.
    pub(super) fn lasts_one_attachment(&self) -> bool {
        self.is_only_managed()
            || matches!(self, Self::Source(it) if it.is_browsing || it.is_temporary())
    }

    /// Whether no message moves on it, so that at RabbitMQ it needs no link.
    pub(super) fn is_only_managed(&self) -> bool {
        matches!(self, Self::Temporary { .. } | Self::Subscription(_))
    }

    /// The address, if it reads a temporary destination.
    pub(super) fn temporary_source(&self) -> Option<&str> {
        let Self::Source(source) = self else { return None };
        source.is_temporary().then_some(&source.address)
    }

    fn subscription(&self) -> Option<&Subscription> {
        if let Self::Source(source) = self { source.subscription.as_ref() } else { None }
    }

    /// Whether it reads a subscription that is to outlast it.
    pub(super) fn is_durable(&self) -> bool {
        self.subscription().is_some_and(|it| it.is_durable)
    }

    fn durable_name(&self) -> Option<&str> {
        match self {
            Self::Subscription(name) => Some(name),
            _ => self.subscription().filter(|it| it.is_durable).map(|it| &*it.name),
        }
    }

    /// Whether both have one durable subscription, and cannot share it.
    pub(super) fn excludes(&self, other: &Self) -> bool {
        let is_shared = |node: &Self| node.subscription().is_some_and(|it| it.is_shared);
        self.durable_name().is_some_and(|name| other.durable_name() == Some(name))
            && !(is_shared(self) && is_shared(other))
    }

    /// The name that the broker needs its link to have, if any. The consumers of a shared
    /// subscription are told apart by what follows a `|`.
    pub(super) fn link_name(
        &self,
        is_global: bool,
        is_free: impl Fn(&String) -> bool,
    ) -> Option<String> {
        match (self, self.subscription()) {
            (Self::Management { .. }, _) => Some("management".to_owned()),
            (Self::Subscription(name), _) if is_global => Some(format!("{name}|global")),
            (_, Some(Subscription { name, is_shared: true, is_durable })) => {
                let named = |count: u32| match (is_durable, is_global, count) {
                    (true, false, 1) => name.clone(),
                    (true, true, 1) => format!("{name}|global"),
                    (true, false, _) => format!("{name}|{count}"),
                    (true, true, _) => format!("{name}|global{count}"),
                    (false, false, _) => format!("{name}|volatile{count}"),
                    (false, true, _) => format!("{name}|global-volatile{count}"),
                };
                (1..).map(named).find(is_free)
            }
            _ => self.durable_name().map(str::to_owned),
        }
    }

    /// Refuses what no broker could serve.
    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::Source(it) | Self::Target(it) if it.address.is_empty() => {
                Err(invalid("the address is empty"))
            }
            _ if self.subscription().is_some_and(|it| it.is_shared && it.name.contains('|')) => {
                Err(invalid("at a broker, the name of a shared subscription cannot contain |"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses what this broker is known to lack.
    pub(super) fn check_for(&self, peer: &Peer) -> Result<()> {
        let is_rabbitmq = peer.product == Product::RabbitMq;
        let lack = match self {
            Self::Coordinator if is_rabbitmq => Some("transactions over AMQP 1.0"),
            Self::Source(it) if it.condition.is_some() && peer.product != Product::Aq => {
                Some("conditions in AQ's language")
            }
            Self::Source(it) if is_rabbitmq && it.is_browsing => Some("browsers"),
            Self::Source(it) if is_rabbitmq => it.filters().next().map(|(_, what, _)| what),
            Self::Source(it) if it.is_shared() && !peer.offers(SHARED_SUBS) => {
                Some("shared subscriptions")
            }
            _ => None,
        };
        let who = if is_rabbitmq { "RabbitMQ" } else { "it" };
        lack.map_or(Ok(()), |lack| Err(unsupported(format!("{who} does not support {lack}"))))
    }

    /// Refuses a link that the broker has granted without some of what was asked for.
    pub(super) fn check_answer(&self, answer: &Attach) -> Result<()> {
        let ignored = match (self, &answer.source, answer.target.as_deref()) {
            (Self::Source(asked), Some(source), _) => {
                let is_applied =
                    |key| source.filter.as_ref().is_some_and(|all| all.contains_key(key));
                let is_copying = source.distribution_mode == Some(DistributionMode::Copy);
                let filter = asked.filters().find(|(key, ..)| !is_applied(*key));
                filter
                    .map(|(_, what, _)| what)
                    .or((asked.is_browsing && !is_copying).then_some("browsers"))
            }
            (Self::Coordinator, _, Some(TargetArchetype::Target(_))) => Some("transactions"),
            _ => None,
        };
        ignored.map_or(Ok(()), |what| Err(unsupported(format!("it does not support {what} here"))))
    }

    /// ActiveMQ Classic has no condition for a temporary destination that was deleted. It gives the
    /// bare address as the description.
    pub(super) fn deletion_in(&self, cause: &definitions::Error) -> Option<Error> {
        let Self::Target(it) = self else { return None };
        (it.is_temporary() && cause.description.as_ref() == Some(&it.address))
            .then(|| Error::new(ErrorKind::NotFound, format!("{:?} was deleted", it.address)))
    }

    /// Why the broker has refused the link.
    pub(super) fn refusal(&self, cause: Option<definitions::Error>) -> Error {
        let is_invalid =
            cause.as_ref().is_some_and(|it| it.condition == AmqpError::InvalidField.into());
        let what = match self {
            Self::Source(it) | Self::Target(it) => {
                format!("it refused the address {:?}", it.address)
            }
            Self::Subscription(name) => format!("it refused the subscription {name:?}"),
            Self::Temporary { .. } => "it refused a temporary destination".to_owned(),
            Self::Coordinator => "it refused a link for transactions".to_owned(),
            Self::Management { .. } => "it refused its management node".to_owned(),
        };
        if let Some(deleted) = cause.as_ref().and_then(|cause| self.deletion_in(cause)) {
            return deleted;
        }
        let error = condition(&what, cause, ErrorKind::InvalidInput);
        match self {
            Self::Source(it) if is_invalid && (it.selector.is_some() || it.condition.is_some()) => {
                Error::new(ErrorKind::InvalidExpression, error.to_string())
            }
            Self::Coordinator
                if !error.is_retryable() && error.kind() != ErrorKind::PermissionDenied =>
            {
                unsupported(error).context("it does not support transactions")
            }
            _ => error,
        }
    }

    /// The broker's address for a queue or topic. Some brokers ask for a prefix before the name.
    pub(super) fn address_at(&self, peer: &Peer) -> String {
        let (Self::Source(it) | Self::Target(it)) = self else { return String::new() };
        let hint = if it.kind.is_topic() { "topic-prefix" } else { "queue-prefix" };
        let prefix = peer.open.as_ref().and_then(|open| property(open, hint));
        let prefix = prefix.filter(|text| !it.is_temporary() && !it.address.starts_with(text));
        format!("{}{}", prefix.unwrap_or_default(), it.address)
    }

    /// `address` is the broker's own for the queue or topic.
    pub(super) fn attach(&self, name: String, address: String, is_global: bool) -> Attach {
        let is_sender = !self.is_receiver() && !matches!(self, Self::Subscription(_));
        let is_settled = self.is_receiver() && !self.takes_messages();
        let mode = if is_settled { SenderSettleMode::Settled } else { SenderSettleMode::Unsettled };
        let (mut attach, mut source) = (attach(name, 0, is_sender, mode), Some(plain_source()));
        let mut target = Target::default();
        match self {
            Self::Source(terminus) => source = Some(terminus.source(address, is_global)),
            Self::Target(terminus) => {
                target.address = Some(address);
                target.capabilities = Some(symbols([terminus.kind.capability()]));
            }
            Self::Temporary { is_topic } => {
                let policy = describe(Descriptor::Code(DELETE_ON_CLOSE), Value::List(Vec::new()));
                (target.dynamic, target.expiry_policy) = (true, TerminusExpiryPolicy::LinkDetach);
                target.dynamic_node_properties =
                    Some([("lifetime-policy".into(), policy)].into_iter().collect());
                target.capabilities = Some(symbols([Kind::new(*is_topic, true).capability()]));
            }
            Self::Subscription(_) => {
                source = None;
                attach.desired_capabilities = is_global.then(|| symbols(["shared", "global"]));
            }
            Self::Coordinator => {
                let capabilities = Some([TxnCapability::LocalTransactions].into_iter().collect());
                attach.target = Some(Box::new(Coordinator { capabilities }.into()));
            }
            Self::Management { .. } => {
                source = Some(Source::builder().address(MANAGEMENT).build());
                target.address = Some(MANAGEMENT.to_owned());
                attach.snd_settle_mode = SenderSettleMode::Settled;
                attach.properties = Some([("paired".into(), true.into())].into_iter().collect());
            }
        }
        let target = attach.target.take().unwrap_or_else(|| Box::new(target.into()));
        Attach { source: source.map(Box::new), target: Some(target), ..attach }
    }
}

fn plain_source() -> Source {
    Source { outcomes: Some(symbols(OUTCOMES)), ..Source::default() }
}

pub(super) fn unique_name() -> String {
    format!("aq-{}", uuid::Uuid::new_v4().simple())
}

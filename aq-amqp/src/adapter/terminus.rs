//! The broker's end of a link, as a JMS client would ask for it.

use aq_core::Result;
use aq_jms::Destination;
use fe2o3_amqp_types::definitions::{Handle, ReceiverSettleMode, Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::{
    Modified, Outcome, Source, Target, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Symbol};

use super::errors::unsupported;
use crate::mapping::Kind;

const SELECTOR_KEY: &str = "jms-selector";
const SELECTOR_FILTER: u64 = 0x0000_468C_0000_0004;
const OUTCOMES: [&str; 4] =
    ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

#[derive(Clone, Debug)]
pub(super) struct Durable {
    pub(super) client_id: String,
    pub(super) name: String,
}

#[derive(Clone, Debug)]
pub(super) struct Terminus {
    /// Empty to ask for the durable subscription that the broker has.
    pub(super) address: String,
    pub(super) kind: Kind,
    pub(super) is_source: bool,
    pub(super) selector: Option<String>,
    pub(super) durable: Option<Durable>,
}

pub(super) fn failed(undeliverable_here: bool) -> Modified {
    Modified {
        delivery_failed: Some(true),
        undeliverable_here: Some(undeliverable_here),
        message_annotations: None,
    }
}

impl Terminus {
    pub(super) fn target(to: &Destination) -> Self {
        let kind = if matches!(to, Destination::Topic(_)) { Kind::Topic } else { Kind::Queue };
        Self { address: to.name().into(), kind, is_source: false, selector: None, durable: None }
    }

    pub(super) fn source(from: &Destination) -> Self {
        Self { is_source: true, ..Self::target(from) }
    }

    pub(super) fn subscription(durable: Durable) -> Self {
        Self { durable: Some(durable), ..Self::source(&aq_jms::Topic::new("").into()) }
    }

    /// `address` is the broker's own for the queue or topic.
    pub(super) fn attach(&self, address: &str) -> Attach {
        let kind = if self.kind.is_topic() { "topic" } else { "queue" };
        let (address, capabilities) =
            (Some(address.to_owned()), Some(Array(vec![Symbol::from(kind)])));
        let outcomes = Some(Array(OUTCOMES.map(Symbol::from).into()));
        let mut source = Source { outcomes, ..Source::default() };
        let mut target = Target::default();
        if self.is_source {
            (source.address, source.capabilities) = (address, capabilities);
            source.default_outcome = Some(Outcome::Modified(failed(false)));
            source.expiry_policy = TerminusExpiryPolicy::LinkDetach;
            source.filter = self.selector.clone().map(|selector| {
                let descriptor = Descriptor::Code(SELECTOR_FILTER);
                let filter = Described { descriptor, value: Value::String(selector) };
                [(SELECTOR_KEY.into(), Value::Described(filter.into()))].into_iter().collect()
            });
        } else {
            (target.address, target.capabilities) = (address, capabilities);
        }
        if self.durable.is_some() {
            source.durable = TerminusDurability::UnsettledState;
            source.expiry_policy = TerminusExpiryPolicy::Never;
        }
        let name = self.durable.as_ref().map(|durable| durable.name.clone());
        Attach {
            name: name.unwrap_or_else(unique_name),
            handle: Handle(0),
            role: if self.is_source { Role::Receiver } else { Role::Sender },
            snd_settle_mode: SenderSettleMode::Unsettled,
            rcv_settle_mode: ReceiverSettleMode::First,
            source: (!self.address.is_empty()).then(|| source.into()),
            target: Some(Box::new(target.into())),
            unsettled: None,
            incomplete_unsettled: false,
            initial_delivery_count: (!self.is_source).then_some(0),
            max_message_size: None,
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        }
    }

    /// Whether the broker's answer grants the link. If not, the reason follows.
    pub(super) fn is_granted(&self, answer: &Attach) -> Result<bool> {
        if !self.is_source {
            return Ok(answer.target.is_some());
        }
        let Some(source) = &answer.source else { return Ok(false) };
        if self.selector.is_some() && source.filter.as_ref().is_none_or(|all| all.is_empty()) {
            return Err(unsupported("it would ignore the selector"));
        }
        Ok(true)
    }
}

pub(super) fn unique_name() -> String {
    format!("aq-{}", uuid::Uuid::new_v4().simple())
}

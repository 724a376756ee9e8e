//! The broker's end of a link, as a JMS client would ask for it.

use aq_core::Result;
use aq_jms::Destination;
use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::{
    Outcome, Source, Target, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::errors::unsupported;
use crate::mapping::Kind;
use crate::protocol::{
    SELECTOR_FILTER,
    performatives::{attach, failed},
    symbols,
};

const SELECTOR_KEY: &str = "jms-selector";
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

impl Terminus {
    pub(super) fn target(to: &Destination) -> Self {
        let kind = Kind::new(Kind::of(to).is_topic(), false);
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
        let (address, capabilities) =
            (Some(address.to_owned()), Some(symbols([self.kind.capability()])));
        let outcomes = Some(symbols(OUTCOMES));
        let mut source = Source { outcomes, ..Source::default() };
        let mut target = Target::default();
        if self.is_source {
            (source.address, source.capabilities) = (address, capabilities);
            source.default_outcome = Some(Outcome::Modified(failed(Some(false))));
            source.expiry_policy = TerminusExpiryPolicy::LinkDetach;
            source.filter = self.selector.clone().map(|selector| {
                let descriptor = Descriptor::Code(SELECTOR_FILTER.0);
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
        let name = self.durable.as_ref().map_or_else(unique_name, |durable| durable.name.clone());
        Attach {
            source: (!self.address.is_empty()).then(|| source.into()),
            target: Some(Box::new(target.into())),
            ..attach(name, 0, !self.is_source, SenderSettleMode::Unsettled)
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

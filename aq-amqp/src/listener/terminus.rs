//! What a client asks for in a link's source and target, by the JMS mapping.

use aq_jms::Destination;
use aq_jms::gateway::{Reading, Subscription};
use fe2o3_amqp_types::definitions::{AmqpError, Error};
use fe2o3_amqp_types::messaging::{FilterSet, Source, TerminusDurability, TerminusExpiryPolicy};
use fe2o3_amqp_types::primitives::Value;
use serde_amqp::descriptor::Descriptor;

use crate::mapping::Kind;
use crate::protocol::{
    CONDITION_FILTER, Capabilities, NO_LOCAL_FILTER, SELECTOR_FILTER, described, error, has,
    node_capabilities,
};

/// `None` if the client has not said.
pub(super) fn is_topic(capabilities: &Capabilities) -> Option<bool> {
    let says = |kinds: [Kind; 2]| kinds.iter().any(|kind| has(capabilities, kind.capability()));
    let is_topic = says([Kind::Topic, Kind::TemporaryTopic]);
    (is_topic || says([Kind::Queue, Kind::TemporaryQueue])).then_some(is_topic)
}

/// What an answer says of the node and, for a source, of its subscription.
pub(super) fn capabilities(of: &Destination, subscription: &Subscription) -> Capabilities {
    node_capabilities(Kind::of(of).capability(), subscription.is_shared, subscription.is_global)
}

/// A link's name tells the consumers of one subscription apart by what follows a `|`.
pub(super) fn subscription(link_name: &str, is_durable: bool, said: &Capabilities) -> Subscription {
    let is_shared = has(said, "shared");
    let name = link_name.split('|').next().filter(|_| is_shared || is_durable);
    let is_global = is_shared && has(said, "global");
    Subscription { name: name.map(str::to_owned), is_shared, is_durable, is_global }
}

fn is_durable(source: &Source) -> bool {
    source.durable != TerminusDurability::None
        && source.expiry_policy == TerminusExpiryPolicy::Never
}

/// A shared durable subscription that no client id scopes is the subscriber of its name.
pub(super) fn subscriber(link_name: &str, source: &Source) -> Option<String> {
    let asked = subscription(link_name, is_durable(source), &source.capabilities);
    asked.name.filter(|_| asked.is_durable && asked.is_global)
}

fn condition_in(filter: &Value) -> Option<&Value> {
    let Value::Described(filter) = filter else { return None };
    (filter.descriptor == Descriptor::Name(CONDITION_FILTER.into())).then_some(&filter.value)
}

/// Also takes the filters that will not be applied out of `source`, which is how AMQP says so.
pub(super) fn reading(
    link_name: &str,
    source: &mut Source,
    is_topic: bool,
) -> Result<Reading, Error> {
    let (mut reading, mut applied) = (Reading::default(), FilterSet::new());
    let mut has_selector = false;
    for (key, filter) in source.filter.take().into_iter().flatten() {
        let condition = condition_in(&filter);
        match condition.or(described(&filter, SELECTOR_FILTER)) {
            Some(Value::String(text)) if !has_selector => {
                reading.is_condition = condition.is_some();
                (reading.selector, has_selector) = (text.clone(), true);
            }
            Some(_) => {
                let text = "a link can have one selector or condition, which must be a string";
                return Err(error(AmqpError::InvalidField, text));
            }
            None if is_topic && described(&filter, NO_LOCAL_FILTER).is_some() => {
                reading.no_local = true
            }
            None => continue,
        }
        applied.insert(key, filter);
    }
    source.filter = Some(applied).filter(|applied| !applied.is_empty());
    if is_topic {
        reading.subscription = subscription(link_name, is_durable(source), &source.capabilities);
    }
    Ok(reading)
}

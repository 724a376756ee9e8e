//! Queues, topics and subscriptions in the terms of RabbitMQ 4.
//!
//! Given a bare name, RabbitMQ creates a transient queue of that name, even for a topic. So a queue
//! is always addressed as `/queues/NAME` and a topic as `/exchanges/NAME`, which must exist. A topic
//! may have a routing key, as `NAME/KEY`.
//!
//! RabbitMQ has no subscriptions, and delivers only from queues. A subscription is therefore a queue
//! that is bound to the topic's exchange: an exclusive one that ends with the connection, or a
//! durable one that is named after the subscription.
//!
//! RabbitMQ's older forms of address are translated, so that they create no queue either.

use aq_core::{Error, ErrorKind, Result};
use fe2o3_amqp_types::messaging::{DeliveryState, Rejected};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_amqp::Value;

use super::errors::{invalid, unsupported};
use super::management::Management;
use super::terminus::{Durable, Terminus, unique_name};
use super::wire::Wire;

const QUEUES: &str = "/queues/";
const EXCHANGES: &str = "/exchanges/";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The argument in which a subscription's queue records its topic.
const TOPIC: &str = "x-aq-topic";
/// AMQP 0-9-1 allows no longer name or routing key.
const LONGEST_NAME: usize = 255;

/// Earlier versions have no address that leaves a missing queue missing.
pub(super) fn check_version(version: &str) -> Result<()> {
    match version.split('.').next().map(str::parse::<u32>) {
        Some(Ok(..4)) => Err(unsupported(format!("it is RabbitMQ {version:.20}; 4 is needed"))),
        _ => Ok(()),
    }
}

/// Gives the address to attach to, after making the queue of a subscription.
pub(super) async fn prepare(
    wire: &mut Wire,
    terminus: &Terminus,
    is_bridge: bool,
) -> Result<String> {
    if terminus.selector.is_some() {
        return Err(unsupported("RabbitMQ has no JMS selectors"));
    }
    let address = address_of(terminus);
    let subscribes = terminus.is_source && is_topic(terminus);
    if subscribes && is_bridge && terminus.durable.is_none() {
        return Err(unsupported(format!(
            "{0:?} is an exchange, of which a source would miss what comes while it is away; \
             add one from topic://{0}",
            terminus.address
        )));
    } else if !(subscribes || is_bridge && address.starts_with(QUEUES)) {
        return Ok(address);
    }
    let mut management = Management::begin(wire).await?;
    let address = if subscribes {
        subscribe(&mut management, terminus).await?
    } else {
        match management.request("GET", &address, Value::Null).await {
            // From 4.3 this takes a permission on the queue, which a sender need not have.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            queue => check_for_bridge(&queue?, terminus)?,
        }
        address
    };
    management.end().await.map(|()| address)
}

pub(super) async fn unsubscribe(wire: &mut Wire, durable: &Durable) -> Result<()> {
    let address = queue_address(&queue_of(durable));
    let mut management = Management::begin(wire).await?;
    let queue = management.request("GET", &address, Value::Null).await?;
    if entry(&queue, "consumer_count") != Some(&Value::Uint(0)) {
        return Err(Error::new(ErrorKind::InUse, "the subscription has a consumer"));
    }
    management.request("DELETE", &address, Value::Null).await?;
    management.end().await
}

/// The result of a send, for the outcomes to which RabbitMQ gives a meaning of its own.
pub(super) fn result_of(outcome: &DeliveryState, target: &Terminus) -> Option<Result<()>> {
    let is_exchange = is_topic(target) || target.address.starts_with(EXCHANGES);
    let (kind, text) = match outcome {
        // As on any broker, a topic need not have a subscriber. A routing key names a target.
        DeliveryState::Released(_) if is_exchange && !target.address.contains('/') => {
            return Some(Ok(()));
        }
        DeliveryState::Released(_) => (ErrorKind::NotFound, "it has no queue for the message"),
        DeliveryState::Rejected(Rejected { error: None }) if is_exchange => (
            ErrorKind::OutcomeUnknown,
            "a queue of the exchange is full or down, and its others may have the message",
        ),
        DeliveryState::Rejected(Rejected { error: None }) => {
            (ErrorKind::FlowControl, "it refused the message: the queue is full or down")
        }
        _ => return None,
    };
    Some(Err(Error::new(kind, text)))
}

/// What an address in one of RabbitMQ's older forms names.
enum OldAddress {
    Queue(String),
    Exchange { name: String, key: String },
}

impl OldAddress {
    fn read(address: &str) -> Option<Self> {
        // These forms have no other escape.
        let parts: Vec<_> = address.split('/').map(|part| part.replace("%2F", "/")).collect();
        let exchange =
            |name: &str, key: &str| Self::Exchange { name: name.into(), key: key.into() };
        Some(match parts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["", "queue", name] | ["", "amq", "queue", name] => Self::Queue(name.into()),
            ["", "exchange", name] => exchange(name, ""),
            ["", "exchange", name, key] => exchange(name, key),
            ["", "topic", key] => exchange("amq.topic", key),
            _ => return None,
        })
    }
}

fn is_topic(terminus: &Terminus) -> bool {
    let old = OldAddress::read(&terminus.address);
    old.map_or(terminus.kind.is_topic(), |old| matches!(old, OldAddress::Exchange { .. }))
}

fn address_of(terminus: &Terminus) -> String {
    let name = &terminus.address;
    match OldAddress::read(name) {
        Some(OldAddress::Queue(queue)) => return queue_address(&queue),
        // RabbitMQ then routes by each message's subject, which no newer form can ask for.
        Some(OldAddress::Exchange { key, .. }) if key.is_empty() => return name.clone(),
        Some(OldAddress::Exchange { name, key }) => return exchange_address(&name, &key),
        None => {}
    }
    if name.starts_with(QUEUES) || name.starts_with(EXCHANGES) {
        return name.clone();
    }
    match (terminus.kind.is_topic(), name.split_once('/')) {
        (false, _) => queue_address(name),
        (true, None) => format!("{EXCHANGES}{}", escaped(name)),
        (true, Some((exchange, key))) => exchange_address(exchange, key),
    }
}

fn exchange_address(name: &str, key: &str) -> String {
    format!("{EXCHANGES}{}/{}", escaped(name), escaped(key))
}

fn queue_address(name: &str) -> String {
    format!("{QUEUES}{}", escaped(name))
}

fn escaped(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// The client id is escaped, so that no two subscriptions get one name.
fn queue_of(durable: &Durable) -> String {
    format!("{}:{}", escaped(&durable.client_id), durable.name)
}

fn check_for_bridge(queue: &Value, terminus: &Terminus) -> Result<()> {
    let fault = if terminus.is_source && entry(queue, "type") == Some(&"stream".into()) {
        "is a stream, of which a source would miss what comes while it is away"
    } else if !terminus.is_source && entry(queue, "durable") == Some(&false.into()) {
        "is not durable, so a restart of the broker would lose what is forwarded"
    } else {
        return Ok(());
    };
    Err(unsupported(format!("the queue {:?} {fault}", terminus.address)))
}

/// Gives the address of the subscription's queue.
async fn subscribe(management: &mut Management<'_>, terminus: &Terminus) -> Result<String> {
    let (topic, is_durable) = (terminus.address.as_str(), terminus.durable.is_some());
    let name = terminus.durable.as_ref().map_or_else(unique_name, queue_of);
    if name.len() > LONGEST_NAME || topic.split('/').any(|part| part.len() > LONGEST_NAME) {
        return Err(invalid(format!("RabbitMQ takes names of up to {LONGEST_NAME} bytes")));
    }
    let address = queue_address(&name);
    let is_new = match management.request("GET", &address, Value::Null).await {
        Ok(queue) => check_topic(&queue, topic).map(|()| false)?,
        Err(error) if error.kind() == ErrorKind::NotFound => true,
        Err(error) => return Err(error),
    };
    if is_new {
        let queue = map([
            ("durable", is_durable.into()),
            ("exclusive", (!is_durable).into()),
            ("arguments", map([(TOPIC, topic.into())])),
        ]);
        management.request("PUT", &address, queue).await?;
    }
    // An earlier try may have ended before it bound the queue.
    let bound = bind(management, topic, &name).await;
    if is_new && bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        management.request("DELETE", &address, Value::Null).await?;
    }
    bound.map(|()| address)
}

fn check_topic(queue: &Value, topic: &str) -> Result<()> {
    match entry(queue, "arguments").and_then(|arguments| entry(arguments, TOPIC)) {
        Some(Value::String(other)) if other != topic => {
            let text = format!("the subscription is to the topic {other:?}; unsubscribe first");
            Err(Error::new(ErrorKind::AlreadyExists, text))
        }
        _ => Ok(()),
    }
}

async fn bind(management: &mut Management<'_>, topic: &str, queue: &str) -> Result<()> {
    let old = OldAddress::read(topic);
    let (exchange, keys) = match (&old, topic.split_once('/')) {
        (Some(OldAddress::Exchange { name, key }), _) => (name.as_str(), vec![key.as_str()]),
        (_, Some((exchange, key))) => (exchange, vec![key]),
        // A topic exchange gives `#` everything, and a direct one gives the empty key what has none.
        (_, None) => (topic, vec!["#", ""]),
    };
    for key in keys {
        let binding = map([
            ("source", exchange.into()),
            ("destination_queue", queue.into()),
            ("binding_key", key.into()),
            ("arguments", map([])),
        ]);
        management.request("POST", "/bindings", binding).await?;
    }
    Ok(())
}

fn map<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

fn entry<'a>(map: &'a Value, key: &str) -> Option<&'a Value> {
    if let Value::Map(map) = map { map.get(&Value::from(key)) } else { None }
}

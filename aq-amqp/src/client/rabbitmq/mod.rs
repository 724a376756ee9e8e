//! Queues, topics, subscriptions and temporary destinations in the terms of RabbitMQ 4.
//!
//! RabbitMQ has no subscriptions, and delivers only from queues. A subscription is therefore a queue
//! that is bound to the topic's exchange. A durable one is named after the subscription, and any
//! other is deleted with its last consumer.
//!
//! A temporary queue is an exclusive one, which ends with its connection. A temporary topic is an
//! exchange that is deleted with its last binding, and is kept by a binding to such a queue.

mod addresses;
mod management;

use std::sync::Arc;

use aq_core::{Error, ErrorKind, Result};
use fe2o3_amqp_types::messaging::{DeliveryState, Rejected};
use serde_amqp::Value;

use super::errors::{invalid, reason_of, subscription_in_use, unsupported};
use super::state::{Job, Mode};
use super::task::Shared;
use super::terminus::{Node, Subscription, Terminus, unique_name};
use addresses::{EXCHANGES, OldAddress, QUEUES, address_of, escaped, is_topic, queue_address};
use management::Management;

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

/// Gives the address of the job's node, after making or removing what that needs.
pub(super) async fn run(shared: &Arc<Shared>, Job { node, removal, .. }: Job) -> Result<String> {
    let (mode, client_id) =
        shared.read(|state| (state.settings.mode, state.settings.client_id.clone()));
    let (client_id, management) = (client_id.unwrap_or_default(), &mut Management::new(shared));
    match (node, removal) {
        (Node::Temporary { is_topic }, None) => make_temporary(management, is_topic).await,
        (Node::Temporary { is_topic }, Some(name)) => {
            if is_topic {
                management.request("DELETE", &format!("{EXCHANGES}{name}"), Value::Null).await?;
            }
            management.request("DELETE", &queue_address(&name), Value::Null).await.map(|_| name)
        }
        (Node::Subscription(name), None) => {
            let address = queue_address(&queue_of(&client_id, &name, true));
            let queue = management.request("GET", &address, Value::Null).await?;
            if entry(&queue, "consumer_count") != Some(&Value::Uint(0)) {
                return Err(subscription_in_use());
            }
            Ok(address)
        }
        (_, Some(address)) => {
            management.request("DELETE", &address, Value::Null).await.map(|_| address)
        }
        (Node::Source(source), None) if is_topic(&source) => {
            if mode == Mode::Bridge && source.subscription.is_none() {
                return Err(unsupported(format!(
                    "{0:?} is an exchange, of which a source would miss what comes while it is \
                     away; add one from topic://{0}",
                    source.address
                )));
            }
            subscribe(management, &source, &client_id).await
        }
        (ref node @ (Node::Source(ref terminus) | Node::Target(ref terminus)), None) => {
            let address = address_of(terminus);
            if mode == Mode::Bridge && address.starts_with(QUEUES) {
                match management.request("GET", &address, Value::Null).await {
                    // From 4.3 this takes a permission on the queue, which a sender need not have.
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                    queue => check_for_bridge(&queue?, terminus, node.is_receiver())?,
                }
            }
            Ok(address)
        }
        (Node::Coordinator | Node::Management { .. }, None) => Ok(String::new()),
    }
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
        DeliveryState::Rejected(Rejected { error }) => match error.as_ref().map(reason_of) {
            None | Some(Some("maxlen" | "unavailable")) if is_exchange => (
                ErrorKind::OutcomeUnknown,
                "a queue of the exchange is full or down, and its others may have the message",
            ),
            Some(Some("unavailable")) => {
                (ErrorKind::OutcomeUnknown, "the queue is down, and may have stored the message")
            }
            None => (ErrorKind::FlowControl, "it refused the message: the queue is full or down"),
            Some(_) => return None,
        },
        _ => return None,
    };
    Some(Err(Error::new(kind, text)))
}

/// The client id is escaped, so that no two subscriptions get one name.
fn queue_of(client_id: &str, name: &str, is_durable: bool) -> String {
    format!("{}{}{name}", escaped(client_id), if is_durable { ':' } else { '|' })
}

fn check_for_bridge(queue: &Value, terminus: &Terminus, is_source: bool) -> Result<()> {
    let fault = if is_source && entry(queue, "type") == Some(&"stream".into()) {
        "is a stream, of which a source would miss what comes while it is away"
    } else if !is_source && entry(queue, "durable") == Some(&false.into()) {
        "is not durable, so a restart of the broker would lose what is forwarded"
    } else {
        return Ok(());
    };
    Err(unsupported(format!("the queue {:?} {fault}", terminus.address)))
}

/// Gives the address of the subscription's queue.
async fn subscribe(
    management: &mut Management<'_>,
    terminus: &Terminus,
    client_id: &str,
) -> Result<String> {
    let (topic, subscription) = (terminus.address.as_str(), terminus.subscription.as_ref());
    let named = |it: &Subscription| queue_of(client_id, &it.name, it.is_durable);
    let name = subscription.map_or_else(unique_name, named);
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
            // RabbitMQ 4 frowns on a queue that is neither durable nor exclusive.
            ("durable", subscription.is_some().into()),
            ("exclusive", subscription.is_none().into()),
            ("auto_delete", subscription.is_none_or(|it| !it.is_durable).into()),
            ("arguments", map([(TOPIC, topic.into())])),
        ]);
        management.request("PUT", &address, queue).await?;
    }
    // An earlier try may have ended before it bound the queue.
    let bound = bind_to_topic(management, topic, &name).await;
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

async fn bind_to_topic(management: &mut Management<'_>, topic: &str, queue: &str) -> Result<()> {
    let old = OldAddress::read(topic);
    let (exchange, keys) = match (&old, topic.split_once('/')) {
        (Some(OldAddress::Exchange { name, key }), _) => (name.as_str(), vec![key.as_str()]),
        (_, Some((exchange, key))) => (exchange, vec![key]),
        // A topic exchange gives `#` everything, and a direct one gives the empty key what has none.
        (_, None) => (topic, vec!["#", ""]),
    };
    for key in keys {
        bind(management, exchange, key, queue).await?;
    }
    Ok(())
}

async fn bind(
    management: &mut Management<'_>,
    exchange: &str,
    key: &str,
    queue: &str,
) -> Result<()> {
    let binding = map([
        ("source", exchange.into()),
        ("destination_queue", queue.into()),
        ("binding_key", key.into()),
        ("arguments", map([])),
    ]);
    management.request("POST", "/bindings", binding).await.map(drop)
}

/// Gives the name of the queue, which is also that of a topic's exchange.
async fn make_temporary(management: &mut Management<'_>, is_topic: bool) -> Result<String> {
    let name = unique_name();
    let queue = map([("durable", false.into()), ("exclusive", true.into())]);
    management.request("PUT", &queue_address(&name), queue).await?;
    if is_topic {
        let exchange =
            [("type", "direct".into()), ("durable", false.into()), ("auto_delete", true.into())];
        management.request("PUT", &format!("{EXCHANGES}{name}"), map(exchange)).await?;
        // A topic's messages have no routing key, so none reaches the queue.
        bind(management, &name, &name, &name).await?;
    }
    Ok(name)
}

fn map<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

fn entry<'a>(map: &'a Value, key: &str) -> Option<&'a Value> {
    if let Value::Map(map) = map { map.get(&Value::from(key)) } else { None }
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp_types::definitions::{self, AmqpError};

    use super::*;
    use crate::mapping::Kind;

    #[test]
    fn a_rejection_is_in_doubt_if_some_queue_may_have_the_message() {
        let (queue, topic) = (Terminus::new("a", Kind::Queue), Terminus::new("a", Kind::Topic));
        let rejected = |reason: Option<&str>| {
            let error = reason.map(|reason| {
                let info = [("reason".into(), Value::Symbol(reason.into()))].into_iter().collect();
                definitions::Error::new(AmqpError::ResourceLimitExceeded, None, Some(info))
            });
            DeliveryState::Rejected(Rejected { error })
        };
        for (reason, target, kind) in [
            (None, &topic, Some(ErrorKind::OutcomeUnknown)),
            (Some("maxlen"), &topic, Some(ErrorKind::OutcomeUnknown)),
            (Some("unavailable"), &topic, Some(ErrorKind::OutcomeUnknown)),
            (Some("unavailable"), &queue, Some(ErrorKind::OutcomeUnknown)),
            (None, &queue, Some(ErrorKind::FlowControl)),
            (Some("maxlen"), &queue, None),
            (Some("property-limit-exceeded"), &topic, None),
        ] {
            let result = result_of(&rejected(reason), target);
            assert_eq!(result.map(|it| it.unwrap_err().kind()), kind, "{reason:?} {target:?}");
        }
    }
}

//! A connection up to its first session: the login, and what the broker says of itself.

use std::time::Duration;

use aq_core::{Error, ErrorKind, Result};
use fe2o3_amqp_types::performatives::{Close, Open, Performative};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};
use serde_amqp::Value;

use super::errors::{ending, invalid, unavailable, unsupported};
use super::terminus::{Terminus, unique_name};
use super::wire::{LARGEST_FRAME, Wire};
use super::{Broker, rabbitmq};
use crate::mapping::Product;
use crate::protocol::frame::Layer;
use crate::protocol::performatives;

pub(super) struct Connection {
    pub(super) wire: Wire,
    pub(super) product: Product,
    /// The broker's `open`.
    pub(super) theirs: Open,
}

impl Connection {
    pub(super) async fn open(broker: &Broker, terminus: &Terminus) -> Result<Self> {
        let login = broker.login().await?;
        let mut wire = Wire::new(broker.dial().await?, broker.timeout);
        log_in(&mut wire, &broker.host, login).await?;
        wire.start(Layer::Amqp);
        let client_id = terminus.durable.as_ref().map(|durable| durable.client_id.clone());
        wire.send(&open(broker, client_id.unwrap_or_else(unique_name)), &[])?;
        // RabbitMQ refuses a virtual host by hanging up.
        let with_hint = |error: Error| match broker.virtual_host {
            Some(_) => error.context("check that the virtual host exists and the user may use it"),
            None => error,
        };
        let theirs = match wire.frame().await.map_err(with_hint)? {
            Performative::Open(open) => open,
            other => return Err(ending(other)),
        };
        let idle = theirs.idle_time_out.filter(|millis| *millis > 0);
        wire.heartbeat = idle.map(|millis| Duration::from_millis((millis / 2).max(10).into()));
        let product = Product::named(property(&theirs, "product").unwrap_or_default());
        if product == Product::RabbitMq {
            rabbitmq::check_version(property(&theirs, "version").unwrap_or_default())?;
        } else if broker.virtual_host.is_some() {
            return Err(unsupported("the URL names a virtual host, but it is not RabbitMQ"));
        }
        Ok(Self { wire, product, theirs })
    }

    /// The broker's address for a queue or topic. Some brokers ask for a prefix before the name.
    pub(super) fn prefixed(&self, terminus: &Terminus) -> String {
        let hint = if terminus.kind.is_topic() { "topic-prefix" } else { "queue-prefix" };
        let prefix =
            property(&self.theirs, hint).filter(|text| !terminus.address.starts_with(text));
        format!("{}{}", prefix.unwrap_or_default(), terminus.address)
    }

    pub(super) async fn close(mut self) -> Result<()> {
        self.wire.send(&Close { error: None }, &[])?;
        match self.wire.frame().await? {
            Performative::Close(Close { error: None }) => Ok(()),
            other => Err(ending(other)),
        }
    }
}

fn property<'a>(open: &'a Open, name: &str) -> Option<&'a str> {
    match open.properties.as_ref()?.get(name)? {
        Value::String(text) => Some(text),
        _ => None,
    }
}

async fn log_in(wire: &mut Wire, host: &str, login: Option<(&str, String)>) -> Result<()> {
    let denied = |text: String| Error::new(ErrorKind::PermissionDenied, text);
    wire.start(Layer::Sasl);
    let offered = wire.frame::<SaslMechanisms>().await?.sasl_server_mechanisms.0;
    let (mechanism, response) = match &login {
        Some((user, password)) if user.contains('\0') || password.contains('\0') => {
            return Err(invalid("the user or the password contains a NUL character"));
        }
        Some((user, password)) => ("PLAIN", format!("\0{user}\0{password}")),
        None => ("ANONYMOUS", String::new()),
    };
    if !offered.iter().any(|name| name.0 == mechanism) {
        let names: Vec<&str> = offered.iter().map(|name| name.as_str()).take(10).collect();
        return Err(denied(format!("it takes no {mechanism} login, only {names:?}")));
    }
    let (initial_response, hostname) = (Some(response.into_bytes().into()), Some(host.to_owned()));
    wire.send(&SaslInit { mechanism: mechanism.into(), initial_response, hostname }, &[])?;
    match wire.frame::<SaslOutcome>().await?.code {
        SaslCode::Ok => Ok(()),
        SaslCode::Auth => Err(denied(match login {
            Some((user, _)) => format!("it refused the login of {user:?}"),
            None => "it refused an anonymous login".to_owned(),
        })),
        _ => Err(unavailable("it could not check the login")),
    }
}

fn open(broker: &Broker, container_id: String) -> Open {
    let virtual_host = broker.virtual_host.as_ref().map(|name| format!("vhost:{name}"));
    Open {
        hostname: Some(virtual_host.unwrap_or_else(|| broker.host.clone())),
        idle_time_out: (broker.timeout / 2).as_millis().try_into().ok(),
        ..performatives::open(container_id, LARGEST_FRAME, 1)
    }
}

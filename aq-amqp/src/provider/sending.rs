//! A producer's link, and what a broker cannot do with a message.

use std::sync::Arc;

use aq_core::ext::jms::{MESSAGE_ID, message_id};
use aq_core::ext::{send_span, traced, wait_from_now};
use aq_core::{Config, Error, ErrorKind, Message, MessageId};
use aq_jms::provider::{Sender, Unsent, needs_database};
use aq_jms::{Destination, Result};
use async_trait::async_trait;
use bytes::Bytes;

use super::{BrokerConnection, refuse_stored};
use crate::client::{self, Client, DELAYED_DELIVERY, Session, Terminus, Transaction, unsupported};
use crate::mapping::{Kind, Recipient, encode_stamped};

pub(super) struct LinkSender {
    link: client::Sender,
    to: Recipient,
    client: Client,
    config: Arc<Config>,
}

impl LinkSender {
    pub(super) async fn open(
        connection: &BrokerConnection,
        session: &Session,
        to: &Destination,
    ) -> Result<Self> {
        let (address, kind) = (to.name().to_owned(), Kind::of(to));
        let link = session.sender(Terminus::new(&address, kind)).await?;
        let (client, config) = (connection.client.clone(), connection.config.clone());
        Ok(Self {
            link,
            to: Recipient { address, kind, product: client.product() },
            client,
            config,
        })
    }

    fn encode(self: Arc<Self>, mut message: Message, transform: Option<&str>) -> Result<Encoded> {
        refuse_stored(transform)?;
        if !message.recipients().is_empty() {
            return Err(needs_database("a list of recipients"));
        }
        if !wait_from_now(&message).is_zero() && !self.client.offers(DELAYED_DELIVERY) {
            return Err(unsupported("this broker cannot delay a message").into());
        }
        if message.dedup_key().is_some() && !self.to.product.drops_repeats() {
            return Err(
                unsupported("this broker cannot drop a repeat by its deduplication key").into()
            );
        }
        let span = send_span(&self.config, &self.to.address, std::slice::from_mut(&mut message));
        let id = MessageId::generate();
        let payload =
            encode_stamped(&message.with_annotation(MESSAGE_ID, message_id(id)), id, &self.to)?;
        // The link would refuse it too, but a transacted send would hear of that only at the commit.
        if let Some(most) = self.link.exceeded_limit(payload.len()) {
            let text =
                format!("the message has {} bytes, and the broker takes {most}", payload.len());
            return Err(Error::new(ErrorKind::LimitExceeded, text).into());
        }
        Ok(Encoded { sender: self, id, payload, span })
    }
}

#[async_trait]
impl Sender for LinkSender {
    async fn send(self: Arc<Self>, message: Message, transform: Option<&str>) -> Result<MessageId> {
        self.encode(message, transform)?.send().await
    }

    async fn prepare(
        self: Arc<Self>,
        message: Message,
        transform: Option<&str>,
    ) -> Result<Box<dyn Unsent>> {
        Ok(Box::new(self.encode(message, transform)?))
    }
}

pub(super) struct Encoded {
    /// While this is held, the session keeps the link, and later messages cannot overtake on another.
    sender: Arc<LinkSender>,
    id: MessageId,
    payload: Bytes,
    span: tracing::Span,
}

impl Encoded {
    /// Queues the message at the call, so that messages leave in order.
    pub(super) fn send(self) -> impl Future<Output = Result<MessageId>> {
        let Self { sender, id, payload, span } = self;
        let sending = sender.link.send(payload, None);
        async move {
            let _kept = sender;
            Ok(traced(&span, sending).await.map(|()| id)?)
        }
    }

    pub(super) fn send_in(self, transaction: &Transaction) {
        drop(self.sender.link.send(self.payload, Some(transaction)));
    }
}

impl Unsent for Encoded {
    fn id(&self) -> MessageId {
        self.id
    }
}

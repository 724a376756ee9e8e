//! Opening a consumer, and the subscription behind it.

use std::sync::Arc;

use aq_core::expr::Rule;
use aq_core::{Admin, QueueInfo, Subscriber};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::connection::Link;
use crate::work::{Phase, Work};
use crate::{Consumer, Destination, Error, ErrorKind, Result, opaque_debug};

/// Gives a [`Consumer`] when it is awaited.
#[must_use = "no consumer is created until this is awaited"]
pub struct CreateConsumer {
    session: Arc<Work>,
    destination: Destination,
    subscription: Option<String>,
    selector: Option<String>,
    connection_to_start: Option<Arc<Link>>,
}

opaque_debug!(CreateConsumer);

impl CreateConsumer {
    pub(crate) fn new(session: Arc<Work>, from: Destination, subscription: Option<&str>) -> Self {
        let subscription = subscription.map(str::to_owned);
        Self { session, destination: from, subscription, selector: None, connection_to_start: None }
    }

    pub(crate) fn starting(self, connection: Arc<Link>) -> Self {
        Self { connection_to_start: Some(connection), ..self }
    }

    /// Only messages whose headers and properties match, such as `region = 'EU' AND JMSPriority > 4`.
    /// A blank selector is none.
    ///
    /// On a queue the rest stay for other consumers. On a subscription it becomes the rule for
    /// messages sent from now on, in place of any other.
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.selector = Some(selector.into()).filter(|selector| !selector.trim().is_empty());
        self
    }

    async fn create(self) -> Result<Consumer> {
        let aq = &self.session.aq;
        self.session.check_open()?;
        let parse = |selector| Rule::parse_selector(selector, aq.limits());
        let rule = self.selector.as_deref().map(parse).transpose()?;
        let queue = self.destination.look_up(aq).await?;
        let mut native = aq.queue(&queue.name).consumer(self.subscription.as_deref());
        match (&self.subscription, rule) {
            (Some(name), _) => subscribe(&aq.admin(), &queue, name, self.selector).await?,
            (None, Some(rule)) => native = native.matching(rule),
            (None, None) => {}
        }
        if let Some(connection) = self.connection_to_start {
            connection.enter(Phase::Started)?;
        }
        Ok(Consumer::new(self.session, self.destination, native))
    }
}

impl IntoFuture for CreateConsumer {
    type Output = Result<Consumer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.create().boxed()
    }
}

async fn subscribe(
    admin: &Admin,
    topic: &QueueInfo,
    name: &str,
    selector: Option<String>,
) -> Result<()> {
    let existing = topic.subscribers.iter().find(|known| known.name.eq_ignore_ascii_case(name));
    if let Some(other) = existing.filter(|known| known.name != name) {
        // JMS tells the two apart and AQ does not, so going on would take another's messages.
        let text = format!(
            "topic {:?} has the subscription {:?}, which differs from {name:?} only in case",
            topic.name, other.name
        );
        return Err(Error::new(ErrorKind::InvalidDestination, text));
    }
    match (existing, selector) {
        (Some(_), None) => Ok(()),
        (Some(known), selector) if known.is_selector && known.rule == selector => Ok(()),
        (_, Some(selector)) => {
            let mut subscriber = Subscriber::new(name).selector(selector);
            if let Some(transform) = existing.and_then(|known| known.transform.as_ref()) {
                subscriber = subscriber.transform(transform);
            }
            Ok(admin.ensure_subscriber(&topic.name, subscriber).await?)
        }
        // Whoever adds it at the same moment keeps their rule.
        (None, None) => match admin.add_subscriber(&topic.name, name).await {
            Err(error) if error.kind() != aq_core::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(()),
        },
    }
}

//! Oracle's remote subscribers, whose messages a runner propagates to another queue.

use std::sync::Arc;

use aq_core::Forward;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::filter::{Filter, filter_methods};
use crate::work::Work;
use crate::{Destination, Error, ErrorKind, Result, Session, Topic, opaque_debug};

/// Creates a remote subscriber when it is awaited.
#[must_use = "no subscriber is created until this is awaited"]
pub struct CreateRemoteSubscriber {
    session: Arc<Work>,
    topic: Destination,
    name: String,
    target: Forward,
    filter: Filter,
    transform: Option<String>,
}

opaque_debug!(CreateRemoteSubscriber);

impl<C: ?Sized> Session<C> {
    /// Oracle's `createRemoteSubscriber`, when awaited: a [runner](aq_core::Runner) will move the
    /// topic's messages to `target`, such as `"orders@paris"`. One that exists with the same name
    /// and target keeps its messages, and takes this selector and transformation.
    pub fn create_remote_subscriber(
        &self,
        topic: &Topic,
        name: &str,
        target: impl Into<Forward>,
    ) -> CreateRemoteSubscriber {
        CreateRemoteSubscriber {
            session: self.work.clone(),
            topic: topic.into(),
            name: name.to_owned(),
            target: target.into(),
            filter: Filter::default(),
            transform: None,
        }
    }

    /// Removes a remote subscriber, with the messages that have yet to be propagated.
    pub async fn unsubscribe_remote(&self, topic: &Topic, name: &str) -> Result<()> {
        self.work.check_open()?;
        let (link, topic) = (&self.work.link, Destination::from(topic));
        let subscribers = link.look_up(&topic).await?.subscribers;
        if !subscribers.iter().any(|known| known.name == name && known.forward_to.is_some()) {
            let text = format!("topic {:?} has no remote subscriber {name:?}", topic.name());
            return Err(Error::new(ErrorKind::InvalidDestination, text));
        }
        Ok(link.aq.admin().remove_subscriber(topic.name(), name).await?)
    }
}

impl CreateRemoteSubscriber {
    filter_methods!();

    /// Passes each message through a stored transformation on its way.
    pub fn transform(mut self, name: impl Into<String>) -> Self {
        self.transform = Some(name.into());
        self
    }

    async fn create(self) -> Result<()> {
        let Self { session, topic, name, target, filter, transform } = self;
        session.check_open()?;
        if topic.is_temporary() {
            let text = "a temporary topic cannot have a remote subscriber";
            return Err(Error::new(ErrorKind::InvalidDestination, text));
        }
        let queue = session.link.look_up(&topic).await?;
        let mut subscriber = filter.subscriber(&name).without_transform().forward_to(target);
        if let Some(name) = transform {
            subscriber = subscriber.transform(name);
        }
        Ok(session.link.aq.admin().ensure_subscriber(&queue.name, subscriber).await?)
    }
}

impl IntoFuture for CreateRemoteSubscriber {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.create().boxed()
    }
}

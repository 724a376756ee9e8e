//! Short ways to read a queue. Most test messages are a short text, their *label*.

use aq_core::calls::{Dequeue, DequeueInTx};
use aq_core::{AnyConnection, Body, Browser, Delivery, Queue, Received, Result, Wait};
use futures::TryStreamExt;

use super::PATIENCE;
use super::checks::unmet;

pub(crate) trait Labelled {
    fn label(&self) -> String;
}

impl Labelled for Received {
    fn label(&self) -> String {
        String::from_utf8_lossy(self.body().as_bytes()).into_owned()
    }
}

impl Labelled for Delivery {
    fn label(&self) -> String {
        Received::label(self)
    }
}

pub(crate) fn labels(messages: &[impl Labelled]) -> Vec<String> {
    messages.iter().map(Labelled::label).collect()
}

pub(crate) trait DequeueExt<T>: IntoFuture<Output = Result<Option<T>>> + Sized {
    /// The message that must be there.
    async fn one(self) -> Result<T> {
        self.await?.ok_or_else(|| unmet("there was no message to take"))
    }

    /// Fails if there is a message.
    async fn none(self) -> Result<()>
    where
        T: Labelled,
    {
        self.await?.map_or(Ok(()), |taken| Err(unmet(format!("took {:?}", taken.label()))))
    }
}

impl DequeueExt<Delivery> for Dequeue<Body, AnyConnection> {}
impl DequeueExt<Received> for DequeueInTx<'_, Body> {}

pub(crate) trait WaitingExt {
    /// Waits for the message that must come. The wait has no end of its own, because the last look
    /// at its end would hide a wake-up that was missed.
    async fn awaited(self) -> Result<Delivery>;
}

impl WaitingExt for AnyDequeue {
    async fn awaited(self) -> Result<Delivery> {
        let taken = tokio::time::timeout(PATIENCE, self.wait(Wait::Forever).one()).await;
        taken.map_err(|_| unmet("the waiting dequeue was not woken with a message"))?
    }
}

pub(crate) trait QueueExt {
    /// Leases the message that must be there.
    async fn take(&self) -> Result<Delivery>;

    async fn take_as(&self, consumer: &str) -> Result<Delivery>;

    /// Consumes all that is ready, one by one, and gives the labels.
    async fn drain(&self) -> Result<Vec<String>> {
        self.drain_by(|dequeue| dequeue).await
    }

    async fn drain_as(&self, consumer: &str) -> Result<Vec<String>> {
        self.drain_by(|dequeue| dequeue.consumer(consumer)).await
    }

    async fn drain_by(&self, options: impl Fn(AnyDequeue) -> AnyDequeue) -> Result<Vec<String>>;
}

type AnyDequeue = Dequeue<Body, AnyConnection>;

impl QueueExt for Queue {
    async fn take(&self) -> Result<Delivery> {
        self.dequeue().one().await
    }

    async fn take_as(&self, consumer: &str) -> Result<Delivery> {
        self.dequeue().consumer(consumer).one().await
    }

    async fn drain_by(&self, options: impl Fn(AnyDequeue) -> AnyDequeue) -> Result<Vec<String>> {
        let mut drained = Vec::new();
        while let Some(delivery) = options(self.dequeue()).await? {
            drained.push(delivery.label());
            delivery.ack().await?;
        }
        Ok(drained)
    }
}

pub(crate) trait BrowserExt: Sized {
    async fn list(self) -> Result<Vec<Received>>;

    async fn labels(self) -> Result<Vec<String>> {
        Ok(labels(&self.list().await?))
    }

    async fn attempts(self) -> Result<Vec<u32>> {
        Ok(self.list().await?.iter().map(Received::attempts).collect())
    }

    /// The one message that must be all there is.
    async fn only(self) -> Result<Received> {
        let one = <[Received; 1]>::try_from(self.list().await?);
        one.map(|[only]| only).map_err(|all| unmet(format!("browsed {:?}", labels(&all))))
    }
}

impl BrowserExt for Browser {
    async fn list(self) -> Result<Vec<Received>> {
        self.try_collect().await
    }
}

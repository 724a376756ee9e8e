use std::marker::PhantomData;
use std::sync::Arc;

use aq_model::{Body, Error, FromBody, MessageId, Received, Result, opaque_debug};
use aq_store::{AnyConnection, Hold};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Types;
use super::delivery::{Batch, Delivery};
use super::transaction::StoreConnection;
use crate::engine::Engine;
use crate::engine::filter::Filter;
use crate::engine::holder::Holder;
use crate::engine::merger::relays::Relay;
use crate::engine::take::{Amount, Caller, Selection};
use crate::wait::Wait;

/// What every reader of a queue is told, before it is checked.
#[derive(Clone)]
pub(crate) struct Request {
    pub(super) engine: Arc<Engine>,
    pub(super) queue: String,
    pub(super) consumer: Option<String>,
    pub(crate) filter: Filter,
    pub(super) transform: Option<String>,
    pub(super) bodies: bool,
    pub(super) is_relay: bool,
    pub(crate) holder: Holder,
}

impl Request {
    pub(super) fn new(engine: Arc<Engine>, queue: &str, consumer: Option<&str>) -> Self {
        let (queue, consumer) = (queue.to_owned(), consumer.map(str::to_owned));
        Self {
            holder: engine.holder.clone(),
            engine,
            queue,
            consumer,
            filter: Filter::default(),
            transform: None,
            bodies: true,
            is_relay: false,
        }
    }

    pub(super) fn selection(&self) -> Result<Selection> {
        if self.transform.is_some() && !self.bodies {
            return Err(Error::invalid("a transformation needs the body; leave out without_body"));
        }
        Ok(Selection {
            queue: self.queue.clone(),
            consumer: self.consumer.clone(),
            matcher: self.filter.compile(&self.engine.config.limits)?,
            transform: self.transform.clone(),
            bodies: self.bodies,
            held_members: None,
            relay: self.is_relay.then(Relay::new),
            member: self.holder.member(),
            hurry: tokio::sync::Notify::new(),
        })
    }
}

/// A dequeue. Awaiting it gives one leased [`Delivery`], or `None` if there is nothing to take.
///
/// If a message cannot be transformed or read as `T`, that counts as an attempt for it; the call
/// fails with that error unless it has other messages to give.
///
/// Cancelling: [cancel safe](crate::Aq#cancelling). Whatever it had claimed goes back
/// uncounted.
#[must_use = "nothing is taken until this is awaited"]
pub struct Dequeue<T, C: ?Sized> {
    request: Request,
    wait: Wait,
    pub(crate) waits_out_limits: bool,
    types: Types<T, C>,
}

opaque_debug!(Dequeue<T, C: ?Sized>);

impl<T, C: ?Sized> Dequeue<T, C> {
    pub(super) fn new(request: Request) -> Self {
        Self { request, wait: Wait::No, waits_out_limits: false, types: PhantomData }
    }

    /// Names the subscriber or recipient, as a multi-consumer queue needs. A name that is neither
    /// finds nothing.
    pub fn consumer<'a>(mut self, name: impl Into<Option<&'a str>>) -> Self {
        self.request.consumer = name.into().map(str::to_owned);
        self
    }

    /// Waits for a message: for a `Duration`, or [`Wait::Forever`].
    pub fn wait(mut self, wait: impl Into<Wait>) -> Self {
        self.wait = wait.into();
        self
    }

    /// Takes this very message, even before its delay has ended. An unknown id is an error.
    pub fn id(mut self, id: MessageId) -> Self {
        self.request.filter.id = Some(id);
        self
    }

    fn request(&mut self) -> &mut Request {
        &mut self.request
    }

    reader_methods!();

    /// Leaves the body unread, and gives an empty one.
    pub fn without_body(mut self) -> Dequeue<Body, C> {
        self.request.bodies = false;
        Dequeue {
            waits_out_limits: self.waits_out_limits,
            ..Dequeue::new(self.request).wait(self.wait)
        }
    }

    /// Takes the message inside an open transaction: a commit consumes it, a rollback restores it.
    /// Give the other options first.
    pub fn in_tx(self, tx: &mut C) -> DequeueInTx<'_, T>
    where
        C: StoreConnection,
    {
        let Self { request, wait, .. } = self;
        DequeueInTx { request, wait, tx: tx.erase(), hold: Hold::Remove, types: PhantomData }
    }
}

impl<T: FromBody, C: ?Sized> Dequeue<T, C> {
    /// Takes up to `count` messages. It waits only while there are none, never to fill the batch, and
    /// it ends with the message that brings it to 8 MiB.
    /// On a queue that groups by transaction, a batch stays within one group.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().ensure_queue("jobs").await?;
    /// # let jobs = aq.queue("jobs");
    /// jobs.enqueue_all(["sweep", "mop", "dust"]).await?;
    /// let batch = jobs.dequeue().batch(10).await?;
    /// assert_eq!(batch.len(), 3);
    /// batch.ack().await?;
    /// # Ok(()) }
    /// ```
    pub async fn batch(self, count: usize) -> Result<Batch<T, C>> {
        self.take(Amount::up_to(count)).await.map(Batch::from_iter)
    }

    /// Takes all that one transaction enqueued, from a queue that groups by transaction.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// aq.admin().ensure_queue(QueueSpec::new("lines").group_by_transaction()).await?;
    /// aq.queue("lines").enqueue_all(["teapot", "cups"]).await?;
    /// let order = aq.queue("lines").dequeue().group().await?.expect("just sent");
    /// assert_eq!(order.len(), 2);
    /// order.ack().await?;
    /// # Ok(()) }
    /// ```
    pub async fn group(self) -> Result<Option<Batch<T, C>>> {
        let group = Batch::from_iter(self.take(Amount::WholeGroup).await?);
        Ok((!group.is_empty()).then_some(group))
    }

    async fn take(self, amount: Amount) -> Result<Vec<Delivery<T, C>>> {
        let selection = self.request.selection()?;
        let deadline =
            if self.waits_out_limits { self.wait.idle_deadline() } else { self.wait.deadline() };
        let leased = self.request.engine.take_leased(&selection, amount, Caller::Call, deadline);
        Ok(leased.await?.into_iter().map(Delivery::new).collect())
    }
}

impl<T: FromBody, C: ?Sized + 'static> IntoFuture for Dequeue<T, C> {
    type Output = Result<Option<Delivery<T, C>>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async { Ok(self.take(Amount::UpTo(1)).await?.pop()) }.boxed()
    }
}

/// A dequeue inside the caller's transaction, which sees that transaction's own enqueues.
///
/// Cancelling: [cancel safe](crate::Aq#cancelling). No message is removed, even if the
/// transaction then commits.
#[must_use = "nothing is taken until this is awaited"]
pub struct DequeueInTx<'a, T> {
    request: Request,
    wait: Wait,
    tx: &'a mut AnyConnection,
    hold: Hold,
    types: Types<T, ()>,
}

opaque_debug!(DequeueInTx<'a, T>);

impl<T: FromBody> DequeueInTx<'_, T> {
    /// Only locks the message until the transaction ends. It can then be removed by its id.
    pub fn locked(mut self) -> Self {
        self.hold = Hold::Lock;
        self
    }

    /// As [`Dequeue::batch`].
    pub async fn batch(self, count: usize) -> Result<Vec<Received<T>>> {
        self.take(Amount::up_to(count)).await
    }

    /// As [`Dequeue::group`].
    pub async fn group(self) -> Result<Option<Vec<Received<T>>>> {
        let group = self.take(Amount::WholeGroup).await?;
        Ok((!group.is_empty()).then_some(group))
    }

    async fn take(self, amount: Amount) -> Result<Vec<Received<T>>> {
        let selection = self.request.selection()?;
        self.request.engine.take_in_tx(self.tx, self.hold, &selection, amount, self.wait).await
    }
}

impl<'a, T: FromBody> IntoFuture for DequeueInTx<'a, T> {
    type Output = Result<Option<Received<T>>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async { Ok(self.take(Amount::UpTo(1)).await?.pop()) }.boxed()
    }
}

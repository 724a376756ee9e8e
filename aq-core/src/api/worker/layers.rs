//! Tower layers around a worker's handler.
//!
//! A handler borrows its transaction, which no `Service` can lend. So the request that passes through
//! the layers is an [`Attempt`], which has the work in it, and the innermost service only starts
//! that work. The work begins its own transaction, and on success leaves it for the worker to commit
//! once the layers have answered. So a message that waits in a layer holds no transaction, and each
//! call that a layer repeats has a new one.

use std::error::Error as StdError;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use aq_model::{Body, Error, ErrorKind, FromReceived, Received, Result, opaque_debug};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;
use tower::util::BoxService;
use tower::{Layer, Service, ServiceExt};

use super::batches::{Batch, BatchHandler, Signature};
use super::in_tx::{Run, Uncommitted, begin, run_handler};
use super::source::{Held, Source};
use super::supervisor::{Supervisor, catching_panics};
use super::supply::Slot;
use super::without_tx::{self, MakeTask};
use crate::api::handler::SendableHandler;
use crate::api::outcome::HandlerError;
use crate::api::transaction::StoreConnection;
use crate::engine::lease::Lease;

type BoxError = Box<dyn StdError + Send + Sync>;
type Work = dyn Fn(&[Received]) -> BoxFuture<'static, Result<(), HandlerError>> + Send + Sync;
type Stack = BoxService<Attempt, (), BoxError>;

/// The request that a worker's [layers](crate::Worker::layer) see: one attempt at a message or a batch.
#[derive(Clone)]
pub struct Attempt {
    messages: Arc<[Received]>,
    work: Arc<Work>,
}

opaque_debug!(Attempt { messages });

impl Attempt {
    /// The messages. There is exactly one, unless the worker processes batches.
    pub fn messages(&self) -> &[Received] {
        &self.messages
    }
}

/// The service that a layer wraps: a worker's handler, inside any layers that were added before.
///
/// Its error has the handler's outcome in it, which `HandlerError::from(&error)` reads.
pub struct HandlerService {
    /// `None` for the handler alone. Layers need not be `Clone`, so clones take turns with them, each
    /// from its `poll_ready` to its `call`.
    stack: Option<Arc<tokio::sync::Mutex<Stack>>>,
    locking: Option<BoxFuture<'static, OwnedMutexGuard<Stack>>>,
    locked: Option<OwnedMutexGuard<Stack>>,
}

opaque_debug!(HandlerService);

impl Clone for HandlerService {
    fn clone(&self) -> Self {
        Self { stack: self.stack.clone(), locking: None, locked: None }
    }
}

impl Service<Attempt> for HandlerService {
    type Response = ();
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<(), BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let Some(stack) = &self.stack else { return Poll::Ready(Ok(())) };
        if let Some(locked) = &mut self.locked {
            return locked.poll_ready(cx);
        }
        let locking = self.locking.get_or_insert_with(|| stack.clone().lock_owned().boxed());
        let locked = ready!(locking.poll_unpin(cx));
        self.locking = None;
        self.locked.insert(locked).poll_ready(cx)
    }

    fn call(&mut self, attempt: Attempt) -> Self::Future {
        match (&self.stack, self.locked.take()) {
            (None, _) => async move { Ok((attempt.work)(&attempt.messages).await?) }.boxed(),
            (Some(_), Some(mut locked)) => locked.call(attempt),
            (Some(_), None) => async { Err("a layer called before poll_ready".into()) }.boxed(),
        }
    }
}

impl HandlerService {
    pub(super) fn wrap<S>(inner: Option<Self>, layer: impl Layer<Self, Service = S>) -> Self
    where
        S: Service<Attempt> + Send + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
    {
        let bare = Self { stack: None, locking: None, locked: None };
        let service = layer.layer(inner.unwrap_or_else(|| bare.clone()));
        let stack = Stack::new(service.map_response(drop).map_err(S::Error::into));
        Self { stack: Some(Arc::new(stack.into())), ..bare }
    }

    /// Waits until the layers take a request, and gives `None` if the worker stops first. A service
    /// that fails here is broken for good, by tower's rules.
    async fn admit<S: Source>(self, slot: &Slot<S>) -> Result<Option<Self>> {
        let ready = slot.stopped().run_until_cancelled(self.ready_oneshot()).await;
        ready.transpose().map_err(|error| {
            Error::new(
                ErrorKind::HandlerFailed,
                format!("a layer of the worker is broken: {error}"),
            )
        })
    }

    async fn pass(
        mut self,
        messages: Arc<[Received]>,
        work: Arc<Work>,
    ) -> Result<(), HandlerError> {
        catching_panics("a layer", async move { self.call(Attempt { messages, work }).await }).await
    }
}

/// The tasks of a handler that takes an `A` and has no transaction, inside its layers.
pub(super) struct LayeredTasks<H, A>(
    pub(super) HandlerService,
    pub(super) H,
    pub(super) PhantomData<fn(A)>,
);

impl<H, A, F> MakeTask for LayeredTasks<H, A>
where
    A: FromReceived,
    H: FnOnce(A) -> F + Clone + Send + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send + 'static,
{
    type Body = Body;

    fn make<S: Source<Body = Body>>(
        &mut self,
        batch: Vec<Held<S>>,
        slot: Slot<S>,
    ) -> BoxFuture<'static, Result<()>> {
        let (layers, handler) = (self.0.clone(), Mutex::new(self.1.clone()));
        async move {
            let ready = match layers.admit(&slot).await {
                Ok(Some(ready)) => ready,
                refused => {
                    slot.put_back(batch);
                    return refused.map(drop);
                }
            };
            let attempt = |received: Box<Received>, supervisor: Supervisor| {
                let work = move |messages: &[Received]| {
                    let (handler, supervisor) = (handler.lock().clone(), supervisor.clone());
                    let argument = decode::<A>(messages).map(only);
                    async move {
                        let argument = argument?;
                        supervisor.run(async move { handler(argument).await }).await
                    }
                    .boxed()
                };
                ready.pass(Arc::new([*received]), Arc::new(work))
            };
            without_tx::handle(attempt, batch, slot).await
        }
        .boxed()
    }
}

fn decode<A: FromReceived>(messages: &[Received]) -> Result<Vec<A>> {
    messages.iter().map(|message| message.clone().decode().map(A::from_received)).collect()
}

/// The argument of a handler whose batches have one message each.
pub(super) fn only<A>(mut arguments: Vec<A>) -> A {
    arguments.swap_remove(0)
}

/// A handler with a transaction, inside its layers. It takes a `G`, which `gather` makes of a batch.
pub(super) struct Layered<H, A, G, C: ?Sized, E> {
    layers: HandlerService,
    handler: H,
    gather: fn(Vec<A>) -> G,
    signature: Signature<G, C, E>,
}

impl<H, A, G, C: ?Sized, E> Layered<H, A, G, C, E> {
    pub(super) fn new(layers: HandlerService, handler: H, gather: fn(Vec<A>) -> G) -> Self {
        Self { layers, handler, gather, signature: PhantomData }
    }
}

impl<H, A, G, C, E> BatchHandler for Layered<H, A, G, C, E>
where
    A: FromReceived,
    G: Send + 'static,
    C: StoreConnection + ?Sized,
    E: Into<HandlerError> + 'static,
    H: for<'a> SendableHandler<'a, G, C, E>,
{
    type Argument = A;

    /// It never goes on to the next batch, whose transaction would be open while it waits for the layers.
    async fn attempt(
        &mut self,
        run: &mut Run<Body>,
        batch: &mut Batch<A>,
        _: bool,
        supervisor: &Supervisor,
    ) -> Result<Option<Uncommitted>> {
        let mut leases = std::mem::take(&mut batch.leases);
        let Some(owner) = leases.first().map(|lease| lease.leases.clone()) else { return Ok(None) };
        let ready = match self.layers.clone().admit(&run.slot).await {
            Ok(Some(ready)) => ready,
            refused => {
                run.slot.put_back(batch.messages.iter().cloned().zip(leases).collect());
                return refused.map(|_| None);
            }
        };
        leases.iter_mut().for_each(Lease::hand_to_worker);
        let (started, succeeded) = (Instant::now(), Arc::new(Mutex::new(None)));
        let (handler, gather) = (Mutex::new(self.handler.clone()), self.gather);
        let queue = leases[0].queue.clone();
        let shared = (owner.clone(), queue.clone(), supervisor.clone(), Arc::downgrade(&succeeded));
        let work = move |messages: &[Received]| {
            let (handler, argument) = (handler.lock().clone(), decode(messages).map(gather));
            let (owner, queue, supervisor, succeeded) = shared.clone();
            async move {
                // If a layer calls again after a success, only the later work can commit.
                succeeded.upgrade().map(|earlier| earlier.lock().take());
                let (argument, open) = (argument?, begin(&owner, &queue).await?);
                let open = run_handler(&owner, open, handler, argument, &supervisor).await?;
                succeeded.upgrade().map(|succeeded| succeeded.lock().replace(open));
                Ok(())
            }
            .boxed()
        };
        let answer = ready.pass(batch.messages.iter().cloned().collect(), Arc::new(work)).await;
        let open = succeeded.lock().take();
        let handled = match (answer, open) {
            (Ok(()), Some(open)) => Ok(open),
            // A layer has answered for the handler, so the message is consumed with no work.
            (Ok(()), None) => Ok(begin(&owner, &queue).await?),
            (Err(failure), _) => Err(failure),
        };
        Ok(run.conclude(handled, leases, started, false, supervisor).await)
    }
}

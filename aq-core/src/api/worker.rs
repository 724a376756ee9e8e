use std::fmt::Display;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use aq_model::ext::Backoff;
use aq_model::{Body, Error, ErrorKind, FromBody, FromReceived, HandledAs, Result, opaque_debug};
use aq_store::{AnyConnection, Outcome, closed};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinError, JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::Types;
use super::feed::{Feed, Plan};
use super::handler::SendableHandler;
use super::transaction::{StoreConnection, Transaction};
use crate::engine::lease::Leases;
use crate::engine::take::Leased;
use crate::engine::transactions::OwnTransaction;
use crate::engine::{is_worth_retrying, spans};
use crate::panic::panic_text;
use crate::wait::Wait;

/// The right to run one handler.
type Slot = OwnedSemaphorePermit;

/// How many finished messages may await their acknowledgement while other handlers start.
const MAX_UNACKNOWLEDGED: usize = 256;

/// Runs a handler for each message, several at a time.
///
/// A handler that returns `Err` or panics fails its own message only, which is retried and in the
/// end moves to the exception queue with that error. The worker stops when its shutdown signal
/// comes, the client is closed, or the consumer's limit or idle time is reached.
///
/// Cancelling: dropping its future cancels the running handlers, whose messages return with the
/// attempt counted. To let them finish, use [`shutdown_on`](Self::shutdown_on).
///
/// ```
/// # use aq_core::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// # let aq = Aq::new(MemoryStore::new()).await?;
/// # aq.admin().create_queue(QueueSpec::new("orders")).await?;
/// # aq.admin().create_queue(QueueSpec::new("invoices")).await?;
/// # aq.queue("orders").enqueue("one teapot").await?;
/// let invoices = aq.queue("invoices");
/// let worker = aq.queue("orders").consumer(None).stop_after(1).concurrency(8);
/// worker.process(async move |order: String, tx| {
///     invoices.enqueue(format!("please pay for {order}")).in_tx(tx).await?;
///     Ok::<_, Error>(())
/// }).await?;
/// # assert_eq!(aq.admin().stats("invoices").await?.total.ready, 1);
/// # Ok(()) }
/// ```
///
/// The handler of a typed queue must take that type:
///
/// ```compile_fail,E0277
/// # async fn work(aq: aq_core::Aq) -> aq_core::Result<()> {
/// let totals = aq.typed_queue::<u32>("totals").consumer(None);
/// totals.process_without_tx(async |_: String| Ok::<_, aq_core::Error>(())).await
/// # }
/// ```
#[must_use = "a worker does nothing until process is awaited"]
pub struct Worker<T = Body, C: ?Sized = AnyConnection> {
    plan: Plan,
    concurrency: usize,
    shutdown: BoxFuture<'static, ()>,
    grace: Duration,
    types: Types<T, C>,
}

opaque_debug!(Worker<T, C: ?Sized>);

impl<T, C: ?Sized> Worker<T, C> {
    pub(super) fn new(plan: Plan, concurrency: usize) -> Self {
        let (shutdown, grace) = (std::future::pending().boxed(), Duration::from_secs(30));
        Self { plan, concurrency, shutdown, grace, types: PhantomData }
    }

    /// Stops when `signal` completes, such as `tokio::signal::ctrl_c()`.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().ensure_queue("jobs").await?;
    /// # let jobs = aq.queue("jobs");
    /// # jobs.enqueue("sweep").await?;
    /// let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    /// let worker = jobs.consumer(None).concurrency(8).shutdown_on(stopped);
    /// let running = tokio::spawn(worker.process_without_tx(async |job: String| {
    ///     println!("{job}");
    ///     Ok::<_, Error>(())
    /// }));
    /// // …
    /// drop(stop);
    /// running.await.expect("the worker does not panic")?;
    /// # Ok(()) }
    /// ```
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown = signal.map(drop).boxed();
        self
    }

    /// How long running handlers may take after a shutdown before they are cancelled: 30 s by default.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Gives each handler a transaction. `Ok` commits its work and the removal of the message
    /// together, so the work happens exactly once. On SQLite such handlers run one at a time.
    ///
    /// Pass the transaction to each send with `in_tx`. A send without it is refused on SQLite; on
    /// PostgreSQL it commits by itself, and is repeated by each retry.
    ///
    /// See [`Worker`] for an example.
    pub async fn process<A, E, H>(mut self, handler: H) -> Result<()>
    where
        C: StoreConnection,
        A: FromReceived,
        T: HandledAs<A::Body>,
        E: Display + 'static,
        H: AsyncFnOnce(A, &mut C) -> Result<(), E> + for<'a> SendableHandler<'a, A, C, E>,
    {
        if self.plan.request.engine.store.capabilities().single_writer {
            // Others would only sit on their messages while they wait for the write lock.
            self.concurrency = self.concurrency.min(1);
        }
        self.run(move |leased, slot, span| {
            handle_in_tx(handler.clone(), leased, span).inspect(|_| drop(slot)).boxed()
        })
        .await
    }

    /// Gives handlers no transaction. `Ok` acknowledges the message afterwards, so a crash in
    /// between repeats the work. Acknowledgements are sent in batches while later handlers run.
    pub async fn process_without_tx<A, E, H, F>(self, handler: H) -> Result<()>
    where
        A: FromReceived,
        T: HandledAs<A::Body>,
        E: Display,
        H: FnOnce(A) -> F + Clone + Send + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.run(move |(received, mut lease): Leased<A::Body>, slot, span| {
            let handler = handler.clone();
            async move {
                lease.hand_to_worker();
                let settled =
                    match verdict(&span, async { handler(A::from_received(received)).await }).await
                    {
                        Ok(()) => {
                            drop(slot);
                            lease.settle(Outcome::Consumed).await
                        }
                        Err(reason) => lease.fail(&reason, None).await,
                    };
                warn_if_unsettled(settled);
                Ok(())
            }
            .boxed()
        })
        .await
    }

    async fn run<B: FromBody>(
        self,
        start: impl FnMut(Leased<B>, Slot, Span) -> BoxFuture<'static, Result<()>> + Send + 'static,
    ) -> Result<()> {
        let Self { plan, concurrency, shutdown, grace, .. } = self;
        if concurrency == 0 {
            return Err(Error::invalid("a worker's concurrency must be 1 or more"));
        }
        let engine = plan.request.engine.clone();
        engine.check_can_write()?;
        let (feed, closing) = (Feed::new(&plan)?, engine.closing.clone());
        let stop = closing.run_until_cancelled_owned(shutdown);
        // In a task of its own, so that closing the client never depends on the caller's polling.
        let work = engine.workers.spawn(async move {
            let mut running = JoinSet::new();
            let mut result = Ok(());
            let all_done = async {
                result = dispatch(feed, start, &mut running, concurrency, plan.idle).await;
                finish(&mut running).await
            };
            let finished = tokio::select! {
                finished = all_done => Some(finished),
                _ = stop => None,
            };
            let finished = match finished {
                Some(finished) => finished,
                None => tokio::time::timeout(grace, finish(&mut running)).await.unwrap_or(Ok(())),
            };
            running.shutdown().await;
            result.and(finished)
        });
        match AbortOnDropHandle::new(work).await.map_err(|_| closed())? {
            Err(error) if error.kind() == ErrorKind::Closed => Ok(()),
            result => result,
        }
    }
}

/// Keeps the free slots filled until the feed is spent, falls idle or fails.
async fn dispatch<T: FromBody>(
    mut feed: Feed<T>,
    mut start: impl FnMut(Leased<T>, Slot, Span) -> BoxFuture<'static, Result<()>>,
    running: &mut JoinSet<Result<()>>,
    concurrency: usize,
    idle: Wait,
) -> Result<()> {
    // A handler that ends may put its message back or free a group, so the quiet starts anew.
    let mut was_busy = false;
    let mut may_fetch = true;
    let slots = Arc::new(Semaphore::new(concurrency.min(Semaphore::MAX_PERMITS)));
    while !feed.is_spent() {
        let has_room = running.len() < concurrency.saturating_add(MAX_UNACKNOWLEDGED);
        let next = async {
            let slot = slots.clone().acquire_owned().await.map_err(|_| closed())?;
            if feed.would_fetch() {
                // Handlers that are about to end make this fetch larger instead of needing another.
                tokio::task::yield_now().await;
            }
            let free = slots.available_permits() + 1;
            let next = poll_fn(|cx| feed.poll_next(cx, free, || idle.deadline())).await?;
            Ok::<_, Error>(next.map(|leased| (leased, slot)))
        };
        tokio::select! {
            biased;
            Some(ended) = running.join_next() => {
                outcome(ended)?;
                (was_busy, may_fetch) = (true, true);
            }
            next = next, if has_room && may_fetch => match next? {
                Some((leased, slot)) => {
                    let span = spans::process_span(&leased.1.leases.base.config, &leased.0);
                    running.spawn(start(leased, slot, span.clone()).instrument(span));
                }
                None if std::mem::take(&mut was_busy) => {}
                None if running.is_empty() => break,
                None => may_fetch = idle != Wait::No,
            }
        }
    }
    Ok(())
}

async fn finish(running: &mut JoinSet<Result<()>>) -> Result<()> {
    let mut result = Ok(());
    while let Some(ended) = running.join_next().await {
        result = result.and(outcome(ended));
    }
    result
}

/// A task that died has dropped its lease, which hands the message back.
fn outcome(ended: Result<Result<()>, JoinError>) -> Result<()> {
    ended.unwrap_or(Ok(()))
}

/// Fails only if the worker cannot go on.
async fn handle_in_tx<A, C, E, H>(
    handler: H,
    (received, mut lease): Leased<A::Body>,
    span: Span,
) -> Result<()>
where
    A: FromReceived,
    C: StoreConnection + ?Sized,
    E: Display,
    H: for<'a> SendableHandler<'a, A, C, E>,
{
    let leases = lease.leases.clone();
    let open = begin(&leases).await?;
    let (lost, mut tx) = (open.lost(), Transaction::<C>::new(open));
    lease.hand_to_worker();
    let connection: &mut C = &mut tx;
    let handling = async { handler(A::from_received(received), connection).await };
    let handled = tokio::select! {
        biased;
        handled = leases.base.inside_handler(verdict(&span, handling)) => handled,
        error = lost => Err(error.to_string()),
    };
    let handled = match handled {
        Ok(()) => tx.await_idle().await.map_err(|error| error.to_string()),
        failed => failed,
    };
    let settled = match handled {
        Ok(()) => match leases.acknowledge_in((*tx).erase(), vec![lease]).await {
            Ok(()) => tx.commit().await,
            Err(error) => tx.rollback_because(error.to_string()).await.and(Err(error)),
        },
        Err(reason) => {
            let rolled_back = tx.rollback_because(reason.clone()).await;
            lease.fail(&reason, None).await.and(rolled_back)
        }
    };
    warn_if_unsettled(settled);
    Ok(())
}

async fn begin(leases: &Arc<Leases>) -> Result<OwnTransaction> {
    let mut backoff = Backoff::default();
    loop {
        match OwnTransaction::begin(leases).await {
            Err(error) if is_worth_retrying(&error) => {
                tracing::warn!(%error, "could not begin a handler's transaction, and will try again");
                tokio::time::sleep(backoff.next_pause()).await;
            }
            begun => return begun,
        }
    }
}

/// Runs a handler, and gives the text of its error or panic.
async fn verdict<E: Display>(
    span: &Span,
    handler: impl Future<Output = Result<(), E>>,
) -> Result<(), String> {
    let described = handler.map(|result| result.map_err(|error| format!("{error:#}")));
    let verdict = AssertUnwindSafe(described).catch_unwind().await;
    let verdict = verdict
        .unwrap_or_else(|panic| Err(format!("the handler panicked: {}", panic_text(&*panic))));
    verdict.inspect_err(|reason| {
        tracing::warn!(reason, "a handler failed");
        spans::note_failure(span, "HandlerFailed", reason);
    })
}

fn warn_if_unsettled(settled: Result<()>) {
    if let Err(error) = settled {
        tracing::warn!(%error, "could not settle a message; it returns unless it was consumed");
    }
}

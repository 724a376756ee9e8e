use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use aq_model::{Body, Error, ErrorKind, Limits, Received, Result, clone_fields, opaque_debug};
use aq_store::{AnyConnection, Store};
use futures::Stream;

use super::Types;
use super::driver::{Driver, WithDriver};
use super::listener::Listener;
use super::queue::Queue;
use super::runner::Runner;
use super::transaction::Transaction;
use super::transformer::Transformer;
use crate::admin::Admin;
use crate::client;
use crate::config::{Config, ConnectionType};
use crate::engine::Engine;
use crate::engine::transactions::OwnTransaction;
use crate::notify::callback::Callback;
use crate::notify::notification::Notification;
use crate::notify::registration::Registration;
use crate::transformation::Definition;

/// A client of one database. Clones are cheap and share everything.
///
/// `C` is the store's connection type, so that `in_tx` takes only the right kind of transaction. A
/// client that was opened by a URL does not know it: [`typed`](Self::typed) names it, so that handlers
/// can run statements.
///
/// ```
/// # use aq_core::{Aq, MemoryStore, QueueSpec};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> aq_core::Result<()> {
/// let aq = Aq::new(MemoryStore::new()).await?;
/// aq.admin().ensure_queue(QueueSpec::new("jobs")).await?;
///
/// let jobs = aq.queue("jobs");
/// jobs.enqueue("sweep the yard").await?;
/// let job = jobs.dequeue().await?.expect("just sent");
/// assert_eq!(job.body().as_text()?, "sweep the yard");
/// job.ack().await?;
/// aq.close().await;
/// # Ok(()) }
/// ```
///
/// # Cancelling
///
/// Any future may be dropped, by a timeout or a `select!` for instance. That loses no message and
/// leaks no lock, transaction or task. What becomes of the call is one of four things, which its
/// documentation names. A call that only reads is cancel safe, and does not say so.
///
/// | A call that is | when dropped |
/// | --- | --- |
/// | **cancel safe** | has taken and changed nothing, and can be made again |
/// | **all or nothing** | takes effect whole or not at all, perhaps a moment later; nothing says which |
/// | **run to its end** | goes on in the background, if it was polled once; only its result is lost |
/// | **done in steps** | keeps the steps that it has made; make it again for the rest |
pub struct Aq<C: ?Sized = AnyConnection> {
    engine: Arc<Engine>,
    types: Types<(), C>,
}

opaque_debug!(Aq<C: ?Sized>);
clone_fields!(Aq<C: ?Sized> { engine, types });

impl<C: Any + Send> Aq<C> {
    /// Starts a client on a store, and installs the schema if need be.
    ///
    /// Cancelling: [done in steps](crate::Aq#cancelling); the schema is installed whole or not at
    /// all.
    pub async fn new<S: Store<Connection = C>>(store: S) -> Result<Self> {
        Self::with_config(store, Config::default()).await
    }

    /// As [`new`](Self::new), with other settings.
    pub async fn with_config<S: Store<Connection = C>>(store: S, config: Config) -> Result<Self> {
        Self::start(Arc::new(store), ConnectionType::of::<C>(), config).await
    }
}

impl<C: Any + Send> From<Aq<C>> for Aq {
    fn from(aq: Aq<C>) -> Self {
        aq.erased()
    }
}

impl<C: ?Sized> Aq<C> {
    pub(crate) async fn start(
        store: Arc<dyn Store>,
        connection: ConnectionType,
        mut config: Config,
    ) -> Result<Self> {
        config.connection = Some(connection);
        client::start(store, config).await.map(Self::of)
    }

    pub(super) fn of(engine: Arc<Engine>) -> Self {
        Self { engine, types: PhantomData }
    }

    /// The same client, for code that does not care which store it is on.
    pub fn erased(&self) -> Aq {
        Aq::of(self.engine.clone())
    }

    /// The same client, whose handlers and transactions have connections of the type `D`, such as
    /// `sqlx::PgConnection`, and so can run statements. It fails at once if the store has another type.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// let aq = Config::default().connect("memory:").await?.typed::<MemoryConnection>()?;
    /// let tx: Transaction<MemoryConnection> = aq.begin().await?;
    /// # Ok(()) }
    /// ```
    pub fn typed<D: Any + Send>(&self) -> Result<Aq<D>> {
        let (actual, wanted) = (self.engine.config.connection, ConnectionType::of::<D>());
        match actual {
            Some(actual) if actual.id == wanted.id => Ok(Aq::of(self.engine.clone())),
            _ => Err(Error::invalid(format!(
                "this database's connections are {}, not {}",
                actual.map_or("of another type", |actual| actual.name),
                wanted.name,
            ))),
        }
    }

    /// The same client, whose sends, acknowledgements, cancels and reschedules join the transactions
    /// of another PostgreSQL driver. It fails at once on another kind of database.
    ///
    /// A dequeue or a worker cannot join those, since a dropped future could leave a removal to be
    /// committed. Take a message with a lease, and acknowledge it in the transaction.
    pub fn with_driver<D: Driver>(&self) -> Result<Aq<WithDriver<D>>> {
        if !self.engine.store.capabilities().takes_proxies {
            let text = "only a client on PostgreSQL can join the transactions of another driver";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        Ok(Aq::of(self.engine.clone()))
    }

    /// Creates, changes and inspects queues, subscribers and transformations.
    pub fn admin(&self) -> Admin {
        Admin::new(self.engine.clone())
    }

    /// A handle to a queue. The name is looked up when the handle is used.
    pub fn queue(&self, name: impl Into<String>) -> Queue<Body, C> {
        self.typed_queue(name)
    }

    /// A handle to a queue whose bodies are the serde type `T`, as JSON.
    ///
    /// Even a `String` or a `Vec<u8>` is sent as JSON. A worker reads the type that its handler takes,
    /// whatever `T` is, since a transformation may change it.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().ensure_queue("orders").await?;
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Order { id: u32 }
    ///
    /// let orders = aq.typed_queue::<Order>("orders");
    /// orders.enqueue(Order { id: 7 }).await?;
    /// assert_eq!(orders.dequeue().await?.expect("just sent").body().id, 7);
    /// # Ok(()) }
    /// ```
    pub fn typed_queue<T>(&self, name: impl Into<String>) -> Queue<T, C> {
        Queue::new(self.engine.clone(), name.into())
    }

    /// A handle to a stored transformation, to apply it or to wrap a producer or consumer in it.
    /// The name is looked up at each use.
    pub fn transformer(&self, name: impl Into<String>) -> Transformer {
        Transformer::stored(self.engine.clone(), name.into())
    }

    /// As [`transformer`](Self::transformer), for a definition that is not stored.
    pub fn compile_transform(&self, definition: impl Into<Definition>) -> Result<Transformer> {
        self.engine.transforms.compile_unstored(&definition.into()).map(Transformer::fixed)
    }

    /// Waits on several queues at once.
    pub fn listen(&self) -> Listener {
        Listener::new(self.engine.clone())
    }

    /// Calls `callback` with each notification, one at a time, for as long as the handle is kept.
    /// After an error or a panic it backs off and tries again. This needs no runner, and on
    /// PostgreSQL only the privilege to dequeue.
    ///
    /// ```
    /// # use aq_core::{notify::Registration, *};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().ensure_queue("jobs").await?;
    /// let callback = aq.on_notification(Registration::new("jobs").once(), |heard| async move {
    ///     println!("{:?} is ready in {}", heard.message_id(), heard.queue());
    ///     Ok(())
    /// }).await?;
    /// aq.queue("jobs").enqueue("sweep the yard").await?;
    /// callback.ended().await;
    /// # Ok(()) }
    /// ```
    pub async fn on_notification<F>(
        &self,
        registration: impl Into<Registration>,
        callback: impl Fn(Notification) -> F + Send + Sync + 'static,
    ) -> Result<Callback>
    where
        F: Future<Output = Result<(), Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        Callback::start(&self.engine, registration.into(), callback).await
    }

    /// Propagates messages, sends stored notifications and takes snapshots, once it is run.
    pub fn runner(&self) -> Runner {
        Runner::new(self.engine.clone())
    }

    /// Opens a database transaction. On SQLite it takes the write lock at once.
    ///
    /// Cancelling: [cancel safe](crate::Aq#cancelling).
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().ensure_queue("jobs").await?;
    /// # let jobs = aq.queue("jobs");
    /// let mut tx = aq.begin().await?;
    /// jobs.enqueue("never seen").in_tx(&mut tx).await?;
    /// tx.rollback().await?;
    /// assert!(jobs.dequeue().await?.is_none());
    /// # Ok(()) }
    /// ```
    pub async fn begin(&self) -> Result<Transaction<C>> {
        OwnTransaction::begin(&self.engine.leases, None).await.map(Transaction::new)
    }

    /// The span in which to handle a message that was taken by a dequeue or a stream. It goes on
    /// with the message's [trace](crate::trace). A worker's handlers run in one already.
    pub fn process_span<T>(&self, received: &Received<T>) -> tracing::Span {
        crate::engine::spans::process_span(&self.engine.config, &[received])
    }

    /// The limits that this client puts on input.
    pub fn limits(&self) -> &Limits {
        &self.engine.config.limits
    }

    /// A `Stream` with one error for each time, from now on, that the client's background work
    /// starts to fail, as when the database goes down. The client reconnects by itself.
    pub fn outages(&self) -> impl Stream<Item = Error> + Send + use<C> {
        self.engine.presence.outages()
    }

    /// Closes this client and all its clones.
    ///
    /// Waiting calls end, workers finish their handlers within their grace time, messages still
    /// held go back, and the background tasks stop. A pool that the application gave stays open.
    /// Without this call, messages still held at exit return within the lease time.
    ///
    /// Cancelling: [done in steps](crate::Aq#cancelling). Waiting calls and workers are told to end
    /// by the first.
    pub async fn close(&self) {
        client::close(&self.engine).await;
    }
}

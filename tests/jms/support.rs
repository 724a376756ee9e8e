//! What the tests share. Each file imports all of it.

use std::cell::RefCell;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, Location, resume_unwind};
pub(crate) use std::time::Duration;

pub(crate) use aq::jms::ErrorKind::*;
pub(crate) use aq::jms::SessionMode::*;
pub(crate) use aq::jms::*;
use aq::{Aq, Config, MemoryStore};
use aq_testkit::Fixture;
use futures::FutureExt;
pub(crate) use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use crate::fixtures::{Postgres, Sqlite};

/// A real wait that is not meant to run out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// A real wait that is meant to run out.
pub(crate) const MOMENT: Duration = Duration::from_millis(100);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
/// A lease time after which a test can wait for a client to count as dead.
pub(crate) const BRISK_LEASE: Duration = Duration::from_millis(1500);
pub(crate) const NOTHING: [&str; 0] = [];
pub(crate) const MODES: [SessionMode; 4] =
    [AutoAcknowledge, ClientAcknowledge, DupsOkAcknowledge, Transacted];

/// Makes tests of functions that take a [`Db`]. One that is left out is reported as dead code.
macro_rules! on_stores {
    ($stores:tt: $($test:ident),+ $(,)?) => {$(
        mod $test {
            on_stores!(@each $test $stores);
        }
    )+};
    (@each $test:ident [$($store:ident),+]) => {$(on_stores!(@$store $test);)+};
    (@postgres $test:ident) => {
        #[test]
        #[ignore = "needs PostgreSQL: run scripts/test"]
        fn postgres() {
            $crate::support::run("postgres", super::$test);
        }
    };
    (@$store:ident $test:ident) => {
        #[test]
        fn $store() {
            $crate::support::run(stringify!($store), super::$test);
        }
    };
}

macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {
        on_stores!([memory, sqlite, postgres]: $($test),+);
    };
}

pub(crate) type Verdict = std::result::Result<(), Failed>;

/// An unexpected error, with the place of the `?` that met it.
pub(crate) struct Failed(String);

impl<E: std::error::Error> From<E> for Failed {
    #[track_caller]
    fn from(error: E) -> Self {
        Self(format!("{}: {error:?}", Location::caller()))
    }
}

pub(crate) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

pub(crate) fn run(store: &str, test: impl AsyncFnOnce(&Db) -> Verdict) {
    runtime().block_on(async {
        let place = match store {
            "memory" => Place::Memory(MemoryStore::new()),
            "sqlite" => Place::Sqlite(Sqlite::create().await),
            _ => Place::Postgres(Postgres::create().await),
        };
        let aq = place.connect(config()).await;
        let db = Db { clients: RefCell::new(vec![aq.clone()]), aq, place };
        let tested = tokio::time::timeout(5 * PATIENCE, test(&db));
        let tested = AssertUnwindSafe(tested).catch_unwind().await;
        for client in db.clients.take() {
            client.close().await;
        }
        if let Place::Postgres(database) = &db.place {
            database.destroy().await;
        }
        let verdict =
            tested.unwrap_or_else(|panic| resume_unwind(panic)).expect("it does not hang");
        verdict.unwrap_or_else(|Failed(why)| panic!("{why}"));
    });
}

/// Its poll interval outlasts any test, so a receive that returns was woken.
fn config() -> Config {
    Config::default().poll_interval(HOUR)
}

pub(crate) enum Place {
    Memory(MemoryStore),
    Sqlite(Sqlite),
    Postgres(Postgres),
}

impl Place {
    pub(crate) fn url(&self) -> String {
        match self {
            Self::Memory(_) => panic!("no other process can open the memory store"),
            Self::Sqlite(database) => database.url(),
            Self::Postgres(database) => database.url.to_string(),
        }
    }

    pub(crate) async fn open(&self) -> Box<dyn aq::store::Store> {
        match self {
            Self::Memory(store) => Box::new(store.clone()),
            Self::Sqlite(database) => Box::new(database.open().await),
            Self::Postgres(database) => Box::new(database.open().await),
        }
    }

    async fn connect(&self, config: Config) -> Aq {
        match self {
            Self::Memory(store) => Aq::with_config(store.clone(), config).await.unwrap().erased(),
            _ => config.connect(&self.url()).await.unwrap(),
        }
    }
}

/// An empty database, with a first client.
pub(crate) struct Db {
    pub(crate) aq: Aq,
    pub(crate) place: Place,
    clients: RefCell<Vec<Aq>>,
}

impl Db {
    pub(crate) fn factory(&self) -> ConnectionFactory {
        ConnectionFactory::new(self.aq.clone())
    }

    pub(crate) async fn context(&self, mode: SessionMode) -> Result<Context> {
        self.factory().create_context_with(mode).await
    }

    /// A factory on another client, as in another process.
    pub(crate) async fn elsewhere(&self) -> ConnectionFactory {
        ConnectionFactory::new(self.client(config()).await)
    }

    pub(crate) async fn client(&self, config: Config) -> Aq {
        let client = self.place.connect(config).await;
        self.clients.borrow_mut().push(client.clone());
        client
    }

    /// Sends each text through a connection of its own.
    pub(crate) async fn send(&self, to: impl Into<Destination>, texts: &[&str]) -> Result<()> {
        let (to, producer) = (to.into(), self.context(AutoAcknowledge).await?.create_producer());
        for text in texts {
            producer.send(&to, *text).await?;
        }
        Ok(())
    }

    /// Sends a message to `jobs`, and receives it.
    pub(crate) async fn round_trip(&self, message: impl IntoMessage) -> Result<ReceivedMessage> {
        let context = self.context(AutoAcknowledge).await?;
        context.create_producer().send(jobs(), message).await?;
        let received = next(&mut context.create_consumer(jobs()).await?).await?;
        context.close().await.map(|()| received)
    }

    /// Consumes what is ready in a queue, as [`drain`] shows it.
    pub(crate) async fn drain(&self, queue: Queue) -> Result<Vec<String>> {
        let context = self.context(AutoAcknowledge).await?;
        let seen = drain(&mut context.create_consumer(queue).await?).await?;
        context.close().await.map(|()| seen)
    }

    /// How many of a queue's messages are ready, in flight and consumed.
    pub(crate) async fn counts(&self, queue: &str) -> Result<(u64, u64, u64)> {
        let total = self.aq.admin().stats(queue).await?.total;
        Ok((total.ready, total.in_flight, total.dequeued))
    }

    pub(crate) async fn subscribers(&self, topic: &str) -> Result<Vec<String>> {
        Ok(self.aq.admin().queue(topic).await?.subscribers.into_iter().map(|s| s.name).collect())
    }

    pub(crate) async fn has_queue(&self, name: &str) -> Result<bool> {
        Ok(self.aq.admin().queues().await?.iter().any(|queue| queue.name == name))
    }

    pub(crate) async fn advance_clock(&self, by: Duration) {
        match &self.place {
            Place::Memory(store) => store.advance_clock(by),
            Place::Sqlite(database) => database.advance_clock(by).await,
            Place::Postgres(database) => database.advance_clock(by).await,
        }
    }
}

pub(crate) fn jobs() -> Queue {
    Queue::new("jobs")
}

pub(crate) fn dead_jobs() -> Queue {
    Queue::new("AQ$_jobs_E")
}

pub(crate) fn news() -> Topic {
    Topic::new("news")
}

/// The text and the delivery count, as in `a#1`.
pub(crate) fn label(message: &ReceivedMessage) -> String {
    assert_eq!(message.is_redelivered(), message.delivery_count() > 1);
    format!("{}#{}", message.text().unwrap(), message.delivery_count())
}

/// The label of each message that is ready.
pub(crate) async fn drain(consumer: &mut Consumer) -> Result<Vec<String>> {
    let mut seen = Vec::new();
    while let Some(message) = consumer.receive_no_wait().await? {
        seen.push(label(&message));
    }
    Ok(seen)
}

pub(crate) async fn next(consumer: &mut Consumer) -> Result<ReceivedMessage> {
    Ok(consumer.receive_timeout(PATIENCE).await?.expect("a message comes"))
}

pub(crate) async fn browsed(browser: Browser) -> Result<Vec<String>> {
    browser.map_ok(|message| label(&message)).try_collect().await
}

/// Gives the error's text.
#[track_caller]
pub(crate) fn fails<T: Debug>(result: Result<T>, kind: ErrorKind) -> String {
    let error = result.expect_err("the call should fail");
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

/// For what happens in the background and signals nothing.
pub(crate) async fn until(mut is_so: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let waiting = async {
        while !is_so().await? {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("it comes about")
}

pub(crate) async fn is_pending(future: impl Future) -> bool {
    tokio::time::timeout(MOMENT, future).await.is_err()
}

/// An exception listener, and what it hears.
pub(crate) fn exceptions() -> (impl FnMut(Error) + Send, mpsc::UnboundedReceiver<Error>) {
    let (sender, heard) = mpsc::unbounded_channel();
    (move |error| drop(sender.send(error)), heard)
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Order {
    pub(crate) id: u32,
}

use std::cell::RefCell;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use aq::{Aq, Body, Config, Error, ErrorKind, Mapping, MemoryStore, Message, QueueSpec, Result};
use aq_testkit::Fixture;
use futures::{FutureExt, TryStreamExt};

use crate::fixtures::{Postgres, Sqlite};

pub(crate) struct Db {
    pub(crate) store: Store,
    clients: RefCell<Vec<Aq>>,
}

pub(crate) enum Store {
    Memory(MemoryStore),
    Sqlite(Sqlite),
    Postgres(Postgres),
}

impl Db {
    pub(crate) fn memory() -> Self {
        Self::of(Store::Memory(MemoryStore::new()))
    }

    pub(crate) async fn sqlite() -> Self {
        Self::of(Store::Sqlite(Sqlite::create().await))
    }

    pub(crate) async fn postgres() -> Self {
        Self::of(Store::Postgres(Postgres::create().await))
    }

    fn of(store: Store) -> Self {
        Self { store, clients: RefCell::default() }
    }

    pub(crate) async fn run(self, test: impl AsyncFnOnce(&Self) -> Result<()>) {
        let bounded = tokio::time::timeout(Duration::from_secs(90), test(&self));
        let ran = AssertUnwindSafe(bounded).catch_unwind().await;
        for client in self.clients.take() {
            client.close().await;
        }
        if let Store::Postgres(database) = &self.store {
            database.destroy().await;
        }
        ran.unwrap_or_else(|panic| resume_unwind(panic)).expect("the test ends").unwrap();
    }

    /// What another process would have.
    pub(crate) async fn client(&self) -> Result<Aq> {
        self.client_with(Config::default()).await
    }

    pub(crate) async fn client_with(&self, config: Config) -> Result<Aq> {
        let aq = match &self.store {
            Store::Memory(store) => Aq::with_config(store.clone(), config).await?.erased(),
            Store::Sqlite(database) => config.connect(&database.url()).await?,
            Store::Postgres(database) => config.connect(database.url.as_str()).await?,
        };
        self.clients.borrow_mut().push(aq.clone());
        Ok(aq)
    }
}

/// The queue `q`, on which a second failure is the last.
pub(crate) fn queue() -> QueueSpec {
    QueueSpec::new("q").max_retries(1).retry_delay(Duration::ZERO)
}

pub(crate) fn doubling() -> Mapping {
    Mapping::new().set("n", "source.user_data.n * 2")
}

/// A message whose field `n` is this JSON.
pub(crate) fn n(json: &str) -> Message {
    Message::new(Body::json_text(format!(r#"{{"n":{json}}}"#)).unwrap())
}

/// The attempts of each live message in `q`.
pub(crate) async fn attempts(aq: &Aq) -> Result<Vec<u32>> {
    aq.queue("q").browse().map_ok(|message| message.attempts()).try_collect().await
}

#[track_caller]
pub(crate) fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) -> Error {
    let error = result.expect_err(cause);
    assert!(
        error.kind() == kind && error.to_string().contains(cause),
        "{:?}: {error}",
        error.kind()
    );
    error
}

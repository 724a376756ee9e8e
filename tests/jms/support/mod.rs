//! What the tests share. Each file imports all of it.

mod broker;
mod database;
mod lacks;
mod site;

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, Location, resume_unwind};
use std::rc::Rc;
use std::task::Poll;
pub(crate) use std::time::Duration;

use aq::Config;
pub(crate) use aq::jms::ErrorKind::*;
pub(crate) use aq::jms::SessionMode::*;
pub(crate) use aq::jms::*;
use futures::FutureExt;
pub(crate) use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use self::broker::Broker;
pub(crate) use self::broker::Product;
use self::database::Database;
pub(crate) use self::database::{Db, Place, dead_jobs, jobs, news};
pub(crate) use self::lacks::Feature::{self, *};
pub(crate) use self::lacks::LACKS;
use self::site::Backend;
pub(crate) use self::site::Site;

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

/// Makes tests of functions that take a [`Db`] or a [`Site`]. One that is left out is reported as
/// dead code.
macro_rules! run_on {
    ($sites:tt: $($test:ident),+ $(,)?) => {$(
        mod $test {
            run_on!(@each $test $sites);
        }
    )+};
    (@each $test:ident [$($site:ident),+]) => {$(run_on!(@$site $test);)+};
    (@postgres $test:ident) => {
        run_on!(@store $test postgres #[ignore = "needs PostgreSQL: run scripts/test"]);
    };
    (@listener $test:ident) => {
        run_on!(@broker $test on_the_listener Listener);
    };
    (@artemis $test:ident) => {
        run_on!(@broker $test on_artemis Artemis #[ignore = "needs Artemis: run scripts/interop"]);
    };
    (@activemq $test:ident) => {
        run_on!(@broker $test on_activemq ActiveMq #[ignore = "needs ActiveMQ: run scripts/interop"]);
    };
    (@rabbitmq $test:ident) => {
        run_on!(@broker $test on_rabbitmq RabbitMq #[ignore = "needs RabbitMQ: run scripts/interop"]);
    };
    (@$store:ident $test:ident) => {
        run_on!(@store $test $store);
    };
    (@store $test:ident $store:ident $(#[$ignore:meta])?) => {
        #[test]
        $(#[$ignore])?
        fn $store() {
            $crate::support::run(stringify!($store), async |db| super::$test(db).await);
        }
    };
    (@broker $test:ident $name:ident $product:ident $(#[$ignore:meta])?) => {
        #[test]
        $(#[$ignore])?
        fn $name() {
            $crate::support::run_on_broker($crate::support::Product::$product, super::$test);
        }
    };
}

macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {
        run_on!([memory, sqlite, postgres]: $($test),+);
    };
}

macro_rules! on_every_broker {
    ($($test:ident),+ $(,)?) => {
        run_on!([listener, artemis, activemq, rabbitmq]: $($test),+);
    };
}

macro_rules! everywhere {
    ($($test:ident),+ $(,)?) => {
        run_on!([memory, sqlite, postgres, listener, artemis, activemq, rabbitmq]: $($test),+);
    };
}

pub(crate) type Verdict = std::result::Result<(), Stop>;

/// Why a test has not come to its end.
pub(crate) enum Stop {
    /// An unexpected error, with the place of the `?` that met it.
    Failed(String),
    Skipped,
}

impl<E: std::error::Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::Failed(format!("{}: {error:?}", Location::caller()))
    }
}

pub(crate) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

pub(crate) fn run(store: &str, test: impl AsyncFnOnce(&Db) -> Verdict) {
    runtime().block_on(async {
        let database = Rc::new(Database::create(store).await);
        let factory = ConnectionFactory::new(database.first.clone());
        let site = Site { backend: Backend::Database(database.clone()), factory };
        judge(test(&Db::new(&site, &database)), database.destroy()).await;
    });
}

pub(crate) fn run_on_broker(product: Product, test: impl AsyncFnOnce(&Site) -> Verdict) {
    runtime().block_on(async {
        let broker = Rc::new(Broker::start(product).await);
        let factory = ConnectionFactory::connect(&broker.url()).await.unwrap();
        let site = Site { backend: Backend::Broker(broker.clone()), factory };
        judge(test(&site), broker.stop()).await;
    });
}

async fn judge(test: impl Future<Output = Verdict>, clean_up: impl Future) {
    let tested = AssertUnwindSafe(tokio::time::timeout(5 * PATIENCE, test)).catch_unwind().await;
    clean_up.await;
    let verdict = tested.unwrap_or_else(|panic| resume_unwind(panic)).expect("it does not hang");
    if let Err(Stop::Failed(why)) = verdict {
        panic!("{why}");
    }
}

/// Its poll interval outlasts any test, so a receive that returns was woken.
fn config() -> Config {
    Config::default().poll_interval(HOUR)
}

pub(crate) fn priced(price: f64) -> Result<AdtMessage> {
    AdtMessage::json(&serde_json::json!({ "price": price }))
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

/// Consumes what a session has received, in whichever way its mode has.
pub(crate) async fn settle(context: &Context) -> Result<()> {
    if context.mode() == Transacted { context.commit().await } else { context.acknowledge().await }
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

/// Polls a future up to this many times, each time when it has been woken, and then drops it.
pub(crate) async fn drop_after<F: Future>(mut polls: usize, future: F) -> Option<F::Output> {
    let mut future = std::pin::pin!(future);
    std::future::poll_fn(|cx| {
        polls -= 1;
        match future.as_mut().poll(cx) {
            Poll::Pending if polls == 0 => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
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

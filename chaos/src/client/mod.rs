//! One process of the run, written as an application would be.
//!
//! Each line of its input lists the queues that have room. It stops when its input ends.

mod amqp_consumer;
mod cancel;
mod consumer;
mod plant;
mod producer;
mod servers;
mod transaction;

use std::time::Duration;

use aq::{Aq, Config, PostgresStore, SqliteStore};
use fastrand::Rng;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::database::Database;
use crate::journal::Event;
use crate::topology::{Addresses, BROKER};
use crate::workload::{HUNG_AFTER, LEASE_TIME, Queue};
pub(crate) use amqp_consumer::POISONED;
pub(crate) use plant::Plant;
use transaction::Pool;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Role {
    Producer,
    Consumer,
    /// Serves the home database over AMQP.
    Listener,
    AmqpConsumer,
    /// Serves propagation and both directions of the bridge.
    Runner,
    /// A listener on a database of its own.
    Broker,
    /// Sends one batch of jobs with poison among them, and ends.
    Poisoner,
    Planter(Plant, Queue),
}

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(value_parser = |text: &str| serde_json::from_str::<Role>(text))]
    role: Role,
    /// No two processes of a run share one.
    number: i64,
    seed: u64,
    #[arg(env = "AQ_CHAOS_ADDRESSES", hide_env_values = true)]
    #[arg(value_parser = |text: &str| serde_json::from_str::<Addresses>(text))]
    addresses: Addresses,
}

#[derive(Clone)]
struct Client {
    aq: Aq,
    pool: Pool,
    is_on_cluster: bool,
    open_queues: watch::Receiver<Vec<Queue>>,
}

pub(crate) async fn run(options: Options) -> Result {
    // AQ catches the panics of its tasks, so the exit code would not show them.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(101);
    }));
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let Options { role, number, seed, addresses: Addresses { home, listener, broker } } = options;
    let rng = Rng::with_seed(seed);
    let database = match role {
        Role::AmqpConsumer => return amqp_consumer::run(listener, end_of(read_input()), rng).await,
        Role::Broker => home.sibling(BROKER)?,
        _ => home,
    };
    let client = connect(&database).await;
    match role {
        Role::Producer => producer::run(&client, number, rng).await,
        Role::Consumer => consumer::run(&client, rng).await,
        Role::Listener => servers::listen(&client, listener).await?,
        Role::Broker => servers::listen(&client, broker).await?,
        Role::Runner => servers::run_routes(&client).await?,
        Role::Poisoner => producer::send_poison(&client, number, rng).await,
        Role::Planter(plant, queue) => plant.run(&client, queue).await?,
        Role::AmqpConsumer => unreachable!("it has no database"),
    }
    watched("closing", client.aq.close()).await;
    Ok(())
}

async fn connect(database: &Database) -> Client {
    let is_on_cluster = database.is_cluster();
    loop {
        match watched("connecting", try_to_connect(&database.url)).await {
            Ok((aq, pool)) => return Client { aq, pool, is_on_cluster, open_queues: read_input() },
            Err(error) => rest_after(&*error).await,
        }
    }
}

async fn try_to_connect(url: &str) -> Result<(Aq, Pool)> {
    let config = Config::default().lease_time(LEASE_TIME);
    if url.starts_with("postgres") {
        let store = PostgresStore::from_url(url)?.answer_timeout(ANSWER_TIMEOUT);
        let pool = Pool::Postgres(store.pool().clone());
        Ok((Aq::with_config(store, config).await?.erased(), pool))
    } else {
        let store = SqliteStore::from_url(url)?;
        let pool = Pool::Sqlite(store.pool().clone());
        Ok((Aq::with_config(store, config).await?.erased(), pool))
    }
}

fn read_input() -> watch::Receiver<Vec<Queue>> {
    let (sender, receiver) = watch::channel(Vec::new());
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(std::io::Result::ok) {
            sender.send_replace(serde_json::from_str(&line).expect("a list of queues"));
        }
    });
    receiver
}

impl Client {
    fn is_stopping(&self) -> bool {
        self.open_queues.has_changed().is_err()
    }

    fn stopping(&self) -> impl Future<Output = ()> + use<> {
        end_of(self.open_queues.clone())
    }
}

async fn end_of(mut input: watch::Receiver<Vec<Queue>>) {
    while input.changed().await.is_ok() {}
}

/// Reports a step that hangs at once, since a kill may soon destroy the evidence.
async fn watched<T>(what: &str, step: impl Future<Output = T>) -> T {
    let mut step = std::pin::pin!(step);
    if let Ok(done) = timeout(HUNG_AFTER, &mut step).await {
        return done;
    }
    Event::Broke(format!("{what} has hung for {HUNG_AFTER:?}")).record();
    step.await
}

fn note_failure(error: &(dyn std::error::Error + 'static)) {
    let kind = error.downcast_ref::<aq::Error>().map(|error| format!("{:?}", error.kind()));
    let kind = kind.unwrap_or_else(|| "the application's own".to_owned());
    eprintln!("{kind}: {error}");
    Event::Failed { kind, text: error.to_string() }.record();
}

fn rest_after(error: &(dyn std::error::Error + 'static)) -> tokio::time::Sleep {
    note_failure(error);
    sleep(Duration::from_millis(100))
}

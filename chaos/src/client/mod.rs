//! One producer or consumer process, written as an application would be.
//!
//! Each line of its input lists the queues that have room. It stops when its input ends.

mod cancel;
mod consumer;
mod plant;
mod producer;
mod transaction;

use std::time::Duration;

use aq::{Aq, Config, PostgresStore, SqliteStore};
use fastrand::Rng;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::journal::Event;
use crate::workload::{HUNG_AFTER, LEASE_TIME, Queue};
pub(crate) use plant::Plant;
use transaction::Pool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Role {
    Producer,
    Consumer,
    Planter(Plant),
}

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(value_parser = |text: &str| serde_json::from_str::<Role>(text))]
    role: Role,
    /// No two processes of a run share one.
    number: i64,
    seed: u64,
    #[arg(env = "AQ_URL", hide_env_values = true)]
    url: String,
}

#[derive(Clone)]
struct Client {
    aq: Aq,
    pool: Pool,
    open_queues: watch::Receiver<Vec<Queue>>,
}

pub(crate) async fn run(options: Options) -> Result {
    // AQ catches the panics of its tasks, so the exit code would not show them.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(101);
    }));
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let (aq, pool) = loop {
        match watched("connecting", connect(&options.url)).await {
            Ok(connected) => break connected,
            Err(error) => rest_after(&*error).await,
        }
    };
    let client = Client { aq, pool, open_queues: read_input() };
    let rng = Rng::with_seed(options.seed);
    match options.role {
        Role::Producer => producer::run(&client, options.number, rng).await,
        Role::Consumer => consumer::run(&client, rng).await,
        Role::Planter(plant) => plant.run(&client).await?,
    }
    watched("closing", client.aq.close()).await;
    Ok(())
}

async fn connect(url: &str) -> Result<(Aq, Pool)> {
    let config = Config::default().lease_time(LEASE_TIME);
    if url.starts_with("postgres") {
        let store = PostgresStore::from_url(url)?.answer_timeout(Duration::from_secs(5));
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
        let mut input = self.open_queues.clone();
        async move { while input.changed().await.is_ok() {} }
    }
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

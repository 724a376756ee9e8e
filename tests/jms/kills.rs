//! Real processes that are killed or frozen. A test starts its own program again as the victim.

use std::process::Stdio;

use aq::store::Via;
use aq::{Aq, Config};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::*;
use crate::this_test::this_test_again;

const VICTIM_URL: &str = "AQ_TEST_VICTIM_URL";
const SAYS: &str = "the victim says: ";

fn brisk() -> Config {
    Config::default().lease_time(BRISK_LEASE)
}

struct Victim {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Victim {
    fn start(db: &Db) -> Self {
        let [program, arguments @ ..] = this_test_again();
        let mut command = Command::new(program);
        command.args(arguments);
        command.env(VICTIM_URL, db.place.url()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    async fn says(&mut self) -> String {
        loop {
            let line = self.output.next_line().await.unwrap().expect("the victim lives");
            if let Some((_, said)) = line.split_once(SAYS) {
                return said.to_owned();
            }
        }
    }

    async fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.process.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }
}

/// Runs `test`, or in the victim's process `part`.
fn with_victim(
    store: &str,
    part: impl AsyncFnOnce(Aq) -> Result<()>,
    test: impl AsyncFnOnce(&Db, Victim) -> Verdict,
) {
    match std::env::var(VICTIM_URL) {
        Ok(url) => runtime().block_on(async { part(brisk().connect(&url).await?).await }).unwrap(),
        Err(_) => run(store, async |db| test(db, Victim::start(db)).await),
    }
}

async fn hold_one_of_everything(aq: Aq) -> Result<()> {
    let context = ConnectionFactory::new(aq).with_client_id("till").create_context().await?;
    let (queue, topic) =
        (context.create_temporary_queue().await?, context.create_temporary_topic().await?);
    let _consumers = [
        context.create_consumer(&topic).await?,
        context.create_consumer(news()).await?,
        context.create_shared_consumer(&news(), "passing").await?,
        context.create_durable_consumer(&news(), "lasting").await?,
    ];
    context.create_producer().send(news(), "published").await?;
    for text in ["acknowledged", "unacknowledged", "uncommitted"] {
        context.create_producer().send(jobs(), text).await?;
    }
    next(&mut context.create_consumer(jobs()).await?).await?;
    context.acknowledge().await?;
    let by_hand = context.create_context(ClientAcknowledge).await?;
    next(&mut by_hand.create_consumer(jobs()).await?).await?;
    let transacted = context.create_context(Transacted).await?;
    next(&mut transacted.create_consumer(jobs()).await?).await?;
    transacted.create_producer().send(jobs(), "never sent").await?;
    println!("{SAYS}{} {}", queue.name(), topic.name());
    tokio::time::sleep(5 * PATIENCE).await;
    Ok(())
}

async fn kill(db: &Db, mut victim: Victim) -> Verdict {
    let temporaries = victim.says().await;
    let factory = ConnectionFactory::new(db.client(brisk()).await).with_client_id("till");
    fails(factory.create_context().await, InvalidClientId);
    assert_eq!(db.subscribers("news").await?.len(), 3);
    victim.process.kill().await?;

    for name in temporaries.split(' ') {
        until(async || Ok(!db.has_queue(name).await?)).await?;
    }
    until(async || Ok(db.subscribers("news").await?.len() == 1)).await?;
    until(async || Ok(db.counts("jobs").await?.1 == 0)).await?;
    assert_eq!(db.drain(jobs()).await?, ["unacknowledged#2", "uncommitted#2"]);
    let context = factory.create_context().await?;
    let mut durable = context.create_durable_consumer(&news(), "lasting").await?;
    assert_eq!(drain(&mut durable).await?, ["published#1"]);
    Ok(())
}

async fn hold_two_client_ids(aq: Aq) -> Result<()> {
    let connect =
        async |id| ConnectionFactory::new(aq.clone()).with_client_id(id).create_context().await;
    let (taken, spared) = (connect("taken").await?, connect("spared").await?);
    let (listener, mut heard) = exceptions();
    taken.set_exception_listener(listener)?;
    println!("{SAYS}connected");
    while heard.recv().await.unwrap().kind() != InvalidClientId {}
    until(async || Ok(taken.acknowledge().await.is_err())).await?;
    spared.create_producer().send(jobs(), "still open").await?;
    println!("{SAYS}lost one");
    tokio::time::sleep(5 * PATIENCE).await;
    Ok(())
}

async fn freeze(db: &Db, mut victim: Victim) -> Verdict {
    victim.says().await;
    victim.signal("STOP").await;
    let connect = async |id| db.factory().with_client_id(id).create_connection().await;
    let mut taken = None;
    until(async || Ok(taken.insert(connect("taken").await).is_ok())).await?;
    connect("spared").await?.close().await?;
    victim.signal("CONT").await;

    assert_eq!(victim.says().await, "lost one");
    assert_eq!(db.drain(jobs()).await?, ["still open#1"]);
    // Were the test to try the id itself, it could take it at the wrong moment.
    let store = db.place.open().await;
    until(async || {
        let holders = store.catalog().read(Via::Pool, None).await?.definitions;
        Ok(holders.iter().any(|definition| definition.name.contains("'spared'")))
    })
    .await?;
    fails(connect("spared").await, InvalidClientId);
    Ok(())
}

#[test]
fn a_killed_process_leaves_only_what_is_durable_on_sqlite() {
    with_victim("sqlite", hold_one_of_everything, kill);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_killed_process_leaves_only_what_is_durable_on_postgres() {
    with_victim("postgres", hold_one_of_everything, kill);
}

/// Not on SQLite, where a process can be frozen while it holds a lock on the file.
#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_frozen_process_loses_its_client_id_only_to_another() {
    with_victim("postgres", hold_two_client_ids, freeze);
}

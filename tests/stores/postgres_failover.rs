//! Producers, consumers and a link, each in a process of its own, through the death of the primary.

use std::collections::HashSet;
use std::process::Stdio;
use std::time::Duration;

use aq::{Aq, Config, ErrorKind, Link, Message, PostgresStore, QueueSpec, Secret, Subscriber};
use sqlx::{Executor, PgConnection, query, query_scalar};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use url::Url;

use crate::cable::through;
use crate::replicas::{Replicas, connect, holds};
use crate::this_test::this_test_again;
use crate::{PATIENCE, until};

const ROLE: &str = "AQ_TEST_ROLE";
const URL: &str = "AQ_TEST_BOTH_URL";
const PASSWORD: &str = "AQ_TEST_PASSWORD";
const CONFIRMED: &str = "confirmed: ";

const PRODUCERS: [&str; 4] = ["plain", "keyed", "transacted", "linked"];
const CONSUMERS: [&str; 2] = ["worker", "remover"];

/// Nothing here stops an effect from being written twice.
const EFFECTS: &str =
    "CREATE TABLE effect (job text, consumer text, port integer DEFAULT inet_server_port())";
const ALL_ARE_AT_WORK_HERE: &str = "
    SELECT count(DISTINCT split_part(job, ' ', 1)) = 4 AND count(DISTINCT consumer) = 2 AND count(*) > 500
    FROM effect WHERE port = inet_server_port()";

/// Completes when the test closes this process's standard input, or dies.
fn dismissal() -> JoinHandle<()> {
    tokio::task::spawn_blocking(|| std::io::stdin().lines().for_each(drop))
}

fn is_an_outage(error: &aq::Error) -> bool {
    error.is_retryable() || error.kind() == ErrorKind::OutcomeUnknown
}

async fn record(job: String, consumer: &str, tx: &mut PgConnection) -> sqlx::Result<()> {
    let insert = query("INSERT INTO effect (job, consumer) VALUES ($1, $2)");
    insert.bind(job).bind(consumer).execute(tx).await.map(drop)
}

async fn send(aq: &Aq, role: &str, job: &str) -> aq::Result<()> {
    let jobs = aq.queue("jobs");
    match role {
        "keyed" => loop {
            match jobs.enqueue(Message::text(job).with_dedup_key(job)).await {
                Err(error) if is_an_outage(&error) => {}
                sent => return sent.map(drop),
            }
        },
        "transacted" => {
            let mut tx = aq.begin().await?;
            jobs.enqueue(job).in_tx(&mut tx).await?;
            tx.commit().await
        }
        _ => jobs.enqueue(job).await.map(drop),
    }
}

async fn backlog(aq: &Aq) -> aq::Result<u64> {
    let total = aq.admin().stats("jobs").await?.total;
    Ok(total.ready + total.waiting + total.in_flight)
}

/// A queue in this process, from which a runner forwards.
async fn outbox(url: &str) -> Aq {
    let aq = aq::connect("memory:").await.unwrap();
    let (admin, password) = (aq.admin(), std::env::var(PASSWORD).unwrap());
    let link = Link::new("far", url.replace(&format!(":{password}"), ""));
    admin.add_link(link.password(Secret::env(PASSWORD))).await.unwrap();
    admin.create_queue(QueueSpec::new("jobs").multi_consumer()).await.unwrap();
    admin.add_subscriber("jobs", Subscriber::new("out").forward_to("jobs@far")).await.unwrap();
    tokio::spawn(aq.runner().run());
    aq
}

async fn produce(role: &str, url: &str) {
    let (dismissal, shared) = (dismissal(), aq::connect(url).await.unwrap());
    let aq = if role == "linked" { outbox(url).await } else { shared.clone() };
    let mut confirmed = Vec::new();
    for number in (0..).take_while(|_| !dismissal.is_finished()) {
        let job = format!("{role} {number}");
        match send(&aq, role, &job).await {
            Ok(()) => confirmed.push(job),
            Err(error) => assert!(is_an_outage(&error), "{error:?}"),
        }
        // So that the consumers keep up, however slow the machine.
        while number % 20 == 19 && backlog(&shared).await.is_ok_and(|backlog| backlog > 200) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    if role == "linked" {
        until("all is forwarded", async || backlog(&aq).await.unwrap() == 0).await;
    }
    confirmed.iter().for_each(|job| println!("{CONFIRMED}{job}"));
}

async fn consume(role: &str, url: &str) {
    let (dismissal, store) = (dismissal(), PostgresStore::from_url(url).unwrap());
    let aq = Aq::with_config(store, Config::default()).await.unwrap();
    if role == "worker" {
        let worker = aq.queue("jobs").consumer(None).concurrency(3).shutdown_on(dismissal);
        let handler = async |job: String, tx: &mut PgConnection| record(job, "worker", tx).await;
        return worker.process(handler).await.unwrap();
    }
    let remove = async || {
        let mut tx = aq.begin().await?;
        let dequeue = aq.typed_queue::<String>("jobs").dequeue().wait(Duration::from_millis(100));
        if let Some(job) = dequeue.in_tx(&mut tx).await? {
            // A failure shows at the commit.
            record(job.into_body(), role, &mut tx).await.ok();
        }
        tx.commit().await
    };
    while !dismissal.is_finished() {
        if let Err(error) = remove().await {
            assert!(is_an_outage(&error), "{error:?}");
        }
    }
}

fn start(role: &str, both: &str, primary: &Url) -> Child {
    let [program, arguments @ ..] = this_test_again();
    let mut command = Command::new(program);
    command.args(arguments).env(ROLE, role).env(URL, both);
    command.env(PASSWORD, primary.password().unwrap());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

/// Gives the sends that were confirmed to them.
async fn dismiss(processes: impl IntoIterator<Item = Child>) -> Vec<String> {
    let ending = futures::future::try_join_all(processes.into_iter().map(Child::wait_with_output));
    let mut confirmed = Vec::new();
    for output in tokio::time::timeout(PATIENCE * 2, ending).await.unwrap().unwrap() {
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{printed}");
        let jobs = printed.lines().filter_map(|line| line.split_once(CONFIRMED));
        confirmed.extend(jobs.map(|(_, job)| job.to_owned()));
    }
    confirmed
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn clients_resume_on_the_promoted_standby_with_nothing_lost_or_doubled() {
    if let (Ok(role), Ok(url)) = (std::env::var(ROLE), std::env::var(URL)) {
        return match PRODUCERS.contains(&&*role) {
            true => produce(&role, &url).await,
            false => consume(&role, &url).await,
        };
    }
    let replicas = Replicas::create().await;
    let ports = [&replicas.standby, &replicas.primary].map(|url| url.port().unwrap());
    let both = through(&replicas.primary, &ports) + "?connect_timeout=60";
    let aq = aq::connect(&both).await.unwrap();
    let jobs = QueueSpec::new("jobs").retry_delay(Duration::ZERO).max_retries(100);
    aq.admin().create_queue(jobs).await.unwrap();
    let mut sql = connect(&replicas.primary).await;
    sql.execute(EFFECTS).await.unwrap();
    let start = |role| start(role, &both, &replicas.primary);
    let (producers, consumers) = (PRODUCERS.map(start), CONSUMERS.map(start));

    until("all work on the primary", async || holds(&mut sql, ALL_ARE_AT_WORK_HERE).await).await;
    replicas.kill_primary().await;
    replicas.promote().await;
    let mut sql = connect(&replicas.standby).await;
    until("all work on the standby", async || holds(&mut sql, ALL_ARE_AT_WORK_HERE).await).await;

    let confirmed = dismiss(producers).await;
    until("the queue is empty", async || backlog(&aq).await.is_ok_and(|left| left == 0)).await;
    dismiss(consumers).await;
    let effects: Vec<String> =
        query_scalar("SELECT job FROM effect").fetch_all(&mut sql).await.unwrap();
    let mut done = HashSet::new();
    let doubled: Vec<_> = effects.iter().filter(|job| !done.insert(*job)).collect();
    let lost: Vec<_> = confirmed.iter().filter(|job| !done.contains(job)).collect();
    assert_eq!((lost, doubled), (vec![], vec![]), "lost, and doubled");
    for role in PRODUCERS {
        let mut last = effects.iter().rev().filter(|job| job.starts_with(role)).take(10);
        assert!(last.any(|job| confirmed.contains(job)), "{role} got no confirmations");
    }
    aq.close().await;
    replicas.destroy().await;
}

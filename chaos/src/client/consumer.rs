//! Takes messages in every way. The ways compete, on every direct queue.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use aq::{AnyConnection, HandlerError, Message, Received};
use fastrand::Rng;
use futures::future::{join, join_all};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::transaction::{Transaction, limited};
use super::{Client, cancel, note_failure, rest_after, watched};
use crate::Result;
use crate::database::execute;
use crate::journal::{Event, Handled};
use crate::workload::{Item, MAILER, Number, Queue, Taking, is_intact};

const LARGEST_BATCH: usize = 800;
/// A worker commits few messages at a time, so it works in short shifts, or a run would take hours.
const SHIFT: u64 = 20;
/// A handler that starts later than this ends its shift, which on a slow machine would otherwise look like a hang.
const LONGEST_SHIFT: Duration = Duration::from_secs(20);

pub(super) async fn run(client: &Client, mut rng: Rng) {
    let takers = Queue::DIRECT.into_iter().flat_map(|queue| Taking::ALL.map(|way| (queue, way)));
    let takers = takers.map(|(queue, way)| keep_taking(client, queue, way, rng.fork()));
    join(join_all(takers), mail(client)).await;
}

async fn keep_taking(client: &Client, queue: Queue, way: Taking, mut rng: Rng) {
    let what = format!("taking from {queue:?} by {way:?}");
    while !client.is_stopping() {
        let choices = rng.fork();
        let step = async {
            match way {
                Taking::Worker => work_a_shift(client, queue, choices).await,
                Taking::Lease => take_by_lease(client, queue, choices).await,
                Taking::InTransaction => take_in_transaction(client, queue, choices).await,
            }
        };
        match watched(&what, cancel::sometimes(&mut rng, step)).await {
            Some(Ok(taken)) if taken < 50 => sleep(Duration::from_millis(rng.u64(100..800))).await,
            Some(Err(error)) => rest_after(&*error).await,
            _ => {}
        }
    }
}

/// With a prefetch, the worker always has the next message at hand when it commits. Without one it goes by its pace.
async fn work_a_shift(client: &Client, queue: Queue, mut rng: Rng) -> Result<usize> {
    let consumer = queue.on(&client.aq).consumer(queue.bookkeeper());
    let consumer = if rng.bool() { consumer.prefetch(10) } else { consumer };
    let batch = if rng.bool() { 1 } else { rng.usize(2..=10) };
    let consumer = consumer.stop_after(SHIFT * batch as u64).stop_when_idle(Duration::from_secs(1));
    let worker = consumer.concurrency(2);
    // So short a limit cancels many a handler in the middle of its statement.
    let limit = Duration::from_millis(rng.u64(1..50));
    let worker = if rng.u8(..5) == 0 { worker.timeout(limit) } else { worker };
    let (client, began, overtime) = (client.clone(), Instant::now(), Arc::new(Notify::new()));
    let worker = worker.shutdown_on(overtime.clone().notified_owned());
    let check_time = move || {
        if began.elapsed() > LONGEST_SHIFT {
            overtime.notify_one();
        }
    };
    if batch == 1 {
        worker
            .process(async move |received, tx| {
                check_time();
                handle(&client, vec![received], queue, tx).await
            })
            .await?;
    } else {
        worker
            .process_batch(batch, async move |all, tx| {
                check_time();
                handle(&client, all, queue, tx).await
            })
            .await?;
    }
    Ok(0)
}

async fn handle(
    client: &Client,
    all: Vec<Received<Item>>,
    queue: Queue,
    tx: &mut AnyConnection,
) -> Result {
    let written =
        write_effects(client, tx, queue, Taking::Worker, all.iter().map(|one| &**one).collect())
            .await;
    written.inspect_err(|error| note_failure(&**error))?;
    let refuses = |one: &Received<Item>| one.attempts() == 0 && one.body().number.place % 50 == 7;
    let delay = Duration::from_millis(fastrand::u64(..100));
    match fastrand::u8(..40) {
        _ if all.iter().any(refuses) => Err("the handler changed its mind".into()),
        0 => Err(HandlerError::snooze(delay).into()),
        1 => Err(HandlerError::retry_after(delay, "the handler is busy").into()),
        _ => Ok(()),
    }
}

async fn take_by_lease(client: &Client, queue: Queue, mut rng: Rng) -> Result<usize> {
    let dequeue = queue.on(&client.aq).dequeue().consumer(queue.bookkeeper());
    let batch = dequeue.wait(Duration::from_secs(1)).batch(rng.usize(1..=LARGEST_BATCH)).await?;
    let taken = batch.len();
    if taken > 0 {
        let mut tx = client.begin(rng.bool()).await?;
        let messages = batch.iter().map(|delivery| &***delivery).collect();
        write_effects(client, tx.connection(), queue, Taking::Lease, messages).await?;
        limited(batch.ack().in_tx(tx.connection()).into_future()).await?;
        mostly_commit(tx, rng).await?;
    }
    Ok(taken)
}

async fn take_in_transaction(client: &Client, queue: Queue, mut rng: Rng) -> Result<usize> {
    let mut tx = client.begin(rng.bool()).await?;
    let dequeue = queue.on(&client.aq).dequeue().consumer(queue.bookkeeper());
    let taking = limited(dequeue.in_tx(tx.connection()).batch(rng.usize(1..=LARGEST_BATCH)));
    // A dequeue that is dropped must remove nothing, although its transaction goes on to commit.
    let batch = cancel::sometimes(&mut rng, taking).await.transpose()?.unwrap_or_default();
    let messages = batch.iter().map(|received| &**received).collect();
    write_effects(client, tx.connection(), queue, Taking::InTransaction, messages).await?;
    mostly_commit(tx, rng).await.map(|()| batch.len())
}

async fn mostly_commit(tx: Transaction, mut rng: Rng) -> Result {
    if rng.u8(..25) == 0 { tx.rollback().await } else { tx.commit().await }
}

pub(super) async fn write_effects(
    client: &Client,
    tx: &mut AnyConnection,
    queue: Queue,
    way: Taking,
    messages: Vec<&Message<Item>>,
) -> Result {
    if messages.is_empty() {
        return Ok(());
    }
    let rows = messages.iter().map(|message| {
        let number @ Number { send, place } = message.body().number;
        let is_intact = u8::from(is_intact(message, queue));
        let group = number.group(queue).map_or(-1, u64::cast_signed);
        format!("{send}, {place}, {is_intact}, {group}")
    });
    let into = "INSERT INTO effect (send, place, is_intact, group_key, queue, way, turn, seen";
    let shared = format!("{}, {}, {}", queue as u8, way as u8, fastrand::i64(0..));
    let insert = if client.is_on_cluster {
        // The nodes share no sequence, but all clients share this machine's clock.
        let rows = rows.zip(UNIX_EPOCH.elapsed()?.as_nanos()..);
        let rows = Vec::from_iter(rows.map(|(row, time)| format!("({row}, {shared}, 0, {time})")));
        format!("{into}, serial) VALUES {}", rows.join(", "))
    } else {
        let rows = Vec::from_iter(rows.map(|row| format!("({row})"))).join(", ");
        format!(
            "{into}) SELECT taken.*, {shared}, coalesce((
                 SELECT max(serial) FROM effect WHERE group_key = column4 AND group_key >= 0), 0)
             FROM (VALUES {rows}) AS taken"
        )
    };
    limited(execute(tx, insert)).await
}

/// One worker for the life of the process, which must sit out every fault.
async fn mail(client: &Client) {
    let consumer = Queue::Events.on(&client.aq).consumer(MAILER).prefetch(200);
    let worker = consumer.concurrency(64).shutdown_on(client.stopping());
    let worked = worker.process_without_tx(async |received: Received<Item>| {
        Event::Handled(Handled::of(&received, Queue::Events)).record();
        Result::Ok(())
    });
    if let Err(error) = worked.await {
        Event::Broke(format!("a worker gave up: {error}")).record();
    }
}

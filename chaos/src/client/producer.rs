//! Sends in every way, and records each send before it starts and when it ends.

use std::time::Duration;

use aq::{AnyConnection, Enqueued, Message};
use fastrand::Rng;
use futures::future::join_all;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::transaction::limited;
use super::{Client, cancel, rest_after, watched};
use crate::Result;
use crate::database::execute;
use crate::journal::{Event, Intent, Outcome};
use crate::workload::{Item, Sending};

const SINGLE_SENDERS: usize = 12;
const LARGEST_BATCH: i64 = 400;
/// The paths get small batches on a beat, since what they carry stays on the small disk.
const LARGEST_BATCH_ON_A_PATH: i64 = 20;

pub(super) async fn run(client: &Client, process: i64, mut rng: Rng) {
    let batches = [Sending::Batch, Sending::Deduplicated, Sending::InTransaction];
    let direct = batches.into_iter().chain([Sending::Single; SINGLE_SENDERS]);
    let ways = direct.map(|way| (way, false)).chain(Sending::ALL.map(|way| (way, true)));
    let senders = ways.zip(0..).map(|((way, is_on_paths), sender)| {
        let first_id = (process * 100 + sender) * 1_000_000_000;
        keep_sending(client, way, is_on_paths, first_id, rng.fork())
    });
    join_all(senders).await;
}

pub(super) async fn send_poison(client: &Client, process: i64, mut rng: Rng) {
    let intent = Intent::poisoned(process);
    Event::Sending(intent).record();
    send_until_confirmed(client, intent, &mut rng).await;
}

async fn keep_sending(
    client: &Client,
    way: Sending,
    is_on_paths: bool,
    first_id: i64,
    mut rng: Rng,
) {
    let largest = if is_on_paths { LARGEST_BATCH_ON_A_PATH } else { LARGEST_BATCH };
    let mut beat = interval(Duration::from_millis(250));
    beat.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for id in (first_id..).take_while(|_| !client.is_stopping()) {
        let mut open = client.open_queues.borrow().clone();
        open.retain(|queue| queue.is_path() == is_on_paths);
        let Some(queue) = rng.choice(open) else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let count = if way == Sending::Single { 1 } else { rng.i64(1..=largest) };
        let intent = Intent { id, queue, way, count, sender: first_id };
        Event::Sending(intent).record();
        if way == Sending::Deduplicated {
            send_until_confirmed(client, intent, &mut rng).await;
        } else {
            Event::Sent(id, attempt(client, intent, &mut rng).await).record();
        }
        if way == Sending::Single || is_on_paths {
            // All wake together, so that their sends merge.
            beat.tick().await;
        }
    }
}

async fn send_until_confirmed(client: &Client, intent: Intent, rng: &mut Rng) {
    let first = answer_to(client, intent, rng).await;
    Event::Sent(intent.id, Outcome::Confirmed).record();
    if rng.u8(..20) == 0 {
        // A repeat would restore a lost batch. The ids show that even if its own answer is lost.
        let repeat = answer_to(client, intent, rng).await;
        let is_known = |(a, b): (&Enqueued, &Enqueued)| b.is_duplicate() && a.id() == b.id();
        if !first.iter().zip(&repeat).all(is_known) {
            Event::StoredAgain(intent.id).record();
        }
    }
}

async fn answer_to(client: &Client, intent: Intent, rng: &mut Rng) -> Vec<Enqueued> {
    let queue = intent.queue.on(&client.aq);
    loop {
        let sending = queue.enqueue_all(messages(intent)).into_future();
        match watched("a send", cancel::sometimes(rng, sending)).await {
            Some(Ok(answer)) => return answer,
            Some(Err(error)) => rest_after(&error).await,
            None => {}
        }
    }
}

async fn attempt(client: &Client, intent: Intent, rng: &mut Rng) -> Outcome {
    let (is_plain, rolls_back) = (rng.bool(), rng.u8(..8) == 0);
    let mut may_commit = false;
    let sending = async {
        if intent.way != Sending::InTransaction {
            may_commit = true;
            intent.queue.on(&client.aq).enqueue_all(messages(intent)).await?;
            return Ok(Outcome::Confirmed);
        }
        let mut tx = client.begin(is_plain).await?;
        limited(send_with_ledger_row(client, intent, tx.connection())).await?;
        if rolls_back {
            return tx.rollback().await.map(|()| Outcome::Undone);
        }
        may_commit = true;
        tx.commit().await.map(|()| Outcome::Confirmed)
    };
    match watched("a send", cancel::sometimes(rng, sending)).await {
        Some(Ok(outcome)) => return outcome,
        Some(Err(error)) => {
            may_commit &= !error.downcast_ref().is_some_and(aq::Error::is_retryable);
            rest_after(&*error).await;
        }
        None => {}
    }
    if may_commit { Outcome::Unknown } else { Outcome::Undone }
}

pub(super) fn messages(intent: Intent) -> Vec<Message<Item>> {
    let messages = intent.numbers().map(|number| match intent.way {
        Sending::Deduplicated => number.message(intent.queue).with_dedup_key(number.to_string()),
        _ => number.message(intent.queue),
    });
    messages.collect()
}

pub(super) async fn send_with_ledger_row(
    client: &Client,
    intent: Intent,
    tx: &mut AnyConnection,
) -> Result {
    intent.queue.on(&client.aq).enqueue_all(messages(intent)).in_tx(tx).await?;
    execute(tx, format!("INSERT INTO ledger VALUES ({})", intent.id)).await
}

//! Holding a message by a lease, and what happens when the holder dies.

use aq_core::Delivery;
use aq_core::store::LAPSED;

use crate::support::*;

/// Lets a client stall with the one message of `jobs` in hand, until another has reclaimed it.
/// Gives that client, its delivery, and the new holder's.
async fn reclaimed(db: &Db) -> Result<(Client, Delivery, Delivery)> {
    let jobs = db.jobs_holding(&["a"]).await?;
    let stalled = db.brisk_client().await?;
    let late = stalled.queue("jobs").take().await?;
    stalled.faults.cut_off();
    let current = jobs.dequeue().awaited().await?;
    stalled.faults.clear();
    Ok((stalled, late, current))
}

pub(super) async fn a_leased_message_is_hidden_until_it_is_settled(db: &Db) -> Verdict {
    let held = db.jobs_holding(&["a"]).await?.take().await?;
    db.advance_clock(100 * HOUR).await;
    assert_eq!(db.census("jobs").await?, "1 in flight");
    db.client().await?.queue("jobs").dequeue().none().await?;
    held.ack().await?;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn a_release_counts_nothing_and_keeps_the_place(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(0).retry_delay(HOUR)).await?;
    jobs.enqueue_all(["a", "b"]).await?;
    for _ in 0..3 {
        jobs.take().await?.release().await?;
    }
    assert_eq!(jobs.browse().attempts().await?, [0, 0]);
    assert_eq!(jobs.drain().await?, ["a", "b"]);
    Ok(())
}

pub(super) async fn a_dropped_delivery_returns_as_a_failed_attempt(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    drop(jobs.take().await?);
    let again = jobs.dequeue().awaited().await?;
    assert_eq!(again.attempts(), 1);
    assert!(again.last_error().unwrap().contains("dropped"));
    Ok(())
}

pub(super) async fn the_members_of_a_batch_can_end_differently(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["acknowledged", "failed", "rejected", "released"]).await?;
    let [a, b, c, d] = Vec::from_iter(jobs.dequeue().batch(4).await?).try_into().unwrap();
    futures::try_join!(
        a.ack().into_future(),
        b.nack("no").into_future(),
        c.reject("no"),
        d.release()
    )?;
    assert_eq!(jobs.browse().attempts().await?, [1, 0]);
    assert_eq!(jobs.drain().await?, ["failed", "released"]);
    assert_eq!(jobs.browse().dead().labels().await?, ["rejected"]);
    Ok(())
}

pub(super) async fn a_death_counts_as_an_attempt_and_a_late_acknowledgement_is_refused(
    db: &Db,
) -> Verdict {
    let (_, late, current) = reclaimed(db).await?;
    assert_eq!((current.attempts(), current.last_error()), (1, Some(LAPSED)));
    fails(late.ack().await, LeaseLost);
    assert_eq!(db.census("jobs").await?, "1 in flight");
    Ok(current.ack().await?)
}

pub(super) async fn a_late_acknowledgement_fails_its_transaction(db: &Db) -> Verdict {
    let (stalled, late, current) = reclaimed(db).await?;
    db.plain("done").await?;
    let mut tx = stalled.begin_foreign().await?;
    stalled.queue("done").enqueue("work").in_tx(tx.connection_mut()).await?;
    fails(late.ack().in_tx(tx.connection_mut()).await, LeaseLost);
    assert!(tx.commit().await.is_err());
    assert_eq!(db.census("done").await?, "empty");
    Ok(current.ack().await?)
}

pub(super) async fn a_late_failure_does_not_touch_the_same_clients_new_lease(db: &Db) -> Verdict {
    let (stalled, late, current) = reclaimed(db).await?;
    current.release().await?;
    let renewed = stalled.queue("jobs").take().await?;
    fails(late.reject("too late").await, LeaseLost);
    assert_eq!(renewed.attempts(), 1);
    renewed.ack().await?;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn a_lapsed_lease_is_good_until_someone_reclaims_it(db: &Db) -> Verdict {
    db.jobs_holding(&["a"]).await?;
    let lease_time = Duration::from_millis(200);
    let alone = db.client_with(config().lease_time(lease_time)).await?;
    // No time manager may run, or it would reclaim the message.
    db.close().await;
    alone.faults.block(Call::Maintain);
    let held = alone.queue("jobs").take().await?;
    alone.faults.block(Call::Heartbeat);
    tokio::time::sleep(2 * lease_time).await;
    held.ack().await?;
    assert_eq!(db.client().await?.queue("jobs").drain().await?, NOTHING);
    Ok(())
}

pub(super) async fn a_message_that_kills_its_consumers_ends_in_the_exception_queue(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(1)).await?;
    jobs.enqueue("deadly").await?;
    let mut held = Vec::new();
    for _ in 0..2 {
        let victim = db.client_with(config().lease_time(Duration::from_millis(300))).await?;
        held.push(victim.queue("jobs").dequeue().awaited().await?);
        victim.faults.cut_off();
    }
    db.until_census("jobs", "1 dead").await?;
    let dead = jobs.browse().dead().only().await?;
    assert_eq!((dead.attempts(), dead.last_error()), (2, Some(LAPSED)));
    Ok(())
}

pub(super) async fn closing_hands_back_what_is_held_and_refuses_more(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["seen", "prefetched"]).await?;
    let leaving = db.client().await?;
    let mut consumer = leaving.queue("jobs").consumer(None).prefetch(1);
    let seen = consumer.try_next().await?.unwrap();
    leaving.close().await;

    assert_eq!(db.census("jobs").await?, "2 ready");
    assert_eq!(jobs.browse().attempts().await?, [1, 0]);
    assert!(consumer.next().await.is_none());
    fails(seen.ack().await, Closed);
    fails(leaving.queue("jobs").enqueue("a").await, Closed);
    fails(leaving.queue("jobs").dequeue().await, Closed);
    fails(leaving.begin().await, Closed);
    Ok(())
}

pub(super) async fn a_client_that_is_closed_or_dropped_leaves_no_task_behind(db: &Db) -> Verdict {
    db.jobs_holding(&["a", "b"]).await?;
    for closes in [true, false] {
        let client = Client::start(db.open_store().await, config()).await?;
        client.queue("jobs").take().await?.ack().await?;
        client.queue("jobs").dequeue().correlation("none").wait(MOMENT).none().await?;
        if closes {
            client.close().await;
        }
        // Every task of a client holds its store.
        let store = std::sync::Arc::downgrade(&client.store);
        drop(client);
        if closes {
            assert_eq!(store.strong_count(), 0, "a task has outlived close");
        } else {
            until(0, async || Ok(store.strong_count())).await?;
        }
    }
    Ok(())
}

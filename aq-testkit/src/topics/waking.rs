//! Waiting calls are woken, in any process. Here no client would look again by itself.

use aq_core::{Delivery, Queue};
use futures::future::{join, try_join_all};

use crate::support::*;

/// Has `waiter` wait on `queue`, does `cause` once it sleeps, and gives what it then takes.
async fn woken_by<T>(
    waiter: &Client,
    queue: &str,
    cause: impl IntoFuture<Output = Result<T>>,
) -> Result<Delivery> {
    let cause = async {
        waiter.faults.until_asleep().await;
        // A store wakes everyone when it starts to watch, which must not pass for the real thing.
        tokio::time::sleep(MOMENT).await;
        cause.await
    };
    let (taken, caused) = join(waiter.queue(queue).dequeue().awaited(), cause).await;
    caused.and(taken)
}

async fn jobs_and_waiter(db: &Db, labels: &[&str]) -> Result<(Queue, Client)> {
    Ok((db.jobs_holding(labels).await?, db.client().await?))
}

pub(super) async fn by_an_enqueue_here_or_elsewhere(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &[]).await?;
    for sender in [&jobs, &waiter.queue("jobs"), &jobs] {
        woken_by(&waiter, "jobs", sender.enqueue("a")).await?.ack().await?;
    }
    assert!(woken_by(&waiter, "jobs", jobs.enqueue(buffered("b"))).await?.is_buffered());
    Ok(())
}

pub(super) async fn by_the_commit_of_an_enqueue(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &[]).await?;
    let commit = async {
        let mut tx = db.begin_foreign().await?;
        jobs.enqueue("a").in_tx(tx.connection_mut()).await?;
        tokio::time::sleep(MOMENT).await;
        tx.commit().await
    };
    assert_eq!(woken_by(&waiter, "jobs", commit).await?.label(), "a");
    Ok(())
}

pub(super) async fn by_the_end_of_a_delay_or_a_retry_delay(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &[]).await?;
    woken_by(&waiter, "jobs", jobs.enqueue(delayed("a", MOMENT))).await?.release().await?;
    let retry = jobs.take().await?.nack("no").retry_after(MOMENT);
    assert_eq!(woken_by(&waiter, "jobs", retry).await?.attempts(), 1);
    Ok(())
}

pub(super) async fn by_a_message_that_is_handed_back(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &["a"]).await?;
    woken_by(&waiter, "jobs", jobs.take().await?.release()).await?.release().await?;
    assert_eq!(woken_by(&waiter, "jobs", jobs.take().await?.nack("no")).await?.attempts(), 1);
    Ok(())
}

pub(super) async fn by_the_end_of_a_transaction_that_held_the_message(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let (jobs, waiter) = jobs_and_waiter(db, &["a"]).await?;
    let mut tx = db.begin_foreign().await?;
    jobs.dequeue().in_tx(tx.connection_mut()).locked().one().await?;
    woken_by(&waiter, "jobs", tx.commit()).await?.release().await?;
    let mut tx = db.begin_foreign().await?;
    jobs.dequeue().in_tx(tx.connection_mut()).one().await?;
    assert_eq!(woken_by(&waiter, "jobs", tx.rollback()).await?.label(), "a");
    Ok(())
}

pub(super) async fn by_its_turn_in_a_group(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &[]).await?;
    jobs.enqueue_all(["a", "b", "c", "d"].map(|l| Message::text(l).with_group_key("key"))).await?;
    woken_by(&waiter, "jobs", jobs.take().await?.ack()).await?.release().await?;
    woken_by(&waiter, "jobs", jobs.take().await?.reject("no")).await?.release().await?;
    let held = jobs.take().await?;
    let commit = async {
        let mut tx = db.begin_foreign().await?;
        held.ack().in_tx(tx.connection_mut()).await?;
        tx.commit().await
    };
    assert_eq!(woken_by(&waiter, "jobs", commit).await?.label(), "d");
    Ok(())
}

pub(super) async fn by_an_expiry_a_redrive_or_a_replay(db: &Db) -> Verdict {
    let (jobs, waiter) = (db.jobs(jobs().retention(HOUR)).await?, db.brisk_client().await?);
    let admin = db.admin();
    woken_by(&waiter, DEAD_JOBS, jobs.enqueue(expiring("a", MOMENT))).await?.release().await?;
    woken_by(&waiter, "jobs", admin.redrive("jobs")).await?.ack().await?;
    let replay = admin.replay("jobs", None, std::time::UNIX_EPOCH);
    assert_eq!(woken_by(&waiter, "jobs", replay).await?.label(), "a");
    Ok(())
}

pub(super) async fn by_a_stop_a_drop_or_a_close_with_an_error(db: &Db) -> Verdict {
    let (_, waiter) = jobs_and_waiter(db, &[]).await?;
    let admin = db.admin();
    let stop = admin.stop_queue("jobs", Direction::Dequeue);
    fails(woken_by(&waiter, "jobs", stop).await, Stopped).ora(25226);
    db.plain("dropped").await?;
    let dropped = woken_by(&waiter, "dropped", admin.force_drop_queue("dropped")).await;
    assert!(matches!(dropped.unwrap_err().kind(), Stopped | NotFound));
    let close = futures::FutureExt::map(waiter.close(), Ok);
    fails(woken_by(&waiter, DEAD_JOBS, close).await, Closed);
    Ok(())
}

pub(super) async fn one_array_feeds_every_idle_consumer(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &[]).await?;
    let queue = waiter.queue("jobs");
    let waiting = try_join_all((0..100).map(|_| queue.dequeue().awaited()));
    let (taken, _) = futures::try_join!(waiting, async {
        waiter.faults.until_asleep().await;
        // The waiters hold no connection, so their own client can still send.
        queue.enqueue("first").await?;
        jobs.enqueue_all(numbered(99)).await
    })?;
    assert_eq!(taken.len(), 100);
    assert_eq!(db.census("jobs").await?, "100 in flight");
    Ok(())
}

pub(super) async fn a_waiter_sleeps_on_until_its_own_message_comes(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &[]).await?;
    let reply = waiter.queue("jobs").dequeue().correlation("mine").awaited();
    let (reply, ()) = futures::try_join!(reply, async {
        for correlation in ["theirs", "mine"] {
            waiter.faults.until_asleep().await;
            jobs.enqueue(Message::text(correlation).with_correlation(correlation)).await?;
        }
        Ok(())
    })?;
    assert_eq!(reply.label(), "mine");
    Ok(())
}

pub(super) async fn a_wait_that_runs_out_gives_nothing(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let started = tokio::time::Instant::now();
    jobs.dequeue().wait(MOMENT).none().await?;
    assert!(started.elapsed() >= MOMENT);
    Ok(())
}

pub(super) async fn a_call_after_a_fruitless_wait_needs_no_wake_up(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &[]).await?;
    waiter.faults.block(Call::Watch);
    let mut consumer = waiter.queue("jobs").consumer(None);
    assert!(consumer.receive(MOMENT).await?.is_none());
    jobs.enqueue_all(["a", "b"]).await?;
    let first = waiter.queue("jobs").dequeue().wait(MOMENT).one().await?;
    assert_eq!(labels(&[first, consumer.receive(Wait::No).await?.unwrap()]), ["a", "b"]);
    Ok(())
}

pub(super) async fn without_any_wake_up_the_poll_finds_the_message(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let waiter = db.client_with(config().poll_interval(MOMENT)).await?;
    waiter.faults.block(Call::Watch);
    let sending = async {
        tokio::time::sleep(MOMENT).await;
        jobs.enqueue("a").await
    };
    let waiting = waiter.queue("jobs").dequeue().awaited();
    assert_eq!(futures::try_join!(waiting, sending)?.0.label(), "a");
    Ok(())
}

pub(super) async fn what_arrives_while_the_watch_is_down_is_found_afterwards(db: &Db) -> Verdict {
    let (jobs, waiter) = jobs_and_waiter(db, &[]).await?;
    waiter.faults.block(Call::Watch);
    let in_the_gap = async {
        until(true, async || Ok(waiter.faults.struck() > 1)).await?;
        jobs.enqueue("a").await.map(|_| waiter.faults.clear())
    };
    let waiting = waiter.queue("jobs").dequeue().awaited();
    assert_eq!(futures::try_join!(waiting, in_the_gap)?.0.label(), "a");
    Ok(())
}

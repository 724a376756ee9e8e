//! Sending and taking inside a database transaction.

use aq_core::store::ROLLED_BACK;
use futures::join;

use crate::support::*;

pub(super) async fn an_enqueue_shows_only_once_committed(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let elsewhere = db.client().await?.queue("jobs");
    let mut tx = db.begin().await?;
    jobs.enqueue("a").in_tx(&mut tx).await?;
    assert_eq!(elsewhere.browse().labels().await?, NOTHING);
    tx.commit().await?;
    assert_eq!(elsewhere.drain().await?, ["a"]);
    Ok(())
}

pub(super) async fn an_enqueue_that_is_rolled_back_never_shows(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut tx = db.begin().await?;
    jobs.enqueue("rolled back").in_tx(&mut tx).await?;
    tx.rollback().await?;
    let mut tx = db.begin().await?;
    jobs.enqueue("dropped").in_tx(&mut tx).await?;
    drop(tx);

    jobs.enqueue("kept").await?;
    assert_eq!(jobs.drain().await?, ["kept"]);
    Ok(())
}

pub(super) async fn the_applications_own_transaction_sends_and_takes(db: &Db) -> Verdict {
    let (jobs, done) = (db.jobs_holding(&["a"]).await?, db.plain("done").await?);
    for commits in [false, true] {
        let mut tx = db.begin_foreign().await?;
        let job = jobs.dequeue().in_tx(tx.connection_mut()).one().await?;
        // Such a rollback may go uncounted, but never counts twice.
        assert!(job.attempts() <= u32::from(commits));
        done.enqueue(job.into_message()).in_tx(tx.connection_mut()).await?;
        if commits { tx.commit() } else { tx.rollback() }.await?;
    }
    assert_eq!(db.census("jobs").await?, "empty");
    assert_eq!(done.drain().await?, ["a"]);
    Ok(())
}

pub(super) async fn a_transaction_can_take_its_own_messages(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut tx = db.begin().await?;
    let sent = jobs.enqueue_all(["a", "b", "c", "d"]).in_tx(&mut tx).await?;
    assert_eq!(jobs.dequeue().in_tx(&mut tx).one().await?.label(), "a");
    assert_eq!(jobs.dequeue().id(sent[2].id()).in_tx(&mut tx).one().await?.label(), "c");
    assert_eq!(jobs.dequeue().condition("priority = 0").in_tx(&mut tx).one().await?.label(), "b");
    tx.commit().await?;
    assert_eq!(jobs.drain().await?, ["d"]);
    Ok(())
}

pub(super) async fn an_immediate_enqueue_outlives_the_rollback(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut tx = db.begin().await?;
    jobs.enqueue("on commit").in_tx(&mut tx).await?;
    let immediate = jobs.enqueue("immediate").in_tx(&mut tx).immediate().await;
    if db.has_single_writer() {
        fails(immediate, WouldDeadlock);
        tx.commit().await?;
        assert_eq!(jobs.drain().await?, ["on commit"]);
    } else {
        immediate?;
        assert_eq!(jobs.browse().labels().await?, ["immediate"]);
        tx.rollback().await?;
        assert_eq!(jobs.drain().await?, ["immediate"]);
    }
    Ok(())
}

pub(super) async fn a_leased_dequeue_stands_apart_from_an_open_transaction(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs_holding(&["committed"]).await?;
    let mut tx = db.begin().await?;
    jobs.enqueue("uncommitted").in_tx(&mut tx).await?;
    assert_eq!(jobs.drain().await?, ["committed"]);
    tx.rollback().await?;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn a_commit_consumes_what_was_removed(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c"]).await?;
    let mut tx = db.begin().await?;
    assert_eq!(jobs.dequeue().in_tx(&mut tx).one().await?.label(), "a");
    assert_eq!(jobs.dequeue().without_body().in_tx(&mut tx).one().await?.body(), &Body::empty());
    assert_eq!(jobs.browse().labels().await?, ["a", "b", "c"]);
    tx.commit().await?;
    assert_eq!(jobs.drain().await?, ["c"]);
    Ok(())
}

pub(super) async fn each_rollback_counts_exactly_one_attempt(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b"]).await?;
    for attempts in 0..4 {
        let mut tx = db.begin().await?;
        let taken = jobs.dequeue().in_tx(&mut tx).one().await?;
        assert_eq!((taken.label(), taken.attempts()), ("a".to_owned(), attempts));
        tx.rollback().await?;
    }
    assert_eq!(jobs.browse().attempts().await?, [4, 0]);
    assert_eq!(jobs.take().await?.last_error(), Some(ROLLED_BACK));
    Ok(())
}

pub(super) async fn a_rollback_counts_for_a_batch_and_for_a_bodiless_removal(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c", "d"]).await?;
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).batch(2).await?;
    jobs.dequeue().without_body().in_tx(&mut tx).one().await?;
    tx.rollback().await?;
    assert_eq!(jobs.browse().attempts().await?, [1, 1, 1, 0]);
    assert_eq!(jobs.drain().await?, ["a", "b", "c", "d"]);
    Ok(())
}

pub(super) async fn dropping_a_transaction_counts_as_a_rollback(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).one().await?;
    drop(tx);
    until([1], async || jobs.browse().attempts().await).await?;
    assert_eq!(jobs.take().await?.attempts(), 1);
    Ok(())
}

pub(super) async fn the_last_rollback_moves_the_message_at_once(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(1).retry_delay(HOUR)).await?;
    jobs.enqueue("a").await?;
    for census in ["1 waiting", "1 dead"] {
        db.advance_clock(2 * HOUR).await;
        let mut tx = db.begin().await?;
        jobs.dequeue().in_tx(&mut tx).one().await?;
        tx.rollback().await?;
        assert_eq!(db.census("jobs").await?, census);
    }
    assert_eq!(jobs.browse().dead().attempts().await?, [2]);
    Ok(())
}

pub(super) async fn messages_that_others_hold_are_skipped_not_waited_for(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs_holding(&["a", "b", "c", "d"]).await?;
    let (mut first, mut second) = (db.begin().await?, db.begin().await?);
    jobs.dequeue().in_tx(&mut first).one().await?;
    jobs.dequeue().in_tx(&mut first).locked().one().await?;
    assert_eq!(jobs.dequeue().in_tx(&mut second).one().await?.label(), "c");
    assert_eq!(jobs.drain().await?, ["d"]);
    jobs.dequeue().condition("priority = 0").in_tx(&mut second).none().await?;
    Ok(())
}

pub(super) async fn a_transaction_skips_leased_messages(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b"]).await?;
    let leased = jobs.take().await?;
    let mut tx = db.begin().await?;
    assert_eq!(labels(&jobs.dequeue().in_tx(&mut tx).batch(2).await?), ["b"]);
    tx.commit().await?;
    Ok(leased.ack().await?)
}

pub(super) async fn a_locked_read_neither_consumes_nor_counts(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().retry_delay(HOUR)).await?;
    jobs.enqueue("a").await?;
    for commits in [true, false, true] {
        let mut tx = db.begin().await?;
        assert_eq!(jobs.dequeue().in_tx(&mut tx).locked().one().await?.attempts(), 0);
        if commits {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
        assert_eq!(db.census("jobs").await?, "1 ready");
    }
    assert_eq!(jobs.take().await?.attempts(), 0);
    Ok(())
}

pub(super) async fn locked_reads_keep_no_position_and_can_be_removed_by_id(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c"]).await?;
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).locked().one().await?;
    let locked = jobs.dequeue().in_tx(&mut tx).locked().batch(2).await?;
    assert_eq!(labels(&locked), ["a", "b"]);
    jobs.dequeue().id(locked[1].id()).in_tx(&mut tx).one().await?;
    tx.commit().await?;
    assert_eq!(jobs.drain().await?, ["a", "c"]);
    Ok(())
}

pub(super) async fn a_lock_covers_one_consumers_copy(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let news = db.news(&["ann", "bob"]).await?;
    news.enqueue("a").await?;
    let mut tx = db.begin().await?;
    news.dequeue().consumer("ann").in_tx(&mut tx).locked().one().await?;
    news.dequeue().consumer("ann").none().await?;
    assert_eq!(news.drain_as("bob").await?, ["a"]);
    tx.commit().await?;
    assert_eq!(news.drain_as("ann").await?, ["a"]);
    Ok(())
}

pub(super) async fn a_transaction_waits_for_a_message_unless_it_would_deadlock(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let sender = db.client().await?.queue("jobs");
    let mut tx = db.begin().await?;
    let waiting = jobs.dequeue().wait(Wait::Forever).in_tx(&mut tx).one();
    if db.has_single_writer() {
        fails(waiting.await, WouldDeadlock);
    } else {
        let (taken, sent) = join!(waiting, async {
            db.faults.until_asleep().await;
            sender.enqueue("a").await
        });
        assert_eq!(taken?.id(), sent?.id());
    }
    tx.commit().await?;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn an_acknowledgement_commits_with_the_work(db: &Db) -> Verdict {
    let (jobs, done) = (db.jobs_holding(&["a"]).await?, db.plain("done").await?);
    for (attempts, commits) in [(0, false), (1, false), (2, true)] {
        let job = jobs.take().await?;
        assert_eq!(job.attempts(), attempts);
        let mut tx = db.begin().await?;
        done.enqueue(format!("attempt {attempts}")).in_tx(&mut tx).await?;
        job.ack().in_tx(&mut tx).await?;
        if commits { tx.commit().await? } else { tx.rollback().await? }
    }
    assert_eq!(db.census("jobs").await?, "empty");
    assert_eq!(done.drain().await?, ["attempt 2"]);
    Ok(())
}

pub(super) async fn an_acknowledgement_rolled_back_unseen_returns_counted_once(db: &Db) -> Verdict {
    db.jobs_holding(&["a"]).await?;
    let holder = db.brisk_client().await?;
    let job = holder.queue("jobs").take().await?;
    let mut tx = holder.begin_foreign().await?;
    job.ack().in_tx(tx.connection_mut()).await?;
    tx.rollback().await?;

    assert_eq!(db.queue("jobs").dequeue().awaited().await?.attempts(), 1);
    Ok(())
}

pub(super) async fn an_acknowledgement_may_stay_uncommitted_past_the_lease_time(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let holder = db.brisk_client().await?;
    let mut failures = jobs.failures().await?;
    let job = holder.queue("jobs").take().await?;
    let mut tx = holder.begin_foreign().await?;
    job.ack().in_tx(tx.connection_mut()).await?;
    tokio::time::sleep(Db::BRISK_LEASE + MOMENT).await;
    tx.commit().await?;

    assert_eq!(db.census("jobs").await?, "empty");
    jobs.enqueue("marker").await?;
    jobs.take().await?.nack("the first failure").await?;
    assert_eq!(failures.try_next().await?.unwrap().error.unwrap(), "the first failure");
    Ok(())
}

pub(super) async fn one_transaction_acknowledges_from_several_queues(db: &Db) -> Verdict {
    let (jobs, news) = (db.jobs_holding(&["a", "b"]).await?, db.news(&["ann"]).await?);
    news.enqueue("c").await?;
    for (commits, census) in [(false, ["2 ready", "1 ready"]), (true, ["empty", "empty"])] {
        let held = [jobs.take().await?, news.take_as("ann").await?, jobs.take().await?];
        let mut tx = db.begin().await?;
        aq_core::Batch::from_iter(held).ack().in_tx(&mut tx).await?;
        if commits {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
        assert_eq!([db.census("jobs").await?, db.census("news").await?], census);
    }
    Ok(())
}

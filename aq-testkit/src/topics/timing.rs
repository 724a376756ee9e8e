//! Delay and expiration.

use crate::support::*;

pub(super) async fn a_delayed_message_waits_and_then_takes_its_original_place(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all([delayed("a", 2 * HOUR), "b".into(), "c".into()]).await?;
    db.advance_clock(HOUR).await;
    assert_eq!(db.census("jobs").await?, "2 ready, 1 waiting");
    jobs.take().await?.ack().await?;
    db.advance_clock(HOUR).await;
    assert_eq!(jobs.drain().await?, ["a", "c"]);
    Ok(())
}

pub(super) async fn a_delay_counts_from_the_call_not_from_the_commit(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut tx = db.begin().await?;
    jobs.enqueue(delayed("a", 3 * MOMENT)).in_tx(&mut tx).await?;
    tokio::time::sleep(4 * MOMENT).await;
    tx.commit().await?;
    assert_eq!(jobs.drain().await?, ["a"]);
    Ok(())
}

pub(super) async fn a_delay_in_an_old_transaction_is_not_cut_short(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut tx = db.begin().await?;
    jobs.enqueue("first").in_tx(&mut tx).await?;
    tokio::time::sleep(MOMENT).await;
    let called = tokio::time::Instant::now();
    jobs.enqueue(delayed("second", 2 * MOMENT)).in_tx(&mut tx).await?;
    tx.commit().await?;
    jobs.take().await?.ack().await?;
    jobs.dequeue().awaited().await?.ack().await?;
    assert!(called.elapsed() >= 2 * MOMENT - MOMENT / 10);
    Ok(())
}

pub(super) async fn expiration_counts_from_the_end_of_the_delay(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue(expiring("a", 5 * HOUR).with_delay(10 * HOUR)).await?;
    for (hours, census) in [(9, "1 waiting"), (2, "1 ready"), (3, "1 ready"), (2, "1 dead")] {
        db.advance_clock(hours * HOUR).await;
        assert_eq!(db.census("jobs").await?, census);
    }
    let dead = db.queue(DEAD_JOBS).take().await?;
    assert_eq!((dead.dead_letter().unwrap().reason, dead.attempts()), (DeadReason::Expired, 0));
    Ok(())
}

pub(super) async fn an_expired_message_is_never_delivered(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue(expiring("an hour", HOUR)).await?;
    db.advance_clock(2 * HOUR).await;
    jobs.enqueue(expiring("zero", Duration::ZERO)).await?;
    jobs.dequeue().none().await?;
    jobs.dequeue().condition("1 = 1").none().await?;
    assert_eq!(jobs.browse().dead().labels().await?, ["an hour", "zero"]);
    Ok(())
}

pub(super) async fn a_leased_message_expires_only_once_it_is_handed_back(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(["acknowledged", "failed"].map(|label| expiring(label, HOUR))).await?;
    let (first, second) = (jobs.take().await?, jobs.take().await?);
    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.census("jobs").await?, "2 in flight");
    first.ack().await?;
    second.nack("no").await?;
    jobs.dequeue().none().await?;
    assert_eq!(jobs.browse().dead().labels().await?, ["failed"]);
    Ok(())
}

pub(super) async fn an_open_removal_expires_only_if_it_is_rolled_back(db: &Db) -> Verdict {
    let (jobs, lifetime) = (db.jobs(jobs()).await?, Duration::from_secs(1));
    for (commits, census) in [(true, "empty"), (false, "1 dead")] {
        let mut tx = db.begin().await?;
        jobs.enqueue(expiring("a", lifetime)).in_tx(&mut tx).await?;
        tx.commit().await?;
        let mut tx = db.begin().await?;
        jobs.dequeue().in_tx(&mut tx).one().await?;
        tokio::time::sleep(lifetime).await;
        assert_eq!(jobs.browse().dead().labels().await?, NOTHING);
        if commits {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
        assert_eq!(db.census("jobs").await?, census);
    }
    Ok(())
}

pub(super) async fn expiry_ends_the_retries(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().retry_delay(10 * HOUR)).await?;
    jobs.enqueue(expiring("a", HOUR)).await?;
    jobs.take().await?.nack("first try").await?;
    db.advance_clock(2 * HOUR).await;
    let dead = jobs.browse().dead().only().await?;
    assert_eq!((dead.dead_letter().unwrap().reason, dead.attempts()), (DeadReason::Expired, 1));
    assert_eq!(dead.last_error(), Some("first try"));
    Ok(())
}

pub(super) async fn each_subscriber_that_missed_a_message_has_a_dead_letter(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob", "cat"]).await?;
    news.enqueue(expiring("a", HOUR)).await?;
    news.drain_as("bob").await?;
    db.advance_clock(2 * HOUR).await;
    assert_eq!(news.drain_as("ann").await?, NOTHING);
    let dead = news.browse().dead().list().await?;
    assert_eq!(Vec::from_iter(dead.iter().flat_map(|dead| dead.consumer())), ["ann", "cat"]);
    Ok(())
}

pub(super) async fn any_running_client_expires_messages_unasked(db: &Db) -> Verdict {
    let mut failures = db.jobs(jobs()).await?.failures().await?;
    let sender = db.client().await?;
    let id = sender.queue("jobs").enqueue(expiring("a", MOMENT)).await?.id();
    sender.close().await;
    let expiry = failures.try_next().await?.unwrap();
    assert_eq!(
        (expiry.id, expiry.dead_reason, expiry.error),
        (id, Some(DeadReason::Expired), None)
    );
    Ok(())
}

pub(super) async fn time_managers_side_by_side_move_each_message_once(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let (admin, other) = (db.admin(), db.brisk_client().await?.admin());
    let sent = numbered(1200);
    jobs.enqueue_all(sent.iter().map(|label| expiring(label, HOUR))).await?;
    db.advance_clock(2 * HOUR).await;
    futures::try_join!(admin.stats("jobs"), other.stats("jobs"))?;
    db.until_census("jobs", "1200 dead").await?;
    assert_eq!(db.queue(DEAD_JOBS).browse().labels().await?, sent);
    Ok(())
}

//! The counts of a queue and its consumers.

use crate::support::*;

pub(super) async fn each_state_is_counted(db: &Db) -> Verdict {
    let _held = db.jobs_in_every_state().await?;
    assert_eq!(db.census("jobs").await?, "1 ready, 1 waiting, 1 in flight, 1 processed, 1 dead");
    assert_eq!(db.census(DEAD_JOBS).await?, "1 ready");
    Ok(())
}

pub(super) async fn a_queue_counts_messages_and_a_consumer_its_copies(db: &Db) -> Verdict {
    let news = db.news(&["Ann", "bob"]).await?;
    news.enqueue_all(["a", "b"]).await?;
    news.enqueue(Message::text("c").with_recipient("guest")).await?;
    db.admin().add_subscriber("news", "late").await?;
    news.take_as("ann").await?.ack().await?;

    let stats = db.admin().stats("news").await?;
    assert_eq!((stats.total.ready, stats.total.enqueued, stats.total.dequeued), (3, 3, 1));
    let each = stats.consumers.iter().map(|(name, of)| (name.as_str(), of.ready, of.dequeued));
    assert_eq!(
        Vec::from_iter(each),
        [("Ann", 1, 1), ("bob", 2, 0), ("guest", 1, 0), ("late", 0, 0)]
    );
    Ok(())
}

pub(super) async fn the_waits_cover_the_ready_messages(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let idle = db.admin().stats("jobs").await?.total;
    assert_eq!((idle.oldest_ready_age, idle.average_wait()), (None, None));
    for message in [delayed("waiting", 99 * HOUR), "old".into(), "young".into()] {
        jobs.enqueue(message).await?;
        db.advance_clock(2 * HOUR).await;
    }
    let stats = db.admin().stats("jobs").await?.total;
    let waits = [stats.oldest_ready_age.unwrap(), stats.total_wait, stats.average_wait().unwrap()];
    assert_eq!(waits.map(|wait| (wait + HOUR / 2).as_secs() / 3600), [4, 6, 3]);
    Ok(())
}

pub(super) async fn the_totals_count_only_what_was_committed(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c"]).await?;
    for commits in [false, true] {
        let mut tx = db.begin().await?;
        jobs.enqueue("more").in_tx(&mut tx).await?;
        jobs.dequeue().in_tx(&mut tx).one().await?;
        if commits { tx.commit().await? } else { tx.rollback().await? }
    }
    jobs.take().await?.nack("no").await?;
    jobs.take().await?.ack().await?;
    db.admin().purge("jobs").await?;

    let stats = db.client().await?.admin().stats("jobs").await?.total;
    assert_eq!((stats.enqueued, stats.dequeued), (4, 2));
    Ok(())
}

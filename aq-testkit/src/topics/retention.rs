//! Keeping consumed messages, and replaying them.

use std::time::UNIX_EPOCH;

use aq_core::Retention;

use crate::support::*;

pub(super) async fn retention_counts_from_the_dequeue(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().retention(2 * HOUR)).await?;
    let sent = jobs.enqueue_all([expiring("leased", 6 * HOUR), "in a transaction".into()]).await?;
    db.advance_clock(5 * HOUR + HOUR / 2).await;
    jobs.take().await?.ack().await?;
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).one().await?;
    tx.commit().await?;
    db.advance_clock(HOUR).await;

    jobs.dequeue().none().await?;
    for sent in sent {
        let kept = jobs.browse().id(sent.id()).only().await?;
        assert_eq!(kept.state(), State::Processed);
        let stayed = kept.dequeued_at().unwrap().duration_since(kept.enqueued_at()).unwrap();
        assert!((5 * HOUR..6 * HOUR).contains(&stayed), "{stayed:?}");
    }
    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn retention_may_be_for_ever(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().retention(Retention::Forever)).await?;
    jobs.enqueue("a").await?;
    jobs.drain().await?;
    db.advance_clock(100_000 * HOUR).await;
    assert_eq!(jobs.browse().states([State::Processed]).labels().await?, ["a"]);
    Ok(())
}

pub(super) async fn a_message_is_processed_once_its_last_consumer_is_done(db: &Db) -> Verdict {
    let news = db.news_as(news().retention(HOUR), &["ann", "bob"]).await?;
    news.enqueue("a").await?;
    news.drain_as("ann").await?;
    assert_eq!(db.census("news").await?, "1 ready");
    assert_eq!(news.browse().states([State::Processed]).only().await?.consumer(), Some("ann"));

    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.census_of("news", "ann").await?, "empty");
    assert_eq!(news.drain_as("bob").await?, ["a"]);
    assert_eq!(db.census("news").await?, "1 processed");
    Ok(())
}

pub(super) async fn a_replay_starts_at_a_point_in_time(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().retention(Retention::Forever)).await?;
    jobs.enqueue("old").await?;
    db.advance_clock(HOUR).await;
    let first = jobs.enqueue_all(["a", "b"]).await?[0].id();
    jobs.drain().await?;
    jobs.enqueue("pending").await?;

    let since = jobs.browse().id(first).only().await?.enqueued_at();
    assert_eq!(db.admin().replay("jobs", None, since).condition("priority = 9").await?, 0);
    assert_eq!(db.admin().replay("jobs", None, since).await?, 2);
    assert_eq!(db.admin().replay("jobs", None, since).await?, 0);
    assert_eq!(jobs.drain().await?, ["a", "b", "pending"]);
    Ok(())
}

pub(super) async fn a_replay_includes_what_was_committed_after_an_earlier_one(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs(jobs().retention(Retention::Forever)).await?;
    let replay = async || db.admin().replay("jobs", None, std::time::UNIX_EPOCH).await;
    let mut slow = db.begin().await?;
    jobs.enqueue("slow").in_tx(&mut slow).await?;
    jobs.enqueue("quick").await?;
    jobs.drain().await?;
    assert_eq!(replay().await?, 1);
    slow.commit().await?;
    jobs.drain().await?;
    assert_eq!(replay().await?, 2);
    assert_eq!(sorted(jobs.drain().await?), ["quick", "slow"]);
    Ok(())
}

pub(super) async fn a_late_subscriber_replays_the_history_that_fits_its_rule(db: &Db) -> Verdict {
    let (news, admin) = (db.news_as(news().retention(HOUR), &["ann", "bob"]).await?, db.admin());
    news.enqueue_all([ranked("a", 0), ranked("b", 1), ranked("c", 2)]).await?;
    news.drain_as("ann").await?;
    news.drain_as("bob").await?;
    admin.add_subscriber("news", Subscriber::new("cat").rule("priority <> 1")).await?;

    assert_eq!(admin.replay("news", Some("cat"), UNIX_EPOCH).await?, 2);
    fails(admin.replay("news", Some("dan"), UNIX_EPOCH).await, NotFound).ora(24035);
    assert_eq!(news.drain_as("ann").await?, NOTHING);
    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.census("news").await?, "2 ready");
    assert_eq!(news.drain_as("cat").await?, ["a", "c"]);
    Ok(())
}

//! Deduplication keys.

use futures::future::try_join_all;

use crate::support::*;

fn once(label: &str) -> Message {
    Message::text(label).with_dedup_key("order 7")
}

pub(super) async fn a_repeat_within_the_window_gives_the_first_id(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().dedup_window(3 * HOUR)).await?;
    let first = jobs.enqueue(once("first")).await?;
    assert_eq!(jobs.drain().await?, ["first"]);
    db.advance_clock(2 * HOUR).await;
    let repeat = db.client().await?.queue("jobs").enqueue(once("repeat")).await?;
    assert_eq!(
        (first.is_duplicate(), repeat.is_duplicate(), repeat.id()),
        (false, true, first.id())
    );

    db.advance_clock(2 * HOUR).await;
    assert!(!jobs.enqueue(once("after the window")).await?.is_duplicate());
    assert_eq!(jobs.drain().await?, ["after the window"]);
    Ok(())
}

pub(super) async fn a_repeat_inside_one_array_or_transaction_is_left_out(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut tx = db.begin().await?;
    let mut sent = jobs.enqueue_all([once("a"), "b".into(), once("c")]).in_tx(&mut tx).await?;
    sent.push(jobs.enqueue(once("d")).in_tx(&mut tx).await?);
    tx.commit().await?;
    assert_eq!(
        Vec::from_iter(sent.iter().map(|s| s.id() == sent[0].id())),
        [true, false, true, true]
    );
    assert_eq!(jobs.drain().await?, ["a", "b"]);
    Ok(())
}

pub(super) async fn a_key_belongs_to_one_queue_and_one_spelling(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all([once("a"), Message::text("b").with_dedup_key("ORDER 7")]).await?;
    let beside = db.create("beside", QueueSpec::new("beside").table("jobs")).await?;
    assert!(!beside.enqueue(once("c")).await?.is_duplicate());
    assert_eq!(jobs.drain().await?, ["a", "b"]);
    Ok(())
}

pub(super) async fn a_repeat_follows_the_fate_of_the_open_transaction_before_it(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let elsewhere = db.client().await?.queue("jobs");
    for (commits, expected) in [(true, "first"), (false, "second")] {
        let mut tx = db.begin().await?;
        jobs.enqueue(Message::text("first").with_dedup_key(expected)).in_tx(&mut tx).await?;
        let repeat = elsewhere.enqueue(Message::text("second").with_dedup_key(expected));
        let repeat = tokio::spawn(repeat.into_future());
        tokio::time::sleep(MOMENT).await;
        if commits {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
        assert_eq!(repeat.await.unwrap()?.is_duplicate(), commits);
        assert_eq!(jobs.drain().await?, [expected]);
    }
    Ok(())
}

pub(super) async fn senders_that_race_store_one_message(db: &Db) -> Verdict {
    db.jobs(jobs()).await?;
    let clients = [db.client().await?, db.client().await?];
    let sends =
        clients.iter().cycle().take(8).map(|client| client.queue("jobs").enqueue(once("a")));
    let sent = try_join_all(sends.map(IntoFuture::into_future)).await?;

    let stored = db.queue("jobs").browse().only().await?.id();
    assert!(sent.iter().all(|sent| sent.id() == stored));
    assert_eq!(sent.iter().filter(|sent| !sent.is_duplicate()).count(), 1);
    Ok(())
}

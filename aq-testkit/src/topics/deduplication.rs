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

pub(super) async fn a_purge_frees_the_key_of_what_was_never_consumed(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all([
        once("waiting").with_delay(HOUR),
        Message::text("other").with_dedup_key("other"),
    ])
    .await?;
    assert_eq!(db.admin().purge("jobs").condition("tab.user_data = 'waiting'").await?, 1);
    assert!(jobs.enqueue(Message::text("again").with_dedup_key("other")).await?.is_duplicate());
    assert_eq!(jobs.drain().await?, ["other"]);

    assert!(!jobs.enqueue(once("dead")).await?.is_duplicate());
    jobs.take().await?.reject("wrong").await?;
    assert!(jobs.enqueue(once("too soon")).await?.is_duplicate());
    db.admin().purge("jobs").dead().await?;
    let mended = jobs.enqueue(once("mended")).await?;
    assert_eq!(jobs.enqueue(once("repeat")).await?.id(), mended.id());
    assert_eq!(jobs.drain().await?, ["mended"]);
    Ok(())
}

pub(super) async fn a_key_stays_while_any_subscriber_has_or_has_had_the_message(
    db: &Db,
) -> Verdict {
    let (news, admin) = (db.news(&["ann", "bob"]).await?, db.admin());
    news.enqueue(once("first")).await?;
    let held = news.take_as("ann").await?;
    assert_eq!(admin.purge("news").await?, 1);
    assert!(news.enqueue(once("while it is held")).await?.is_duplicate());
    held.release().await?;
    assert_eq!(admin.purge("news").await?, 1);

    assert!(!news.enqueue(once("second")).await?.is_duplicate());
    assert_eq!(news.drain_as("ann").await?, ["second"]);
    assert_eq!(admin.purge("news").await?, 1);
    assert!(news.enqueue(once("after it was consumed")).await?.is_duplicate());
    Ok(())
}

pub(super) async fn purging_what_is_retained_or_replayed_frees_no_key(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().retention(aq_core::Retention::Forever)).await?;
    for (key, is_replayed) in [("retained", false), ("replayed", true)] {
        jobs.enqueue(Message::text(key).with_dedup_key(key)).await?;
        assert_eq!(jobs.drain().await?, [key]);
        if is_replayed {
            assert_eq!(db.admin().replay("jobs", None, std::time::UNIX_EPOCH).await?, 1);
        }
        assert_eq!(db.admin().purge("jobs").await?, 1);
        assert!(jobs.enqueue(Message::text(key).with_dedup_key(key)).await?.is_duplicate());
    }
    Ok(())
}

pub(super) async fn a_purge_does_not_wait_for_a_transaction_that_repeated_the_key(
    db: &Db,
) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue(once("first")).await?;
    let mut tx = db.begin().await?;
    assert!(jobs.enqueue(once("repeat")).in_tx(&mut tx).await?.is_duplicate());
    assert_eq!(db.admin().purge("jobs").await?, 1);
    tx.commit().await?;
    assert!(!jobs.enqueue(once("anew")).await?.is_duplicate());
    Ok(())
}

pub(super) async fn an_import_knows_which_keys_a_purge_may_free(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob"]).await?;
    let of_a_route = format!("{:032x}:{}", 7, news.enqueue("plain").await?.id());
    let keys = ["consumed", "untouched", &of_a_route];
    let keyed = keys.map(|key| Message::text(key).with_correlation(key).with_dedup_key(key));
    news.enqueue_all(keyed.clone()).await?;
    news.dequeue().consumer("ann").correlation("consumed").one().await?.ack().await?;

    let (new, mut file) = (db.clients_of_a_new_database(1).await?.remove(0), Vec::new());
    db.admin().export(&mut file, aq_core::Traffic::Stop).await?;
    new.admin().import(&file[..]).await?;
    new.admin().purge("news").await?;
    let again = new.queue("news").enqueue_all(keyed).await?;
    assert_eq!(Vec::from_iter(again.iter().map(|sent| sent.is_duplicate())), [true, false, true]);
    Ok(())
}

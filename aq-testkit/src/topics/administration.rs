//! Creating, changing, stopping and dropping queues and queue tables.

use aq_core::{Aq, BodyKind, Retention, RetryDelay, SortOrder, TableSpec};
use futures::future::try_join_all;
use futures::join;

use crate::support::*;

async fn queue_names(aq: &Aq) -> Result<Vec<String>> {
    Ok(aq.admin().queues().await?.into_iter().map(|queue| queue.name).collect())
}

/// Whether `jobs` is started for enqueue, and for dequeue.
async fn directions(aq: &Aq) -> Result<(bool, bool)> {
    aq.admin().queue("jobs").await.map(|jobs| (jobs.enqueue_enabled, jobs.dequeue_enabled))
}

pub(super) async fn a_new_queue_is_started_and_has_the_defaults(db: &Db) -> Verdict {
    db.plain("jobs").await?;
    let jobs = db.admin().queue("jobs").await?;
    assert_eq!(directions(db).await?, (true, true));
    assert_eq!((jobs.max_retries, jobs.retention), (5, Retention::For(Duration::ZERO)));
    assert_eq!(jobs.retry_delay.as_steps(), [0, 1, 4, 16, 64].map(Duration::from_secs));
    assert_eq!((jobs.table.multi_consumer, jobs.table.group_by_transaction), (false, false));
    assert_eq!((jobs.table.payload, jobs.table.sort_order), (None, SortOrder::Priority));
    assert_eq!(jobs.exception_queue.as_deref(), Some(DEAD_JOBS));

    let dead = db.admin().queue(DEAD_JOBS).await?;
    assert!(dead.is_exception && dead.dequeue_enabled && !dead.enqueue_enabled);
    assert_eq!(dead.max_retries, 0);
    Ok(())
}

pub(super) async fn altering_a_queue_keeps_what_is_not_named(db: &Db) -> Verdict {
    let backoff = RetryDelay::backoff(HOUR, 2, 5 * HOUR);
    let spec = jobs().max_retries(7).retry_delay(backoff.clone()).retention(Retention::Forever);
    db.jobs(spec.dedup_window(HOUR).buffered_limit(3).comment("it's a note")).await?;
    let most = i32::MAX.cast_unsigned();
    db.admin().alter_queue(QueueSpec::new("jobs").max_retries(most)).await?;

    let jobs = db.client().await?.admin().queue("jobs").await?;
    assert_eq!((jobs.max_retries, jobs.retry_delay), (most, backoff));
    assert_eq!((jobs.retention, jobs.dedup_window), (Retention::Forever, HOUR));
    assert_eq!((jobs.buffered_limit, jobs.comment.as_deref()), (3, Some("it's a note")));
    Ok(())
}

pub(super) async fn a_taken_name_is_refused_but_can_be_ensured(db: &Db) -> Verdict {
    let (queue, admin) = (db.jobs_holding(&["a"]).await?, db.admin());
    fails(admin.create_queue("JOBS").await, AlreadyExists).ora(24006);
    fails(admin.create_queue(jobs().table("another")).await, AlreadyExists).ora(24006);
    fails(admin.create_table(TableSpec::new("jobs")).await, AlreadyExists).ora(24001);

    admin.ensure_queue(jobs().max_retries(9)).await?;
    assert_eq!(admin.queue("jobs").await?.max_retries, 9);
    assert_eq!(admin.tables().await?.len(), 1);
    assert_eq!(queue.drain().await?, ["a"]);
    Ok(())
}

pub(super) async fn the_traits_of_a_table_cannot_change(db: &Db) -> Verdict {
    db.jobs(jobs()).await?;
    let before = db.admin().queue("jobs").await?;
    for changed in [
        jobs().multi_consumer(),
        jobs().payload(BodyKind::Text),
        jobs().sort_order(SortOrder::Arrival),
        jobs().group_by_transaction(),
        jobs().table("another"),
    ] {
        fails(db.admin().alter_queue(changed.clone()).await, AlreadyExists);
        fails(db.admin().ensure_queue(changed).await, AlreadyExists).naming("cannot be changed");
    }
    fails(db.admin().alter_table(TableSpec::new("jobs").multi_consumer()).await, AlreadyExists);
    assert_eq!(db.admin().queue("jobs").await?, before);

    db.admin().alter_table(TableSpec::new("jobs").comment("a note")).await?;
    assert_eq!(db.admin().tables().await?[0].comment.as_deref(), Some("a note"));
    Ok(())
}

pub(super) async fn queues_in_one_table_share_its_traits_but_no_messages(db: &Db) -> Verdict {
    db.admin().create_table(TableSpec::new("shared").sort_order(SortOrder::Arrival)).await?;
    let left = db.create("left", QueueSpec::new("left").table("shared")).await?;
    let right = db.create("right", QueueSpec::new("right").table("SHARED")).await?;
    let id = left.enqueue(ranked("a", 9)).await?.id();
    right.enqueue("b").await?;
    left.enqueue("c").await?;

    assert_eq!(queue_names(db).await?, ["AQ$_shared_E", "left", "right"]);
    fails(right.dequeue().id(id).await, NotFound).ora(25263);
    db.admin().force_drop_queue("right").await?;
    assert_eq!(left.drain().await?, ["a", "c"]);
    Ok(())
}

pub(super) async fn names_keep_their_case_and_match_regardless_of_it(db: &Db) -> Verdict {
    db.admin().create_queue(QueueSpec::new("Shop.News-1$").multi_consumer()).await?;
    db.admin().add_subscriber("shop.news-1$", "Ann.B-2$").await?;
    db.queue("SHOP.NEWS-1$").enqueue("a").await?;
    let taken = db.queue("shop.NEWS-1$").take_as("ANN.b-2$").await?;
    assert_eq!((taken.queue(), taken.consumer()), ("Shop.News-1$", Some("Ann.B-2$")));
    Ok(())
}

pub(super) async fn the_longest_names_stay_apart(db: &Db) -> Verdict {
    let names = ["a", "b"].map(|last| "q".repeat(127) + last);
    for name in &names {
        db.plain(name).await?.enqueue(name.clone()).await?;
    }
    for name in names {
        db.queue(&name).take().await?.reject("to see the exception queue").await?;
        assert_eq!(db.queue(format!("AQ$_{name}_E")).drain().await?, [name]);
    }
    Ok(())
}

pub(super) async fn starting_or_stopping_leaves_the_other_direction_alone(db: &Db) -> Verdict {
    db.jobs(jobs().stopped()).await?;
    assert_eq!(directions(db).await?, (false, false));
    for (starts, direction, expected) in [
        (true, Direction::Enqueue, (true, false)),
        (true, Direction::Enqueue, (true, false)),
        (true, Direction::Dequeue, (true, true)),
        (false, Direction::Enqueue, (false, true)),
        (false, Direction::Enqueue, (false, true)),
        (true, Direction::Both, (true, true)),
        (false, Direction::Dequeue, (true, false)),
        (false, Direction::Both, (false, false)),
    ] {
        if starts {
            db.admin().start_queue("jobs", direction).await?;
        } else {
            db.admin().stop_queue("jobs", direction).await?;
        }
        assert_eq!(directions(db).await?, expected);
    }
    Ok(())
}

pub(super) async fn a_stop_and_a_start_reach_other_clients_at_once(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b"]).await?;
    let held = jobs.take().await?;
    let admin = db.client().await?.admin();
    admin.stop_queue("jobs", Direction::Both).await?;

    fails(jobs.enqueue("refused").await, Stopped).ora(25207).naming("jobs");
    fails(jobs.dequeue().wait(Wait::Forever).await, Stopped).ora(25226);
    held.ack().await?;
    assert_eq!(jobs.browse().labels().await?, ["b"]);

    admin.start_queue("jobs", Direction::Both).await?;
    jobs.enqueue("c").await?;
    assert_eq!(jobs.drain().await?, ["b", "c"]);
    Ok(())
}

pub(super) async fn a_stop_waits_for_open_transactions_and_admits_no_new_ones(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs(jobs()).await?;
    let admin = db.client().await?.admin();
    let mut tx = db.begin().await?;
    jobs.enqueue("a").in_tx(&mut tx).await?;
    let stopping = tokio::spawn(async move { admin.stop_queue("jobs", Direction::Both).await });

    until((false, false), async || directions(db).await).await?;
    fails(jobs.enqueue("too late").await, Stopped);
    tokio::time::sleep(MOMENT).await;
    assert!(!stopping.is_finished());
    tx.commit().await?;
    stopping.await.unwrap()?;
    assert_eq!(jobs.browse().labels().await?, ["a"]);
    Ok(())
}

pub(super) async fn a_stop_that_may_not_wait_is_refused_while_a_transaction_is_open(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let admin = db.client().await?.admin();
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).one().await?;
    fails(admin.try_stop_queue("jobs", Direction::Both).await, InUse).ora(24018);
    tx.commit().await?;
    assert_eq!(directions(db).await?, (true, true));
    admin.try_stop_queue("jobs", Direction::Both).await?;
    assert_eq!(directions(db).await?, (false, false));
    Ok(())
}

pub(super) async fn administration_neither_waits_for_nor_commits_a_transaction(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let news = db.news(&["ann"]).await?;
    let mut tx = db.begin().await?;
    news.enqueue("a").in_tx(&mut tx).await?;
    db.admin().add_subscriber("news", "bob").await?;
    db.admin().alter_queue(QueueSpec::new("news").max_retries(1)).await?;
    db.admin().remove_subscriber("news", "bob").await?;
    db.plain("another").await?;
    tx.rollback().await?;
    assert_eq!(db.census("news").await?, "empty");
    Ok(())
}

pub(super) async fn only_a_fully_stopped_queue_can_be_dropped(db: &Db) -> Verdict {
    let (jobs, admin) = (db.jobs_holding(&["a"]).await?, db.admin());
    for direction in [Direction::Enqueue, Direction::Dequeue] {
        fails(admin.drop_queue("jobs").await, InUse).ora(24011);
        admin.stop_queue("jobs", direction).await?;
    }
    admin.drop_queue("jobs").await?;
    fails(jobs.enqueue("b").await, NotFound).ora(25205);
    assert_eq!(queue_names(db).await?, NOTHING);
    assert_eq!(admin.tables().await?, []);
    Ok(())
}

pub(super) async fn a_queue_made_again_starts_empty_for_every_client(db: &Db) -> Verdict {
    let (spec, admin) = (jobs().table("kept"), db.client().await?.admin());
    admin.create_table(TableSpec::new("kept")).await?;
    let jobs = db.jobs(spec.clone()).await?;
    jobs.enqueue_all(["dead", "held"]).await?;
    jobs.enqueue(Message::text("ready").with_dedup_key("key")).await?;
    jobs.take().await?.reject("no").await?;
    let held = jobs.take().await?;

    admin.force_drop_queue("jobs").await?;
    admin.create_queue(spec).await?;
    jobs.enqueue(Message::text("new").with_dedup_key("key")).await?;
    fails(held.ack().await, LeaseLost);
    assert_eq!(jobs.drain().await?, ["new"]);
    assert_eq!(db.queue("AQ$_kept_E").drain().await?, NOTHING);
    Ok(())
}

pub(super) async fn a_table_with_queues_is_dropped_only_by_force(db: &Db) -> Verdict {
    let admin = db.admin();
    admin.create_table(TableSpec::new("unused")).await?;
    admin.drop_table("unused").await?;
    db.jobs(jobs().table("used")).await?.enqueue("a").await?;

    fails(admin.drop_table("used").await, InUse).ora(24012);
    admin.force_drop_table("used").await?;
    assert_eq!(queue_names(db).await?, NOTHING);
    fails(admin.drop_table("used").await, NotFound).ora(24002);
    assert_eq!(db.jobs(jobs().table("used")).await?.drain().await?, NOTHING);
    Ok(())
}

pub(super) async fn clients_that_start_together_install_one_schema(db: &Db) -> Verdict {
    let clients = db.clients_of_a_new_database(6).await?;
    clients[0].admin().create_queue(jobs()).await?;
    for client in &clients {
        client.queue("jobs").enqueue("a").await?;
    }
    assert_eq!(clients[5].queue("jobs").drain().await?, ["a"; 6]);
    Ok(())
}

pub(super) async fn clients_that_start_together_can_all_ensure_one_queue(db: &Db) -> Verdict {
    let start_up = async |name: String| {
        let admin = db.client().await?.admin();
        admin.ensure_queue(news()).await?;
        admin.ensure_subscriber("news", "everyone").await?;
        admin.add_subscriber("news", name.as_str()).await
    };
    try_join_all(numbered(4).into_iter().map(start_up)).await?;

    let subscribers = db.admin().queue("news").await?.subscribers;
    let names: Vec<_> = subscribers.iter().map(|subscriber| &subscriber.name).collect();
    assert_eq!(names, ["0", "1", "2", "3", "everyone"]);
    Ok(())
}

pub(super) async fn of_two_who_create_one_queue_only_one_succeeds(db: &Db) -> Verdict {
    let (here, there) = (db.admin(), db.client().await?.admin());
    let (first, second) = join!(here.create_queue("jobs"), there.create_queue("jobs"));
    assert_ne!(first.is_ok(), second.is_ok());
    fails(first.and(second), AlreadyExists).ora(24006);
    Ok(())
}

pub(super) async fn a_complete_spec_resets_what_it_does_not_name(db: &Db) -> Verdict {
    let admin = db.admin();
    admin.create_queue(QueueSpec::new("jobs").stopped()).await?;
    let plain = admin.queue("jobs").await?;
    admin.alter_queue(jobs().max_retries(1).exception_queue("own").comment("busy")).await?;
    admin.ensure_queue(QueueSpec::new("jobs").complete()).await?;
    assert_eq!(admin.queue("jobs").await?, plain);

    admin.create_queue(QueueSpec::new("typed").payload(aq_core::BodyKind::Json)).await?;
    let untyped = QueueSpec::new("typed").complete();
    fails(admin.ensure_queue(untyped).await, AlreadyExists).naming("payload type");
    admin.ensure_queue(QueueSpec::new("beside").table("typed").complete()).await?;
    Ok(())
}

pub(super) async fn a_rehearsal_is_checked_alike_and_touches_nothing(db: &Db) -> Verdict {
    db.news(&["ann"]).await?;
    let (revision, rehearsal) = (db.admin().revision().await?, db.admin().rehearsal().await?);
    fails(rehearsal.add_subscriber("news", "ann").await, AlreadyExists);
    rehearsal.create_queue("jobs").await?;
    rehearsal.force_drop_queue("news").await?;
    assert_eq!(rehearsal.tables().await?.len(), 1);
    assert_ne!(rehearsal.revision().await?, revision);
    assert_eq!(db.admin().revision().await?, revision);
    Ok(())
}

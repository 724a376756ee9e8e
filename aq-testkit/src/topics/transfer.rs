//! Export and import.

use aq_core::notify::{Endpoint, Event, Registration};
use aq_core::{Grant, Privilege, Received, ReservationSpec, Retention, Schedule, Scope, Traffic};
use aq_core::{Transfer, Value};

use crate::support::*;

async fn new_database(db: &Db) -> Result<Client> {
    Ok(db.clients_of_a_new_database(1).await?.remove(0))
}

async fn export(from: &Client, traffic: Traffic) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    from.admin().export(&mut file, traffic).await.map(|_| file)
}

async fn moved(from: &Client, to: &Client) -> Result<Transfer> {
    to.admin().import(&export(from, Traffic::Stop).await?[..]).await
}

/// All that can be seen of each copy, dead letters included.
async fn contents(client: &Client, queue: &str) -> Result<Vec<String>> {
    let states = [State::Ready, State::Waiting, State::InFlight, State::Processed];
    let mut all = client.queue(queue).browse().states(states).list().await?;
    all.extend(client.queue(queue).browse().dead().list().await?);
    let describe = |copy: &Received| {
        let facts = (copy.id(), copy.consumer(), copy.state(), copy.attempts(), copy.last_error());
        let history = (copy.enqueued_at(), copy.dequeued_at(), copy.dead_letter());
        format!("{:?} {:?} {facts:?} {history:?}", **copy, copy.body().as_bytes())
    };
    Ok(all.iter().map(describe).collect())
}

pub(super) async fn every_kind_of_body_and_header_arrives_as_it_was(db: &Db) -> Verdict {
    let (jobs, new) = (db.jobs(jobs()).await?, new_database(db).await?);
    let bodies = [
        Body::empty(),
        Body::bytes(vec![0, 255, 10, 13]),
        Body::text("nul \0, \u{1f980}\r\n"),
        Body::json_text("{ \"n\": 1.50, \"big\": 123456789012345678901234567890 }")?,
        Body::xml("<a b='c'>é</a>")?,
        Body::map([("n", Value::Long(i64::MAX))]),
        Body::stream([f64::INFINITY]),
        Body::object("Order", &[1, 2])?,
    ];
    let labelled = Message::empty()
        .with_correlation("{\"c\": 1}")
        .with_message_type("t")
        .with_reply_to("r")
        .with_sender("007")
        .with_group_key("g")
        .with_exception_queue("elsewhere")
        .with_expiration(HOUR)
        .with_property("p", "\0")
        .with_annotation("a", 1.5);
    let messages =
        (0..).zip(bodies).map(|(n, body)| labelled.clone().with_body(body).with_priority(-n));
    jobs.enqueue_all(messages).await?;
    jobs.enqueue(buffered("b")).await?;
    let before = contents(db, "jobs").await?;

    let transfer = moved(db, &new).await?;
    assert_eq!((transfer.queues, transfer.messages, before.len()), (1, 9, 9));
    assert_eq!(contents(&new, "jobs").await?, before);
    assert_eq!(new.queue("jobs").drain().await?.len(), 9);
    Ok(())
}

pub(super) async fn each_subscriber_goes_on_where_it_was(db: &Db) -> Verdict {
    let spec = news().retention(Retention::Forever).exception_queue("failed");
    let (news, new) = (db.news_as(spec, &["ann", "bob"]).await?, new_database(db).await?);
    db.admin().create_transform("shout", suffix("!")).await?;
    news.enqueue_all(["a", "b", "c"]).await?;
    news.take_as("ann").await?.ack().await?;
    news.take_as("ann").await?.nack("once").await?;
    news.take_as("bob").await?.reject("no").await?;
    db.admin()
        .alter_subscriber("news", Subscriber::new("ann").rule("1 = 0").transform("shout"))
        .await?;
    db.admin().add_subscriber("news", "late").await?;
    let (before, queues) = (contents(db, "news").await?, db.admin().queues().await?);

    moved(db, &new).await?;
    assert_eq!((contents(&new, "news").await?, new.admin().queues().await?), (before, queues));
    let news = new.queue("news");
    assert_eq!(news.drain_as("ann").await?, ["b!", "c!"]);
    assert_eq!(news.drain_as("late").await?, NOTHING);
    assert_eq!(new.queue("failed").browse().labels().await?, ["a"]);
    assert_eq!(new.admin().redrive("news").await?, 1);
    assert_eq!(news.drain_as("bob").await?, ["a", "b", "c"]);
    assert_eq!(new.admin().replay("news", Some("late"), std::time::UNIX_EPOCH).await?, 3);
    assert_eq!(new.admin().stats("news").await?.total.enqueued, 3);
    Ok(())
}

pub(super) async fn delays_expiry_retention_and_keys_keep_their_deadlines(db: &Db) -> Verdict {
    let old = new_database(db).await?;
    old.admin().create_queue(jobs().retention(3 * HOUR).dedup_window(3 * HOUR)).await?;
    let first = old.queue("jobs").enqueue(Message::text("kept").with_dedup_key("k")).await?;
    old.queue("jobs").drain().await?;
    old.queue("jobs").enqueue_all([delayed("later", HOUR), expiring("brief", 3 * HOUR)]).await?;
    moved(&old, db).await?;

    let again = || db.queue("jobs").enqueue(Message::text("again").with_dedup_key("k"));
    assert_eq!(again().await?.id(), first.id());
    assert_eq!(db.census("jobs").await?, "1 ready, 1 waiting, 1 processed");
    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.census("jobs").await?, "2 ready, 1 processed");
    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.census("jobs").await?, "1 ready, 1 dead");
    assert!(!again().await?.is_duplicate());
    Ok(())
}

pub(super) async fn groups_stay_whole_and_apart_from_later_ones(db: &Db) -> Verdict {
    let (jobs, new) = (db.jobs(jobs().group_by_transaction()).await?, new_database(db).await?);
    jobs.enqueue(Message::text("gone")).await?;
    jobs.enqueue(Message::text("gone too")).await?;
    jobs.drain().await?;
    jobs.enqueue_all(["a", "b"]).await?;
    moved(db, &new).await?;

    let jobs = new.queue("jobs");
    jobs.enqueue("c").await?;
    let (first, other) = (jobs.take().await?, jobs.take().await?);
    assert_eq!(labels(&[first, other]), ["a", "c"]);
    Ok(())
}

pub(super) async fn the_order_of_commits_is_kept(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs(jobs().sort_order(aq_core::SortOrder::CommitTime)).await?;
    let mut slow = db.begin().await?;
    jobs.enqueue("second").in_tx(&mut slow).await?;
    jobs.enqueue("first").await?;
    slow.commit().await?;
    let new = new_database(db).await?;
    moved(db, &new).await?;
    assert_eq!(new.queue("jobs").drain().await?, ["first", "second"]);
    Ok(())
}

pub(super) async fn definitions_find_their_queues_under_other_numbers(db: &Db) -> Verdict {
    let (admin, new) = (db.admin(), new_database(db).await?);
    new.admin().create_queue("takes_the_first_numbers").await?;
    let news = db.news(&["ann"]).await?;
    admin.add_user("shop", "secret").await?;
    admin.grant_user(Grant::on_queue(Privilege::Enqueue, "news", "shop")).await?;
    let dead = Registration::new("news").on(Event::DeadLetter);
    admin.register("alarm", dead, Endpoint::new("ear", "up")).await?;
    admin.schedule_propagation(Scope::queue("news"), Schedule::new().window(HOUR)).await?;
    let durable = ReservationSpec::new("Durable").durable_subscriber("news", "lasting");
    let _held = [
        admin.reserve(durable.clone()).await?,
        admin.reserve(ReservationSpec::new("brief").temporary_subscriber("news", "brief")).await?,
        admin.reserve(ReservationSpec::new("inbox").temporary_queue("inbox")).await?,
    ];
    news.enqueue("a").await?;

    let notes = moved(db, &new).await?.notes.concat();
    assert!(notes.contains("temporary queues and subscriptions"), "{notes}");
    let moved = new.admin();
    assert_eq!(moved.users().await?, admin.users().await?);
    assert_eq!(moved.schedules().await?, admin.schedules().await?);
    assert_eq!(moved.registrations().await?, admin.registrations().await?);
    assert_eq!(moved.reserved().await?, [("news".to_owned(), Some("lasting".to_owned()))]);
    fails(moved.queue("inbox").await, NotFound);
    let _resumed = moved.reserve(durable).await?;
    assert_eq!(new.queue("news").drain_as("lasting").await?, ["a"]);
    assert_eq!(
        Vec::from_iter(moved.stats("news").await?.consumers.into_keys()),
        ["ann", "lasting"]
    );
    Ok(())
}

pub(super) async fn a_running_queue_or_a_held_message_is_copied_only_on_request(
    db: &Db,
) -> Verdict {
    let (jobs, new) = (db.jobs_holding(&["a"]).await?, new_database(db).await?);
    fails(export(db, Traffic::Refuse).await, InUse).naming("\"jobs\" is running");
    let held = jobs.take().await?;
    let live = new.admin().import(&export(db, Traffic::Allow).await?[..]).await?;
    assert!(live.notes[0].contains("delivered again"));
    assert_eq!(new.queue("jobs").drain().await?, ["a"]);

    let impatient = db.client_with(config().lease_time(MOMENT)).await?;
    fails(export(&impatient, Traffic::Stop).await, InUse).naming("is stopped, but");
    held.ack().await?;
    export(db, Traffic::Stop).await?;
    fails(jobs.enqueue("b").await, Stopped);
    db.admin().start_queue(DEAD_JOBS, Direction::Both).await?;
    let last = new_database(db).await?;
    assert_eq!(last.admin().import(&export(db, Traffic::Refuse).await?[..]).await?.messages, 0);
    last.queue("jobs").enqueue("it runs as it did before the first try").await?;
    Ok(())
}

pub(super) async fn an_import_that_broke_off_is_finished_without_doubling(db: &Db) -> Verdict {
    let (sent, new) = (numbered(2100), new_database(db).await?);
    db.jobs(jobs()).await?.enqueue_all(sent.clone()).await?;
    let file = export(db, Traffic::Stop).await?;

    new.faults.fail_next(Call::Commit, Fault::AnswerLost);
    fails(new.admin().import(&file[..]).await, OutcomeUnknown);
    new.faults.fail_next(Call::Commit, Fault::Refused);
    fails(new.admin().import(&file[..]).await, Unavailable);
    fails(new.admin().import(&file[..file.len() - 200]).await, InvalidInput).naming("cut short");
    fails(new.queue("jobs").dequeue().await, Stopped);
    assert_eq!(new.admin().import(&file[..]).await?.messages, 100);
    assert_eq!(new.queue("jobs").browse().labels().await?, sent);

    new.queue("jobs").take().await?.ack().await?;
    assert_eq!(new.admin().import(&file[..]).await?.messages, 0);
    let another = export(db, Traffic::Stop).await?;
    fails(new.admin().import(&another[..]).await, AlreadyExists).naming("\"jobs\"");
    assert_eq!(new.admin().stats("jobs").await?.total.ready, 2099);
    Ok(())
}

pub(super) async fn no_cut_or_changed_file_passes_for_whole(db: &Db) -> Verdict {
    db.jobs_holding(&["a"]).await?;
    let file = export(db, Traffic::Stop).await?;
    assert_eq!(Transfer::check(&file[..], db.limits()).await?.messages, 1);
    for place in 0..file.len() - 1 {
        let mut changed = file.clone();
        changed[place] ^= 1;
        assert!(Transfer::check(&changed[..], db.limits()).await.is_err(), "{place}");
        fails(Transfer::check(&file[..place], db.limits()).await, InvalidInput);
    }
    let twice = [&file[..], &file[..]].concat();
    fails(Transfer::check(&twice[..], db.limits()).await, InvalidInput).naming("after the end");
    Ok(())
}

pub(super) async fn a_batch_in_doubt_arrives_once_after_both_ends_have_moved(db: &Db) -> Verdict {
    let (far, near) = db.linked().await?;
    far.admin().create_queue("inbox").await?;
    let news = db.news(&[]).await?;
    db.admin().add_subscriber("news", Subscriber::new("out").forward_to("inbox@far")).await?;
    news.enqueue("a").await?;
    near.faults.block(Call::Settle);
    tokio::spawn(near.runner().run());
    until(["a"], async || far.queue("inbox").browse().labels().await).await?;
    near.close().await;
    news.enqueue("b").await?;

    let copy = new_database(db).await?;
    copy.admin().import(&export(db, Traffic::Allow).await?[..]).await?;
    assert_eq!(copy.admin().stats("news").await?.total.ready, 2);

    let (new_near, new_far) = (new_database(db).await?, new_database(db).await?);
    moved(db, &new_near).await?;
    moved(&far, &new_far).await?;
    assert_eq!(new_near.admin().stats("news").await?.total.in_flight, 1);
    let runner = Client::start(new_near.store.clone(), new_far.as_far(config())).await?;
    tokio::spawn(runner.runner().run());
    until(0, async || Ok(new_near.admin().propagations().await?[0].pending)).await?;
    assert_eq!(new_far.queue("inbox").browse().labels().await?, ["a", "b"]);
    runner.close().await;
    Ok(())
}

pub(super) async fn a_live_copy_reaches_nothing_outside_itself(db: &Db) -> Verdict {
    let admin = db.admin();
    db.linked().await?;
    db.news(&[]).await?;
    admin.add_subscriber("news", Subscriber::new("out").forward_to("inbox@far")).await?;
    admin
        .register(
            "alarm",
            Registration::new("news").on(Event::DeadLetter),
            Endpoint::new("ear", "up"),
        )
        .await?;
    for window in [None, Some(HOUR)] {
        if let Some(window) = window {
            admin.schedule_propagation(Scope::link("far"), Schedule::new().window(window)).await?;
        }
        let copy = new_database(db).await?;
        copy.admin().import(&export(db, Traffic::Allow).await?[..]).await?;
        assert_eq!(
            copy.admin().propagations().await?[0].state,
            aq_core::PropagationState::Disabled
        );
        assert_eq!(copy.admin().schedules().await?[0].window, window);
        assert_eq!(copy.admin().registrations().await?, []);
    }
    assert!(admin.schedules().await?[0].enabled);
    Ok(())
}

pub(super) async fn dead_letters_move_only_at_rest_and_are_counted(db: &Db) -> Verdict {
    let (jobs, new) = (db.jobs(jobs()).await?, new_database(db).await?);
    jobs.enqueue_all(numbered(300)).await?;
    jobs.take().await?.reject("no").await?;
    db.admin().stop_queue("jobs", Direction::Both).await?;
    fails(export(db, Traffic::Refuse).await, InUse).naming(DEAD_JOBS);
    moved(db, &new).await?;
    for _ in 0..2 {
        let stats = new.admin().stats("jobs").await?.total;
        assert_eq!((stats.ready, stats.dead, stats.enqueued), (299, 1, 300));
        assert_eq!(new.admin().stats(DEAD_JOBS).await?.total.ready, 1);
    }
    Ok(())
}

pub(super) async fn a_queue_that_was_paused_after_an_export_stays_paused(db: &Db) -> Verdict {
    let (_, new) = (db.jobs(jobs()).await?, new_database(db).await?);
    export(db, Traffic::Stop).await?;
    db.admin().start_queue("jobs", Direction::Both).await?;
    db.admin().stop_queue("jobs", Direction::Both).await?;
    moved(db, &new).await?;
    fails(new.queue("jobs").dequeue().await, Stopped);
    Ok(())
}

pub(super) async fn a_queue_that_ran_for_a_moment_spoils_an_export(db: &Db) -> Verdict {
    use tokio::io::AsyncReadExt;
    db.jobs_holding(&["a"]).await?;
    let (admin, (writer, mut reader)) = (db.admin(), tokio::io::duplex(1));
    let meddling = async {
        reader.read_u8().await.unwrap();
        admin.start_queue("jobs", Direction::Both).await.unwrap();
        admin.stop_queue("jobs", Direction::Both).await.unwrap();
        reader.read_to_end(&mut Vec::new()).await.unwrap();
    };
    let (exported, ()) = futures::join!(admin.export(writer, Traffic::Stop), meddling);
    fails(exported, InUse).naming("during the export");
    Ok(())
}

pub(super) async fn each_import_knows_its_own_queues(db: &Db) -> Verdict {
    let (other, new) = (new_database(db).await?, new_database(db).await?);
    db.admin().create_table(aq_core::TableSpec::new("shop")).await?;
    db.jobs(jobs().table("shop")).await?.enqueue("a").await?;
    other.admin().create_queue("mail").await?;
    let (file, admin) = (export(db, Traffic::Stop).await?, new.admin());
    fails(admin.import(&file[..file.len() - 10]).await, InvalidInput);
    moved(&other, &new).await?;

    admin.start_queue("jobs", Direction::Enqueue).await?;
    fails(admin.import(&file[..]).await, AlreadyExists).naming("only stopped queues");
    admin.stop_queue("jobs", Direction::Enqueue).await?;
    admin.import(&file[..]).await?;
    assert_eq!(new.queue("jobs").drain().await?, ["a"]);

    admin.force_drop_queue("jobs").await?;
    fails(admin.import(&file[..]).await, AlreadyExists).naming("AQ$_shop_E");
    Ok(())
}

pub(super) async fn an_export_that_fails_starts_what_it_has_stopped(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let full_disk = || std::io::Cursor::new([0; 10].to_vec().into_boxed_slice());
    fails(db.admin().export(full_disk(), Traffic::Stop).await, Storage);
    jobs.enqueue("b").await?;

    // These messages may be in another database by now.
    db.admin().export(Vec::new(), Traffic::Stop).await?;
    fails(db.admin().export(full_disk(), Traffic::Stop).await, Storage);
    fails(jobs.dequeue().await, Stopped);
    Ok(())
}

//! Exception queues, and sending their messages back.

use crate::support::*;

pub(super) async fn a_dead_letter_keeps_the_message_and_says_where_and_why(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let sent = ranked("a", 3).with_correlation("order 7").with_property("region", "EU");
    let id = jobs.enqueue(sent.clone()).await?.id();
    jobs.take().await?.nack("once").await?;
    jobs.take().await?.reject("no such customer").await?;

    let dead = db.queue(DEAD_JOBS).dequeue().id(id).one().await?;
    assert_eq!((&**dead, dead.queue(), dead.state()), (&sent, DEAD_JOBS, State::Dead));
    assert_eq!((dead.attempts(), dead.last_error()), (2, Some("no such customer")));
    let origin = dead.dead_letter().unwrap();
    assert_eq!((origin.reason, origin.original_queue.as_str()), (DeadReason::Rejected, "jobs"));
    dead.ack().await?;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn a_dead_letter_stays_whatever_fails_or_expires(db: &Db) -> Verdict {
    let (jobs, dead) = (db.jobs(jobs()).await?, db.queue(DEAD_JOBS));
    jobs.enqueue(expiring("a", HOUR)).await?;
    jobs.take().await?.reject("no").await?;
    for _ in 0..2 {
        let mut tx = db.begin().await?;
        dead.dequeue().in_tx(&mut tx).one().await?;
        tx.rollback().await?;
        db.advance_clock(1000 * HOUR).await;
        dead.take().await?.reject("still no").await?;
        db.advance_clock(1000 * HOUR).await;
    }
    assert_eq!(dead.drain().await?, ["a"]);
    Ok(())
}

pub(super) async fn an_exception_queue_takes_no_enqueue_and_no_retry_settings(db: &Db) -> Verdict {
    let (_, admin) = (db.jobs(jobs()).await?, db.admin());
    fails(db.queue(DEAD_JOBS).enqueue("a").await, InvalidInput).ora(25206);
    fails(admin.start_queue(DEAD_JOBS, Direction::Enqueue).await, InvalidInput).ora(24017);
    let retrying = QueueSpec::new(DEAD_JOBS).max_retries(1);
    fails(admin.alter_queue(retrying).await, InvalidInput).ora(24074);
    fails(admin.force_drop_queue(DEAD_JOBS).await, InUse);
    Ok(())
}

pub(super) async fn messages_move_into_a_stopped_exception_queue(db: &Db) -> Verdict {
    let (jobs, dead) = (db.jobs_holding(&["a", "b"]).await?, db.queue(DEAD_JOBS));
    db.admin().stop_queue(DEAD_JOBS, Direction::Both).await?;
    jobs.take().await?.reject("no").await?;
    jobs.take().await?.reject("no").await?;
    fails(dead.dequeue().await, Stopped).ora(25226);
    db.admin().start_queue(DEAD_JOBS, Direction::Both).await?;
    assert_eq!(dead.drain().await?, ["a", "b"]);
    Ok(())
}

pub(super) async fn a_message_dies_into_the_queue_it_names_if_that_fits(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().exception_queue("own")).await?;
    db.plain("apart").await?;
    db.admin().create_queue(QueueSpec::new("normal").table("jobs")).await?;
    let names = ["LATE", "missing", "normal", "AQ$_apart_E"];
    jobs.enqueue_all(names.map(|name| Message::text(name).with_exception_queue(name))).await?;
    jobs.enqueue(expiring("expired", HOUR).with_exception_queue("late")).await?;
    db.admin().create_queue(QueueSpec::exception("late", "jobs")).await?;
    db.advance_clock(2 * HOUR).await;
    for job in jobs.dequeue().batch(9).await? {
        job.reject("no").await?;
    }

    assert_eq!(db.census("jobs").await?, "5 dead");
    assert_eq!(db.queue("late").drain().await?, ["LATE", "expired"]);
    assert_eq!(db.queue("own").drain().await?, names[1..]);
    Ok(())
}

pub(super) async fn a_redrive_starts_the_message_afresh(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(0)).await?;
    let id = jobs.enqueue(expiring("a", HOUR)).await?.id();
    jobs.take().await?.nack("no").await?;
    assert_eq!(db.admin().redrive("jobs").await?, 1);
    assert_eq!(db.admin().redrive("jobs").await?, 0);
    db.advance_clock(2 * HOUR).await;

    assert_eq!(db.census("jobs").await?, "1 ready");
    let back = jobs.take().await?;
    assert_eq!((back.id(), back.attempts(), back.dead_letter()), (id, 0, None));
    Ok(())
}

pub(super) async fn a_redrive_goes_to_the_subscriber_that_failed_alone(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob", "cat"]).await?;
    news.enqueue("a").await?;
    news.take_as("ann").await?.reject("no").await?;
    news.take_as("bob").await?.reject("no").await?;
    news.drain_as("cat").await?;

    assert_eq!(db.admin().redrive("news").consumer("ann").await?, 1);
    assert_eq!(news.browse().only().await?.consumer(), Some("ann"));
    assert_eq!(news.browse().dead().only().await?.consumer(), Some("bob"));
    Ok(())
}

pub(super) async fn a_shared_exception_queue_sends_each_message_home(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["job 1", "job 2", "job 3"]).await?;
    let beside = db.create("beside", QueueSpec::new("beside").table("jobs")).await?;
    beside.enqueue("other").await?;
    for (queue, why) in [(&jobs, "bug"), (&jobs, "outage"), (&jobs, "bug"), (&beside, "outage")] {
        queue.take().await?.reject(why).await?;
    }
    assert_eq!(beside.browse().dead().labels().await?, ["other"]);
    let inspected = db.queue(DEAD_JOBS).take().await?;

    assert_eq!(db.admin().redrive(DEAD_JOBS).condition("last_error = 'outage'").await?, 2);
    assert_eq!(db.admin().redrive("beside").await?, 0);
    assert_eq!(db.admin().redrive("jobs").await?, 1);
    inspected.ack().await?;
    assert_eq!(jobs.drain().await?, ["job 2", "job 3"]);
    assert_eq!(beside.drain().await?, ["other"]);
    Ok(())
}

pub(super) async fn two_redrives_at_once_send_each_message_back_once(db: &Db) -> Verdict {
    let (jobs, sent) = (db.jobs(jobs().max_retries(0)).await?, numbered(700));
    jobs.enqueue_all(sent.clone()).await?;
    jobs.dequeue().batch(700).await?.nack("no").await?;
    let (here, there) = (db.admin().redrive("jobs"), db.client().await?.admin().redrive("jobs"));
    let (here, there) = futures::try_join!(here.into_future(), there.into_future())?;
    assert_eq!(here + there, 700);
    assert_eq!(jobs.browse().labels().await?, sent);
    Ok(())
}

pub(super) async fn a_dead_letter_stays_dead_while_its_subscriber_is_gone(db: &Db) -> Verdict {
    let news = db.news(&["gone", "stays"]).await?;
    news.enqueue("a").await?;
    news.enqueue(Message::text("b").with_recipient("guest")).await?;
    for name in ["gone", "stays", "guest"] {
        news.take_as(name).await?.reject("no").await?;
    }
    db.admin().remove_subscriber("news", "gone").await?;

    fails(db.admin().redrive(DEAD_NEWS).await, NotFound).naming("2 messages").naming("\"gone\"");
    assert_eq!(db.census("news").await?, "2 ready, 1 dead");
    assert_eq!(news.drain_as("guest").await?, ["b"]);

    let mut file = Vec::new();
    db.admin().export(&mut file, aq_core::Traffic::Stop).await?;
    let new = db.clients_of_a_new_database(1).await?.remove(0);
    new.admin().import(&file[..]).await?;
    fails(new.admin().redrive("news").await, NotFound).naming("left 1 dead");
    new.admin().add_subscriber("news", "Gone").await?;
    assert_eq!(new.admin().redrive("news").await?, 1);
    assert_eq!(new.queue("news").drain_as("gone").await?, ["a"]);
    Ok(())
}

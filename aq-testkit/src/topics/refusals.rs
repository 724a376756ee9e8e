//! Bad input: the error names the cause, nothing is stored, and the transaction goes on.

use aq_core::{BodyKind, Limits, TableSpec};

use crate::support::*;

pub(super) async fn a_bad_name_is_refused_wherever_it_is_given(db: &Db) -> Verdict {
    let admin = db.admin();
    for name in ["", "two words", "it's", "a\"b", "a;b", "a\0b", "größe", &"q".repeat(129)] {
        fails(admin.create_queue(name).await, InvalidInput).ora(24000).naming("name");
        fails(admin.create_table(TableSpec::new(name)).await, InvalidInput).ora(24000);
        fails(admin.create_transform(name, suffix("!")).await, InvalidInput);
        fails(db.queue(name).enqueue("a").await, InvalidInput).ora(25200);
        fails(db.queue(name).dequeue().await, InvalidInput).ora(25200);
    }
    assert_eq!(admin.queues().await?, []);
    Ok(())
}

pub(super) async fn an_unknown_queue_is_named_in_the_error(db: &Db) -> Verdict {
    let (queue, admin) = (db.queue("nowhere"), db.admin());
    for used in [
        queue.enqueue("a").await.map(drop),
        queue.dequeue().wait(Wait::Forever).await.map(drop),
        queue.browse().list().await.map(drop),
        queue.consumer(None).try_next().await.map(drop),
    ] {
        fails(used, NotFound).ora(25205).naming("nowhere");
    }
    for administered in [
        admin.alter_queue("nowhere".into()).await,
        admin.start_queue("nowhere", Direction::Both).await,
        admin.drop_queue("nowhere").await,
        admin.add_subscriber("nowhere", "ann").await,
    ] {
        fails(administered, NotFound).ora(24010).naming("nowhere");
    }
    fails(admin.stats("nowhere").await, NotFound).naming("nowhere");
    fails(admin.purge("nowhere").await, NotFound).naming("nowhere");

    db.client().await?.admin().create_queue("nowhere").await?;
    queue.enqueue("a").await?;
    Ok(())
}

pub(super) async fn a_typed_queue_takes_its_kind_of_body_or_none(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().payload(BodyKind::Json)).await?;
    fails(jobs.enqueue("{").await, InvalidPayload).ora(25215).naming("text");
    jobs.enqueue_all([Message::json(&1)?, Message::empty()]).await?;
    assert_eq!(jobs.drain().await?, ["1", ""]);
    Ok(())
}

pub(super) async fn settings_out_of_range_are_refused(db: &Db) -> Verdict {
    let admin = db.admin();
    fails(admin.create_queue(jobs().max_retries(1 << 31)).await, InvalidInput).ora(24007);
    fails(admin.create_queue(jobs().retention(Duration::MAX)).await, InvalidInput).ora(24014);
    fails(admin.create_queue(jobs().retry_delay(Duration::MAX)).await, InvalidInput)
        .naming("delay");
    fails(admin.create_queue(jobs().comment("a\0b")).await, InvalidInput).naming("NUL");
    assert_eq!(admin.tables().await?, []);
    Ok(())
}

pub(super) async fn very_long_times_do_not_overflow(db: &Db) -> Verdict {
    let ages = 900 * 365 * 24 * HOUR;
    let jobs = db.jobs(jobs().retry_delay(ages).retention(ages).dedup_window(ages)).await?;
    jobs.enqueue(delayed("a", ages).with_expiration(ages).with_dedup_key("key")).await?;
    jobs.enqueue_all(["b", "c"]).await?;
    jobs.take().await?.nack("no").await?;
    jobs.dequeue().wait(Duration::MAX).one().await?.ack().await?;
    jobs.dequeue().wait(MOMENT).none().await?;
    assert_eq!(db.census("jobs").await?, "2 waiting, 1 processed");
    Ok(())
}

pub(super) async fn input_at_a_limit_passes_and_past_it_names_the_limit(db: &Db) -> Verdict {
    let mut limits = Limits::default();
    (limits.body_bytes, limits.properties, limits.property_bytes) = (10, 2, 100);
    (limits.subscribers, limits.expression_bytes, limits.expression_depth) = (2, 40, 5);
    db.news(&["ann"]).await?;
    let client = db.client_with(config().limits(limits)).await?;
    let (news, admin) = (client.queue("news"), client.admin());

    let full = Message::text("0123456789").with_property("a", 1).with_property("b", 2);
    news.enqueue(full.clone()).await?;
    admin.add_subscriber("news", "bob").await?;
    for (message, limit) in [
        (Message::text("0123456789!"), "body_bytes"),
        (full.with_property("c", 3), "properties"),
        (Message::empty().with_property("a", "x".repeat(101)), "property_bytes"),
        (
            ["x", "y", "z"].into_iter().fold(Message::empty(), Message::with_recipient),
            "subscribers",
        ),
    ] {
        fails(news.enqueue(message).await, LimitExceeded).naming(limit);
    }
    fails(admin.add_subscriber("news", "cat").await, LimitExceeded).naming("subscribers");
    for (rule, limit) in [
        (format!("corrid = '{}'", "x".repeat(40)), "expression_bytes"),
        ("((((((((1 = 1))))))))".to_owned(), "expression_depth"),
    ] {
        let altered = admin.alter_subscriber("news", Subscriber::new("ann").rule(rule)).await;
        fails(altered, LimitExceeded).naming(limit);
    }
    assert_eq!(db.census("news").await?, "1 ready");
    Ok(())
}

pub(super) async fn a_label_may_have_512_characters_of_any_size(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    // Varied, so that no store can compress them.
    let wide = (0..).filter_map(|n: u32| char::from_u32(0x1_0000 + n * n * 7919 % 0xF_0000));
    let label: String = wide.take(512).collect();
    let mut full = Message::text("a");
    for (what, set) in [
        ("group key", Message::with_group_key as fn(Message, String) -> Message),
        ("deduplication key", Message::with_dedup_key),
        ("sender", Message::with_sender),
        ("message type", Message::with_message_type),
        ("reply-to address", Message::with_reply_to),
    ] {
        let refused = jobs.enqueue(set(Message::empty(), "x".repeat(513))).await;
        fails(refused, InvalidInput).naming(what).naming("at most 512");
        full = set(full, label.clone());
    }
    jobs.enqueue(full.clone()).await?;
    assert!(jobs.enqueue(full).await?.is_duplicate());
    let got = jobs.browse().only().await?;
    let labels = [got.group_key(), got.sender(), got.message_type(), got.reply_to()];
    assert_eq!(labels, [Some(label.as_str()); 4]);
    Ok(())
}

pub(super) async fn the_reason_of_a_failure_is_cut_at_2000_characters(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let kept = "é".repeat(2000);
    jobs.take().await?.nack(format!("{kept}!")).await?;
    let again = jobs.take().await?;
    assert_eq!(again.last_error(), Some(kept.as_str()));
    again.reject("ü".repeat(2001)).await?;
    assert_eq!(jobs.browse().dead().only().await?.last_error(), Some("ü".repeat(2000).as_str()));
    Ok(())
}

pub(super) async fn a_refused_message_leaves_the_transaction_usable(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().payload(BodyKind::Text)).await?;
    let mut tx = db.begin_foreign().await?;
    jobs.enqueue("before").in_tx(tx.connection_mut()).await?;
    let text = || Message::text("refused");
    for (message, kind, cause) in [
        (Message::bytes("a"), InvalidPayload, "bytes"),
        (Message::text("x".repeat((64 << 20) + 1)), LimitExceeded, "body_bytes"),
        (text().with_correlation("x".repeat(1025)), InvalidInput, "correlation"),
        (text().with_correlation("a\0"), InvalidInput, "NUL"),
        (text().with_group_key("a\0"), InvalidInput, "NUL"),
        (text().with_dedup_key("a\0"), InvalidInput, "NUL"),
        (text().with_sender("a\0"), InvalidInput, "NUL"),
        (text().with_group_key("x".repeat(100_000)), InvalidInput, "group key"),
        (text().with_dedup_key("x".repeat(100_000)), InvalidInput, "key"),
        (text().with_exception_queue("a b"), InvalidInput, "a b"),
        (text().with_delay(Duration::MAX), InvalidInput, "delay"),
        (text().with_expiration(Duration::MAX), InvalidInput, "expiration"),
    ] {
        fails(jobs.enqueue(message).in_tx(tx.connection_mut()).await, kind).naming(cause);
    }
    jobs.enqueue("after").in_tx(tx.connection_mut()).await?;
    tx.commit().await?;
    assert_eq!(jobs.drain().await?, ["before", "after"]);
    Ok(())
}

pub(super) async fn a_refused_call_leaves_the_transaction_usable(db: &Db) -> Verdict {
    let (jobs, news) = (db.jobs_holding(&["a"]).await?, db.news(&[]).await?);
    let (stopped, dropped) = (db.plain("stopped").await?, db.plain("dropped").await?);
    // This client now has definitions in mind that the store will find out of date.
    stopped.enqueue("a").await?;
    let elsewhere = dropped.enqueue("a").await?.id();
    let admin = db.client().await?.admin();
    admin.stop_queue("stopped", Direction::Both).await?;
    admin.force_drop_queue("dropped").await?;

    let mut tx = db.begin().await?;
    jobs.enqueue("b").in_tx(&mut tx).await?;
    fails(stopped.enqueue("a").in_tx(&mut tx).await, Stopped).ora(25207);
    fails(stopped.dequeue().in_tx(&mut tx).await, Stopped).ora(25226);
    fails(dropped.enqueue("a").in_tx(&mut tx).await, NotFound);
    fails(dropped.dequeue().in_tx(&mut tx).await, NotFound);
    fails(news.enqueue("a").in_tx(&mut tx).await, NoRecipients).ora(24033);
    fails(jobs.dequeue().id(elsewhere).in_tx(&mut tx).await, NotFound).ora(25263);
    fails(jobs.dequeue().condition("1 +").in_tx(&mut tx).await, InvalidExpression);
    fails(jobs.dequeue().transform("missing").in_tx(&mut tx).await, NotFound);
    assert_eq!(jobs.dequeue().in_tx(&mut tx).one().await?.label(), "a");
    tx.commit().await?;
    assert_eq!(jobs.drain().await?, ["b"]);
    Ok(())
}

pub(super) async fn a_pattern_with_nul_matches_nothing_or_is_refused(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let mut tx = db.begin().await?;
    match jobs.dequeue().correlation("a\0").in_tx(&mut tx).await {
        Ok(taken) => assert!(taken.is_none()),
        refused => drop(fails(refused, InvalidInput)),
    }
    jobs.dequeue().in_tx(&mut tx).one().await?;
    Ok(tx.commit().await?)
}

pub(super) async fn something_else_than_a_transaction_is_refused(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    fails(jobs.enqueue("b").in_tx(&mut 7).await, InvalidInput).naming("transaction");
    fails(jobs.dequeue().in_tx(&mut 7).await, InvalidInput);
    assert_eq!(db.census("jobs").await?, "1 ready");
    Ok(())
}

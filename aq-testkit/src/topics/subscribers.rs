//! Who gets a message on a multi-consumer queue.

use aq_core::{DeliveryModes, Removal};

use crate::support::*;

fn addressed(label: &str, recipients: &[&str]) -> Message {
    recipients.iter().copied().fold(Message::text(label), Message::with_recipient)
}

pub(super) async fn each_subscriber_gets_each_message_once(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob"]).await?;
    let sent = news.enqueue_all(["a", "b"]).await?;
    let held = news.take_as("ann").await?;
    assert_eq!((held.id(), held.consumer()), (sent[0].id(), Some("ann")));
    assert_eq!(news.drain_as("bob").await?, ["a", "b"]);
    assert_eq!(news.drain_as("ann").await?, ["b"]);
    held.ack().await?;
    assert_eq!(db.census("news").await?, "empty");
    Ok(())
}

pub(super) async fn rules_see_the_payload_the_properties_and_the_headers(db: &Db) -> Verdict {
    let news = db.news(&["crew"]).await?;
    let rules = [
        ("payload", "TAB.USER_DATA.flight.no like 'NM1%'"),
        ("property", "gate between 10 and 19"),
        ("priority", "priority < 0"),
        ("correlation", "corrid = 'it''s'"),
    ];
    for (name, rule) in rules {
        db.admin().add_subscriber("news", Subscriber::new(name).rule(rule)).await?;
    }
    let flight = |no: &str| Body::json_text(format!(r#"{{"flight":{{"no":"{no}"}}}}"#));
    let sent = news.enqueue_all([
        Message::new(flight("NM150")?),
        Message::new(flight("NM205")?).with_property("gate", 12),
        Message::new(flight("nm150")?).with_priority(-1),
        Message::bytes("NM150").with_correlation("it's"),
    ]);
    for ((name, _), sent) in rules.into_iter().zip(sent.await?) {
        assert_eq!(news.browse().consumer(name).only().await?.id(), sent.id(), "{name}");
    }
    assert_eq!(db.census_of("news", "crew").await?, "4 ready");
    Ok(())
}

pub(super) async fn a_rule_that_is_unknown_or_breaks_fails_no_publisher(db: &Db) -> Verdict {
    let news = db.news(&["ann"]).await?;
    for (name, rule) in [("missing", "not (x = 1)"), ("broken", "1 / priority > 0")] {
        db.admin().add_subscriber("news", Subscriber::new(name).rule(rule)).await?;
    }
    news.enqueue("a").await?;
    assert_eq!(news.browse().only().await?.consumer(), Some("ann"));
    Ok(())
}

pub(super) async fn a_selector_routes_as_a_rule_does(db: &Db) -> Verdict {
    let news = db.news(&["all"]).await?;
    db.admin().add_subscriber("news", Subscriber::new("ann").selector("JMSPriority > 4")).await?;
    db.client()
        .await?
        .queue("news")
        .enqueue_all([ranked("urgent", -1), ranked("usual", 0)])
        .await?;
    assert_eq!(news.drain_as("ann").await?, ["urgent"]);
    Ok(())
}

pub(super) async fn consumers_are_fixed_at_the_enqueue_by_the_latest_rules(db: &Db) -> Verdict {
    let news = db.news(&["ann"]).await?;
    let admin = db.client().await?.admin();
    news.enqueue("before").await?;
    admin.add_subscriber("news", "bob").await?;
    admin.alter_subscriber("news", Subscriber::new("ann").rule("priority = 9")).await?;
    news.enqueue("between").await?;
    admin.alter_subscriber("news", Subscriber::new("ann").without_rule()).await?;
    news.enqueue("after").await?;

    assert_eq!(news.drain_as("ann").await?, ["before", "after"]);
    assert_eq!(news.drain_as("bob").await?, ["between", "after"]);
    Ok(())
}

pub(super) async fn a_sender_that_was_refused_sees_the_first_subscriber(db: &Db) -> Verdict {
    let news = db.news(&[]).await?;
    fails(news.enqueue("refused").await, NoRecipients).ora(24033);
    news.enqueue("allowed").allow_no_recipients().await?;
    db.client().await?.admin().add_subscriber("news", "ann").await?;
    news.enqueue("wanted").allow_no_recipients().await?;
    assert_eq!(news.drain_as("ann").await?, ["wanted"]);
    assert_eq!(db.census("news").await?, "empty");
    Ok(())
}

pub(super) async fn altering_replaces_rule_and_transformation_but_not_the_modes(
    db: &Db,
) -> Verdict {
    db.news(&[]).await?;
    let (admin, ann) = (db.admin(), Subscriber::new("ann"));
    admin.create_transform("shout", suffix("!")).await?;
    let full = ann.clone().rule("x = 1").transform("shout").modes(DeliveryModes::Persistent);
    admin.add_subscriber("news", full).await?;
    fails(admin.alter_subscriber("news", ann.modes(DeliveryModes::Both)).await, InvalidInput);
    admin
        .alter_subscriber("news", Subscriber::new("ann").without_rule().without_transform())
        .await?;

    let ann = admin.queue("news").await?.subscribers.remove(0);
    assert_eq!((ann.rule, ann.transform, ann.modes), (None, None, DeliveryModes::Persistent));
    Ok(())
}

pub(super) async fn ensuring_a_subscriber_keeps_what_is_not_named(db: &Db) -> Verdict {
    db.news(&[]).await?;
    let (admin, ann) = (db.admin(), || Subscriber::new("ann"));
    admin.create_transform("shout", suffix("!")).await?;
    admin.add_subscriber("news", ann().selector("x = 1").transform("shout")).await?;
    for (asked, rule, is_selector, transform) in [
        (ann(), Some("x = 1"), true, Some("shout")),
        (ann().rule("x = 2"), Some("x = 2"), false, Some("shout")),
        (ann().without_transform(), Some("x = 2"), false, None),
        (ann().transform("shout").without_rule(), None, false, Some("shout")),
    ] {
        admin.ensure_subscriber("news", asked).await?;
        let got = admin.queue("news").await?.subscribers.remove(0);
        assert_eq!(
            (got.rule.as_deref(), got.is_selector, got.transform.as_deref()),
            (rule, is_selector, transform)
        );
    }
    Ok(())
}

pub(super) async fn removing_a_subscriber_withdraws_its_backlog(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob"]).await?;
    news.enqueue_all(["dead", "held", "ready"]).await?;
    news.enqueue(delayed("waiting", HOUR).with_recipient("ann")).await?;
    news.take_as("ann").await?.reject("no").await?;
    let held = news.take_as("ann").await?;

    db.admin().remove_subscriber("news", "ann").await?;
    db.admin().add_subscriber("news", "ann").await?;
    fails(held.ack().await, LeaseLost);
    assert_eq!(news.drain_as("ann").await?, NOTHING);
    assert_eq!(news.drain_as("bob").await?, ["dead", "held", "ready"]);
    assert_eq!(db.census("news").await?, "1 dead");
    Ok(())
}

pub(super) async fn removing_a_subscriber_does_not_wait_for_its_transaction(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let news = db.news(&["ann"]).await?;
    news.enqueue("taken").await?;
    let mut tx = db.begin().await?;
    news.dequeue().consumer("ann").in_tx(&mut tx).one().await?;
    db.admin().remove_subscriber("news", "ann").await?;
    tx.rollback().await?;
    Ok(db.until_census("news", "empty").await?)
}

pub(super) async fn a_recipient_list_replaces_the_subscribers(db: &Db) -> Verdict {
    let news = db.news(&["unlisted"]).await?;
    db.admin().add_subscriber("news", Subscriber::new("picky").rule("1 = 0")).await?;
    news.enqueue(addressed("a", &["picky", "guest"])).await?;

    assert_eq!(news.drain_as("unlisted").await?, NOTHING);
    assert_eq!(news.drain_as("picky").await?, ["a"]);
    assert_eq!(news.take_as("GUEST").await?.recipients(), NOTHING);
    Ok(())
}

pub(super) async fn a_bad_recipient_list_is_refused(db: &Db) -> Verdict {
    let (jobs, news) = (db.jobs(jobs()).await?, db.news(&["ann"]).await?);
    fails(news.enqueue(addressed("a", &["bob", "BOB"])).await, InvalidInput).ora(25232);
    fails(news.enqueue(addressed("a", &["bob", "b b"])).await, InvalidInput).ora(24047);
    fails(jobs.enqueue(addressed("a", &["bob"])).await, InvalidInput).ora(24039);
    assert_eq!([db.census("jobs").await?, db.census("news").await?], ["empty"; 2]);
    Ok(())
}

pub(super) async fn bad_subscriber_calls_are_refused(db: &Db) -> Verdict {
    let (_, _, admin) = (db.jobs(jobs()).await?, db.news(&["ann"]).await?, db.admin());
    fails(admin.add_subscriber("news", "ANN").await, AlreadyExists).ora(24034);
    fails(admin.add_subscriber("news", "a b").await, InvalidInput).ora(24047);
    fails(admin.alter_subscriber("news", "bob").await, NotFound).ora(24035).naming("bob");
    fails(admin.remove_subscriber("news", "bob").await, NotFound).ora(24035);
    fails(admin.add_subscriber("jobs", "bob").await, InvalidInput).ora(24039);
    fails(admin.add_subscriber(DEAD_NEWS, "bob").await, InvalidInput).ora(24050);
    let bad_rule = Subscriber::new("bob").rule("priority = = 1");
    let Refusal(error) = fails(admin.add_subscriber("news", bad_rule).await, InvalidExpression);
    assert_eq!(error.position(), Some(12));
    assert_eq!(admin.queue("news").await?.subscribers.len(), 1);
    Ok(())
}

pub(super) async fn a_consumer_name_is_needed_on_a_multi_consumer_queue_only(db: &Db) -> Verdict {
    let (jobs, news) = (db.jobs(jobs()).await?, db.news(&["ann"]).await?);
    fails(news.dequeue().await, InvalidInput).ora(25231);
    fails(jobs.dequeue().consumer("ann").await, InvalidInput);
    fails(db.queue(DEAD_NEWS).dequeue().consumer("ann").await, InvalidInput).ora(25243);
    Ok(())
}

pub(super) async fn an_unknown_name_finds_nothing_once_but_fails_a_consumer(db: &Db) -> Verdict {
    let news = db.news(&["ann"]).await?;
    news.enqueue("a").await?;
    news.dequeue().consumer("anne").none().await?;
    fails(news.consumer("anne").try_next().await, NotFound).naming("anne");
    assert!(news.consumer("anne").allow_unsubscribed().receive(MOMENT).await?.is_none());
    Ok(())
}

pub(super) async fn subscribers_finish_one_message_in_overlapping_transactions(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let news = db.news(&["ann", "bob", "cat"]).await?;
    let id = news.enqueue("a").await?.id();
    let (mut ann, mut bob) = (db.begin().await?, db.begin().await?);
    news.dequeue().consumer("ann").in_tx(&mut ann).one().await?;
    news.take_as("bob").await?.ack().in_tx(&mut bob).await?;
    assert_eq!(news.drain_as("cat").await?, ["a"]);
    futures::try_join!(ann.commit(), bob.commit())?;

    assert_eq!(db.census("news").await?, "empty");
    fails(news.dequeue().consumer("ann").id(id).await, NotFound).ora(25263);
    Ok(())
}

const ANN: Removal<'_> = Removal::Subscriber { queue: "news", name: "ann" };

pub(super) async fn a_send_that_races_a_careful_removal_is_kept_or_refused(db: &Db) -> Verdict {
    let (news, admin) = (db.news(&[]).await?, db.admin());
    for lead in 0..12 {
        admin.ensure_subscriber("news", "ann").await?;
        let sending = async {
            yield_times(lead).await;
            news.enqueue("a").await
        };
        match tokio::join!(admin.remove_if_empty(ANN), sending) {
            (Ok(Ok(())), sent) => drop(fails(sent, NoRecipients)),
            (refused, _) => assert_eq!(refused?.unwrap_err().pending, admin.purge("news").await?),
        }
    }
    Ok(())
}

pub(super) async fn a_careful_removal_waits_for_an_open_send(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let (news, admin) = (db.news(&["ann"]).await?, db.admin());
    let mut tx = db.begin().await?;
    news.enqueue("a").in_tx(&mut tx).await?;
    let mut removing = std::pin::pin!(admin.remove_if_empty(ANN));
    assert!(tokio::time::timeout(MOMENT * 4, &mut removing).await.is_err());
    tx.commit().await?;
    assert_eq!(removing.await?.unwrap_err().pending, 1);
    assert_eq!(news.drain_as("ann").await?, ["a"]);
    Ok(())
}

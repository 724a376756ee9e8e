//! The four kinds of subscription.

use crate::support::*;

async fn identified(db: &Db, client_id: &str) -> Result<Context> {
    db.elsewhere().await.with_client_id(client_id).create_context().await
}

async fn each_subscription_gets_its_own_copy_of_what_matches_from_then_on(db: &Db) -> Verdict {
    let context = db.context(AutoAcknowledge).await?;
    db.send(news(), &["unheard"]).await?;
    let mut all = context.create_consumer(news()).await?;
    let mut grave = context.create_consumer(news()).selector("level > 5").await?;
    for (text, level) in [("rain", 1), ("flood", 9)] {
        context.create_producer().with_property("level", level).send(news(), text).await?;
    }
    assert_eq!(drain(&mut all).await?, ["rain#1", "flood#1"]);
    assert_eq!(db.counts("news").await?.0, 1);
    assert_eq!(drain(&mut grave).await?, ["flood#1"]);

    db.send(news(), &["lost"]).await?;
    all.close().await?;
    drop(grave);
    until(async || Ok(db.subscribers("news").await?.is_empty())).await?;
    assert_eq!(db.counts("news").await?.0, 0);
    Ok(())
}

async fn a_shared_subscription_splits_its_messages_and_ends_with_its_last_consumer(
    db: &Db,
) -> Verdict {
    let (here, there) =
        (db.context(AutoAcknowledge).await?, db.elsewhere().await.create_context().await?);
    let mut first = here.create_shared_consumer(&news(), "feed").await?;
    let mut second = there.create_shared_consumer(&news(), "feed").await?;
    db.send(news(), &["a", "b", "c"]).await?;
    assert_eq!(label(&next(&mut first).await?), "a#1");
    first.close().await?;
    assert_eq!(label(&next(&mut second).await?), "b#1");
    second.close().await?;
    assert_eq!(drain(&mut here.create_shared_consumer(&news(), "feed").await?).await?, NOTHING);
    Ok(())
}

async fn a_durable_subscription_collects_while_its_client_is_away(db: &Db) -> Verdict {
    for expected in [&[][..], &["away#1"]] {
        let aq = db.client(aq::Config::default()).await;
        let context =
            ConnectionFactory::new(aq.clone()).with_client_id("till").create_context().await?;
        let mut own = context.create_durable_consumer(&news(), "own").await?;
        let mut shared = context.create_shared_durable_consumer(&news(), "shared").await?;
        assert_eq!(drain(&mut own).await?, expected);
        assert_eq!(drain(&mut shared).await?, expected);
        context.close().await?;
        aq.close().await;
        db.send(news(), &["away"]).await?;
    }
    Ok(())
}

async fn an_unshared_durable_subscription_needs_a_client_id_and_has_one_consumer(
    db: &Db,
) -> Verdict {
    let nameless = db.context(AutoAcknowledge).await?;
    fails(nameless.create_durable_consumer(&news(), "feed").await, IllegalState);
    let context = identified(db, "till").await?;
    let sibling = context.create_context(AutoAcknowledge).await?;
    let first = context.create_durable_consumer(&news(), "feed").await?;
    fails(sibling.create_durable_consumer(&news(), "feed").await, IllegalState);
    drop(first);
    sibling.create_durable_consumer(&news(), "feed").await?;
    Ok(())
}

async fn reopening_on_other_terms_starts_afresh(db: &Db) -> Verdict {
    let (context, sport) = (identified(db, "till").await?, Topic::new("sport"));
    let open = |topic| context.create_durable_consumer(topic, "feed");
    let news = news();
    for (topic, reopen, expected) in [
        (&news, open(&news), &[][..]),
        (&news, open(&news).selector(" "), &["kept#1"]),
        (&news, open(&news).selector("TRUE"), &[]),
        (&news, open(&news).selector("TRUE").no_local(), &[]),
        (&news, open(&news).selector("TRUE").no_local(), &["kept#1"]),
        (&sport, open(&sport).selector("TRUE").no_local(), &[]),
    ] {
        assert_eq!(drain(&mut reopen.await?).await?, expected);
        db.send(topic, &["kept"]).await?;
    }
    assert_eq!(db.subscribers("news").await?, NOTHING);
    // A selector that does not parse changes nothing.
    fails(open(&sport).selector("(").await, InvalidSelector);
    assert_eq!(db.counts("sport").await?.0, 1);
    Ok(())
}

async fn a_shared_subscription_in_use_keeps_its_terms(db: &Db) -> Verdict {
    let (here, there) =
        (db.context(AutoAcknowledge).await?, db.elsewhere().await.create_context().await?);
    for open in [Session::create_shared_consumer, Session::create_shared_durable_consumer] {
        let mut consumer = open(&here, &news(), "feed").await?;
        db.send(news(), &["kept"]).await?;
        let text = fails(open(&there, &news(), "feed").selector("a = 1").await, IllegalState);
        assert!(text.contains("the topic news with no selector"), "{text}");
        fails(open(&there, &Topic::new("sport"), "feed").await, IllegalState);
        open(&there, &Topic::new("NEWS"), "feed").await?.close().await?;
        assert_eq!(drain(&mut consumer).await?, ["kept#1"]);
    }
    Ok(())
}

async fn the_durable_kinds_share_their_names_and_the_non_durable_do_not(db: &Db) -> Verdict {
    let context = identified(db, "till").await?;
    context.create_durable_consumer(&news(), "own").await?.close().await?;
    context.create_shared_durable_consumer(&news(), "shared").await?.close().await?;
    db.send(news(), &["a"]).await?;
    fails(context.create_shared_durable_consumer(&news(), "own").await, IllegalState);
    fails(context.create_durable_consumer(&news(), "shared").await, IllegalState);
    assert_eq!(drain(&mut context.create_shared_consumer(&news(), "own").await?).await?, NOTHING);
    assert_eq!(drain(&mut context.create_durable_consumer(&news(), "own").await?).await?, ["a#1"]);
    Ok(())
}

async fn unsubscribing_is_refused_while_a_consumer_or_a_message_is_open(db: &Db) -> Verdict {
    let (reader, admin) =
        (db.context(Transacted).await?, db.elsewhere().await.create_context().await?);
    fails(admin.unsubscribe("feed").await, InvalidDestination);
    let mut consumer = reader.create_shared_durable_consumer(&news(), "feed").await?;
    db.send(news(), &["a", "b"]).await?;
    fails(admin.unsubscribe("feed").await, IllegalState);
    next(&mut consumer).await?;
    consumer.close().await?;
    fails(admin.unsubscribe("feed").await, IllegalState);
    reader.commit().await?;
    admin.unsubscribe("feed").await?;
    assert_eq!((db.subscribers("news").await?.len(), db.counts("news").await?), (0, (0, 0, 1)));
    fails(admin.unsubscribe("feed").await, InvalidDestination);
    Ok(())
}

async fn a_closed_subscribers_messages_can_still_be_settled(db: &Db) -> Verdict {
    for mode in [ClientAcknowledge, Transacted] {
        let context = db.context(mode).await?;
        let mut consumer = context.create_consumer(news()).await?;
        db.send(news(), &["a"]).await?;
        next(&mut consumer).await?;
        consumer.close().await?;
        if mode == Transacted { context.commit().await } else { context.acknowledge().await }?;
        assert_eq!(db.subscribers("news").await?, NOTHING);
    }
    Ok(())
}

async fn no_local_keeps_out_the_own_connection_and_client_id(db: &Db) -> Verdict {
    let context = db.context(AutoAcknowledge).await?;
    let mut foreign =
        context.create_consumer(news()).selector("a IS NULL OR a = 1").no_local().await?;
    let mut all = context.create_consumer(news()).await?;
    context.create_context(AutoAcknowledge).await?.create_producer().send(news(), "own").await?;
    db.send(news(), &["other"]).await?;
    assert_eq!(drain(&mut foreign).await?, ["other#1"]);
    let own = next(&mut all).await?;
    assert_eq!(Vec::from_iter(own.properties().keys()), ["JMSXDeliveryCount"]);
    db.context(AutoAcknowledge).await?.create_producer().send(news(), own).await?;
    assert_eq!(drain(&mut foreign).await?, ["own#1"]);
    fails(context.create_consumer(jobs()).no_local().await, IllegalArgument);

    let first = identified(db, "O'Till").await?;
    first.create_durable_consumer(&news(), "feed").no_local().await?;
    first.close().await?;
    let second = identified(db, "O'Till").await?;
    second.create_producer().send(news(), "same id").await?;
    db.aq.queue("news").enqueue("native").await?;
    let mut durable = second.create_durable_consumer(&news(), "feed").no_local().await?;
    assert_eq!(drain(&mut durable).await?, ["native#1"]);
    Ok(())
}

async fn names_are_any_text_and_their_case_counts(db: &Db) -> Verdict {
    let (long, wide) = ("a".repeat(128), "𝒜".repeat(128));
    let names = ["feed", "Feed", "FEED", "für 'alle'", "f_r__alle_", &long, &wide];
    let contexts = [db.context(AutoAcknowledge).await?, identified(db, &wide).await?];
    for context in &contexts {
        for name in names {
            context.create_shared_durable_consumer(&news(), name).await?.close().await?;
        }
    }
    db.send(news(), &["a"]).await?;
    assert!(db.subscribers("news").await?.contains(&"feed".to_owned()));
    for context in &contexts {
        for name in names {
            let mut consumer = context.create_shared_durable_consumer(&news(), name).await?;
            assert_eq!(drain(&mut consumer).await?, ["a#1"], "{name}");
            drop(consumer);
            context.unsubscribe(name).await?;
        }
        for name in ["", "\0", &"a".repeat(129)] {
            fails(context.create_shared_consumer(&news(), name).await, IllegalArgument);
        }
    }
    assert_eq!(db.subscribers("news").await?, NOTHING);
    Ok(())
}

async fn consumers_that_open_a_subscription_at_once_share_one(db: &Db) -> Verdict {
    let factories = [db.factory(), db.elsewhere().await, db.elsewhere().await];
    for selector in ["", "TRUE"] {
        let opening = factories.iter().map(async |factory| {
            let context = factory.create_context().await?;
            let consumer =
                context.create_shared_durable_consumer(&news(), "a b").selector(selector).await?;
            context.create_producer().send(news(), "after").await.map(|_| consumer)
        });
        for consumer in futures::future::try_join_all(opening).await? {
            consumer.close().await?;
        }
        assert_eq!((db.subscribers("news").await?.len(), db.counts("news").await?.0), (1, 3));
    }
    Ok(())
}

on_every_store!(
    each_subscription_gets_its_own_copy_of_what_matches_from_then_on,
    a_shared_subscription_splits_its_messages_and_ends_with_its_last_consumer,
    a_durable_subscription_collects_while_its_client_is_away,
    an_unshared_durable_subscription_needs_a_client_id_and_has_one_consumer,
    reopening_on_other_terms_starts_afresh,
    a_shared_subscription_in_use_keeps_its_terms,
    the_durable_kinds_share_their_names_and_the_non_durable_do_not,
    unsubscribing_is_refused_while_a_consumer_or_a_message_is_open,
    a_closed_subscribers_messages_can_still_be_settled,
    no_local_keeps_out_the_own_connection_and_client_id,
    names_are_any_text_and_their_case_counts,
    consumers_that_open_a_subscription_at_once_share_one,
);

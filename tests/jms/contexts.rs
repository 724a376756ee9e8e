//! The simplified API.

use std::collections::BTreeMap;

use aq::QueueSpec;

use crate::support::*;

async fn a_connection_closes_with_its_last_context(db: &Db) -> Verdict {
    let factory = db.factory().with_client_id("till");
    let first = factory.create_context().await?;
    let second = first.create_context(ClientAcknowledge).await?;
    let temporary = first.create_temporary_queue().await?;
    first.close().await?;
    fails(first.create_context(AutoAcknowledge).await, IllegalState);
    fails(first.start().await, IllegalState);
    fails(factory.create_context().await, InvalidClientId);
    assert_eq!(second.client_id(), Some("till"));
    second.create_consumer(&temporary).await?;

    second.close().await?;
    assert!(!db.has_queue(temporary.name()).await?);
    factory.create_context().await?;
    Ok(())
}

async fn without_auto_start_a_context_delivers_once_it_is_started(db: &Db) -> Verdict {
    db.send(jobs(), &["a"]).await?;
    let context = db.context(AutoAcknowledge).await?.with_auto_start(false);
    let mut consumer = context.create_consumer(jobs()).await?;
    assert_eq!(drain(&mut consumer).await?, NOTHING);
    context.start().await?;
    assert_eq!(drain(&mut consumer).await?, ["a#1"]);
    Ok(())
}

async fn what_is_set_on_the_producer_beats_the_message(db: &Db) -> Verdict {
    let context = db.context(AutoAcknowledge).await?;
    let message = TextMessage::new("").with_correlation_id("own").with_message_type("own");
    let message = message.with_reply_to(jobs()).with_property("a", 1).with_property("b", 1);
    let producer = context.create_producer().with_property("b", 2);
    producer.send(jobs(), &message).await?;
    let producer = producer.with_correlation_id("c").with_message_type("t").with_reply_to(news());
    producer.send(jobs(), &message).await?;
    fails(producer.with_property("", 1).send(jobs(), "").await, IllegalArgument);

    let mut consumer = context.create_consumer(jobs()).await?;
    for (id, kind, to) in [("own", "own", Destination::from(jobs())), ("c", "t", news().into())] {
        let got = next(&mut consumer).await?;
        assert_eq!((got.correlation_id(), got.message_type()), (Some(id), Some(kind)));
        assert_eq!(
            (got.reply_to(), got.property("a")?, got.property("b")?),
            (Some(&to), Some(1), Some(2))
        );
    }
    Ok(())
}

async fn bare_bodies_are_sent_and_received(db: &Db) -> Verdict {
    let context = db.context(AutoAcknowledge).await?;
    let (producer, map) = (context.create_producer(), BTreeMap::from([("id".to_owned(), 2)]));
    producer.send(jobs(), "text").await?;
    producer.send(jobs(), vec![1_u8]).await?;
    producer.send(jobs(), map.clone()).await?;
    producer.send(jobs(), ObjectMessage::new(Order { id: 3 })).await?;
    let kinds = context.create_browser(&jobs()).await?.map_ok(|message| message.kind());
    use MessageKind as Kind;
    assert_eq!(
        kinds.try_collect::<Vec<_>>().await?,
        [Kind::Text, Kind::Bytes, Kind::Map, Kind::Object]
    );

    let mut consumer = context.create_consumer(jobs()).await?;
    assert_eq!(consumer.receive_body().await?, Some("text".to_owned()));
    assert_eq!(consumer.receive_body_no_wait().await?, Some(vec![1_u8]));
    assert_eq!(consumer.receive_body_timeout(PATIENCE).await?, Some(map));
    assert_eq!(consumer.receive_body().await?, Some(Order { id: 3 }));
    assert_eq!(consumer.receive_body_no_wait::<Order>().await?, None);
    consumer.close().await?;
    assert_eq!(db.counts("jobs").await?, (0, 0, 4));
    Ok(())
}

async fn a_body_of_another_type_comes_again_or_counts_as_received_by_the_mode(db: &Db) -> Verdict {
    for mode in MODES {
        let producer = db.context(AutoAcknowledge).await?.create_producer();
        producer.send(jobs(), "text").await?;
        producer.send(jobs(), Message::empty()).await?;
        producer.send(jobs(), StreamMessage::new().with(1)).await?;
        let context = db.context(mode).await?;
        let mut consumer = context.create_consumer(jobs()).await?;
        for kind in [MessageKind::Text, MessageKind::Empty, MessageKind::Stream] {
            fails(consumer.receive_body::<Vec<i32>>().await, MessageFormat);
            if matches!(mode, AutoAcknowledge | DupsOkAcknowledge) {
                let again = next(&mut consumer).await?;
                assert_eq!((again.kind(), again.delivery_count()), (kind, 1));
            }
        }
        assert!(consumer.receive_no_wait().await?.is_none());
        if mode == Transacted { context.commit().await } else { context.acknowledge().await }?;
    }
    assert_eq!(db.counts("jobs").await?, (0, 0, 12));
    Ok(())
}

async fn a_body_that_cannot_be_read_is_neither_dropped_nor_in_the_way_for_ever(db: &Db) -> Verdict {
    db.aq.admin().create_queue(QueueSpec::new("jobs").max_retries(1)).await?;
    let context = db.context(AutoAcknowledge).await?;
    for (gives_up, expected_errors) in [(false, 10), (true, 2)] {
        context.create_producer().send(jobs(), "no order").await?;
        context.create_producer().send(jobs(), ObjectMessage::new(Order { id: 1 })).await?;
        let (mut consumer, mut errors) = (context.create_consumer(jobs()).await?, 0);
        while consumer.receive_body::<Order>().await.is_err() {
            errors += 1;
            if gives_up {
                consumer.close().await?;
                consumer = context.create_consumer(jobs()).await?;
            }
        }
        assert_eq!(errors, expected_errors);
        assert_eq!(db.drain(dead_jobs()).await?, ["no order#3"]);
    }
    Ok(())
}

async fn an_error_has_a_text_a_code_and_its_native_form(db: &Db) -> Verdict {
    let mut limits = aq::Limits::default();
    limits.body_bytes = 1;
    let aq = db.client(aq::Config::default().limits(limits)).await;
    let producer = ConnectionFactory::new(aq).create_context().await?.create_producer();
    assert!(fails(producer.send(jobs(), "ab").await, ResourceAllocation).contains("body_bytes"));

    db.aq.admin().stop_queue("jobs", aq::Direction::Enqueue).await?;
    let error = producer.send(jobs(), "a").await.unwrap_err();
    assert_eq!((error.kind(), error.native().ora()), (IllegalState, Some(25207)));
    assert_eq!(aq::Error::from(error).kind(), aq::ErrorKind::Stopped);
    Ok(())
}

on_every_store!(
    a_connection_closes_with_its_last_context,
    without_auto_start_a_context_delivers_once_it_is_started,
    what_is_set_on_the_producer_beats_the_message,
    bare_bodies_are_sent_and_received,
    a_body_of_another_type_comes_again_or_counts_as_received_by_the_mode,
    a_body_that_cannot_be_read_is_neither_dropped_nor_in_the_way_for_ever,
    an_error_has_a_text_a_code_and_its_native_form,
);

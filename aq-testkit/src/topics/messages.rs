//! What is sent is what arrives.

use std::collections::HashSet;
use std::time::SystemTime;

use aq_core::{BodyKind, Value};
use serde::{Deserialize, Serialize};

use crate::support::*;

fn awkward_values() -> Vec<Value> {
    vec![
        Value::Null,
        Value::Bool(true),
        Value::Byte(i8::MIN),
        Value::Short(i16::MAX),
        Value::Int(-1),
        Value::Long(i64::MAX),
        Value::Float(0.1),
        Value::Double(1.0),
        Value::Double(f64::MIN_POSITIVE),
        Value::Double(f64::NEG_INFINITY),
        Value::Char('ß'),
        Value::from(""),
        Value::from("quote ' \" \\ \n 🦀"),
        Value::Bytes(vec![0, 255, 0]),
    ]
}

fn named(values: Vec<Value>) -> impl Iterator<Item = (String, Value)> {
    values.into_iter().enumerate().map(|(index, value)| (format!("value {index}"), value))
}

pub(super) async fn a_json_queue_keeps_the_form_in_which_a_body_was_sent(db: &Db) -> Verdict {
    let queue = db.jobs(jobs().payload(BodyKind::Json)).await?;
    for (sent, json) in [
        (Body::text("[1]"), "[1]"),
        (Body::bytes(&b"\xff\xfe[\x001\x00]\x00"[..]), "[1]"),
        (Body::stream([1_i16]), "[1]"),
        (Body::map([("a", 'b')]), r#"{"a":"b"}"#),
        (Body::object("Order", &[1])?, "[1]"),
    ] {
        queue.enqueue(Message::new(sent.clone())).await?;
        let taken = queue.take().await?;
        assert_eq!((taken.body(), taken.body().as_sent()), (&Body::json_text(json)?, &sent));
        taken.ack().await?;
    }
    Ok(())
}

/// Checks each way of reading, with a client that did not send the messages.
async fn assert_round_trip(db: &Db, sent: &[Message]) -> Verdict {
    db.jobs(jobs()).await?.enqueue_all(sent.to_vec()).await?;
    let reader = db.client().await?;
    let jobs = reader.queue("jobs");

    let browsed = jobs.browse().list().await?;
    let leases = jobs.dequeue().batch(sent.len()).await?;
    let leased = leases.iter().map(|delivery| (**delivery).clone()).collect();
    leases.release().await?;
    let mut tx = reader.begin().await?;
    let removed = jobs.dequeue().in_tx(&mut tx).batch(sent.len()).await?;
    tx.commit().await?;

    for (way, read) in [("browsed", browsed), ("leased", leased), ("removed", removed)] {
        let read: Vec<Message> = read.into_iter().map(|read| read.into_message()).collect();
        assert_eq!(read, sent, "{way}");
    }
    Ok(())
}

pub(super) async fn every_kind_of_body_arrives_byte_for_byte(db: &Db) -> Verdict {
    let bodies = [
        Body::empty(),
        Body::bytes(Vec::new()),
        Body::bytes((0..=255).collect::<Vec<u8>>()),
        Body::text(""),
        Body::text("größer 🦀 \r\n\t '; --"),
        Body::json_text(r#"{ "b":1.10,  "a":1e400, "b":12345678901234567890123 }"#)?,
        Body::xml("<?xml version='1.0'?>\n<a  b='1'><![CDATA[<]]></a>")?,
        Body::map(named(awkward_values())),
        Body::stream(awkward_values()),
        Body::object("shop.Order", &[1, 2])?,
    ];
    assert_round_trip(db, &bodies.map(Message::new)).await
}

pub(super) async fn a_body_of_megabytes_arrives_whole(db: &Db) -> Verdict {
    let data: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
    assert_round_trip(db, &[Message::bytes(data)]).await
}

pub(super) async fn properties_and_annotations_keep_their_types(db: &Db) -> Verdict {
    let message = named(awkward_values()).fold(Message::empty(), |message, (name, value)| {
        message.with_property(&name, value.clone()).with_annotation(name.to_uppercase(), value)
    });
    assert_round_trip(db, &[message]).await
}

pub(super) async fn headers_arrive_as_sent(db: &Db) -> Verdict {
    let full = Message::text("full")
        .with_priority(i32::MIN)
        .with_expiration(HOUR)
        .with_correlation("é".repeat(1024))
        .with_message_type("order/v2")
        .with_reply_to("replies")
        .with_sender("shop")
        .with_group_key("customer 7")
        .with_exception_queue("not_yet_created");
    let blank = Message::text("blank").with_correlation("").with_priority(i32::MAX);
    assert_round_trip(db, &[full, Message::text("bare"), blank]).await
}

pub(super) async fn the_longest_correlations_are_found_and_survive_a_route_and_an_export(
    db: &Db,
) -> Verdict {
    // Four bytes each, and too varied to be compressed into an index entry.
    let wide = |last| {
        (0..1023)
            .filter_map(|n| char::from_u32(0x1_0000 + n * n * 3917 % 0xF_0000))
            .chain([last])
            .collect::<String>()
    };
    let bytes = Vec::from_iter((0..=255).cycle().take(1024));
    let messages = [
        Message::text("a").with_correlation(wide('a')),
        Message::text("b").with_correlation(wide('b')),
        Message::text("near").with_correlation("ID:AMQP-BINARY:00"),
        Message::text("short").with_correlation_bytes([0]),
        Message::text("binary").with_correlation_bytes(&bytes),
    ];
    assert_eq!(messages[4].correlation_bytes(), Some(bytes));
    let (news, _) = (db.news(&[]).await?, db.jobs(jobs()).await?);
    db.admin().add_subscriber("news", Subscriber::new("out").forward_to("jobs")).await?;
    let overlong = Message::empty().with_correlation(wide('a') + "b");
    fails(news.enqueue(overlong).await, InvalidInput).naming("1025 characters");
    let overlong = Message::empty().with_correlation_bytes([0; 1025]);
    fails(news.enqueue(overlong).await, InvalidInput).naming("1025 bytes");
    news.enqueue_all(messages.clone()).await?;
    let routing = db.client().await?;
    tokio::spawn(routing.runner().run());
    db.until_census("news", "empty").await?;
    routing.close().await;

    let (new, mut file) = (db.clients_of_a_new_database(1).await?.remove(0), Vec::new());
    db.admin().export(&mut file, aq_core::Traffic::Stop).await?;
    new.admin().import(&file[..]).await?;
    for sent in messages.iter().rev() {
        let found =
            new.queue("jobs").dequeue().correlation(sent.correlation().unwrap()).one().await?;
        assert_eq!((found.body(), found.correlation()), (sent.body(), sent.correlation()));
    }
    Ok(())
}

pub(super) async fn nul_is_kept_in_bodies_and_properties(db: &Db) -> Verdict {
    let messages = [
        Message::text("a\0b"),
        Message::json("a\0b")?,
        Message::new(Body::map([("a\0", "b\0")])),
        Message::empty().with_property("note", "a\0b").with_property("letter", '\0'),
    ];
    assert_round_trip(db, &messages).await
}

pub(super) async fn each_message_gets_its_own_id(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut ids: Vec<_> = jobs.enqueue_all(["same"; 3]).await?.iter().map(|e| e.id()).collect();
    ids.push(db.client().await?.queue("jobs").enqueue("same").await?.id());

    let taken = jobs.dequeue().batch(9).await?;
    assert_eq!(taken.iter().map(|delivery| delivery.id()).collect::<Vec<_>>(), ids);
    ids.push(db.plain("other").await?.enqueue("same").await?.id());
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 5);
    Ok(())
}

pub(super) async fn the_queue_fills_in_its_own_facts(db: &Db) -> Verdict {
    db.jobs_holding(&["a"]).await?;
    let taken = db.queue("JOBS").take().await?;

    assert_eq!((taken.queue(), taken.consumer(), taken.priority()), ("jobs", None, 0));
    assert_eq!((taken.attempts(), taken.last_error(), taken.dead_letter()), (0, None, None));
    assert_eq!((taken.expiration(), taken.correlation()), (None, None));
    // Wide enough for a server whose clock is off, but not for a wrong unit or time zone.
    let now = SystemTime::now();
    assert!((now - HOUR / 4..now + HOUR / 4).contains(&taken.enqueued_at()));
    Ok(())
}

pub(super) async fn a_forwarded_message_starts_afresh(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    jobs.take().await?.nack("once").await?;
    let old = jobs.take().await?;
    jobs.enqueue((*old).clone().into_message()).await?;

    let new = jobs.take().await?;
    assert_eq!((old.attempts(), new.attempts(), new.last_error()), (1, 0, None));
    assert_ne!(new.id(), old.id());
    Ok(())
}

pub(super) async fn a_typed_queue_sends_and_receives_serde_values(db: &Db) -> Verdict {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        region: String,
        price: f64,
    }
    db.jobs(jobs().payload(BodyKind::Json)).await?;
    let orders = db.typed_queue::<Order>("jobs");
    let order = Order { region: "EUROPE".to_owned(), price: 23.2 };
    orders.enqueue(order.clone()).await?;

    assert_eq!(db.queue("jobs").browse().labels().await?, [r#"{"region":"EUROPE","price":23.2}"#]);
    assert_eq!(orders.dequeue().await?.unwrap().body(), &order);
    Ok(())
}

pub(super) async fn a_body_that_cannot_be_decoded_counts_as_an_attempt(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(1)).await?;
    jobs.enqueue("not a number").await?;
    for _ in 0..2 {
        fails(db.typed_queue::<u32>("jobs").dequeue().await, InvalidPayload).naming("u32");
    }
    db.until_census("jobs", "1 dead").await?;
    assert!(jobs.browse().dead().only().await?.last_error().unwrap().contains("u32"));
    Ok(())
}

pub(super) async fn messages_outlive_the_client_that_sent_them(db: &Db) -> Verdict {
    let sender = db.client().await?;
    sender.admin().create_queue(jobs()).await?;
    sender.queue("jobs").enqueue_all(["a", "b"]).await?;
    sender.close().await;

    assert_eq!(db.client().await?.queue("jobs").drain().await?, ["a", "b"]);
    Ok(())
}

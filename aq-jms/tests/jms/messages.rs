use std::time::Duration;

use aq_core::{Body, DeadReason, Value};
use aq_jms::SessionMode::AutoAcknowledge;
use aq_jms::{DeliveryMode, ErrorKind, ObjectMessage, Queue, TextMessage, Topic};
use serde::{Deserialize, Serialize};

use crate::{drain, jobs, kind, news, open};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u32,
}

#[tokio::test]
async fn headers_and_properties_arrive_as_sent() {
    let (_aq, context) = open(AutoAcknowledge).await;
    let message = TextMessage::new("hello")
        .with_correlation_id("c-1")
        .with_message_type("greeting")
        .with_reply_to(news())
        .with_property("small", 7_i8)
        .with_property("JMSXGroupID", "g");
    let producer = context.create_producer().with_delivery_mode(DeliveryMode::NonPersistent);
    let sent = producer.send(&jobs(), message).await.unwrap();

    let selector = format!("JMSMessageID = '{}'", sent.message_id());
    let mut consumer = context.create_consumer(&jobs()).selector(selector).await.unwrap();
    let got = consumer.receive_no_wait().await.unwrap().unwrap();
    assert_eq!(got.message_id(), sent.message_id());
    assert_eq!(got.to_text_message().unwrap().text(), "hello");
    assert_eq!((got.correlation_id(), got.message_type()), (Some("c-1"), Some("greeting")));
    assert_eq!((got.destination(), got.reply_to()), (&jobs().into(), Some(&news().into())));
    assert_eq!((got.priority(), got.expiration()), (4, None));
    assert_eq!(got.delivery_mode(), DeliveryMode::NonPersistent);
    assert_eq!(got.properties()["small"], Value::Byte(7));
    assert_eq!(got.property("JMSXDeliveryCount").unwrap(), Some(1));
    assert_eq!(got.property("JMSXGroupID").unwrap(), Some("g".to_owned()));
    assert_eq!(got.native().group_key(), Some("g"));
}

#[test]
fn properties_convert_by_the_standard_table() {
    let message = TextMessage::new("")
        .with_property("int", 5)
        .with_property("float", 1.0_f32)
        .with_property("digits", "300")
        .with_property("real", " 1.5f ")
        .with_property("word", "inf")
        .with_property("yes", "TRUE");
    assert_eq!(message.property("int").unwrap(), Some(5_i64));
    assert_eq!(message.property("float").unwrap(), Some("1.0".to_owned()));
    assert_eq!(message.property("digits").unwrap(), Some(300_i16));
    assert_eq!(message.property("real").unwrap(), Some(1.5_f64));
    assert_eq!(message.property("yes").unwrap(), Some(true));
    assert_eq!(message.property("word").unwrap(), Some(false));
    assert_eq!(message.property::<i32>("unset").unwrap(), None);
    assert_eq!(kind(message.property::<i16>("int")), ErrorKind::MessageFormat);
    assert_eq!(kind(message.property::<f64>("int")), ErrorKind::MessageFormat);
    assert_eq!(kind(message.property::<i8>("digits")), ErrorKind::NumberFormat);
    assert_eq!(kind(message.property::<f64>("word")), ErrorKind::NumberFormat);
}

#[tokio::test]
async fn objects_and_native_json_read_as_object_messages() {
    let (aq, context) = open(AutoAcknowledge).await;
    let message = ObjectMessage::new(&Order { id: 1 }).with_type_name("shop.Order");
    context.create_producer().send(&jobs(), message).await.unwrap();
    aq.queue("jobs").enqueue(Body::json(&Order { id: 2 }).unwrap()).await.unwrap();

    let mut consumer = context.create_consumer(&jobs()).await.unwrap();
    for (id, type_name) in [(1, Some("shop.Order")), (2, None)] {
        let got = consumer.receive().await.unwrap().unwrap();
        let order = got.to_object_message::<Order>().unwrap();
        assert_eq!((order.object(), order.type_name()), (&Order { id }, type_name));
        assert_eq!(kind(got.text()), ErrorKind::MessageFormat);
        assert_eq!(kind(got.object::<bool>()), ErrorKind::MessageFormat);
    }
}

#[tokio::test]
async fn a_body_of_any_kind_survives_receiving_and_forwarding() {
    let (aq, context) = open(AutoAcknowledge).await;
    aq.admin().create_queue("onward").await.unwrap();
    let mut consumer = context.create_consumer(&jobs()).await.unwrap();
    for body in [Body::bytes(vec![0, 255]), Body::map([("n", 1_i16)]), Body::empty()] {
        let native = aq_core::Message::new(body).with_property("raw", vec![1_u8]);
        let native = native.with_annotation("other.layer", 1).with_group_key("g");
        aq.queue("jobs").enqueue(native.clone()).await.unwrap();
        let got = consumer.receive().await.unwrap().unwrap();
        context.create_producer().send(Queue::new("onward"), got).await.unwrap();

        let forwarded = aq.queue("onward").dequeue().await.unwrap().unwrap();
        assert_eq!(**forwarded, native);
        forwarded.ack().await.unwrap();
    }
}

#[tokio::test]
async fn a_higher_priority_goes_first_and_is_stored_reversed() {
    let (aq, context) = open(AutoAcknowledge).await;
    for priority in [0, 9, 4] {
        context.create_producer().with_priority(priority).send(&jobs(), "").await.unwrap();
    }
    aq.queue("jobs").enqueue(aq_core::Message::empty().with_priority(i32::MIN)).await.unwrap();
    let too_high = context.create_producer().with_priority(10).send(&jobs(), "").await;
    assert_eq!(kind(too_high), ErrorKind::IllegalArgument);

    let mut consumer = context.create_consumer(&jobs()).await.unwrap();
    for expected in [(9, i32::MIN), (9, -5), (4, 0), (0, 4)] {
        let got = consumer.receive().await.unwrap().unwrap();
        assert_eq!((got.priority(), got.native().priority()), expected);
    }
}

#[tokio::test]
async fn the_time_to_live_counts_from_the_send_not_from_the_end_of_the_delay() {
    let (_aq, context) = open(AutoAcknowledge).await;
    let (delay, life) = (Duration::from_millis(50), Duration::from_secs(600));
    let producer = context.create_producer().with_delivery_delay(delay);
    producer.clone().with_time_to_live(delay / 2).send(&jobs(), "never seen").await.unwrap();
    producer.with_time_to_live(life).send(&jobs(), "seen").await.unwrap();

    let got = context.create_consumer(&jobs()).await.unwrap().receive().await.unwrap().unwrap();
    assert_eq!(got.text().unwrap(), "seen");
    assert_eq!(got.delivery_time(), got.timestamp() + delay);
    assert_eq!(got.expiration(), Some(got.timestamp() + life));

    let mut dead = context.create_consumer(&Queue::new("AQ$_jobs_E")).await.unwrap();
    let expired = dead.receive().await.unwrap().unwrap();
    assert_eq!(expired.native().dead_letter().unwrap().reason, DeadReason::Expired);
}

#[tokio::test]
async fn a_selector_leaves_other_messages_in_the_queue() {
    let (_aq, context) = open(AutoAcknowledge).await;
    for region in ["US", "EU"] {
        let message = TextMessage::new(region).with_property("region", region);
        context.create_producer().send(&jobs(), message).await.unwrap();
    }
    let mut europe = context.create_consumer(&jobs()).selector("region = 'EU'").await.unwrap();
    assert_eq!(drain(&mut europe).await, ["EU#1"]);
    assert_eq!(drain(&mut context.create_consumer(&jobs()).await.unwrap()).await, ["US#1"]);

    let bad = context.create_consumer(&jobs()).selector("region = ").await.unwrap_err();
    assert_eq!(bad.kind(), ErrorKind::InvalidSelector);
    assert!(bad.native().position().is_some());
}

#[tokio::test]
async fn an_unknown_destination_or_one_of_the_other_kind_is_invalid() {
    let (_aq, context) = open(AutoAcknowledge).await;
    let producer = context.create_producer();
    for name in ["missing", "no spaces", "news"] {
        let queue = Queue::new(name);
        assert_eq!(kind(producer.send(&queue, "").await), ErrorKind::InvalidDestination);
        assert_eq!(kind(context.create_consumer(&queue).await), ErrorKind::InvalidDestination);
    }
    let error = producer.send(Topic::new("jobs"), "").await.unwrap_err();
    assert_eq!(error.to_string(), r#""jobs" is a Queue, not a Topic"#);
}

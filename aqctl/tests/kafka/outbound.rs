//! What Java's consumer finds of the messages that AQ sends.

use std::time::Duration;

use aq::trace::TraceContext;
use aq::{ErrorKind, Mapping, Message, MessageProducer, Subscriber};
use serde_json::{Value, json};

use crate::Home;
use crate::node::Node;

on_kafka!(
    a_subscriber_forwards_by_its_rule_and_transformation,
    keys_go_to_the_partitions_that_java_chooses,
    a_small_limit_on_batches_costs_no_order_and_no_innocent_message,
    a_record_that_fits_no_segment_dies_alone,
    a_record_that_the_topic_refuses_dies_alone,
    a_producer_refuses_what_kafka_cannot_do,
);

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

async fn a_subscriber_forwards_by_its_rule_and_transformation(node: &Node) {
    let (home, topic) = (Home::linked_to(&node.url()).await, node.topic("1"));
    let (admin, double) =
        (home.0.admin(), Mapping::new().set("price", "source.user_data.price * 2"));
    admin.create_transform("double", double).await.unwrap();
    let dear = Subscriber::new("dear").rule("tab.user_data.price > 1").transform("double");
    admin.add_subscriber("out", dear.forward_to(&*format!("{topic}@far"))).await.unwrap();
    let messages = [1, 2].map(|price| {
        let message = Message::json(&json!({"price": price})).unwrap().with_group_key("ann");
        message.with_property("total", 120).with_trace_context(&TraceContext::parse(TRACE).unwrap())
    });
    let sent = home.0.queue("out").enqueue_all(messages).allow_no_recipients().await.unwrap();
    home.route_when(|route| route.forwarded == 1).await;

    let (mut records, id) = (node.java("read", &topic, ""), sent[1].id().to_string());
    let key = records[0]["headers"].as_object_mut().unwrap().remove("aq-dedup-key").unwrap();
    assert!(key.as_str().unwrap().ends_with(&id), "{key}");
    let headers = json!({
        "aq-message-id": id, "content-type": "application/json", "traceparent": TRACE,
        "total": "120", "aq-types": r#"{"total":"int"}"#,
    });
    let record =
        json!({"partition": 0, "key": "ann", "value": r#"{"price":4}"#, "headers": headers});
    assert_eq!(records, json!([record]));
    // Kafka keeps track of a producer only if it is idempotent.
    assert_eq!(node.java("producers", &topic, ""), 1);
}

async fn keys_go_to_the_partitions_that_java_chooses(node: &Node) {
    let (ours, theirs) = (node.topic("7"), node.topic("7"));
    let keys = Vec::from_iter((0..60).map(|n| format!("{}{n}", "é".repeat(n % 5))));
    let chosen =
        node.send(&theirs, &Vec::from_iter(keys.iter().map(|key| format!("{key}=a"))).join(" "));
    let producer = node.cluster().producer(&ours).await.unwrap();
    let messages = keys.iter().map(|key| Message::text("a").with_group_key(key));
    producer.send_all(messages.collect()).await.unwrap();

    let records = node.java("read", &ours, "");
    let find =
        |key: &String| records.as_array().unwrap().iter().find(|it| it["key"] == *key).unwrap();
    assert_eq!(Value::from_iter(keys.iter().map(|key| find(key)["partition"].clone())), chosen);
}

async fn a_small_limit_on_batches_costs_no_order_and_no_innocent_message(node: &Node) {
    let (home, topic) =
        (Home::linked_to(&node.url()).await, node.topic("1 max.message.bytes=2000"));
    home.forward_to(&topic).await;
    let mut texts = Vec::from_iter((0..100).map(|number| number.to_string()));
    texts.insert(50, "x".repeat(3000));
    let messages = texts.iter().map(|text| Message::text(text).with_group_key("g"));
    home.0.queue("out").enqueue_all(messages).await.unwrap();
    assert_eq!(home.route_when(|route| route.pending == 0).await.dead, 1);
    texts.remove(50);
    assert_eq!(node.read(&topic, "value"), json!(texts));
    let dead = home.stored("AQ$_out_E", 1).await.remove(0);
    assert!(dead.last_error().unwrap().contains("max.message.bytes"), "{dead:?}");
}

async fn a_record_that_fits_no_segment_dies_alone(node: &Node) {
    let topic = node.topic("1 segment.bytes=1048576 max.message.bytes=5000000");
    let producer = node.cluster().producer(&topic).await.unwrap();
    let messages = vec!["a".into(), Message::text("x".repeat(2 << 20)), "b".into()];
    let error = producer.send_all(messages).await.unwrap_err();
    assert_eq!((error.kind(), error.index()), (ErrorKind::LimitExceeded, Some(1)), "{error}");
    assert!(error.to_string().contains("segment.bytes"), "{error}");
    assert_eq!(node.read(&topic, "value"), json!(["a", "b"]));
}

/// A compacted topic refuses the whole batch for one record without a key.
async fn a_record_that_the_topic_refuses_dies_alone(node: &Node) {
    let topic = node.topic("1 cleanup.policy=compact");
    let keyed = |text| Message::text(text).with_group_key(text);
    let producer = node.cluster().producer(&topic).await.unwrap();
    let error = producer.send_all(vec![keyed("a"), "no key".into(), keyed("b")]).await.unwrap_err();
    assert_eq!((error.kind(), error.index()), (ErrorKind::InvalidPayload, Some(1)), "{error}");
    assert_eq!(node.read(&topic, "value"), json!(["a", "b"]));
}

async fn a_producer_refuses_what_kafka_cannot_do(node: &Node) {
    let topic = node.topic("1");
    let producer = node.cluster().producer(&topic).await.unwrap();
    let late = Message::text("b").with_delay(Duration::from_secs(60));
    let error = producer.send_all(vec!["a".into(), late]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert_eq!(node.read(&topic, "value"), json!([]));
}

use aq_core::{Body, Subscriber};
use aq_jms::SessionMode::AutoAcknowledge;
use aq_jms::{ErrorKind, TextMessage};
use aq_transform::Mapping;

use crate::{drain, kind, news, open};

#[tokio::test]
async fn a_subscription_collects_what_matches_from_its_creation_on() {
    let (_aq, context) = open(AutoAcknowledge).await;
    let publish = async |text: &str, level: i32| {
        let message = TextMessage::new(text).with_property("level", level);
        context.create_producer().send(&news(), message).await.unwrap();
    };
    let subscribe = |name| context.create_shared_durable_consumer(&news(), name);
    publish("unheard", 9).await;
    subscribe("all").await.unwrap().close().await.unwrap();
    subscribe("grave").selector("level > 5").await.unwrap().close().await.unwrap();
    publish("rain", 1).await;
    publish("flood", 9).await;

    assert_eq!(drain(&mut subscribe("all").await.unwrap()).await, ["rain#1", "flood#1"]);
    assert_eq!(drain(&mut subscribe("grave").await.unwrap()).await, ["flood#1"]);
    assert_eq!(kind(subscribe("ALL").await), ErrorKind::InvalidDestination);
}

#[tokio::test]
async fn opening_a_subscriber_keeps_its_transformation_and_without_a_selector_its_rule() {
    let (aq, context) = open(AutoAcknowledge).await;
    let admin = aq.admin();
    let halve = Mapping::new().set("price", "source.user_data.price * 0.5");
    admin.ensure_transform("halve", halve).await.unwrap();
    let dear = Subscriber::new("dear").rule("tab.user_data.price > 10").transform("halve");
    admin.add_subscriber("news", dear).await.unwrap();

    let mut consumer = context.create_shared_durable_consumer(&news(), "dear").await.unwrap();
    for json in [r#"{"price":3}"#, r#"{"price":23.2}"#] {
        let message = aq_jms::Message::from(Body::json_text(json).unwrap());
        context.create_producer().send(&news(), message).await.unwrap();
    }
    let got = consumer.receive().await.unwrap().unwrap();
    assert_eq!(got.body().as_text().unwrap(), r#"{"price":11.6}"#);

    context.create_shared_durable_consumer(&news(), "dear").selector("x = 1").await.unwrap();
    let altered = admin.queue("news").await.unwrap().subscribers.remove(0);
    assert_eq!(altered.rule.as_deref(), Some("x = 1"));
    assert_eq!(altered.transform.as_deref(), Some("halve"));
}

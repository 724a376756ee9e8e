//! Long and binary correlations, any name for a property, and keys that a purge frees.

use aq::{Aq, Message, QueueSpec, Subscriber};

use crate::support::Session;

/// `send` gives the statement that enqueues to `q` with these SQL values for these options.
pub(crate) async fn check_headers(
    aq: &Aq,
    sql: &mut Session,
    messages: &str,
    send: impl Fn(&[(&str, &str)]) -> String,
) {
    let admin = aq.admin();
    admin.create_queue(QueueSpec::new("q").multi_consumer()).await.unwrap();
    let paid = r#""event-type" = 'paid'"#;
    admin.add_subscriber("q", Subscriber::new("rule").rule(paid)).await.unwrap();
    admin.add_subscriber("q", Subscriber::new("selector").selector(paid)).await.unwrap();
    let event = |kind| format!(r#"'{{"event-type": "{kind}"}}'"#);
    let (queue, paid) = (aq.queue("q"), event("paid"));

    let wide =
        (0..1024).filter_map(|n| char::from_u32(0x1_0000 + n * n * 3917 % 0xF_0000)).collect();
    let binary = format!("ID:AMQP_BINARY:{}", "00FF".repeat(512));
    for id in [wide, binary, format!("ID:AMQP_STRING:{}", "x".repeat(1024))] {
        let (fits, too_long) = (format!("'{id}'"), format!("'{id}00'"));
        sql.refuses(&send(&[("correlation", &too_long)]), "1024").await;
        sql.run(&send(&[("correlation", &fits), ("properties", &event("sent"))])).await;
        sql.run(&send(&[("correlation", &fits), ("properties", &paid)])).await;
        let shown = format!(
            "SELECT DISTINCT properties ->> 'event-type' FROM {messages}
             WHERE correlation = {fits} AND properties ->> 'event-type' = 'paid'"
        );
        sql.gives(&shown, &["paid"]).await;
        for consumer in ["rule", "selector"] {
            let got = queue.dequeue().consumer(consumer).correlation(&id).await.unwrap().unwrap();
            assert_eq!(
                (got.correlation(), got.property("event-type")),
                (Some(&*id), Some(&"paid".into()))
            );
            got.ack().await.unwrap();
        }
    }

    for (given, stored) in [
        ("ID:AMQP_BINARY:0aBf", "ID:AMQP_BINARY:0ABF"),
        (
            "ID:AMQP_UUID:0190ABCD-ef00-7000-8000-00000000000A",
            "ID:AMQP_UUID:0190abcd-ef00-7000-8000-00000000000a",
        ),
        ("ID:AMQP_BINARY:text", "ID:AMQP_BINARY:text"),
        ("ID:AMQP_UUID:TEXT", "ID:AMQP_UUID:TEXT"),
    ] {
        admin.purge("q").await.unwrap();
        sql.run(&send(&[("correlation", &format!("'{given}'")), ("properties", &paid)])).await;
        let native = Message::text("a").with_correlation(given).with_property("event-type", "paid");
        queue.enqueue(native).await.unwrap();
        sql.gives(&format!("SELECT DISTINCT correlation FROM {messages}"), &[stored]).await;
        for pattern in [given.to_owned(), format!("{}%", &given[..given.len() - 1])] {
            let got = queue.dequeue().consumer("rule").correlation(pattern).await.unwrap();
            got.unwrap().ack().await.unwrap();
        }
    }

    admin.purge("q").await.unwrap();
    let keyed = send(&[("dedup_key", "'k'"), ("properties", &paid)]);
    for (purged, left) in [("rule", "2"), ("selector", "1"), ("rule", "2")] {
        sql.run(&keyed).await;
        sql.gives(&format!("SELECT count(*) FROM {messages}"), &[left]).await;
        admin.purge("q").consumer(purged).await.unwrap();
    }
}

on_postgres! {
    async fn long_correlations_hyphens_and_purged_keys_work_from_sql(db) {
        let (aq, mut sql) = db.open().await;
        check_headers(&aq, &mut sql, "aq.messages", |options| {
            let named: String = options.iter().map(|(name, value)| format!(", {name} => {value}")).collect();
            format!("SELECT aq.enqueue('q', 'a'{named})")
        }).await;
        sql.run("SELECT aq.create_queue('plain'), aq.enqueue('plain', 'near', correlation => 'ID:AMQP-BINARY:AB'),
                        aq.enqueue('plain', 'it', correlation => 'ID:AMQP_BINARY:AB')").await;
        sql.gives("SELECT payload_text FROM aq.dequeue('plain', count => 2, correlation => 'ID:AMQP_BINARY:ab')", &["it"]).await;
    }
}

//! The same definitions and messages, through the views of each database.

use std::time::Duration;

use aq::{Aq, BodyKind, Delivery, Message, QueueSpec, Retention, Subscriber};

use crate::support::{Session, drain};

/// Leaves a message in each state. The one in flight is returned.
async fn populate(aq: &Aq) -> Delivery {
    let admin = aq.admin();
    let spec = QueueSpec::new("Orders").table("shop").multi_consumer().payload(BodyKind::Text);
    let spec = spec.max_retries(3).retention(Retention::Forever).comment("note");
    admin.create_queue(spec).await.unwrap();
    admin.create_transform("same", aq::transform::Convert::to(BodyKind::Text)).await.unwrap();
    let picky = Subscriber::new("idle").rule("priority * 2 = 99").transform("same");
    for subscriber in ["Billing".into(), "audit".into(), picky] {
        admin.add_subscriber("orders", subscriber).await.unwrap();
    }
    let orders = aq.queue("orders");
    let take = async || orders.dequeue().consumer("billing").await.unwrap().unwrap();
    orders.enqueue("done").await.unwrap();
    drain(aq, "orders", Some("billing")).await;
    let later = Message::text("later").with_recipient("billing").with_priority(2);
    let later = later.with_correlation("c").with_sender("till").with_property("n", 5);
    let later = later.with_delay(Duration::from_secs(3600));
    orders.enqueue(later.with_expiration(Duration::from_secs(90))).await.unwrap();
    for body in ["bad", "held"] {
        orders.enqueue(Message::text(body).with_recipient("billing")).await.unwrap();
    }
    take().await.reject("no good").await.unwrap();
    take().await
}

/// `prefix` is that of the views' names, and `text` the column with the body as text.
pub(crate) async fn check_views(aq: &Aq, sql: &mut Session, prefix: &str, text: &str) {
    let held = populate(aq).await;
    let mut check = async |query: &str, rows: &[&str]| {
        sql.gives(&query.replace("aq.", prefix).replace("payload_text", text), rows).await;
    };
    check(
        "SELECT queue, payload_text, consumer, state, attempts, original_queue, dead_reason, last_error
         FROM aq.messages ORDER BY payload_text, state",
        &[
            "AQ$_shop_E|bad|Billing|dead|1|Orders|rejected|no good",
            "Orders|done|Billing|processed|0|||",
            "Orders|done|audit|ready|0|||",
            "Orders|held|Billing|in_flight|0|||",
            "Orders|later|Billing|waiting|0|||",
        ],
    )
    .await;
    check("SELECT id FROM aq.messages WHERE state = 'in_flight'", &[&held.id().to_string()]).await;
    check("SELECT state FROM aq.messages WHERE dequeued_at >= enqueued_at", &["processed"]).await;
    check(
        "SELECT priority, correlation, sender, properties ->> 'n' FROM aq.messages
         WHERE delayed_until > enqueued_at",
        &["2|c|till|5"],
    )
    .await;
    check(
        "SELECT name, queue_table, max_retries, exception_queue, comment FROM aq.queues
         WHERE enqueue_enabled AND dequeue_enabled AND multi_consumer AND retention IS NULL AND id > 0",
        &["Orders|shop|3|AQ$_shop_E|note"],
    )
    .await;
    check("SELECT name FROM aq.queues WHERE is_exception", &["AQ$_shop_E"]).await;
    check(
        "SELECT name, payload_type, sort_order, json_schema, comment FROM aq.queue_tables
         WHERE multi_consumer AND NOT group_by_transaction",
        &["shop|text|priority||"],
    )
    .await;
    check(
        "SELECT queue, queue_table, name, rule, transform, delivery_mode FROM aq.subscribers
         WHERE NOT routes_in_sql AND NOT is_selector",
        &["Orders|shop|idle|priority * 2 = 99|same|both"],
    )
    .await;
    check(
        "SELECT queue, consumer, ready, waiting, in_flight, processed, dead, enqueued, dequeued
         FROM aq.stats ORDER BY queue, lower(coalesce(consumer, ''))",
        &[
            "AQ$_shop_E||1|0|0|0|0|0|0",
            "Orders||1|1|1|0|1|4|1",
            "Orders|audit|1|0|0|0|0|1|0",
            "Orders|Billing|0|1|1|1|1|4|1",
            "Orders|idle|0|0|0|0|0|0|0",
        ],
    )
    .await;
    check(
        "SELECT consumer FROM aq.stats
         WHERE consumer IS NOT NULL AND average_wait = oldest_ready_age AND total_wait = average_wait",
        &["audit"],
    )
    .await;
}

on_postgres! {
    async fn the_views_show_definitions_messages_and_counts(db) {
        let (aq, mut sql) = db.open().await;
        check_views(&aq, &mut sql, "aq.", "payload_text").await;
        sql.gives(
            "SELECT delayed_until - enqueued_at, expiration, enqueued_by = current_user FROM aq.messages WHERE state = 'waiting';
             SELECT dequeued_by = current_user FROM aq.messages WHERE state = 'processed';
             SELECT retry_delay[3], dedup_window FROM aq.queues WHERE name = 'Orders'",
            &["01:00:00|00:01:30|t", "t", "00:00:04|24:00:00"],
        ).await;
    }
}

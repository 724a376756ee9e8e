//! The demo's producer and consumers.

use std::time::Duration;

use aq::{Aq, Delivery, Result};
use futures::TryStreamExt;
use tokio::time::sleep;

use super::shop::{dice, messages_of};

const FIRST_ORDER: u64 = 10_000;
const BACKLOG: u64 = 120;

async fn place(shop: &Aq, orders: std::ops::Range<u64>) -> Result<()> {
    let mut tx = shop.begin().await?;
    for order in orders {
        for (queue, message) in messages_of(order)? {
            shop.queue(queue).enqueue(message).in_tx(&mut tx).await?;
        }
    }
    tx.commit().await
}

/// So that there is something to see at once.
pub(super) async fn send_a_backlog(shop: &Aq) -> Result<()> {
    place(shop, FIRST_ORDER..FIRST_ORDER + BACKLOG).await
}

/// Never ends. A visitor may stop or drop any queue, so each part tries again after an error.
pub(super) async fn run(shop: &Aq, warehouse: &Aq) {
    let ack = async |delivery: Delivery| delivery.ack().await;
    tokio::join!(
        produce(shop),
        consume(shop, "orders", Some("billing"), 30, ack),
        consume(shop, "orders", Some("europe"), 60, ack),
        // Too slow for its share.
        consume(shop, "orders", Some("fraud_check"), 2500, ack),
        consume(shop, "payments", None, 40, charge),
        consume(shop, "emails", None, 50, ack),
        consume(warehouse, "picking", None, 10, ack),
    );
}

async fn produce(shop: &Aq) {
    for order in FIRST_ORDER + BACKLOG.. {
        place(shop, order..order + 1).await.ok();
        // Busy and calm spells, for the plots.
        let pause = 120 + 4 * (order % 200).abs_diff(100) + dice(order, 9, 100);
        sleep(Duration::from_millis(pause)).await;
    }
}

async fn consume(
    aq: &Aq,
    queue: &str,
    consumer: Option<&str>,
    millis_each: u64,
    settle: impl AsyncFn(Delivery) -> Result<()>,
) {
    loop {
        let mut deliveries = aq.queue(queue).consumer(consumer).prefetch(1);
        while let Ok(Some(delivery)) = deliveries.try_next().await {
            sleep(Duration::from_millis(millis_each)).await;
            settle(delivery).await.ok();
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn charge(payment: Delivery) -> Result<()> {
    let body: serde_json::Value = payment.body().decode().unwrap_or_default();
    match dice(body["order"].as_u64().unwrap_or(0) % 1_000_000, 10, 40) {
        0 => payment.reject("card declined: insufficient funds").await,
        1 => payment.nack("the bank answered 503 Service Unavailable").await,
        2..6 if payment.attempts() == 0 => payment.nack("the gateway timed out").await,
        _ => payment.ack().await,
    }
}

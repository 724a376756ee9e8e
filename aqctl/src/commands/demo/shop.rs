//! The demo's definitions, and the messages that pass through them.

use std::time::Duration;

use aq::monitoring::SnapshotSettings;
use aq::{Aq, BodyKind, Link, Mapping, Message, QueueSpec, Result, RetryDelay, Subscriber};
use serde_json::json;

const MINUTE: Duration = Duration::from_secs(60);

pub(super) async fn define(shop: &Aq, warehouse: &Aq, warehouse_url: &str) -> Result<()> {
    warehouse.admin().create_queue("picking").await?;
    let admin = shop.admin();
    admin
        .set_snapshot_settings(SnapshotSettings::new(Duration::from_secs(2), 60 * MINUTE)?)
        .await?;
    let retries = RetryDelay::steps([1, 3, 8].map(Duration::from_secs));
    for spec in [
        QueueSpec::new("orders")
            .multi_consumer()
            .payload(BodyKind::Json)
            .retention(5 * MINUTE)
            .comment("Every order, for whoever subscribes"),
        QueueSpec::new("payments")
            .payload(BodyKind::Json)
            .max_retries(3)
            .retry_delay(retries)
            .exception_queue("payments_failed")
            .comment("Cards to charge; some fail"),
        QueueSpec::new("invoices").payload(BodyKind::Xml).comment("Its consumer is not running"),
        QueueSpec::new("emails")
            .payload(BodyKind::Text)
            .comment("Receipts, and reminders for later"),
    ] {
        admin.create_queue(spec).await?;
    }
    let without_card = Mapping::new().set("ship_to", "source.user_data.country").remove("card");
    admin.create_transform("without_card", without_card).await?;
    admin.add_link(Link::new("warehouse", warehouse_url)).await?;
    for subscriber in [
        Subscriber::new("billing"),
        Subscriber::new("fraud_check").rule("tab.user_data.total > 150"),
        Subscriber::new("europe").rule("tab.user_data.country in ('DE', 'FR', 'NL')"),
        Subscriber::new("shipping").transform("without_card").forward_to("picking@warehouse"),
    ] {
        admin.add_subscriber("orders", subscriber).await?;
    }
    Ok(())
}

/// Varies with the order and the aspect, and is the same in every run.
pub(super) fn dice(order: u64, aspect: u64, sides: u64) -> u64 {
    let mixed = (order * 31 + aspect).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) % sides
}

fn one_of<T: Copy, const N: usize>(order: u64, aspect: u64, choices: [T; N]) -> T {
    choices[usize::try_from(dice(order, aspect, N as u64)).unwrap_or(0)]
}

/// The messages that an order causes, each with its queue.
pub(super) fn messages_of(order: u64) -> Result<Vec<(&'static str, Message)>> {
    let goods = [("KETTLE", 39), ("MUG", 9), ("GRINDER", 120), ("BEANS-1KG", 24), ("SCALE", 55)];
    let ((sku, price), quantity) = (one_of(order, 1, goods), 1 + dice(order, 2, 3));
    let country = one_of(order, 3, ["DE", "FR", "NL", "US", "US", "JP", "BR"]);
    let (total, customer) = (price * quantity, format!("C-{}", 100 + dice(order, 4, 40)));
    let card = format!("**** {:04}", dice(order, 5, 10_000));
    let lines = json!([{"sku": sku, "quantity": quantity, "price": price}]);
    let placed = json!({
        "order": order, "customer": customer, "country": country, "total": total, "card": card,
        "lines": lines,
    });
    let invoice = format!(
        "<invoice order=\"{order}\"><customer country=\"{country}\">{customer}</customer>\
         <line sku=\"{sku}\" quantity=\"{quantity}\"/><total currency=\"EUR\">{total}</total></invoice>"
    );
    let channel = one_of(order, 6, ["web", "web", "app", "phone"]);
    let priority = if dice(order, 7, 10) == 0 { -1 } else { 0 };
    let mut all = vec![
        (
            "orders",
            Message::json(&placed)?.with_property("channel", channel).with_priority(priority),
        ),
        ("payments", Message::json(&json!({"order": order, "amount": total, "card": card}))?),
        ("emails", Message::text(format!("Thank you for order {order}."))),
    ];
    if dice(order, 8, 4) == 0 {
        all.push(("invoices", Message::xml(invoice)?));
        all.push((
            "emails",
            Message::text(format!("How was order {order}?")).with_delay(2 * MINUTE),
        ));
    }
    let label = |message: Message| {
        message.with_correlation(format!("order-{order}")).with_sender("checkout")
    };
    Ok(all.into_iter().map(|(queue, message)| (queue, label(message))).collect())
}

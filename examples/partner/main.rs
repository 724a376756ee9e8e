//! A partner sends orders as XML. Accounting wants invoices, and the warehouse a Rust struct.
//!
//! It runs on a temporary SQLite file, or on the database that `AQ_URL` names, where it replaces
//! only what it calls `example_…`.

use std::path::Path;

use aq::transform::{Pipeline, Xslt};
use aq::{BodyKind, ErrorKind, Message, QueueSpec, Subscriber};
use serde::Deserialize;

const ORDERS: &str = "example_partner_orders";

const IS_EUROPEAN: &str = r#"
    tab.user_data.existsNode('/order[g:region = "EU"]',
        'xmlns="urn:example:purchasing" xmlns:g="urn:example:geography"') = 1"#;

#[derive(Deserialize)]
struct Shipment {
    order: String,
    recipient: String,
    lines: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    sku: String,
    quantity: u32,
    item: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let on_sqlite = format!("sqlite:{}/partner.db", folder.path().display());
    let aq = aq::connect(&std::env::var("AQ_URL").unwrap_or(on_sqlite)).await?;
    define_queue(&aq.admin()).await?;

    let european = include_str!("order.xml");
    let american = european.replace(">EU<", ">US<").replace("007", "008");
    let orders = aq.queue(ORDERS);
    orders.enqueue(Message::xml(european)?.with_property("currency", "EUR")).await?;
    orders.enqueue(Message::xml(american)?).await?;

    println!("Accounting gets every order, as an invoice:");
    while let Some(invoice) = orders.dequeue().consumer("accounting").await? {
        println!("  {}", invoice.body().as_text()?.trim());
        invoice.ack().await?;
    }

    println!("The European warehouse gets its own, as a struct:");
    let shipments = aq.typed_queue::<Shipment>(ORDERS);
    while let Some(delivery) = shipments.dequeue().consumer("europe").await? {
        let Shipment { order, recipient, lines } = delivery.body();
        for Line { sku, quantity, item } in lines {
            println!("  order {order} for {recipient}: {quantity} × {sku} {item}");
        }
        delivery.ack().await?;
    }
    aq.close().await;
    Ok(())
}

/// The files are read here, once. Consumers need only the database.
async fn define_queue(admin: &aq::Admin) -> aq::Result<()> {
    match admin.force_drop_queue(ORDERS).await {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/partner");
    let invoice = Xslt::from_file(here.join("invoice.xsl"))?
        .param("seller", "Example Ltd")
        .param_from("currency", "source.properties.currency");
    admin.ensure_transform("example_invoice", invoice).await?;
    let shipment = Pipeline::from_file(here.join("shipment.toml"))?;
    admin.ensure_transform("example_shipment", shipment).await?;

    admin.create_queue(QueueSpec::new(ORDERS).multi_consumer().payload(BodyKind::Xml)).await?;
    let accounting = Subscriber::new("accounting").transform("example_invoice");
    admin.add_subscriber(ORDERS, accounting).await?;
    let europe = Subscriber::new("europe").rule(IS_EUROPEAN).transform("example_shipment");
    admin.add_subscriber(ORDERS, europe).await
}

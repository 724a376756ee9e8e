//! An online shop and its two warehouses, joined by one queue.
//!
//! It runs on a temporary SQLite file, or on the database that `AQ_URL` names, where it replaces
//! only what it calls `example_…`.

mod books;

use std::time::Duration;

use aq::jms::{ConnectionFactory, SessionMode, Topic};
use aq::{Aq, ErrorKind, Mapping, PostgresStore, QueueSpec, SqliteStore, Subscriber};
use books::Books;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::{Database, Pool};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ORDERS: &str = "example_orders";

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    id: i64,
    item: String,
    region: String,
    price: f64,
}

#[tokio::main]
async fn main() -> Outcome {
    let folder = tempfile::tempdir()?;
    let url =
        std::env::var("AQ_URL").unwrap_or(format!("sqlite:{}/shop.db", folder.path().display()));
    if url.starts_with("postgres") {
        let store = PostgresStore::from_url(&url)?;
        run(store.pool().clone(), Aq::new(store).await?).await
    } else {
        let store = SqliteStore::connect(&url).await?;
        run(store.pool().clone(), Aq::new(store).await?).await
    }
}

async fn run<DB: Database<Connection: Books>>(pool: Pool<DB>, aq: Aq<DB::Connection>) -> Outcome {
    println!("Running on {}.", DB::NAME);
    pool.acquire().await?.start_afresh().await?;
    define_queue(&aq.admin()).await?;

    println!("\nThe shop stores and enqueues each order in one transaction:");
    for (id, item, region, price, is_paid) in [
        (1, "teapot", "USA", 40.0, true),
        (2, "lamp", "EUROPE", 23.2, true),
        (3, "piano", "EUROPE", 9000.0, false),
        (4, "unicorn", "USA", 1.0, true),
        (5, "kettle", "EUROPE", 61.5, true),
    ] {
        let order = Order { id, item: item.into(), region: region.into(), price };
        let mut tx = pool.begin().await?;
        tx.record_order(&order).await?;
        aq.typed_queue(ORDERS).enqueue(&order).in_tx(&mut tx).await?;
        if is_paid {
            tx.commit().await?;
            println!("  order {id}: {item} for {region} at ${price}");
        } else {
            tx.rollback().await?;
            println!("  order {id}: payment declined, rolled back");
        }
    }

    println!("\nThe US warehouse works through its orders:");
    us_warehouse(&aq).await?;
    let backlog = aq.admin().stats(ORDERS).await?.consumers["europe_orders"].ready;
    println!(
        "\nThe European warehouse was down, with {backlog} orders waiting. It catches up, through JMS:"
    );
    european_warehouse(&pool, &aq).await?;

    println!("\nIn the exception queue:");
    let mut dead = aq.typed_queue::<Order>(ORDERS).browse().dead();
    while let Some(letter) = dead.try_next().await? {
        let (id, attempts, reason) = (letter.body().id, letter.attempts(), letter.last_error());
        println!("  order {id} after {attempts} attempts: {}", reason.unwrap_or_default());
    }

    let (orders, shipments) = pool.acquire().await?.counts().await?;
    println!("\nThe books hold {orders} orders and {shipments} shipments.");
    aq.close().await;
    Ok(())
}

async fn define_queue(admin: &aq::Admin) -> aq::Result<()> {
    match admin.force_drop_queue(ORDERS).await {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let to_euros = Mapping::new().set("price", "source.user_data.price * 0.5");
    admin.ensure_transform("example_usd_to_eur", to_euros).await?;

    let queue = QueueSpec::new(ORDERS).multi_consumer().max_retries(2).retry_delay(Duration::ZERO);
    admin.ensure_queue(queue).await?;
    let us = Subscriber::new("us_orders").rule("tab.user_data.region = 'USA'");
    admin.ensure_subscriber(ORDERS, us).await?;
    let europe = Subscriber::new("europe_orders").rule("tab.user_data.region = 'EUROPE'");
    admin.ensure_subscriber(ORDERS, europe.transform("example_usd_to_eur")).await
}

/// `Ok` commits the shipment and the removal of the message together; `Err` undoes both.
async fn us_warehouse<C: Books>(aq: &Aq<C>) -> aq::Result<()> {
    let consumer = aq.queue(ORDERS).consumer("us_orders").stop_when_idle(Duration::ZERO);
    let ship = async |order: Order, tx: &mut C| -> Outcome {
        tx.record_shipment(&order, "USD").await?;
        if order.item == "unicorn" {
            println!("  order {}: failed", order.id);
            return Err(format!("no {} in stock", order.item).into());
        }
        println!("  order {}: shipped {} at ${}", order.id, order.item, order.price);
        Ok(())
    };
    consumer.concurrency(4).process(ship).await
}

async fn european_warehouse<DB: Database<Connection: Books>>(
    pool: &Pool<DB>,
    aq: &Aq<DB::Connection>,
) -> Outcome {
    let context =
        ConnectionFactory::new(aq.clone()).create_context_with(SessionMode::Transacted).await?;
    let mut consumer =
        context.create_shared_durable_consumer(&Topic::new(ORDERS), "europe_orders").await?;
    while let Some(message) = consumer.receive_no_wait().await? {
        let order: Order = message.object()?;
        let mut tx = pool.begin().await?;
        tx.record_shipment(&order, "EUR").await?;
        context.commit_in(&mut tx).await?;
        tx.commit().await?;
        println!("  order {}: shipped {} at €{}", order.id, order.item, order.price);
    }
    Ok(context.close().await?)
}

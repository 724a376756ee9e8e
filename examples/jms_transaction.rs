//! A transacted JMS session that commits inside the application's own sqlx transaction.
//!
//! A payment is consumed, booked and answered with a receipt, all or nothing. It runs on a SQLite
//! file of its own; with `PostgresStore` and a `PgPool` the calls are the same.

use aq::jms::{ConnectionFactory, ObjectMessage, Queue, SessionMode};
use aq::{Aq, SqliteStore};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePool};

#[derive(Serialize, Deserialize)]
struct Payment {
    id: i64,
    cents: i64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let file = SqliteConnectOptions::new().filename(folder.path().join("bank.db"));
    let pool = SqlitePool::connect_with(file.create_if_missing(true)).await?;
    sqlx::query("CREATE TABLE ledger (id INTEGER PRIMARY KEY, cents INTEGER)")
        .execute(&pool)
        .await?;

    let aq = Aq::new(SqliteStore::new(pool.clone())).await?;
    let factory = ConnectionFactory::new(aq.clone());
    let (payments, receipts) = (Queue::new("payments"), Queue::new("receipts"));
    let shop = factory.create_context().await?;
    shop.create_producer()
        .send(&payments, ObjectMessage::new(Payment { id: 1, cents: 4000 }))
        .await?;

    let bank = factory.create_context_with(SessionMode::Transacted).await?;
    let mut incoming = bank.create_consumer(&payments).await?;
    while let Some(message) = incoming.receive().await? {
        let Payment { id, cents } = message.object()?;
        bank.create_producer().send(&receipts, format!("payment {id} is booked")).await?;

        let mut tx = pool.begin().await?;
        let booking = sqlx::query("INSERT INTO ledger VALUES ($1, $2)").bind(id).bind(cents);
        booking.execute(&mut *tx).await?;
        bank.commit_in(&mut tx).await?;
        if message.is_redelivered() {
            tx.commit().await?;
            println!("Delivery {}: committed", message.delivery_count());
            break;
        }
        tx.rollback().await?; // as if the process had failed here
        println!("Delivery {}: rolled back", message.delivery_count());
    }

    let total: i64 = sqlx::query_scalar("SELECT sum(cents) FROM ledger").fetch_one(&pool).await?;
    println!("The ledger holds {total} cents.");
    let mut answers = shop.create_consumer(&receipts).await?;
    while let Some(receipt) = answers.receive_body_no_wait::<String>().await? {
        println!("Receipt: {receipt}");
    }
    bank.close().await?;
    shop.close().await?;
    aq.close().await;
    Ok(())
}

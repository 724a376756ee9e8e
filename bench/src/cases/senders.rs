//! Sends outside a transaction: merged on SQLite, and buffered on PostgreSQL.

use anyhow::Result;
use aq::{Message, QueueSpec};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Executor, query, query_scalar};

use super::RATE;
use super::flow::send_from_many;
use crate::Options;
use crate::database::{Database, QUEUE};
use crate::orders::{Ledger, Order};
use crate::report::{Report, Target::AtLeast};
use crate::tasks::{interleave, rate, spawn_all};

async fn check_arrivals<C: ?Sized>(orders: &aq::Queue<Order, C>, ledger: &Ledger) -> Result<()> {
    loop {
        let batch = orders.dequeue().batch(1000).await?;
        if batch.is_empty() {
            return ledger.check(0);
        }
        batch.iter().for_each(|order| ledger.arrived(order.body().number));
        batch.ack().await?;
    }
}

async fn merged_on_sqlite(count: usize) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let aq = aq::connect(&format!("sqlite:{}", folder.path().join("aq.db").display())).await?;
    aq.admin().create_queue(QUEUE).await?;
    let (orders, ledger) = (aq.typed_queue(QUEUE), Ledger::default());
    let rate = rate(count, send_from_many(&orders, &ledger, count, Order::message)).await?;
    check_arrivals(&orders, &ledger).await?;
    aq.close().await;
    Ok(rate)
}

async fn bare_on_sqlite(count: usize) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let file = SqliteConnectOptions::new()
        .filename(folder.path().join("bare.db"))
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full);
    let (mut connection, ledger) = (file.connect().await?, Ledger::default());
    connection.execute("CREATE TABLE bare (id INTEGER PRIMARY KEY, body BLOB NOT NULL)").await?;
    let sending = async {
        for _ in 0..count {
            let insert = query("INSERT INTO bare (body) VALUES (?)");
            insert.bind(serde_json::to_vec(&ledger.order())?).execute(&mut connection).await?;
        }
        Ok(())
    };
    let rate = rate(count, sending).await?;
    for body in
        query_scalar::<_, Vec<u8>>("SELECT body FROM bare").fetch_all(&mut connection).await?
    {
        ledger.arrived(serde_json::from_slice::<Order>(&body)?.number);
    }
    ledger.check(0).map(|()| rate)
}

pub async fn sqlite(options: &Options, report: &mut Report) -> Result<()> {
    let [aq, bare] = interleave(options, [true, false], async |&is_aq| match is_aq {
        true => merged_on_sqlite(options.messages(20_000)).await,
        false => bare_on_sqlite(options.messages(3000)).await,
    })
    .await?;
    let case = ("SQLite, 64 tasks sending", RATE);
    report.compare(case, &aq, ("bare one-row commits", &bare), Some(AtLeast(5.0)));
    Ok(())
}

pub async fn buffered(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let (orders, count) = (database.orders(), options.messages(3000));
    let [buffered, persistent] = interleave(options, [true, false], async |&is_buffered| {
        database.renew_queue(QueueSpec::new(QUEUE)).await?;
        let ledger = Ledger::default();
        let (queue, sent) = (orders.clone(), ledger.clone());
        let sender = async move {
            for _ in 0..count {
                let order = Message::new(sent.order());
                queue.enqueue(if is_buffered { order.buffered() } else { order }).await?;
            }
            Ok(())
        };
        let rate = rate(count, spawn_all([sender])).await?;
        check_arrivals(&orders, &ledger).await.map(|()| rate)
    })
    .await?;
    let case = ("buffered, one sender", RATE);
    report.compare(case, &buffered, ("persistent", &persistent), Some(AtLeast(2.0)));
    database.destroy().await
}

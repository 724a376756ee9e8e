//! End to end through the JMS API, against the same calls on the native one.

use anyhow::{Context, Result, ensure};
use aq::QueueSpec;
use aq::jms::{Connection, ConnectionFactory, Queue, SessionMode};

use super::RATE;
use super::flow::{CONSUMERS, Consumers, SENDERS, through_aq};
use crate::Options;
use crate::database::{Database, QUEUE};
use crate::orders::{Ledger, Order};
use crate::report::{Report, Target::AtLeast};
use crate::tasks::{Quota, interleave, rate, spawn_all};

/// Each task has a session of its own, and each receive waits for its acknowledgement.
async fn through_jms(connection: &Connection<sqlx::PgConnection>, count: usize) -> Result<f64> {
    let (queue, ledger) = (Queue::new(QUEUE), Ledger::default());
    let (sends, receives) = (Quota::new(count), Quota::new(count));
    let (mut senders, mut receivers, mut sessions) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..SENDERS {
        let session = connection.create_session(SessionMode::AutoAcknowledge).await?;
        let producer = session.create_producer(&queue).await?;
        let (ledger, quota) = (ledger.clone(), sends.clone());
        senders.push(async move {
            while quota.take() {
                producer.send(serde_json::to_string(&ledger.order())?).await?;
            }
            Ok(())
        });
        sessions.push(session);
    }
    for _ in 0..CONSUMERS {
        let session = connection.create_session(SessionMode::AutoAcknowledge).await?;
        let mut consumer = session.create_consumer(&queue).await?;
        let (ledger, quota) = (ledger.clone(), receives.clone());
        receivers.push(async move {
            while quota.take() {
                let message = consumer.receive().await?.context("the consumer ended")?;
                ledger.arrived(serde_json::from_str::<Order>(message.text()?)?.number);
            }
            Ok(consumer.close().await?)
        });
        sessions.push(session);
    }
    let flow = async { tokio::try_join!(spawn_all(senders), spawn_all(receivers)) };
    let rate = rate(count, flow).await?;
    ledger.check(0).map(|()| rate)
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let count = options.messages(20_000);
    let [jms, native] = interleave(options, [true, false], async |&is_jms| {
        if !is_jms {
            return through_aq(&database, Consumers::Streams, 0, count).await;
        }
        database.renew_queue(QueueSpec::new(QUEUE)).await?;
        let connection = ConnectionFactory::new(database.aq.clone()).create_connection().await?;
        connection.start().await?;
        let rate = through_jms(&connection, count).await?;
        connection.close().await?;
        ensure!(database.left().await? == 0, "messages are left");
        Ok(rate)
    })
    .await?;
    let case = ("end to end through JMS, 64 and 16 sessions", RATE);
    report.compare(case, &jms, ("16 native streams", &native), Some(AtLeast(0.85)));
    database.destroy().await
}

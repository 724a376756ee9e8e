//! End to end: many tasks send one message a call, while others take one a call and acknowledge it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aq::calls::HandledAs;
use aq::{FromReceived, IntoBody, Message, QueueSpec, Subscriber, Worker};
use futures::TryStreamExt;
use pgmq::PGMQueueExt;
use serde_json::Value;

use super::RATE;
use crate::Options;
use crate::database::{Database, Orders, QUEUE};
use crate::orders::{Ledger, Order};
use crate::report::Report;
use crate::report::Target::AtLeast;
use crate::sides::install_pgmq;
use crate::tasks::{Quota, interleave, rate, spawn_all};

pub const SENDERS: usize = 64;
pub const CONSUMERS: usize = 16;
const MESSAGES: usize = 30_000;

pub async fn send_from_many<T: IntoBody + 'static, C: ?Sized + 'static>(
    orders: &aq::Queue<T, C>,
    ledger: &Ledger,
    count: usize,
    make: fn(usize) -> aq::Result<Message<T>>,
) -> Result<()> {
    let quota = Quota::new(count);
    let senders = (0..SENDERS).map(|_| {
        let (orders, ledger, quota) = (orders.clone(), ledger.clone(), quota.clone());
        async move {
            while quota.take() {
                let send = orders.enqueue(make(ledger.numbers(1).start)?);
                send.await?;
            }
            Ok(())
        }
    });
    spawn_all(senders).await.map(drop)
}

/// The ways to have 16 consumers.
#[derive(Clone, Copy)]
pub enum Consumers {
    /// One worker, which acknowledges for its handlers.
    Handlers,
    /// Tasks that each await an acknowledgement before they ask for the next message.
    Streams,
}

pub async fn handle_all<T: HandledAs<A::Body>, A: FromReceived, C>(
    worker: Worker<T, C>,
    ledger: &Ledger,
    number_of: fn(A) -> Result<usize>,
) -> Result<()> {
    let ledger = ledger.clone();
    let handler = async move |order: A| number_of(order).map(|number| ledger.arrived(number));
    Ok(worker.process_without_tx(handler).await?)
}

impl Consumers {
    async fn run(
        self,
        orders: &Orders,
        name: Option<&str>,
        ledger: &Ledger,
        count: usize,
    ) -> Result<()> {
        if matches!(self, Self::Handlers) {
            let worker = orders.consumer(name).stop_after(count as u64).concurrency(CONSUMERS);
            return handle_all(worker, ledger, |order: Order| Ok(order.number)).await;
        }
        let quota = Quota::new(count);
        let streams = (0..CONSUMERS).map(|_| {
            let (mut stream, ledger, quota) =
                (orders.consumer(name), ledger.clone(), quota.clone());
            async move {
                while quota.take() {
                    let order = stream.try_next().await?.context("the consumer ended")?;
                    ledger.arrived(order.body().number);
                    order.ack().await?;
                }
                Ok(())
            }
        });
        spawn_all(streams).await.map(drop)
    }
}

/// Deliveries a second, with this many subscribers or, with none, on a single-consumer queue.
pub async fn through_aq(
    database: &Database,
    consumers: Consumers,
    subscribers: usize,
    count: usize,
) -> Result<f64> {
    let spec = QueueSpec::new(QUEUE);
    database.renew_queue(if subscribers > 0 { spec.multi_consumer() } else { spec }).await?;
    let mut readers = Vec::new();
    for index in 0..subscribers {
        let name = format!("reader{index}");
        let subscriber = Subscriber::new(&name).rule(format!("tab.user_data.price > {index}"));
        database.aq.admin().add_subscriber(QUEUE, subscriber).await?;
        readers.push((Some(name), Ledger::default()));
    }
    if readers.is_empty() {
        readers.push((None, Ledger::default()));
    }
    let (orders, sent) = (database.orders(), Ledger::default());
    let consumers = readers.iter().map(|(name, ledger)| {
        ledger.numbers(count);
        consumers.run(&orders, name.as_deref(), ledger, count)
    });
    let flow = async {
        let consumers = futures::future::try_join_all(consumers);
        tokio::try_join!(send_from_many(&orders, &sent, count, Order::message), consumers)?;
        database.finish_timed_work().await
    };
    let rate = rate(count * readers.len(), flow).await?;
    ensure!(database.left().await? == 0, "messages are left");
    readers.iter().try_for_each(|(_, ledger)| ledger.check(0)).map(|()| rate)
}

async fn through_pgmq(pgmq: &PGMQueueExt, count: usize) -> Result<f64> {
    pgmq.purge_queue(QUEUE).await?;
    let (ledger, sends, reads) = (Ledger::default(), Quota::new(count), Quota::new(count));
    let senders = (0..SENDERS).map(|_| {
        let (pgmq, ledger, quota) = (pgmq.clone(), ledger.clone(), sends.clone());
        async move {
            while quota.take() {
                pgmq.send(QUEUE, &ledger.order()).await?;
            }
            Ok(())
        }
    });
    let consumers = (0..CONSUMERS).map(|_| {
        let (pgmq, ledger, quota) = (pgmq.clone(), ledger.clone(), reads.clone());
        async move {
            while quota.take() {
                let read = loop {
                    match pgmq.read::<Order, Value>(QUEUE, 30).await? {
                        Some(read) => break read,
                        None => tokio::time::sleep(Duration::from_millis(5)).await,
                    }
                };
                ledger.arrived(read.message.number);
                pgmq.delete(QUEUE, read.msg_id).await?;
            }
            Ok(())
        }
    });
    let flow = async { tokio::try_join!(spawn_all(senders), spawn_all(consumers)) };
    let rate = rate(count, flow).await?;
    ledger.check(0).map(|()| rate)
}

pub async fn against_pgmq(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let pgmq = install_pgmq(&database).await?;
    let count = options.messages(MESSAGES);
    let sides = [Some(Consumers::Handlers), Some(Consumers::Streams), None];
    let [handlers, streams, peer] = interleave(options, sides, async |side| match side {
        Some(consumers) => through_aq(&database, *consumers, 0, count).await,
        None => through_pgmq(&pgmq, count).await,
    })
    .await?;
    for (name, aq, target) in [("handlers", handlers, 10.0), ("streams", streams, 6.0)] {
        let case = format!("end to end, 64 senders and 16 {name}");
        let peer = ("pgmq send, read, delete", &*peer);
        report.compare((&case, RATE), &aq, peer, Some(AtLeast(target)));
    }
    database.destroy().await
}

pub async fn fan_out(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let count = options.messages(MESSAGES);
    let sides = [(10, count.div_ceil(4)), (0, count)];
    let [ten, one] = interleave(options, sides, async |&(subscribers, count)| {
        through_aq(&database, Consumers::Handlers, subscribers, count).await
    })
    .await?;
    let case = ("fan-out to 10 subscribers with rules", "deliveries/s");
    report.compare(case, &ten, ("one consumer", &one), Some(AtLeast(2.0)));
    database.destroy().await
}

//! What a deep queue and an old snapshot cost: AQ against itself.

use std::time::Duration;

use anyhow::{Context, Result};
use aq::{Message, MessageId, QueueSpec};
use futures::TryStreamExt;
use sqlx::{Connection, Executor, PgConnection};

use super::RATE;
use super::drain::drain;
use super::transactions::{Clients, Step};
use crate::Options;
use crate::database::{Database, QUEUE};
use crate::orders::{Ledger, Order, scramble};
use crate::report::{Report, Target::AtLeast};
use crate::sides::{Side, install_pgmq};
use crate::tasks::{interleave, rate};

const DAY: Duration = Duration::from_secs(86_400);

/// A queue whose depth stays as it is while four clients each send one message and take one.
struct Standing {
    database: Database,
    side: Side,
    ledger: Ledger,
    clients: tokio::sync::Mutex<Clients>,
}

impl Standing {
    async fn new(options: &Options, spec: QueueSpec) -> Result<Self> {
        let database = Database::create(&options.url).await?;
        database.renew_queue(spec).await?;
        let clients = Clients { connections: database.connections(4).await?, batch: 1 }.into();
        Ok(Self { side: Side::Aq(database.orders()), ledger: Ledger::default(), clients, database })
    }

    async fn run(&self, step: Step, batch: usize, messages: usize) -> Result<f64> {
        let mut clients = self.clients.lock().await;
        clients.batch = batch;
        clients.run(&self.side, &self.ledger, step, messages.div_ceil(batch)).await
    }

    async fn finish(self) -> Result<()> {
        let left = match &self.side {
            Side::Pgmq(pgmq) => pgmq.metrics(QUEUE).await?.queue_length.try_into()?,
            _ => self.database.left().await?,
        };
        self.ledger.check(left)?;
        self.database.destroy().await
    }
}

pub async fn old_snapshot(options: &Options, report: &mut Report) -> Result<()> {
    for (name, pairs, target) in [("AQ", 2000, Some(AtLeast(0.7))), ("pgmq", 100, None)] {
        // In two databases, since a snapshot holds back all the tables of its own.
        let mut normal = Standing::new(options, QueueSpec::new(QUEUE)).await?;
        let mut held = Standing::new(options, QueueSpec::new(QUEUE)).await?;
        for queue in [&mut normal, &mut held] {
            if name == "pgmq" {
                queue.side = Side::Pgmq(install_pgmq(&queue.database).await?);
            }
            queue.run(Step::Send, 1000, options.messages(20_000).max(5000)).await?;
            queue.database.run("ANALYZE").await?;
        }
        let mut holder = PgConnection::connect(&held.database.url).await?;
        holder
            .execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
            .await?;
        held.run(Step::SendThenTake, 1000, options.messages(200_000)).await?;
        let [under_hold, without] = interleave(options, [&held, &normal], async |queue| {
            queue.run(Step::SendThenTake, 1, options.messages(pairs)).await
        })
        .await?;
        let case = format!("{name} under an old snapshot, 200,000 dead rows");
        report.compare((&case, RATE), &under_hold, ("its normal rate", &without), target);
        holder.close().await?;
        held.finish().await?;
        normal.finish().await?;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Load {
    Ready,
    Delayed,
    Retained,
    Groups,
    Priorities,
}

impl Load {
    async fn build(self, options: &Options, depth: usize) -> Result<(Standing, Vec<MessageId>)> {
        let spec = QueueSpec::new(QUEUE);
        let spec = if self == Self::Retained { spec.retention(DAY) } else { spec };
        let queue = Standing::new(options, spec).await?;
        let Standing { database, ledger, .. } = &queue;
        let ids = database.fill(ledger, depth, |order| self.label(order)).await?;
        if self == Self::Retained {
            drain(&database.aq, ledger, depth).await?;
        }
        if matches!(self, Self::Delayed | Self::Retained) {
            database.fill(ledger, 1000, |order| order).await?;
        }
        // Otherwise the wake of the loading would be measured.
        database.run("VACUUM ANALYZE").await?;
        database.run("CHECKPOINT").await?;
        Ok((queue, ids))
    }

    fn label(self, order: Message<Order>) -> Message<Order> {
        let number = order.body().number;
        match self {
            Self::Ready => order.with_correlation(number.to_string()),
            Self::Delayed => order.with_delay(DAY),
            Self::Retained => order,
            Self::Groups => order.with_group_key((number % 10_000).to_string()),
            Self::Priorities => order.with_priority((number % 10_000) as i32),
        }
    }
}

pub async fn deep(options: &Options, report: &mut Report) -> Result<()> {
    // The short queue must hold its labelled messages through all the rounds.
    let pairs = options.messages(1000).min(7000 / usize::from(options.rounds)).max(1);
    for (load, name) in [
        (Load::Ready, "ready"),
        (Load::Delayed, "delayed"),
        (Load::Retained, "retained"),
        (Load::Groups, "in 10,000 groups"),
        (Load::Priorities, "with 10,000 priorities"),
    ] {
        let deep = load.build(options, options.messages(1_000_000)).await?;
        let short = load.build(options, 10_000).await?;
        let mut compare = |how: &str, [deep, short]: [Vec<f64>; 2]| {
            let case = format!("{} {name}{how}", options.messages(1_000_000));
            report.compare((&case, RATE), &deep, ("10000", &short), Some(AtLeast(0.8)));
        };
        if load == Load::Ready {
            for (how, by_id) in [(", by id", true), (", by correlation", false)] {
                let rates = interleave(options, [&deep, &short], async |(queue, ids)| {
                    rate(pairs / 2, pick(queue, ids, by_id, pairs / 2)).await
                });
                compare(how, rates.await?);
            }
            for (queue, _) in [&deep, &short] {
                let picked = queue.ledger.arrivals();
                queue.database.fill(&queue.ledger, picked, |order| load.label(order)).await?;
            }
        }
        let rates = interleave(options, [&deep.0, &short.0], async |queue| {
            queue.run(Step::SendThenTake, 1, pairs).await
        });
        compare("", rates.await?);
        deep.0.finish().await?;
        short.0.finish().await?;
    }
    Ok(())
}

/// Takes messages from all over the queue.
async fn pick(queue: &Standing, ids: &[MessageId], by_id: bool, count: usize) -> Result<()> {
    const PRIME_STRIDE: usize = 1_000_003 * 7919;
    let orders = queue.database.orders();
    for _ in 0..count {
        let number = queue.ledger.arrivals() * PRIME_STRIDE % ids.len();
        let dequeue = orders.dequeue();
        let dequeue =
            if by_id { dequeue.id(ids[number]) } else { dequeue.correlation(number.to_string()) };
        let order = dequeue.await?.context("a message was not found")?;
        queue.ledger.arrived(order.body().number);
        order.ack().await?;
    }
    Ok(())
}

/// If the time is linear in the backlog, matches come as fast from a deep queue as from a short one.
pub async fn rare_matches(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let thousands = options.messages(20);
    let [deep, short] = interleave(options, [thousands * 5, thousands], async |&matches| {
        database.renew_queue(QueueSpec::new(QUEUE)).await?;
        let ledger = Ledger::default();
        let label = |order: Message<Order>| {
            let number = order.body().number;
            order.with_property("rare", number % 1000 == scramble(number / 1000) % 1000)
        };
        database.fill(&ledger, matches * 1000, label).await?;
        let consumer = database.orders().consumer(None).condition("rare = TRUE");
        let consuming = consumer.stop_after(matches as u64).try_for_each(async |order| {
            ledger.arrived(order.body().number);
            order.ack().await
        });
        let rate = rate(matches, async { Ok(consuming.await?) }).await?;
        ledger.check(database.left().await?).map(|()| rate)
    })
    .await?;
    let case = ("a condition that 1 in 1,000 meets, 100,000 deep", "matches/s");
    report.compare(case, &deep, ("20,000 deep", &short), Some(AtLeast(0.8)));
    database.destroy().await
}

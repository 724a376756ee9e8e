//! A backlog moved to another database, against sending the same messages in local batches.

use anyhow::{Context, Result};
use aq::{Link, QueueSpec, Subscriber, Wait};

use super::RATE;
use super::senders::check_arrivals;
use super::transactions::{Clients, Step};
use crate::Options;
use crate::database::{Database, QUEUE, connect};
use crate::orders::Ledger;
use crate::report::{Report, Target::AtLeast};
use crate::sides::Side;
use crate::tasks::{interleave, rate};

async fn propagate(
    source: &Database,
    target: &Database,
    ledger: &Ledger,
    count: usize,
) -> Result<f64> {
    source.renew_queue(QueueSpec::new(QUEUE).multi_consumer()).await?;
    let remote = Subscriber::new("remote").forward_to(&*format!("{QUEUE}@target"));
    source.aq.admin().add_subscriber(QUEUE, remote).await?;
    source.fill(ledger, count - 1, |order| order).await?;
    source.fill(ledger, 1, |order| order.with_correlation("last")).await?;

    let client = connect(&source.url).await?;
    let runner = tokio::spawn(client.runner().run());
    let arrival = async {
        let last = target.orders().dequeue().correlation("last").wait(Wait::Forever).await?;
        Ok(last.context("the last message did not come")?.release().await?)
    };
    let rate = rate(count, arrival).await?;
    client.close().await;
    runner.await??;
    Ok(rate)
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (source, target) =
        (Database::create(&options.url).await?, Database::create(&options.url).await?);
    source.aq.admin().ensure_link(Link::new("target", &target.url)).await?;
    let mut clients = Clients { connections: target.connections(1).await?, batch: 100 };
    let batches = options.messages(300);
    let [moved, sent] = interleave(options, [true, false], async |&is_remote| {
        target.renew_queue(QueueSpec::new(QUEUE)).await?;
        let ledger = Ledger::default();
        let rate = match is_remote {
            true => propagate(&source, &target, &ledger, batches * 100).await?,
            false => clients.run(&Side::Aq(target.orders()), &ledger, Step::Send, batches).await?,
        };
        check_arrivals(&target.orders(), &ledger).await.map(|()| rate)
    })
    .await?;
    let case = ("propagation to another database", RATE);
    report.compare(case, &moved, ("local enqueue 100", &sent), Some(AtLeast(0.5)));
    source.destroy().await?;
    target.destroy().await
}

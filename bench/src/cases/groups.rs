//! SQLite: a worker on one long group, all of whose other members are blocked while one is handled.

use anyhow::Result;
use aq::{Aq, Message, SqliteStore};

use super::RATE;
use super::flow::{CONSUMERS, handle_all};
use crate::Options;
use crate::database::QUEUE;
use crate::orders::{Ledger, Order};
use crate::report::{Report, Target::AtLeast};
use crate::tasks::{interleave, rate};

async fn take_from_group_of(members: usize, count: usize) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let aq = Aq::new(SqliteStore::from_url(&format!("sqlite:{}/aq.db", folder.path().display()))?)
        .await?;
    aq.admin().create_queue(QUEUE).await?;
    let (orders, ledger) = (aq.typed_queue::<Order>(QUEUE), Ledger::default());
    let member = |number| Message::from(Order::new(number)).with_group_key("one customer");
    orders.enqueue_all(ledger.numbers(members).map(member)).await?;
    let worker = orders.consumer(None).stop_after(count as u64).concurrency(CONSUMERS);
    let rate = rate(count, handle_all(worker, &ledger, |order: Order| Ok(order.number))).await?;
    aq.close().await;
    ledger.check(members - count).map(|()| rate)
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let count = options.messages(500);
    let take = async |&members: &usize| take_from_group_of(options.messages(members), count).await;
    let [long, short] = interleave(options, [50_000, 5000], take).await?;
    let case = ("SQLite, a take from one group of 50,000", RATE);
    report.compare(case, &long, ("of 5,000", &short), Some(AtLeast(0.8)));
    Ok(())
}

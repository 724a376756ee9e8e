//! A worker that does nothing, on a backlog.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aq::QueueSpec;
use tokio::process::Command;

use super::RATE;
use super::flow::handle_all;
use crate::Options;
use crate::database::{Client, Database, QUEUE, connect};
use crate::orders::{Ledger, NOTE, Order};
use crate::report::{Report, Target};
use crate::tasks::{interleave, rate};

/// As in River's own benchmark.
const HANDLERS: usize = 2000;

pub async fn drain(aq: &Client, ledger: &Ledger, count: usize) -> Result<()> {
    let worker = aq.queue(QUEUE).consumer(None).stop_after(count as u64).concurrency(HANDLERS);
    handle_all(worker, ledger, |order: Order| Ok(order.number)).await
}

pub async fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

async fn backlog(database: &Database, count: usize) -> Result<Ledger> {
    database.renew_queue(QueueSpec::new(QUEUE)).await?;
    let ledger = Ledger::default();
    database.fill(&ledger, count, |order| order).await?;
    database.run("ANALYZE").await.map(|()| ledger)
}

pub async fn against_job_queues(options: &Options, report: &mut Report) -> Result<()> {
    let river = options.river.as_ref().context("River is not built; run scripts/bench")?;
    let awa = options.awa.as_ref().context("awa is not built; run scripts/bench")?;
    let database = Database::create(&options.url).await?;
    let count = options.messages(50_000);
    let sides = [None, Some((river, None)), Some((awa, Some("1"))), Some((awa, Some("4")))];
    let [aq, river, awa, partitioned] = interleave(options, sides, async |peer| match peer {
        None => {
            let ledger = backlog(&database, count).await?;
            let rate = rate(count, drain(&database.aq, &ledger, count)).await?;
            ensure!(database.left().await? == 0, "messages are left");
            ledger.check(0).map(|()| rate)
        }
        Some((program, partitions)) => {
            let mut peer = Command::new(program);
            peer.env("DATABASE_URL", &database.url).args([&count.to_string(), &*NOTE]);
            Ok(output_of(peer.args(partitions)).await?.trim().parse()?)
        }
    })
    .await?;
    let case = ("drain a backlog, 2,000 handlers", RATE);
    for (name, peer, target) in
        [("River", river, 3.0), ("awa", awa, 1.2), ("awa, 4 partitions", partitioned, 1.2)]
    {
        report.compare(case, &aq, (name, &peer), Some(Target::AtLeast(target)));
    }
    database.destroy().await
}

pub async fn memory(options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    let count = options.messages(1_000_000);
    backlog(&database, count).await?;
    let mut child = Command::new(std::env::current_exe()?);
    child.env("AQ_TEST_POSTGRES_URL", &database.url).args(["--drain", &count.to_string()]);
    let [early, peak]: [f64; 2] = serde_json::from_str(&output_of(&mut child).await?)?;
    ensure!(database.left().await? == 0, "messages are left");
    let case = (&*format!("peak memory draining {count}"), "MiB");
    report.state(case, &[peak], Target::AtMost(64.0));
    report.compare(case, &[peak], ("after a quarter", &[early]), Some(Target::AtMost(1.2)));
    database.destroy().await
}

/// Runs in a process of its own. Prints its peak memory after a quarter of the messages and after all.
pub async fn drain_and_print_memory(url: &str, count: usize) -> Result<()> {
    let (aq, ledger) = (connect(url).await?, Ledger::default());
    ledger.numbers(count);
    let early = async {
        while ledger.arrivals() < count / 4 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        peak_mebibytes()
    };
    let (early, ()) = tokio::try_join!(early, drain(&aq, &ledger, count))?;
    ledger.check(0)?;
    println!("[{early}, {}]", peak_mebibytes()?);
    aq.close().await;
    Ok(())
}

fn peak_mebibytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this case needs Linux")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no VmHWM")?.trim().parse::<f64>()? / 1024.0)
}

//! What would let a Citus cluster outgrow one server: the servers' CPU for a message, and the
//! coordinator's share of it. On one machine a cluster cannot be faster, so no rate is compared.

use anyhow::{Context, Result};
use aq::QueueSpec;
use futures::future::try_join_all;
use sqlx::{Connection, Executor, PgConnection, query_scalar};
use url::Url;

use super::flow::{handle_all, send_from_many};
use super::worker::ship;
use super::{CONSUMERS, SENDERS};
use crate::Options;
use crate::database::{Client, Database, Orders, connect};
use crate::orders::{Ledger, Order};
use crate::report::{Report, Target::AtMost};
use crate::tasks::{column, interleave};

const CPU: &str = "µs of CPU";
const QUEUES: [&str; 2] = ["east", "west"];
/// Linux counts CPU time in hundredths of a second.
const TICK: f64 = 10_000.0;

#[derive(Clone, Copy)]
enum Load {
    /// Many senders, and handlers with no transaction.
    Merged,
    /// Many senders, and handlers that each insert a row on their own node.
    Handlers,
    /// One client's transactions on the first server, each of which sends one message.
    Sends,
}

/// One server or a cluster, with two queues.
struct Site {
    aq: Client,
    /// The coordinator's comes first.
    urls: Vec<String>,
    postmasters: Vec<u32>,
}

impl Site {
    async fn open(urls: Vec<String>) -> Result<Self> {
        let aq = connect(&urls[0]).await?;
        let mut postmasters = Vec::new();
        for url in &urls {
            let mut connection = PgConnection::connect(url).await?;
            connection.execute("CREATE TABLE IF NOT EXISTS shipments (id bigint NOT NULL)").await?;
            let pid = query_scalar(
                r"SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::integer",
            );
            postmasters.push(pid.fetch_one(&mut connection).await.map(i32::unsigned_abs)?);
        }
        Ok(Self { aq, urls, postmasters })
    }

    async fn renew_queues(&self) -> Result<[Orders; 2]> {
        for name in QUEUES {
            if self.aq.admin().queue(name).await.is_ok() {
                self.aq.admin().force_drop_queue(name).await?;
            }
            let spec = QueueSpec::new(name);
            self.aq
                .admin()
                .create_queue(if self.urls.len() > 1 { spec.node("any") } else { spec })
                .await?;
        }
        Ok(QUEUES.map(|name| self.aq.typed_queue(name)))
    }

    /// Each server's microseconds of CPU for a message.
    async fn measure(&self, load: Load, count: usize) -> Result<Vec<f64>> {
        let queues = self.renew_queues().await?;
        // New sessions and plans are not what a message costs.
        self.bear(load, &queues, count / 5).await?;
        let before =
            self.postmasters.iter().map(|pid| cpu_ticks(*pid)).collect::<Result<Vec<_>>>()?;
        self.bear(load, &queues, count).await?;
        let used =
            |(pid, before): (&u32, f64)| Ok((cpu_ticks(*pid)? - before) * TICK / count as f64);
        self.postmasters.iter().zip(before).map(used).collect()
    }

    async fn bear(&self, load: Load, queues: &[Orders; 2], count: usize) -> Result<()> {
        if let Load::Sends = load {
            for number in 0..count {
                let mut tx = self.aq.begin().await?;
                queues[0].enqueue(Order::new(number)).in_tx(&mut tx).await?;
                tx.commit().await?;
            }
            return Ok(());
        }
        let ledger = Ledger::default();
        let flow = async |orders: &Orders| {
            let worker =
                orders.consumer(None).stop_after(count as u64 / 2).concurrency(CONSUMERS / 2);
            let arrivals = ledger.clone();
            let handler = async move |order: Order, tx: &mut PgConnection| {
                let number = order.number;
                ship(order, tx).await?;
                arrivals.arrived(number);
                anyhow::Ok(())
            };
            let consuming = async {
                match load {
                    Load::Handlers => Ok(worker.process(handler).await?),
                    _ => handle_all(worker, &ledger, |order: Order| Ok(order.number)).await,
                }
            };
            tokio::try_join!(send_from_many(orders, &ledger, count / 2, Order::message), consuming)
        };
        try_join_all(queues.iter().map(flow)).await?;
        ledger.check(0)
    }
}

/// Of a server and all its processes, living or ended.
fn cpu_ticks(postmaster: u32) -> Result<f64> {
    let mut ticks = 0.0;
    for entry in std::fs::read_dir("/proc")? {
        let Ok(stat) = std::fs::read_to_string(entry?.path().join("stat")) else { continue };
        let (process, rest) = stat.rsplit_once(") ").context("a process has no name")?;
        let fields: Vec<_> = rest.split(' ').collect();
        let server = postmaster.to_string();
        if fields[1] == server || process.split(' ').next() == Some(&server) {
            ticks +=
                fields[11..15].iter().map(|field| field.parse::<f64>()).sum::<Result<f64, _>>()?;
        }
    }
    Ok(ticks)
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let Some(coordinator) = &options.citus else {
        eprintln!(
            "NOT RUN: the case cluster, because AQ_CITUS_BIN names no PostgreSQL that has Citus"
        );
        return Ok(());
    };
    let ports = query_scalar::<_, i32>("SELECT nodeport FROM pg_dist_node ORDER BY groupid");
    let mut urls = Vec::new();
    for port in ports.fetch_all(&mut PgConnection::connect(coordinator).await?).await? {
        let mut url: Url = coordinator.parse()?;
        url.set_port(Some(port.try_into()?)).ok().context("the URL takes no port")?;
        urls.push(url.into());
    }
    let database = Database::create(&options.url).await?;
    database.aq.close().await;
    let (cluster, single) =
        (Site::open(urls).await?, Site::open(vec![database.url.clone()]).await?);
    for (load, name, count, target) in [
        (
            Load::Merged,
            format!("{} senders, handlers without a transaction", SENDERS * 2),
            100_000,
            Some(1.15),
        ),
        (
            Load::Handlers,
            format!("{} senders, handlers that insert a row", SENDERS * 2),
            20_000,
            Some(1.15),
        ),
        (
            Load::Sends,
            "a send in a transaction on the coordinator, to a worker".to_owned(),
            2000,
            None,
        ),
    ] {
        let measure = async |site: &&Site| site.measure(load, options.messages(count)).await;
        let [spread, alone] = interleave(options, [&cluster, &single], measure).await?;
        let total = |servers: &Vec<f64>| servers.iter().sum::<f64>();
        let case = format!("Citus, {name}");
        report.compare(
            (&case, CPU),
            &column(&spread, total),
            ("one server", &column(&alone, total)),
            target.map(AtMost),
        );
        if target.is_some() {
            let shares = column(&spread, |servers| 100.0 * servers[0] / total(servers));
            report.state((&format!("{case}: the coordinator's share"), "%"), &shares, AtMost(5.0));
        }
    }
    cluster.aq.close().await;
    single.aq.close().await;
    database.destroy().await
}

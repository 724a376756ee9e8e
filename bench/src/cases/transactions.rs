//! Enqueue and dequeue in the caller's transaction: BEGIN, one call, COMMIT, on a held connection.

use anyhow::{Result, ensure};
use sqlx::{Connection, PgConnection};

use super::RATE;
use crate::Options;
use crate::database::Database;
use crate::orders::{Ledger, Order};
use crate::report::{Report, Target::AtLeast};
use crate::sides::{Side, install_bare, install_pgmq};
use crate::tasks::{Quota, column, interleave, rate, spawn_all};

pub struct Shape {
    name: &'static str,
    clients: usize,
    batch: usize,
    calls: usize,
    targets: [f64; 2],
}

pub const ONE: Shape =
    Shape { name: "one, 1 client", clients: 1, batch: 1, calls: 2000, targets: [1.15, 1.2] };
pub const SIXTEEN: Shape =
    Shape { name: "one, 16 clients", clients: 16, batch: 1, calls: 5000, targets: [1.15, 1.3] };
pub const BATCHES: Shape =
    Shape { name: "100, 1 client", clients: 1, batch: 100, calls: 200, targets: [1.3, 1.4] };

#[derive(Clone, Copy)]
pub enum Step {
    Send,
    Take,
    SendThenTake,
}

/// Connections that each run transactions on one side.
pub struct Clients {
    pub connections: Vec<PgConnection>,
    pub batch: usize,
}

impl Clients {
    /// Runs `calls` steps in all, and gives the messages a second.
    pub async fn run(
        &mut self,
        side: &Side,
        ledger: &Ledger,
        step: Step,
        calls: usize,
    ) -> Result<f64> {
        let (quota, batch) = (Quota::new(calls), self.batch);
        let clients = std::mem::take(&mut self.connections).into_iter().map(|mut connection| {
            let (side, ledger, quota) = (side.clone(), ledger.clone(), quota.clone());
            async move {
                while quota.take() {
                    if !matches!(step, Step::Take) {
                        let mut tx = connection.begin().await?;
                        side.send(&mut tx, ledger.numbers(batch).map(Order::new).collect()).await?;
                        tx.commit().await?;
                    }
                    if !matches!(step, Step::Send) {
                        let mut tx = connection.begin().await?;
                        let orders = side.take(&mut tx, batch).await?;
                        tx.commit().await?;
                        ensure!(orders.len() == batch, "a dequeue came back short");
                        orders.iter().for_each(|order| ledger.arrived(order.number));
                    }
                }
                Ok(connection)
            }
        });
        rate(calls * batch, async { spawn_all(clients).await.map(|all| self.connections = all) })
            .await
    }
}

pub async fn run(shape: Shape, options: &Options, report: &mut Report) -> Result<()> {
    let database = Database::create(&options.url).await?;
    install_bare(&database).await?;
    let sides =
        [Side::Aq(database.orders()), Side::Pgmq(install_pgmq(&database).await?), Side::Bare];
    let connections = database.connections(shape.clients).await?;
    let mut clients = Clients { connections, batch: shape.batch };
    let (calls, warm_up) = (options.messages(shape.calls), 10 * shape.clients);
    let [aq, pgmq, bare] = interleave(options, sides, async |side| {
        side.renew(&database).await?;
        let ledger = Ledger::default();
        clients.run(side, &ledger, Step::Send, warm_up).await?;
        let sends = clients.run(side, &ledger, Step::Send, calls).await?;
        database.run("ANALYZE").await?;
        clients.run(side, &ledger, Step::Take, warm_up).await?;
        let takes = clients.run(side, &ledger, Step::Take, calls).await?;
        ledger.check(0).map(|()| [sends, takes])
    })
    .await?;
    for (way, (verb, peer)) in
        [("enqueue", "pgmq send"), ("dequeue", "pgmq pop")].iter().enumerate()
    {
        let [aq, pgmq, bare] = [&aq, &pgmq, &bare].map(|rounds| column(rounds, |rates| rates[way]));
        let case = format!("{verb} {}", shape.name);
        report.compare((&case, RATE), &aq, (peer, &pgmq), Some(AtLeast(shape.targets[way])));
        report.compare((&case, RATE), &aq, ("bare SQL", &bare), None);
    }
    database.destroy().await
}

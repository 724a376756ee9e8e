//! The faults of a Citus cluster.

use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::sleep;

use super::doubt::{Phase, Victim};
use super::moves::Interruption;
use super::server::Server;
use crate::Result;
use crate::database::Database;
use crate::workload::{HUNG_AFTER, LEASE_TIME};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ClusterFault {
    CrashCoordinator,
    CrashWorker(usize),
    KillBackend,
    TerminateBackends,
    InDoubt(Victim, Phase),
    Move,
    InterruptMove(Interruption),
}

pub(super) struct Cluster {
    pub(super) database: Database,
    /// In the order of [`Database::nodes`].
    pub(super) servers: Vec<Server>,
}

impl Cluster {
    pub(super) async fn adopt(database: &Database, logs: &Path) -> Result<Self> {
        let mut servers = Vec::new();
        for (number, node) in database.nodes().iter().enumerate() {
            servers.push(Server::adopt(node, logs.join(format!("node-{number}.log"))).await?);
        }
        Ok(Self { database: database.clone(), servers })
    }

    pub(super) fn deck(&self) -> Vec<ClusterFault> {
        let mut deck = vec![
            ClusterFault::CrashCoordinator,
            ClusterFault::KillBackend,
            ClusterFault::TerminateBackends,
            ClusterFault::Move,
        ];
        deck.extend((1..self.servers.len()).map(ClusterFault::CrashWorker));
        deck.push(ClusterFault::InterruptMove(Interruption::Anywhere));
        for victim in [Victim::Origin, Victim::Participant] {
            let phases = [Phase::BeforeCommit, Phase::AfterCommit];
            deck.extend(phases.map(|phase| ClusterFault::InDoubt(victim, phase)));
            deck.push(ClusterFault::InterruptMove(Interruption::InDoubt(victim)));
        }
        deck
    }

    pub(super) async fn deal(
        &self,
        fault: ClusterFault,
        down_for: Duration,
        mut rng: Rng,
    ) -> Result<bool> {
        let any = &self.servers[rng.usize(..self.servers.len())];
        match fault {
            ClusterFault::CrashCoordinator => self.servers[0].crash(down_for).await,
            ClusterFault::CrashWorker(number) => self.servers[number].crash(down_for).await,
            ClusterFault::KillBackend => any.kill_backend().await,
            ClusterFault::TerminateBackends => Ok(any.terminate_backends().await),
            ClusterFault::InDoubt(victim, phase) => self.leave_in_doubt(victim, phase, rng).await,
            ClusterFault::Move => self.swap_tables(None, rng).await,
            ClusterFault::InterruptMove(how) => self.swap_tables(Some(how), rng).await,
        }
    }

    /// Crashes a node, by a stop or by the death of a backend, and waits until it is back.
    pub(super) async fn kill(&self, node: usize, mut rng: Rng) -> Result {
        let server = &self.servers[node];
        if rng.bool() || !server.kill_backend().await? {
            server.crash(LEASE_TIME.mul_f64(rng.f64())).await?;
        }
        Ok(())
    }

    /// Waits until every transaction that is prepared by now has ended.
    pub(super) async fn await_recovery(&self) -> Result {
        let give_up_at = Instant::now() + HUNG_AFTER;
        let sql = "SELECT transaction::text::bigint FROM pg_prepared_xacts";
        for (number, node) in self.database.nodes().iter().enumerate() {
            let prepared = node.rows::<1>(sql).await?;
            while node.rows(sql).await?.iter().any(|id| prepared.contains(id)) {
                if Instant::now() > give_up_at {
                    return Err(format!("a transaction stays in doubt on node {number}").into());
                }
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }
}

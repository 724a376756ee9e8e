//! Moves busy queue tables between the nodes of a cluster, and kills a node during a move.

use std::time::{Duration, Instant};

use aq::Admin;
use fastrand::Rng;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::doubt::{Phase, Victim};
use crate::Result;
use crate::workload::{HUNG_AFTER, Queue};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interruption {
    /// The old node, the new one or the coordinator dies. It hits if the move then fails.
    Anywhere,
    /// A node dies when only the coordinator has committed the move.
    InDoubt(Victim),
}

impl Cluster {
    /// Two tables trade places, so that every node keeps some. Only the second move is interrupted,
    /// and then it is made again if need be.
    pub(super) async fn swap_tables(
        &self,
        interruption: Option<Interruption>,
        mut rng: Rng,
    ) -> Result<bool> {
        let mut homes = Vec::new();
        for queue in Queue::ALL {
            homes.push((queue.name(), self.database.node_of(queue.name()).await?));
        }
        let (first, here) = *rng.choice(&homes).ok_or("there is no queue")?;
        homes.retain(|(_, node)| *node != here);
        let (second, there) = *rng.choice(&homes).ok_or("all queues are on one node")?;

        let url = format!("{}?options=-c%20synchronous_commit%3Don", self.database.url);
        let aq = aq::connect(&url).await?;
        let (admin, started) = (aq.admin(), Instant::now());
        self.move_table(&admin, first, there).await?;
        let has_hit = match interruption {
            None => true,
            Some(Interruption::Anywhere) => {
                let moving = self.start_move(&admin, second, here).await?;
                sleep(started.elapsed().mul_f64(rng.f64() / 2.0)).await;
                self.kill([0, here, there][rng.usize(..3)], rng).await?;
                end_of(moving).await?.is_err()
            }
            Some(Interruption::InDoubt(victim)) => {
                self.move_into_doubt(&admin, second, here, victim, rng).await?
            }
        };
        self.await_recovery().await?;
        self.move_table(&admin, second, here).await?;
        aq.close().await;
        Ok(has_hit)
    }

    /// Only the mover's commits wait for the standby, since its URL asks for that. Others that waited
    /// would hold locks which the move needs.
    async fn move_into_doubt(
        &self,
        admin: &Admin,
        queue: &str,
        node: usize,
        victim: Victim,
        rng: Rng,
    ) -> Result<bool> {
        let coordinator = &self.servers[0];
        coordinator.configure("synchronous_commit", Some("local")).await?;
        coordinator.require_standby(Some("nobody")).await?;
        let moving = self.start_move(admin, queue, node).await?;
        let (mut prepared, give_up_at) = (None, Instant::now() + Duration::from_secs(30));
        while prepared.is_none() && !moving.is_finished() && Instant::now() < give_up_at {
            sleep(Duration::from_millis(100)).await;
            prepared = self.find_prepared(0, Phase::AfterCommit).await?;
        }
        if let Some(prepared) = &prepared {
            self.kill(prepared.node(victim), rng).await?;
        }
        coordinator.require_standby(None).await?;
        coordinator.configure("synchronous_commit", None).await?;
        end_of(moving).await?.ok();
        self.was_recovered(prepared).await
    }

    async fn start_move(&self, admin: &Admin, queue: &str, node: usize) -> Result<Move> {
        let (admin, queue) = (admin.clone(), queue.to_owned());
        let address = self.database.address_of(node)?;
        Ok(tokio::spawn(async move {
            let table = admin.queue(&queue).await?.table.name;
            admin.move_table(&table, &address).await.map(drop)
        }))
    }

    /// Tries again after the errors that an earlier fault may cause.
    async fn move_table(&self, admin: &Admin, queue: &str, node: usize) -> Result {
        let give_up_at = Instant::now() + HUNG_AFTER;
        while let Err(error) = end_of(self.start_move(admin, queue, node).await?).await? {
            let is_excused = error.is_retryable() || error.kind() == aq::ErrorKind::OutcomeUnknown;
            if !is_excused || Instant::now() > give_up_at {
                return Err(format!("{queue} cannot be moved: {error}").into());
            }
            eprintln!("the move of {queue} is tried again: {error}");
            sleep(Duration::from_millis(200)).await;
        }
        self.await_recovery().await?;
        match self.database.node_of(queue).await? {
            found if found == node => Ok(()),
            found => Err(format!("{queue} was moved to node {node}, but is on {found}").into()),
        }
    }
}

type Move = JoinHandle<aq::Result<()>>;

async fn end_of(moving: Move) -> Result<aq::Result<()>> {
    Ok(timeout(HUNG_AFTER, moving).await.map_err(|_| "a move hangs")??)
}

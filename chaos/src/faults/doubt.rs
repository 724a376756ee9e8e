//! Kills a node of a cluster in the middle of a two-phase commit.
//!
//! The *origin* begins a transaction, has it prepared on a *participant*, commits its own part, and
//! then has the participant commit. To stop this half-way, one of the two is told to wait for a standby
//! that does not exist. It then writes each `PREPARE` or `COMMIT` to its log, but goes no further.
//!
//! The fault has hit only if the origin logs that Citus's recovery had to end the transaction.

use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::sleep;

use super::cluster::Cluster;
use crate::Result;

const GIVE_UP_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Victim {
    Origin,
    Participant,
}

/// Whether the origin has committed its own part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    BeforeCommit,
    AfterCommit,
}

/// A transaction that is prepared, and stands still.
pub(super) struct Prepared {
    gid: String,
    origin: usize,
    participant: usize,
    phase: Phase,
}

impl Prepared {
    pub(super) fn node(&self, victim: Victim) -> usize {
        match victim {
            Victim::Origin => self.origin,
            Victim::Participant => self.participant,
        }
    }
}

impl Cluster {
    pub(super) async fn leave_in_doubt(
        &self,
        victim: Victim,
        phase: Phase,
        mut rng: Rng,
    ) -> Result<bool> {
        // The coordinator has no shards, so it is no participant.
        let held = rng.usize(usize::from(phase == Phase::BeforeCommit)..self.servers.len());
        self.servers[held].require_standby(Some("nobody")).await?;
        let (mut prepared, give_up_at) = (None, Instant::now() + GIVE_UP_AFTER);
        while prepared.is_none() && Instant::now() < give_up_at {
            sleep(Duration::from_millis(50)).await;
            prepared = self.find_prepared(held, phase).await?;
        }
        if let Some(prepared) = &prepared {
            self.kill(prepared.node(victim), rng).await?;
        }
        self.servers[held].require_standby(None).await?;
        self.was_recovered(prepared).await
    }

    /// A transaction that stands still in this phase because the node `held` waits for a standby.
    pub(super) async fn find_prepared(
        &self,
        held: usize,
        phase: Phase,
    ) -> Result<Option<Prepared>> {
        let nodes = self.database.nodes();
        let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        let (participants, condition) = match phase {
            Phase::BeforeCommit => {
                (held..held + 1, format!("EXISTS (SELECT {waiting} AND strpos(query, gid) > 0)"))
            }
            Phase::AfterCommit => {
                let pids = nodes[held].rows::<1>(&format!("SELECT pid::bigint {waiting}")).await?;
                let pids = pids.into_flattened();
                let is_waiting = format!("part[3]::bigint = ANY (ARRAY{pids:?}::bigint[])");
                (0..nodes.len(), format!("part[2] = '{held}' AND {is_waiting}"))
            }
        };
        // Citus names it by the origin's group and process, and two counters.
        let sql = format!(
            "SELECT part[2]::bigint, part[3]::bigint, part[4]::bigint, part[5]::bigint
             FROM pg_prepared_xacts, string_to_array(gid, '_') AS part WHERE {condition}"
        );
        for participant in participants {
            if let Some([group, pid, a, b]) = nodes[participant].rows(&sql).await?.pop() {
                let gid = format!("citus_{group}_{pid}_{a}_{b}");
                return Ok(Some(Prepared { gid, origin: group.try_into()?, participant, phase }));
            }
        }
        Ok(None)
    }

    pub(super) async fn was_recovered(&self, prepared: Option<Prepared>) -> Result<bool> {
        let Some(Prepared { gid, origin, phase, .. }) = prepared else { return Ok(false) };
        self.await_recovery().await?;
        let verdict = if phase == Phase::AfterCommit { "COMMIT" } else { "ROLLBACK" };
        let record = format!("CONTEXT:  {verdict} PREPARED '{gid}'");
        self.servers[origin].logs_soon(&record, 0, GIVE_UP_AFTER).await
    }
}

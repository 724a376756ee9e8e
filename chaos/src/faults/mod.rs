//! The kinds of fault, and how each is dealt.

mod cluster;
mod disk;
mod doubt;
mod failover;
mod moves;
mod proxy;
mod server;
mod stage;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::sleep;

use crate::client::Role;
use crate::database::Database;
use crate::fleet::{self, Fleet};
use crate::journal::Journal;
use crate::workload::LEASE_TIME;
use crate::{Result, lock};
use cluster::{Cluster, ClusterFault};
use disk::Ballast;
use proxy::{Aim, Harm, Moment, Proxy};
use server::Server;
use stage::Stage;

/// The first clients are never killed alone, so that a hang or a leak in them has time to show.
const SURVIVORS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    KillClient,
    /// What a crash is to SQLite: the next process to come recovers the file.
    KillAllClients,
    FreezeBriefly,
    FreezePastLease,
    Kill(Stage),
    /// It lasts past the lease time.
    Freeze(Stage),
    Poison,
    FullDisk,
    CrashServer,
    Failover,
    KillBackend,
    TerminateBackends,
    Cut(Moment),
    Stall(Moment),
    /// A stall that never ends.
    Silence(Moment),
    /// A cut between a runner and the target of propagation.
    CutLink(Moment),
    Cluster(ClusterFault),
}

/// What the faults act on, apart from the clients.
pub(crate) struct Targets {
    database: Database,
    postgres: Option<(Server, Proxy)>,
    /// Clients find its nodes by themselves, so no proxy can stand between them.
    cluster: Option<Cluster>,
    disk: Option<PathBuf>,
}

impl Targets {
    pub(crate) async fn new(
        database: &Database,
        disk: Option<PathBuf>,
        logs: &Path,
    ) -> Result<Self> {
        let (mut postgres, mut cluster) = (None, None);
        if database.is_cluster() {
            cluster = Some(Cluster::adopt(database, logs).await?);
        } else if database.is_postgres() {
            let server = Server::adopt(database, logs.join("server.log")).await?;
            postgres = Some((server, Proxy::start(&database.url).await?));
        }
        Ok(Self { database: database.clone(), postgres, cluster, disk })
    }

    /// Only the run itself goes past the proxy.
    pub(crate) fn database_for_clients(&self) -> Database {
        let url = self.postgres.as_ref().map_or(&self.database.url, |(_, proxy)| &proxy.url);
        Database { url: url.clone(), ..self.database.clone() }
    }

    /// One fault of each kind that applies, and more of those that are cheap.
    pub(crate) fn deck(&self) -> Vec<Fault> {
        let mut deck = vec![
            Fault::KillClient,
            Fault::KillClient,
            Fault::FreezeBriefly,
            Fault::FreezePastLease,
            Fault::Poison,
        ];
        deck.extend(Stage::ALL.into_iter().flat_map(|at| [Fault::Kill(at), Fault::Freeze(at)]));
        deck.extend(self.disk.as_ref().map(|_| Fault::FullDisk));
        if let Some(cluster) = &self.cluster {
            deck.extend(cluster.deck().into_iter().map(Fault::Cluster));
            return deck;
        } else if self.postgres.is_none() {
            deck.extend([
                Fault::KillClient,
                Fault::KillClient,
                Fault::FreezeBriefly,
                Fault::KillAllClients,
            ]);
            return deck;
        }
        deck.extend([
            Fault::CrashServer,
            Fault::Failover,
            Fault::KillBackend,
            Fault::TerminateBackends,
        ]);
        for moment in [Moment::Anywhere, Moment::BeforeCommit, Moment::AfterCommit] {
            deck.extend([Fault::Cut(moment), Fault::Stall(moment), Fault::Silence(moment)]);
        }
        deck.extend([Moment::BeforeCommit, Moment::AfterCommit].map(Fault::CutLink));
        deck
    }

    /// Gives whether the fault hit anything. A freeze or a stall goes on after this returns.
    pub(crate) async fn deal(
        &self,
        fault: Fault,
        fleet: &Mutex<Fleet>,
        journal: &Mutex<Journal>,
        mut rng: Rng,
    ) -> Result<bool> {
        let clients = lock(fleet).len();
        let brief = LEASE_TIME.mul_f64(0.05 + rng.f64() * 0.4);
        let long = LEASE_TIME.mul_f64(1.25 + rng.f64() * 0.75);
        let down_for = if rng.u8(..4) == 0 { long } else { brief };
        let postgres = || self.postgres.as_ref().ok_or("that fault needs PostgreSQL");
        let (moment, harm) = match fault {
            Fault::KillClient => {
                let places =
                    [Role::Producer, Role::Consumer].map(|role| lock(fleet).places_of(role));
                let mut places = places.concat();
                places.retain(|place| *place >= SURVIVORS);
                let place = rng.choice(places).ok_or("no client may be killed")?;
                return fleet::kill(fleet, place..place + 1).await;
            }
            Fault::KillAllClients => return fleet::kill(fleet, 0..clients).await,
            Fault::FreezeBriefly => return Ok(lock(fleet).freeze(rng.usize(..clients), brief)),
            Fault::FreezePastLease => {
                // A producer has no leases to lose.
                let place = rng.choice(lock(fleet).places_of(Role::Consumer));
                return Ok(place.is_some_and(|place| lock(fleet).freeze(place, long)));
            }
            Fault::Kill(stage) => {
                let place = stage.catch(&self.database, fleet, long, rng).await?;
                return place.map_or(Ok(false), |place| lock(fleet).kill(place..place + 1));
            }
            Fault::Freeze(stage) => {
                return Ok(stage.catch(&self.database, fleet, long, rng).await?.is_some());
            }
            Fault::Poison => return fleet::run_once(fleet, Role::Poisoner).await.map(|()| true),
            Fault::FullDisk => return self.fill_disk(journal, brief).await,
            Fault::CrashServer => return postgres()?.0.crash(down_for).await,
            Fault::Failover => return postgres()?.0.fail_over(down_for).await,
            Fault::Cluster(fault) => {
                let cluster = self.cluster.as_ref().ok_or("that fault needs a cluster")?;
                return cluster.deal(fault, down_for, rng).await;
            }
            Fault::KillBackend => return postgres()?.0.kill_backend().await,
            Fault::TerminateBackends => return Ok(postgres()?.0.terminate_backends().await),
            Fault::CutLink(moment) => {
                return Ok(postgres()?.1.trap(moment, Aim::Link, Harm::Cut).await);
            }
            Fault::Cut(moment) => (moment, Harm::Cut),
            Fault::Stall(moment) => (moment, Harm::Delay(long)),
            Fault::Silence(moment) => (moment, Harm::Silence),
        };
        let aim = if rng.u8(..3) == 0 { Aim::LoneSend } else { Aim::Commit };
        Ok(postgres()?.1.trap(moment, aim, harm).await)
    }

    /// It hits when a client is told that the disk is full, and then lasts a while longer.
    async fn fill_disk(&self, journal: &Mutex<Journal>, linger: Duration) -> Result<bool> {
        if self.postgres.is_none() {
            // A long log has room inside it for many writes.
            self.database.rows::<0>("PRAGMA wal_checkpoint(TRUNCATE)").await.ok();
        }
        let ballast = Ballast::on(self.disk.as_ref().ok_or("that fault needs a disk")?)?;
        let errors = lock(journal).full_disk_errors;
        ballast.grow().await?;
        let (mut ends_at, mut has_hit) = (Instant::now() + Duration::from_secs(5), false);
        while Instant::now() < ends_at {
            ballast.grow().await?;
            if !has_hit && lock(journal).full_disk_errors > errors {
                (ends_at, has_hit) = (Instant::now() + linger, true);
            }
            sleep(Duration::from_millis(20)).await;
        }
        drop(ballast);
        self.revive().await.map(|()| has_hit)
    }

    /// A transaction that is in doubt may yet send messages or write effects.
    pub(crate) async fn await_recovery(&self) -> Result {
        match &self.cluster {
            Some(cluster) => cluster.await_recovery().await,
            None => Ok(()),
        }
    }

    /// A full disk can make PostgreSQL give up.
    pub(crate) async fn revive(&self) -> Result {
        match &self.postgres {
            Some((server, _)) => server.revive().await,
            None => Ok(()),
        }
    }
}

//! What a client does on every node: heartbeats, timed work and listening.
//!
//! Each node's share runs in a task of its own. A round waits a short while for the nodes that worked last
//! time, and fails only if none works. So each node has its own outages, and its own idea of who is alive.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use aq_model::Result;
use aq_model::ext::Backoff;
use aq_store::{
    ClientId, ClientRecord, ClientStore, CopyKey, Maintain, MessageStore, QueueRecord, Roster,
    Signals, Token,
};
use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Cluster;
use super::node::Node;
use crate::calls::Function;
use crate::error::silent;
use crate::watch;

const ROUND_PATIENCE: Duration = Duration::from_secs(1);
const REFRESH_EVERY: Duration = Duration::from_secs(5);
const PAUSE_BETWEEN_SHARES: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Rounds {
    tasks: TaskTracker,
    closing: CancellationToken,
    latest_beat: Mutex<Option<Arc<Beat>>>,
    /// The groups of the nodes on which this client has asked for a lease.
    leased_on: Arc<Mutex<HashSet<i32>>>,
    last_refresh: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

/// The client's own heartbeat.
struct Beat {
    client: ClientId,
    ttl: Duration,
    roster: Roster,
    leased_on: Arc<Mutex<HashSet<i32>>>,
}

impl Rounds {
    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(work))
    }
}

impl Node {
    async fn send(&self, beat: &Beat) -> Result<()> {
        let (store, sent) = (self.open_for_routine().await?, Instant::now());
        let beating = store.heartbeat(beat.client, beat.ttl, Some(&beat.roster));
        self.outage.watch(&**store, beating).await.map_err(|error| self.blame(error))?;
        *self.last_heartbeat.lock() = Some(sent);
        // The heartbeat may have made the client's row anew.
        self.tell_if_spread(beat).await
    }

    /// `sql/cluster/losses.sql` says what for.
    async fn tell_if_spread(&self, beat: &Beat) -> Result<()> {
        if beat.leased_on.lock().len() > 1 {
            let call = Function::open("note_spread").arg("client_id", beat.client).reading()?;
            self.store.connections.run_as_service(call).await?;
        }
        Ok(())
    }

    pub(super) async fn maintain(&self, mut share: Maintain, pause: Duration) -> Result<()> {
        let store = self.open_for_routine().await?;
        while let Some(next) = self
            .outage
            .watch(&**store, store.maintain(share))
            .await
            .map_err(|error| self.blame(error))?
        {
            share = next;
            sleep(pause).await;
        }
        Ok(())
    }
}

impl Cluster {
    /// Gives the answers that came in time.
    async fn round<T, F>(&self, patience: Duration, work: impl Fn(Arc<Node>) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (mut awaited, mut others) = (FuturesUnordered::new(), FuturesUnordered::new());
        for node in self.members.all() {
            let (tasks, work) =
                (if node.is_failing() { &others } else { &awaited }, work(node.clone()));
            tasks.push(self.rounds.spawn(async move {
                let done = work.await;
                node.note_contact(done.as_ref().err());
                done
            }));
        }
        let (mut answers, mut failure) = (Vec::new(), None);
        let mut note = |done: Result<Option<Result<T>>, _>| {
            match done.ok().flatten().unwrap_or_else(|| Err(aq_store::closed())) {
                Ok(answer) => answers.push(answer),
                Err(error) => failure = Some(error),
            }
            !answers.is_empty()
        };
        let mut has_answer = false;
        let in_time = async {
            while let Some(done) = awaited.next().await {
                has_answer = note(done);
            }
        };
        timeout(patience, in_time).await.ok();
        others.extend(awaited);
        while !has_answer && let Some(done) = others.next().await {
            has_answer = note(done);
        }
        failure.filter(|_| !has_answer).map_or(Ok(answers), Err)
    }

    /// Returns once the node counts this client as alive, if it sends heartbeats at all.
    pub(super) async fn ensure_heartbeat(&self, node: &Node) -> Result<()> {
        let Some(beat) = self.rounds.latest_beat.lock().clone() else { return Ok(()) };
        if node.last_heartbeat.lock().is_some_and(|sent| sent.elapsed() < beat.ttl / 2) {
            return Ok(());
        }
        node.open().await?;
        node.send(&beat).await
    }

    /// Readies the node to give a lease to `holder`, if that is this client.
    pub(super) async fn prepare_lease(&self, node: &Node, holder: ClientId) -> Result<()> {
        let beat = self.rounds.latest_beat.lock().clone();
        let Some(beat) = beat.filter(|beat| beat.client == holder) else { return Ok(()) };
        self.ensure_heartbeat(node).await?;
        if beat.leased_on.lock().insert(node.group) {
            let tell = |node: Arc<Node>| {
                let beat = beat.clone();
                async move { node.tell_if_spread(&beat).await }
            };
            self.round(ROUND_PATIENCE, tell).await?;
        }
        Ok(())
    }

    pub(super) async fn maintain_everywhere(&self) -> Result<()> {
        if let Ok(mut last) = self.rounds.last_refresh.clone().try_lock_owned()
            && last.get_or_insert_with(Instant::now).elapsed() > REFRESH_EVERY
        {
            let members = self.members.clone();
            self.rounds.spawn(async move {
                if members.refresh().await.is_ok() {
                    members.enlist().await;
                }
                *last = None;
            });
        }
        let maintain = |node: Arc<Node>| async move {
            match node.timed_work.try_lock() {
                Ok(_lock) => node.maintain(Maintain::From(0), PAUSE_BETWEEN_SHARES).await,
                Err(_) if node.is_failing() => Err(silent()),
                Err(_) => Ok(()),
            }
        };
        self.round(ROUND_PATIENCE, maintain).await.map(drop)
    }

    /// Never ends. A send from any node's transaction is announced on that node.
    pub(super) async fn watch_everywhere(&self, signals: &Signals) -> Result<()> {
        let (mut watched, mut watches) = (HashSet::new(), FuturesUnordered::new());
        loop {
            for node in self.members.all() {
                node.awaited_grew.notify_one();
                if watched.insert((node.group, node.address.clone())) {
                    watches.push(async move {
                        node.closed.run_until_cancelled(keep_watch(&node, signals)).await;
                        (node.group, node.address.clone())
                    });
                }
            }
            tokio::select! {
                () = signals.awaited_grew() => {}
                () = sleep(REFRESH_EVERY) => {}
                Some(ended) = watches.next() => {
                    watched.remove(&ended);
                    sleep(ROUND_PATIENCE).await;
                }
            }
        }
    }
}

async fn keep_watch(node: &Node, signals: &Signals) {
    let mut backoff = Backoff::default();
    loop {
        let started = Instant::now();
        if let Ok(store) = node.open().await {
            let pools = store.connections.pools();
            let watching =
                watch::watch(&pools, &store.wakeups, signals, || node.awaited_grew.notified());
            node.note_contact(watching.await.err().as_ref());
        }
        if started.elapsed() > REFRESH_EVERY {
            backoff = Backoff::default();
        }
        sleep(backoff.next_pause()).await;
    }
}

#[async_trait]
impl ClientStore for Cluster {
    async fn heartbeat(
        &self,
        client: ClientId,
        ttl: Duration,
        roster: Option<&Roster>,
    ) -> Result<()> {
        let Some(roster) = roster.cloned() else {
            let send = |node: Arc<Node>| async move {
                node.open().await?.heartbeat(client, ttl, None).await
            };
            return self.round(Duration::MAX, send).await.map(drop);
        };
        let beat = Arc::new(Beat { client, ttl, roster, leased_on: self.rounds.leased_on.clone() });
        *self.rounds.latest_beat.lock() = Some(beat.clone());
        let send = |node: Arc<Node>| {
            let beat = beat.clone();
            async move { node.send(&beat).await }
        };
        self.round(ttl / 10, send).await.map(drop)
    }

    async fn leave(&self, client: ClientId) -> Result<()> {
        self.rounds.latest_beat.lock().take_if(|beat| beat.client == client);
        let leave = |node: Arc<Node>| async move { node.open().await?.leave(client).await };
        self.round(ROUND_PATIENCE, leave).await.map(drop)
    }

    async fn prolong(&self, client: ClientId, ttl: Duration) -> Result<bool> {
        let prolong =
            |node: Arc<Node>| async move { node.open().await?.prolong(client, ttl).await };
        Ok(self.round(Duration::MAX, prolong).await?.contains(&true))
    }

    async fn live(&self, queue: Option<&QueueRecord>) -> Result<Vec<ClientRecord>> {
        let Some(queue) = queue else { return self.coordinator().live(None).await };
        self.at_home(queue.id, |store| async move { store.live(Some(queue)).await }).await
    }

    async fn dead_clients(&self, clients: &[ClientId]) -> Result<Vec<ClientId>> {
        let (node, store) = (&self.members.coordinator, self.coordinator());
        node.outage.watch(store, store.dead_clients(clients)).await
    }

    async fn excuse_clients(&self, outage: Duration) -> Result<()> {
        let excuse =
            |node: Arc<Node>| async move { node.open().await?.excuse_clients(outage).await };
        self.round(ROUND_PATIENCE, excuse).await.map(drop)
    }

    async fn leases(&self, queue: &QueueRecord, client: ClientId) -> Result<Vec<(CopyKey, Token)>> {
        self.following(
            queue.id,
            Vec::is_empty,
            |store| async move { store.leases(queue, client).await },
        )
        .await
    }
}

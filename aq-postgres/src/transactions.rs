//! Transactions that AQ opens.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use aq_model::{Error, Result};
use aq_store::{AnyConnection, CopyKey, Proof, QueueRecord, StoreTransaction, Token};
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Postgres, Transaction};

use crate::abandoned::{self, WayOut};
use crate::cluster::gate::Gate;
use crate::connections::{DURABLY, TIME_LIMIT};
use crate::error::{
    CommitRisk, convert, failed, is_read_only, left_behind, timed_out, was_refused,
};
use crate::pools::{Pools, Retirement};
use crate::{calls, warm};

/// How long a chain of transactions keeps a connection that others may be waiting for.
const LONGEST_CONTESTED_LOAN: Duration = Duration::from_millis(25);

/// Ends AQ's own waits on one transaction's connection when no answer is going to come.
pub(crate) struct Watchdog {
    pools: Arc<Pools>,
    retirement: Option<Retirement>,
    /// The statement that went unanswered may have worked, so no commit may follow it.
    has_given_up: AtomicBool,
}

impl Watchdog {
    pub(crate) async fn wait<T>(
        &self,
        time_limit: Duration,
        work: impl Future<Output = sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        if self.has_given_up.load(Ordering::Relaxed) {
            return Err(timed_out());
        }
        let answer =
            answer_within(time_limit, &self.retirement, self.pools.unless_left(work)).await;
        self.has_given_up.store(answer.is_none(), Ordering::Relaxed);
        if matches!(&answer, Some(Err(error)) if is_read_only(error)) {
            self.retirement.iter().for_each(Retirement::retire_all);
        }
        answer.unwrap_or_else(|| Err(timed_out()))
    }

    /// The same for work that the server itself ends after `time`.
    pub(crate) async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.wait(time.saturating_add(TIME_LIMIT), work.map(Ok)).await.map_err(failed)?
    }
}

/// A silent connection is retired before `work` lets go of it, or its pool would wait for it for ever.
pub(crate) async fn answer_within<T>(
    time_limit: Duration,
    retirement: &Option<Retirement>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    let answer = tokio::time::timeout(time_limit, &mut work).await.ok();
    if answer.is_none() {
        retirement.iter().for_each(Retirement::retire_all);
    }
    answer
}

/// The watchdog of each, by the address of its connection: `in_tx` gets nothing but the connection.
#[derive(Clone, Default)]
pub(crate) struct OpenTransactions(Arc<Mutex<HashMap<usize, Arc<Watchdog>>>>);

pub(crate) struct OwnTransaction {
    pub(crate) tx: Transaction<'static, Postgres>,
    pub(crate) watchdog: Arc<Watchdog>,
    /// How to end a statement that the application abandons, if it has the transaction.
    pub(crate) way_out: Option<WayOut>,
    /// Others may be waiting for the server's connection in the pooler, unseen.
    pub(crate) has_pooler: bool,
    pub(crate) is_on_cluster: bool,
    time_limit: Duration,
    /// When the connection was taken from its pool.
    since: Instant,
    /// The statement that acknowledges leases before the commit.
    acknowledgement: Option<String>,
    _listing: Option<Listing>,
}

struct Listing(OpenTransactions, usize);

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

fn address(connection: &PgConnection) -> usize {
    std::ptr::from_ref(connection).addr()
}

impl OpenTransactions {
    pub(crate) fn add(
        &self,
        tx: Transaction<'static, Postgres>,
        pools: Arc<Pools>,
        retirement: Option<Retirement>,
        time_limit: Duration,
    ) -> Box<OwnTransaction> {
        let has_given_up = AtomicBool::new(false);
        let watchdog = Arc::new(Watchdog { pools, retirement, has_given_up });
        let mut own = Box::new(OwnTransaction {
            tx,
            watchdog,
            way_out: None,
            has_pooler: false,
            is_on_cluster: false,
            time_limit,
            since: Instant::now(),
            acknowledgement: None,
            _listing: None,
        });
        self.0.lock().insert(address(&own.tx), own.watchdog.clone());
        own._listing = Some(Listing(self.clone(), address(&own.tx)));
        own
    }

    /// `None` for a transaction of the application's, which may be on any server.
    pub(crate) fn watchdog_of(&self, connection: &PgConnection) -> Option<Arc<Watchdog>> {
        self.0.lock().get(&address(connection)).cloned()
    }
}

impl OwnTransaction {
    /// What runs before the COMMIT. It also shows whether the transaction has failed, since
    /// PostgreSQL answers the COMMIT of such a one with a silent rollback.
    fn last_statement(&mut self) -> String {
        self.acknowledgement.take().unwrap_or_else(|| format!("SELECT{DURABLY}"))
    }

    async fn give_up(self, cause: sqlx::Error) -> Error {
        self.watchdog.wait(self.time_limit, self.tx.rollback()).await.ok();
        failed(cause).context("the transaction was rolled back")
    }
}

#[async_trait]
impl StoreTransaction for OwnTransaction {
    fn connection(&self) -> &AnyConnection {
        &*self.tx
    }

    fn connection_mut(&mut self) -> &mut AnyConnection {
        &mut *self.tx
    }

    fn lost(&self) -> BoxFuture<'static, Error> {
        self.watchdog.pools.left.clone().cancelled_owned().map(|()| failed(left_behind())).boxed()
    }

    async fn await_idle(&mut self) -> Result<()> {
        let waiting = abandoned::await_idle(&mut self.tx).map(Option::transpose);
        if self.watchdog.wait(TIME_LIMIT, waiting).await.map_err(failed)?.is_some() {
            return Ok(());
        }
        if let Some(way_out) = self.way_out.take() {
            let ending = way_out.take(&self.watchdog.pools, &mut self.tx);
            if let Err(error) = self.watchdog.wait(TIME_LIMIT, ending).await {
                tracing::warn!(%error, "could not end a statement that was abandoned");
            }
        }
        Err(aq_store::still_running())
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        let last = self.last_statement();
        let last = self.tx.execute(AssertSqlSafe(last));
        if let Err(error) = self.watchdog.wait(self.time_limit, last).await {
            return Err(self.give_up(error).await);
        }
        let committed = self.watchdog.wait(self.time_limit, self.tx.commit()).await;
        committed.map_err(|error| convert(error, CommitRisk::MayHaveCommitted))
    }

    fn acknowledge_at_commit(&mut self, queue: &QueueRecord, leases: &[(CopyKey, Token)]) -> bool {
        let statement = calls::consume_as_text(queue, &Proof::Lease(leases.to_vec()), true);
        self.acknowledgement = Some(if self.is_on_cluster {
            Gate::acknowledging(queue.id, &statement)
        } else {
            statement
        });
        true
    }

    /// The server runs the statements of one message in order, and stops at the first that fails.
    /// sqlx finds a transaction open before and after, and so takes the two for one.
    async fn commit_and_chain(mut self: Box<Self>) -> Result<Option<Box<dyn StoreTransaction>>> {
        let pool = &self.watchdog.pools.main;
        let longest = if warm::has_spare(pool) && !self.has_pooler {
            warm::LONGEST_LOAN
        } else {
            LONGEST_CONTESTED_LOAN
        };
        let begin = match self.way_out {
            _ if self.since.elapsed() > longest || pool.is_closed() => None,
            way_out => way_out.map(WayOut::begin),
        };
        let Some(begin) = begin else { return self.commit().await.map(|()| None) };
        let statements = format!("{}; COMMIT; {begin}", self.last_statement());
        let mut completed = 0;
        let running = self.tx.execute_many(AssertSqlSafe(statements)).try_for_each(|_| {
            completed += 1;
            std::future::ready(Ok(()))
        });
        match (self.watchdog.wait(self.time_limit, running).await, completed) {
            (Ok(()), _) => Ok(Some(self)),
            // The COMMIT is through, and only the next transaction did not begin.
            (Err(_), 2..) => Ok(None),
            // The statement before the COMMIT has failed.
            (Err(error), 0) if was_refused(&error) => Err(self.give_up(error).await),
            // The COMMIT has failed, or no answer came. The server answers all three at once, so
            // silence does not tell how far it has got.
            (Err(error), _) => Err(convert(error, CommitRisk::MayHaveCommitted)),
        }
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        if self.way_out.is_some() {
            self.await_idle().await.ok();
        }
        // The failure of a statement that was not waited for would take the place of the rollback.
        self.watchdog.wait(self.time_limit, self.tx.flush()).await.ok();
        self.watchdog.wait(self.time_limit, self.tx.rollback()).await.map_err(failed)
    }
}

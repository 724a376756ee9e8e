//! Which connection a call runs on, and what its failure means.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aq_model::{ErrorKind, Result};
use aq_store::{AnyConnection, QueueId, Tx};
use parking_lot::Mutex;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow, PgTypeInfo};
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Postgres, Transaction, query_with,
};

use crate::abandoned::{self, WayOut};
use crate::addresses::Addresses;
use crate::cluster::gate::{Answer, Gate};
use crate::error::{
    CommitRisk, convert, failed, is_conflict, is_read_only, is_unserializable, timed_out,
};
use crate::pools::{self, Pools, Purpose, Retirement};
use crate::removal::{self, send_without_waiting};
use crate::transactions::{OpenTransactions, OwnTransaction, Watchdog, answer_within};
use crate::warm::Loan;

/// How long AQ's own connections may stay silent before they are replaced.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(15);
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) const READ_COMMITTED: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// Frees the rest of a transaction from the server's time limits, for work that grows with a queue.
pub(crate) const NO_TIMEOUTS: &str = include_str!("../sql/functions/no_timeouts.sql");
/// A condition that always holds, and has this transaction's commit wait for the disk even where
/// `synchronous_commit` is off. A function that stores nothing persistent switches that off again.
pub(crate) const DURABLY: &str = " WHERE (SELECT current_setting('synchronous_commit') <> 'off' \
                                  OR set_config('synchronous_commit', 'on', true) = 'on')";

const MAX_CONFLICTS: u32 = 50;
/// 100 kB a second.
const SLOWEST_BYTE: Duration = Duration::from_micros(10);

#[derive(Clone)]
pub(crate) struct Connections {
    /// The one that the application has. After a move AQ uses another, which is like it.
    pub(crate) pool: PgPool,
    pub(crate) has_pooler: bool,
    pub(crate) answer_timeout: Duration,
    /// Those of all the hosts in the URL, if the pool was made from one.
    pub(crate) addresses: Option<Arc<[String]>>,
    /// Set on a node of a cluster.
    pub(crate) gate: Option<Gate>,
    /// Set if the pool is AQ's own.
    retirement: Option<Retirement>,
    current: Arc<Mutex<Arc<Pools>>>,
    has_stricter_default: Arc<AtomicBool>,
    has_connection_checks: Arc<AtomicBool>,
    sends_in_first_poll: Arc<AtomicBool>,
    transactions: OpenTransactions,
}

/// One statement with its arguments.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) sql: String,
    pub(crate) arguments: PgArguments,
    pub(crate) types: Vec<PgTypeInfo>,
    pub(crate) risk: CommitRisk,
    /// Whether it can rightly take any time, so that silence says nothing about the connection
    /// and the server's time limits do not apply.
    pub(crate) may_wait: bool,
    pub(crate) extra_time: Duration,
    pub(crate) queue: Option<QueueId>,
    pub(crate) answer: Answer,
}

impl Call {
    /// A statement that has no arguments and changes nothing.
    pub(crate) fn reading(sql: String) -> Self {
        Self {
            sql,
            arguments: PgArguments::default(),
            types: Vec::new(),
            risk: CommitRisk::NothingCommitted,
            may_wait: false,
            extra_time: Duration::ZERO,
            queue: None,
            answer: Answer::Ignored,
        }
    }

    pub(crate) fn unhurried(self) -> Self {
        Self { may_wait: true, ..self }
    }

    /// Allows for the time that this much takes on a slow line.
    pub(crate) fn carrying(self, bytes: usize) -> Self {
        Self { extra_time: SLOWEST_BYTE * bytes.try_into().unwrap_or(u32::MAX), ..self }
    }
}

impl Connections {
    pub(crate) fn new(pool: PgPool) -> Self {
        let current = Arc::new(Mutex::new(Arc::new(Pools::new(pool.clone()))));
        let transactions = OpenTransactions::default();
        Self {
            pool,
            has_pooler: false,
            answer_timeout: ANSWER_TIMEOUT,
            addresses: None,
            gate: None,
            retirement: None,
            current,
            has_stricter_default: Arc::default(),
            has_connection_checks: Arc::default(),
            sends_in_first_poll: Arc::default(),
            transactions,
        }
    }

    pub(crate) fn with_own_pool(size: u32, addresses: &Addresses) -> Self {
        let retirement = Retirement::new();
        let pool = retirement.own_pool(size, addresses);
        Self { retirement: Some(retirement), ..Self::new(pool) }
    }

    /// For a pool that is to be closed with these connections.
    pub(crate) fn of_own_pool(pool: PgPool) -> Self {
        Self { retirement: Some(Retirement::new()), ..Self::new(pool) }
    }

    /// The same connections as those of a cluster's node. A transaction that any node has opened may be passed to any.
    pub(crate) fn through(&self, gate: Gate, coordinator: &Self) -> Self {
        let (transactions, answer_timeout) =
            (coordinator.transactions.clone(), coordinator.answer_timeout);
        Self { gate: Some(gate), transactions, answer_timeout, ..self.clone() }
    }

    pub(crate) fn sender(&self) -> Option<i64> {
        self.gate.map(|gate| gate.sender)
    }

    fn in_transaction(&self, call: Call) -> Call {
        match self.gate {
            Some(gate) => gate.route(call),
            None => call,
        }
    }

    pub(crate) fn pools(&self) -> Arc<Pools> {
        self.current.lock().clone()
    }

    /// At a stricter isolation, claims abort each other, and each abort looks like a failed attempt.
    pub(crate) fn insist_on_read_committed(&self) {
        self.has_stricter_default.store(true, Ordering::Relaxed);
    }

    /// For a server that can notice in the middle of a statement that its client has gone.
    pub(crate) fn rely_on_connection_checks(&self) {
        self.has_connection_checks.store(true, Ordering::Relaxed);
    }

    /// For an sqlx that has passed the trial in [`removal`].
    pub(crate) fn rely_on_first_poll(&self) {
        self.sends_in_first_poll.store(true, Ordering::Relaxed);
    }

    pub(crate) fn check_can_remove(&self) -> Result<()> {
        self.sends_in_first_poll
            .load(Ordering::Relaxed)
            .then_some(())
            .ok_or_else(removal::unsafe_driver)
    }

    /// Gives up every connection, with whatever waits on it, for new ones to this server.
    pub(crate) fn move_to(&self, server: PgConnectOptions) {
        self.pool.set_connect_options(server.clone());
        self.retirement.iter().for_each(Retirement::retire_all);
        let pools = Arc::new(Pools::new(self.pool.options().clone().connect_lazy_with(server)));
        let before = std::mem::replace(&mut *self.current.lock(), pools);
        before.left.cancel();
    }

    /// Gets a connection from the pool for `purpose`, and starts again if the primary moves.
    async fn open<T, F>(
        &self,
        purpose: Purpose,
        get: impl Fn(PgPool) -> F,
    ) -> Result<(T, Arc<Pools>)>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        loop {
            let pools = self.pools();
            let Some(opened) = pools.left.run_until_cancelled(get(pools.of(purpose))).await else {
                continue;
            };
            if matches!(purpose, Purpose::Service | Purpose::Heartbeat)
                && matches!(opened, Err(sqlx::Error::PoolTimedOut))
            {
                pools.forget(purpose);
            }
            return Ok((opened.map_err(failed)?, pools));
        }
    }

    /// Runs a call in the caller's transaction, or by itself on the pool.
    pub(crate) async fn run(&self, tx: Tx<'_>, call: Call) -> Result<Vec<PgRow>> {
        let extra_time = if call.may_wait { Duration::MAX } else { call.extra_time };
        let time_limit = self.answer_timeout.saturating_add(extra_time);
        if let Some(connection) = tx {
            let connection = callers(connection)?;
            let watchdog = self.transactions.watchdog_of(connection);
            return on(watchdog, time_limit, self.fetch(connection, self.in_transaction(call)))
                .await;
        }
        let pools = self.pools();
        let (loan, pools) = match pools.warm.take() {
            Some(loan) => (loan, pools),
            None => self.open(Purpose::Main, Loan::from).await?,
        };
        let (rows, loan) = self.run_alone(&pools, loan, call, time_limit).await?;
        pools.warm.keep(&pools.main, loan);
        Ok(rows)
    }

    /// Runs a call on the connection that applications never hold.
    pub(crate) async fn run_as_service(&self, call: Call) -> Result<Vec<PgRow>> {
        self.run_on_sibling(Purpose::Service, call).await
    }

    /// Opens another connection rather than let a lease of this length lapse.
    pub(crate) async fn run_heartbeat(&self, call: Call, ttl: Duration) -> Result<Vec<PgRow>> {
        let usual = tokio::time::timeout(ttl / 8, self.open(Purpose::Service, Loan::from)).await;
        let (loan, pools) = match usual {
            Ok(opened) => opened?,
            Err(_) => self.open(Purpose::Heartbeat, Loan::from).await?,
        };
        Ok(self.run_alone(&pools, loan, call, TIME_LIMIT).await?.0)
    }

    pub(crate) async fn run_on_sibling(&self, purpose: Purpose, call: Call) -> Result<Vec<PgRow>> {
        let time_limit = if call.may_wait { TIME_LIMIT * 40 } else { TIME_LIMIT };
        let (loan, pools) = self.open(purpose, Loan::from).await?;
        Ok(self.run_alone(&pools, loan, call, time_limit).await?.0)
    }

    /// Runs a call in the caller's transaction, as [`send_without_waiting`] does.
    pub(crate) async fn send(
        &self,
        tx: &mut AnyConnection,
        call: Call,
        as_text: impl FnOnce() -> String,
    ) -> Result<()> {
        let connection = callers(tx)?;
        let watchdog = self.transactions.watchdog_of(connection);
        let queue = call.queue;
        let as_text = || match self.gate {
            Some(gate) => gate.route_text(queue, &as_text()),
            None => as_text(),
        };
        let sending =
            send_without_waiting(connection, self.has_pooler, self.in_transaction(call), as_text);
        on(watchdog, self.answer_timeout, sending).await
    }

    async fn run_alone(
        &self,
        pools: &Pools,
        mut loan: Loan,
        mut call: Call,
        time_limit: Duration,
    ) -> Result<(Vec<PgRow>, Loan)> {
        let risk = call.risk;
        if risk == CommitRisk::MayHaveCommitted {
            call.sql.push_str(DURABLY);
        }
        let fetching = pools.unless_left(async {
            for _ in 0..MAX_CONFLICTS {
                match self.commit(&mut loan.connection, call.clone()).await {
                    // The default may have changed since this client started.
                    Err(error) if is_unserializable(&error) => self.insist_on_read_committed(),
                    Err(error) if is_conflict(&error) => {}
                    fetched => return fetched,
                }
            }
            self.commit(&mut loan.connection, call).await
        });
        let (error, is_alone) = match tokio::time::timeout(time_limit, fetching).await {
            Ok(Ok(rows)) => return Ok((rows, loan)),
            Ok(Err(error)) => {
                let is_alone = !is_read_only(&error);
                (convert(error, risk), is_alone)
            }
            Err(_) => (convert(timed_out(), risk), false),
        };
        if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown) {
            // It may lead to a server that is no longer the primary.
            drop(loan.connection.detach());
        }
        if !is_alone {
            // So may the others, and each would fail a call or a handler before it was found out.
            self.retirement.iter().for_each(Retirement::retire_all);
        }
        Err(error)
    }

    async fn commit(&self, connection: &mut PgConnection, call: Call) -> sqlx::Result<Vec<PgRow>> {
        // A statement is parsed and run in two exchanges, which a pooler must send to one server.
        let needs_begin = self.has_pooler || self.has_stricter_default.load(Ordering::Relaxed);
        if !needs_begin && !call.may_wait {
            return self.fetch(connection, call).await;
        }
        let mut tx = connection.begin_with(READ_COMMITTED).await?;
        if call.may_wait {
            tx.execute(NO_TIMEOUTS).await?;
        }
        let rows = self.fetch(&mut tx, call).await?;
        tx.commit().await.map(|()| rows)
    }

    async fn fetch(&self, connection: &mut PgConnection, call: Call) -> sqlx::Result<Vec<PgRow>> {
        query_with(AssertSqlSafe(call.sql), call.arguments)
            .persistent(!self.has_pooler)
            .fetch_all(connection)
            .await
    }

    pub(crate) async fn begin(
        &self,
        purpose: Purpose,
        statement: &'static str,
    ) -> Result<Box<OwnTransaction>> {
        let begin = |pool: PgPool| async move {
            let time_limit =
                pool.options().get_acquire_timeout().saturating_add(self.answer_timeout);
            let begun =
                answer_within(time_limit, &self.retirement, pool.begin_with(statement)).await;
            begun.unwrap_or_else(|| Err(timed_out()))
        };
        let (tx, pools) = self.open(purpose, begin).await?;
        let mut own =
            self.transactions.add(tx, pools, self.retirement.clone(), self.answer_timeout);
        own.has_pooler = self.has_pooler;
        own.is_on_cluster = self.gate.is_some();
        Ok(own)
    }

    /// A transaction for the application's own statements, which it may abandon while they run.
    pub(crate) async fn begin_for_application(&self) -> Result<Box<OwnTransaction>> {
        if self.has_connection_checks.load(Ordering::Relaxed) {
            let mut own = self.begin(Purpose::Main, abandoned::BEGIN_WITH_CHECKS).await?;
            own.way_out = Some(WayOut::Disconnect);
            return Ok(own);
        }
        let mut own = self.begin(Purpose::Main, "BEGIN").await?;
        let asking = abandoned::backend_of(&mut own.tx);
        let backend = own.watchdog.wait(self.answer_timeout, asking).await.map_err(failed)?;
        own.way_out = Some(WayOut::Cancel { backend });
        Ok(own)
    }

    pub(crate) async fn close(&self) {
        let pools = self.pools();
        pools.close_siblings().await;
        if self.retirement.is_some() {
            tokio::join!(pools::close(pools.main.clone()), pools::close(self.pool.clone()));
        }
    }
}

/// Awaits a statement in a transaction, which has a watchdog if AQ opened it.
async fn on<T>(
    watchdog: Option<Arc<Watchdog>>,
    time_limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    match watchdog {
        Some(watchdog) => watchdog.wait(time_limit, work).await,
        None => work.await,
    }
    .map_err(failed)
}

/// Finds the connection in whatever was passed to `in_tx`.
fn callers(connection: &mut AnyConnection) -> Result<&mut PgConnection> {
    let connection = if connection.is::<PgConnection>() {
        connection.downcast_mut()
    } else {
        connection.downcast_mut::<Transaction<'static, Postgres>>().map(|tx| &mut **tx)
    };
    connection.filter(|open| open.is_in_transaction()).ok_or_else(|| {
        aq_store::not_a_transaction::<PgConnection>()
            .with_advice("for another driver or version of sqlx, see Aq::with_driver")
    })
}

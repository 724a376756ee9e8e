//! Connections that AQ keeps for a moment between its own calls.
//!
//! A pool tests each connection that comes back, and hands out the one that has rested longest. A
//! run of calls is much cheaper on the same few, whose plans and memory are warm.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{PgPool, Postgres};
use tokio::time::{Instant, sleep};

const LONGEST_REST: Duration = Duration::from_millis(5);
/// So that the pool can still retire a connection that is always busy.
pub(crate) const LONGEST_LOAN: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct WarmConnections(Arc<Mutex<Shelf>>);

#[derive(Default)]
struct Shelf {
    /// With the time of their last use, the latest last.
    resting: Vec<(Loan, Instant)>,
    has_keeper: bool,
}

pub(crate) struct Loan {
    pub(crate) connection: PoolConnection<Postgres>,
    since: Instant,
}

impl Loan {
    pub(crate) async fn from(pool: PgPool) -> sqlx::Result<Self> {
        Ok(Self { connection: pool.acquire().await?, since: Instant::now() })
    }
}

/// Whether anyone who asks the pool for a connection now need not wait for another to give one back.
pub(crate) fn has_spare(pool: &PgPool) -> bool {
    pool.num_idle() > 0 || pool.size() < pool.options().get_max_connections()
}

impl WarmConnections {
    pub(crate) fn take(&self) -> Option<Loan> {
        self.0.lock().resting.pop().map(|(loan, _)| loan)
    }

    /// Keeps the connection, unless someone may be waiting for it.
    pub(crate) fn keep(&self, pool: &PgPool, loan: Loan) {
        if !has_spare(pool) || pool.is_closed() || loan.since.elapsed() > LONGEST_LOAN {
            return;
        }
        let mut shelf = self.0.lock();
        shelf.resting.push((loan, Instant::now()));
        if !std::mem::replace(&mut shelf.has_keeper, true) {
            drop(shelf);
            tokio::spawn(Keeper(self.clone()).run());
        }
    }
}

/// Returns connections to the pool, also when its runtime shuts down.
struct Keeper(WarmConnections);

impl Keeper {
    async fn run(self) {
        loop {
            sleep(LONGEST_REST).await;
            let mut shelf = self.0.0.lock();
            shelf.resting.retain(|(_, used)| used.elapsed() < LONGEST_REST);
            if shelf.resting.is_empty() {
                return;
            }
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let shelf = std::mem::take(&mut *self.0.0.lock());
        drop(shelf);
    }
}

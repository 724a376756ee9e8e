//! All of a client's pools on one server. A failover replaces them as a whole: sqlx waits without
//! limit for a connection that comes back to a pool, so a silent server can use up an old one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::PgPoolOptions;
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::addresses::Addresses;
use crate::connections::TIME_LIMIT;
use crate::error::{left_behind, timed_out};
use crate::warm::WarmConnections;

const PING_TIME_LIMIT: Duration = Duration::from_secs(5);
/// Closing starts at once; it would end only when the application's transactions do.
const CLOSING_TIME_LIMIT: Duration = Duration::from_millis(250);

/// What a connection is for. Each purpose has a pool, so that none can hold up another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Main,
    /// Heartbeats and timed work.
    Service,
    /// Heartbeats, while timed work is held up, as by a missing standby.
    Heartbeat,
    /// Counting many tables. A session's first visit to one costs far more than later ones.
    Counting,
    Functions,
    Procedures,
}

pub(crate) struct Pools {
    pub(crate) main: PgPool,
    pub(crate) warm: WarmConnections,
    /// Cancelled once another server is the primary.
    pub(crate) left: CancellationToken,
    siblings: Mutex<Vec<(Purpose, PgPool)>>,
}

impl Pools {
    pub(crate) fn new(main: PgPool) -> Self {
        let (warm, left, siblings) = Default::default();
        Self { main, warm, left, siblings }
    }

    pub(crate) fn of(&self, purpose: Purpose) -> PgPool {
        if purpose == Purpose::Main {
            return self.main.clone();
        }
        let settings = || self.main.connect_options().as_ref().clone();
        let mut siblings = self.siblings.lock();
        if let Some((_, pool)) = siblings.iter().find(|(known, _)| *known == purpose) {
            if pool.num_idle() == 0 {
                // The application may have given its pool a new password or host.
                pool.set_connect_options(settings());
            }
            return pool.clone();
        }
        let pool = match purpose {
            Purpose::Main | Purpose::Service => self.sized(1).acquire_timeout(TIME_LIMIT),
            Purpose::Heartbeat => {
                self.sized(1).acquire_timeout(TIME_LIMIT).idle_timeout(TIME_LIMIT)
            }
            Purpose::Counting => (self.sized(1).acquire_timeout(Duration::from_secs(120)))
                .idle_timeout(Duration::from_secs(600))
                .max_lifetime(None),
            Purpose::Functions => self.sized(4),
            Purpose::Procedures => self.sized(16),
        };
        let pool = pool.connect_lazy_with(settings());
        siblings.push((purpose, pool.clone()));
        pool
    }

    /// Set up like the main pool.
    pub(crate) fn sized(&self, size: u32) -> PgPoolOptions {
        self.main.options().clone().min_connections(0).max_connections(size)
    }

    /// Has the next call make a new pool, since this one's connection may never come back.
    pub(crate) fn forget(&self, purpose: Purpose) {
        self.siblings.lock().retain(|(known, _)| *known != purpose);
    }

    /// Gives up on `work` once another server is the primary, since this one may never answer.
    pub(crate) async fn unless_left<T>(
        &self,
        work: impl Future<Output = sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        self.left.run_until_cancelled(work).await.unwrap_or_else(|| Err(left_behind()))
    }

    pub(crate) async fn close_siblings(&self) {
        while self.warm.take().is_some() {}
        // Made now if need be, so that a late call finds it closed.
        let service = self.of(Purpose::Service);
        let others =
            [Purpose::Heartbeat, Purpose::Counting, Purpose::Functions, Purpose::Procedures];
        let others = futures::future::join_all(others.map(|purpose| close(self.of(purpose))));
        let _ = tokio::join!(timeout(TIME_LIMIT, service.close()), others);
    }
}

/// Connects as the pool would, but once. A pool keeps trying a server that is down, and then does not
/// say why it gave up.
pub(crate) async fn connect_directly(
    pool: &PgPool,
    time_limit: Duration,
) -> sqlx::Result<PgConnection> {
    timeout(time_limit, pool.connect_options().connect()).await.unwrap_or_else(|_| Err(timed_out()))
}

pub(crate) async fn close(pool: PgPool) {
    timeout(CLOSING_TIME_LIMIT, pool.close()).await.ok();
}

/// The moment before which the connections of AQ's own pools are not to be used again.
#[derive(Clone)]
pub(crate) struct Retirement(Arc<Mutex<Instant>>);

impl Retirement {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) fn retire_all(&self) {
        *self.0.lock() = Instant::now();
    }

    fn spares(&self, age: Duration) -> bool {
        age <= self.0.lock().elapsed()
    }

    pub(crate) fn own_pool(&self, size: u32, addresses: &Addresses) -> PgPool {
        let tunnels = addresses.tunnels.clone();
        let (on_loan, on_return) = (self.clone(), self.clone());
        PgPoolOptions::new()
            .max_connections(size)
            .idle_timeout(Duration::from_secs(30))
            .test_before_acquire(false)
            .before_acquire(move |connection, past| {
                let is_spared = on_loan.spares(past.age);
                // Only a connection that has been lying about is worth the round trip of a test.
                let is_warm = past.idle_for < Duration::from_secs(1);
                Box::pin(async move {
                    let answers = async {
                        matches!(timeout(PING_TIME_LIMIT, connection.ping()).await, Ok(Ok(())))
                    };
                    Ok(is_spared && (is_warm || answers.await))
                })
            })
            .after_release(move |connection, past| {
                // Each connection would otherwise keep room for the largest message that it has carried.
                connection.shrink_buffers();
                // The application may keep the pool longer than the store, and it needs the tunnels.
                let _held = &tunnels;
                Box::pin(std::future::ready(Ok(on_return.spares(past.age))))
            })
            .connect_lazy_with(addresses.all[0].clone())
    }
}

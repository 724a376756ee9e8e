//! The transaction that a handler or `Aq::begin` gets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aq_model::Result;
use aq_store::{AnyConnection, StoreTransaction};
use async_trait::async_trait;
use sqlx::{Connection, Executor, Sqlite, SqlitePool, Transaction};
use tokio::sync::OwnedMutexGuard;

use crate::error::OrAq;

/// How long a statement that nobody waits for may go on.
const GRACE: Duration = Duration::from_secs(1);
/// How many of SQLite's instructions run between two looks at whether to interrupt a statement.
const STEPS: i32 = 10_000;

pub(crate) struct OwnTransaction {
    tx: Transaction<'static, Sqlite>,
    interrupts: Arc<AtomicBool>,
    _guard: OwnedMutexGuard<()>,
}

impl OwnTransaction {
    pub(crate) async fn begin(pool: &SqlitePool, guard: OwnedMutexGuard<()>) -> Result<Self> {
        let mut tx = pool.begin_with("BEGIN IMMEDIATE; SAVEPOINT aq_begin").await.or_aq()?;
        let interrupts = Arc::new(AtomicBool::new(false));
        // Weak, since the handler stays on the connection after the transaction.
        let flag = Arc::downgrade(&interrupts);
        let may_go_on = move || flag.upgrade().is_none_or(|flag| !flag.load(Ordering::Relaxed));
        tx.lock_handle().await.or_aq()?.set_progress_handler(STEPS, may_go_on);
        Ok(Self { tx, interrupts, _guard: guard })
    }

    /// Dropping a statement's future does not stop it, and it would keep the write lock.
    async fn interrupt_statement(&mut self) {
        self.interrupts.store(true, Ordering::Relaxed);
        self.tx.ping().await.ok();
        self.interrupts.store(false, Ordering::Relaxed);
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

    async fn await_idle(&mut self) -> Result<()> {
        let idle = tokio::time::timeout(GRACE, self.tx.ping()).await;
        idle.map_err(|_| aq_store::still_running())?.or_aq()
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.tx.commit().await.or_aq()
    }

    async fn restart(&mut self) -> bool {
        self.interrupt_statement().await;
        self.tx.execute("ROLLBACK TO aq_begin").await.is_ok()
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        self.interrupt_statement().await;
        self.tx.rollback().await.or_aq()
    }
}

//! Transactions that AQ opens.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aq_core::store::StoreTransaction;
use aq_core::{AnyConnection, Error, Result};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use sqlx::{Connection, Executor, PgConnection, Postgres, Transaction};

use crate::error::{Stakes, convert, failed, left_behind};
use crate::lock;
use crate::pools::Pools;

/// The server of each, by the address of its connection: `in_tx` gets nothing but the connection.
#[derive(Clone, Default)]
pub(crate) struct OpenTransactions(Arc<Mutex<HashMap<usize, Arc<Pools>>>>);

pub(crate) struct OwnTransaction {
    pub(crate) tx: Transaction<'static, Postgres>,
    pub(crate) pools: Arc<Pools>,
    _listing: Option<Listing>,
}

struct Listing(OpenTransactions, usize);

impl Drop for Listing {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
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
    ) -> Box<OwnTransaction> {
        let mut own = Box::new(OwnTransaction { tx, pools: pools.clone(), _listing: None });
        lock(&self.0).insert(address(&own.tx), pools);
        own._listing = Some(Listing(self.clone(), address(&own.tx)));
        own
    }

    /// `None` for a transaction of the application's, which may be on any server.
    pub(crate) fn pools_of(&self, connection: &PgConnection) -> Option<Arc<Pools>> {
        lock(&self.0).get(&address(connection)).cloned()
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
        self.pools.left.clone().cancelled_owned().map(|()| failed(left_behind())).boxed()
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        // PostgreSQL answers the COMMIT of a failed transaction with a silent rollback.
        if let Err(error) = self.pools.unless_left(self.tx.execute("SELECT")).await {
            self.pools.unless_left(self.tx.rollback()).await.ok();
            return Err(Error::context(failed(error), "the transaction was rolled back"));
        }
        let committed = self.pools.unless_left(self.tx.commit()).await;
        committed.map_err(|error| convert(error, Stakes::MayHaveCommitted))
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        // The failure of a statement that was not waited for would take the place of the rollback.
        self.pools.unless_left(self.tx.flush()).await.ok();
        self.pools.unless_left(self.tx.rollback()).await.map_err(failed)
    }
}

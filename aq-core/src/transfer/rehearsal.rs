use std::sync::Arc;

use aq_memory::MemoryStore;
use aq_model::Result;

use crate::admin::Admin;
use crate::client;
use crate::reservations::owned::without_holders;

impl Admin {
    /// A copy of the definitions in memory, with no messages. Changes made there are checked as
    /// they would be here, and touch nothing.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let admin = Aq::new(MemoryStore::new()).await?.admin();
    /// admin.ensure_queue("jobs").await?;
    /// let rehearsal = admin.rehearsal().await?;
    /// let before = rehearsal.revision().await?;
    /// rehearsal.ensure_queue(QueueSpec::new("jobs").max_retries(1)).await?;
    /// assert_ne!(rehearsal.revision().await?, before);
    /// assert_eq!(admin.queue("jobs").await?.max_retries, 5);
    /// # Ok(()) }
    /// ```
    pub async fn rehearsal(&self) -> Result<Self> {
        let catalog = without_holders(self.read(None).await?);
        let nodes = match self.engine.store.cluster() {
            Some(cluster) => cluster.nodes().await?.into_iter().map(|node| node.address).collect(),
            None => Vec::new(),
        };
        let store = MemoryStore::standing_in(self.engine.store.clone(), catalog, nodes);
        client::start(Arc::new(store), self.engine.config.clone()).await.map(Self::new)
    }

    /// A number that differs after every change to a definition.
    pub async fn revision(&self) -> Result<i64> {
        Ok(self.read(Some(&[])).await?.revision)
    }
}

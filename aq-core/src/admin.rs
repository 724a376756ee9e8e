//! Administration. Every change is checked here against one revision of the catalog, and the store
//! applies it only if that revision still stands.

use std::sync::Arc;

use aq_model::{Error, ErrorKind, Result, name, opaque_debug};
use aq_store::{Catalog, Change, QueueRecord, Via};

use crate::engine::Engine;
use crate::engine::queues::QueueState;

/// Creates, changes and inspects queues, subscribers and transformations.
///
/// Each call commits by itself, and running clients in every process follow it at once. The
/// `ensure_` calls suit an application's start-up: they write nothing if nothing differs.
///
/// Cancelling: a change to a definition is [all or nothing](crate::Aq#cancelling). A purge, a
/// redrive, a replay, an import and a `force_drop_` call are done in steps. A queue that a
/// dropped call has stopped stays stopped.
///
/// ```
/// # use aq_core::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// # let aq = Aq::new(MemoryStore::new()).await?;
/// let admin = aq.admin();
/// admin.ensure_queue(QueueSpec::new("orders").multi_consumer().max_retries(3)).await?;
/// admin.ensure_subscriber("orders", Subscriber::new("big").rule("tab.user_data.total > 100")).await?;
/// assert_eq!(admin.stats("orders").await?.total.ready, 0);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Admin {
    pub(crate) engine: Arc<Engine>,
}

opaque_debug!(Admin);

/// What to do about a name that is, or is not, taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Put {
    Create,
    Ensure,
    Alter,
}

impl Admin {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine }
    }

    /// Reads the entries with these folded names, or all.
    pub(crate) async fn read(&self, names: Option<&[String]>) -> Result<Catalog> {
        self.engine.check_open()?;
        self.engine.store.catalog().read(Via::Pool, names).await
    }

    pub(crate) async fn read_queue(&self, name: &str) -> Result<QueueRecord> {
        self.read(Some(&[name::queue_key(name)?])).await?.queue(name).cloned()
    }

    /// A queue's current definition, once its timed work is done, so that what is read next is up to date.
    pub(crate) async fn tidied_queue(&self, name: &str) -> Result<Arc<QueueState>> {
        let queue = self.engine.queues.load(None, name).await?;
        self.engine.time_manager.tidy(&queue).await?;
        Ok(queue)
    }

    /// Plans and applies changes, again if someone else got in between.
    pub(crate) async fn edit(
        &self,
        names: Option<&[String]>,
        plan: impl Fn(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        self.edit_from(None, names, plan).await
    }

    /// As [`edit`](Self::edit), with a first try on the entries that the caller has `read` already.
    pub(crate) async fn edit_from(
        &self,
        mut read: Option<Catalog>,
        names: Option<&[String]>,
        plan: impl Fn(&Catalog) -> Result<Vec<Change>>,
    ) -> Result<()> {
        self.engine.check_can_write()?;
        let _lock = self.engine.admin_lock.lock().await;
        loop {
            let catalog = match read.take() {
                Some(catalog) => catalog,
                None => self.read(names).await?,
            };
            let changes = plan(&catalog)?;
            if changes.is_empty() {
                return Ok(());
            }
            // A refusal means that another change succeeded, so everyone together makes progress.
            match self.engine.store.catalog().change(catalog.revision, &changes).await {
                Err(error) if error.kind() == ErrorKind::Stale => {}
                changed => return changed.inspect(|()| self.engine.signals.wake_all()),
            }
        }
    }
}

pub(crate) fn already_exists(what: &str, name: &str, ora: impl Into<Option<u32>>) -> Error {
    let error = Error::new(ErrorKind::AlreadyExists, format!("{what} {name:?} already exists"));
    ora.into().into_iter().fold(error, Error::with_ora)
}

pub(crate) fn sorted_by_name<T>(mut items: Vec<T>, name: impl Fn(&T) -> &str) -> Vec<T> {
    items.sort_by_cached_key(|item| name::fold(name(item)));
    items
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    #[tokio::test]
    async fn an_edit_reads_the_catalog_again_only_if_the_one_given_is_stale() -> crate::Result<()> {
        let admin = crate::Aq::new(crate::MemoryStore::new()).await?.admin();
        let (read, seen) = (admin.read(None).await?, Mutex::new(Vec::new()));
        admin.create_queue("q").await?;
        let plan = |catalog: &super::Catalog| {
            seen.lock().push(catalog.find_queue("q").is_some());
            Ok(Vec::from_iter(catalog.defining("note", "n", &1)?))
        };
        admin.edit_from(Some(read), None, plan).await?;
        assert_eq!(*seen.lock(), [false, true]);
        assert!(admin.read(None).await?.find_definition("note", "n").is_some());
        Ok(())
    }
}

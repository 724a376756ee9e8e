//! The handle of any link, and the two kinds that need little more.

use std::sync::Arc;

use aq_core::Result;
use aq_core::ext::opaque_debug;
use bytes::Bytes;
use tokio::sync::oneshot;

use super::connection::Key;
use super::task::{Shared, wait_for};
use super::terminus::Node;
use super::{Done, Transaction};

/// Dropping it closes the link in the background.
pub(super) struct LinkHandle {
    pub(super) shared: Arc<Shared>,
    pub(super) key: Key,
}

impl LinkHandle {
    pub(super) async fn open(
        shared: &Arc<Shared>,
        session: Key,
        node: Node,
        prefetch: u32,
    ) -> Result<Self> {
        let (reply, replied) = oneshot::channel();
        let key = shared.with(|state| state.open_link(session, node, prefetch, Some(reply)))?;
        let link = Self { shared: shared.clone(), key };
        wait_for(replied).await.map(|()| link)
    }

    pub(super) fn close(&self) -> Done {
        self.shared.ask(|state, reply| state.close_link(self.key, Some(reply)))
    }
}

impl Drop for LinkHandle {
    fn drop(&mut self) {
        self.shared.with(|state| state.close_link(self.key, None));
    }
}

opaque_debug!(LinkHandle { key });

/// Clones share the link, which closes when they have gone and its sends have ended.
#[derive(Clone, Debug)]
pub(crate) struct Sender(Arc<LinkHandle>);

impl Sender {
    pub(super) fn new(link: LinkHandle) -> Self {
        Self(Arc::new(link))
    }

    /// Queues the message at once, and ends when the broker has accepted it. If the future is dropped
    /// before any of the message has left, it is not sent, unless it is part of a transaction.
    pub(crate) fn send(&self, payload: Bytes, transaction: Option<&Transaction>) -> Done {
        let transaction = transaction.map(|transaction| transaction.key);
        self.0.shared.ask(|state, reply| state.send(self.0.key, payload, transaction, reply))
    }

    /// The broker's limit on a message, if one of this size is past it.
    pub(crate) fn exceeded_limit(&self, size: usize) -> Option<u64> {
        self.0.shared.read(|state| state.exceeded_limit(self.0.key, size))
    }
}

/// A queue or topic that lasts until this is dropped, or its connection ends.
#[derive(Debug)]
pub(crate) struct Temporary {
    link: LinkHandle,
    address: String,
}

impl Temporary {
    pub(super) fn new(link: LinkHandle) -> Result<Self> {
        let address = link.shared.read(|state| state.temporary(link.key).map(str::to_owned))?;
        Ok(Self { link, address })
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn delete(&self) -> Done {
        self.link.close()
    }
}

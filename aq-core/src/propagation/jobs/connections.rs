//! The clients of other databases and the way to brokers, which the routes of one runner share.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use aq_model::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::target_queue::with_time_limit;
use crate::catalog::link::LinkRecord;
use crate::client;
use crate::connector::Connector;
use crate::connector::registry::Connectors;
use crate::engine::Engine;
use crate::panic::caught;

/// The URL that was opened, with its client for as long as some route uses it.
type Slot = tokio::sync::Mutex<(String, Weak<Engine>)>;

pub(crate) struct Links {
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    pub(super) connectors: Connectors,
    /// The schemes of which the log has said that they have no connector.
    lacking: Mutex<HashSet<String>>,
}

/// Makes a panic in a connector a failure of its job, which the status shows and the runner outlives.
pub(super) async fn without_panic(work: impl Future<Output = Result<()>>) -> Result<()> {
    caught("it", work).await.map_err(|panic| Error::new(ErrorKind::Storage, panic))?
}

impl Links {
    pub(crate) fn new(connectors: Connectors) -> Self {
        Self { slots: Mutex::default(), connectors, lacking: Mutex::default() }
    }

    /// Without one, whatever needs the link's broker is left to other runners.
    pub(crate) fn connector(&self, link: &LinkRecord) -> Option<&Arc<dyn Connector>> {
        let (connector, scheme) = (self.connectors.serving(&link.url), link.scheme()?);
        if connector.is_none() && self.lacking.lock().insert(scheme.clone()) {
            tracing::warn!(
                "this runner has no connector for {scheme}:, and leaves such links to others"
            );
        }
        connector
    }

    pub(super) async fn connect(
        &self,
        home: &Engine,
        name: &str,
        link: &LinkRecord,
    ) -> Result<Arc<Engine>> {
        let slot = self.slots.lock().entry(name.to_owned()).or_default().clone();
        let connecting = async {
            let (url, mut slot) = (link.reveal().await?, slot.lock().await);
            if let Some(open) = slot.1.upgrade().filter(|_| slot.0 == url) {
                return Ok(open);
            }
            let store = home.config.opener(&url)?(url.clone()).await?;
            let engine = client::start(store, home.config.clone()).await?;
            *slot = (url, Arc::downgrade(&engine));
            Ok(engine)
        };
        with_time_limit(&home.config, connecting)
            .await
            .map_err(|error| error.context(format!("link {name:?}")))
    }
}

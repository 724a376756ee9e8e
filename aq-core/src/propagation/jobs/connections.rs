//! The clients of other databases and the way to brokers, which the routes of one runner share.

use std::collections::HashMap;
use std::sync::{Arc, Once, Weak};

use aq_model::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::target_queue::with_time_limit;
use crate::bridge::Connector;
use crate::catalog::link::LinkRecord;
use crate::client;
use crate::engine::Engine;

/// The URL that was opened, with its client for as long as some route uses it.
type Slot = tokio::sync::Mutex<(String, Weak<Engine>)>;

pub(crate) struct Links {
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    connector: Option<Arc<dyn Connector>>,
    warning: Once,
}

impl Links {
    pub(crate) fn new(connector: Option<Arc<dyn Connector>>) -> Self {
        Self { slots: Mutex::default(), connector, warning: Once::new() }
    }

    /// Without one, whatever needs a broker is left to other runners.
    pub(crate) fn connector(&self) -> Result<&dyn Connector> {
        self.connector.as_deref().ok_or_else(|| {
            let text = "this runner has no connector, and leaves links to brokers to others";
            self.warning.call_once(|| tracing::warn!("{text}"));
            Error::new(ErrorKind::Unsupported, text)
        })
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

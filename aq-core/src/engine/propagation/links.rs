//! The clients of other databases, which the routes of one runner share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::target::patiently;
use crate::admin::LinkRecord;
use crate::engine::Engine;
use crate::{Result, lock};

/// The URL that was opened, with its client for as long as some route uses it.
type Slot = tokio::sync::Mutex<(String, Weak<Engine>)>;

#[derive(Default)]
pub(in crate::engine) struct Links(Mutex<HashMap<String, Arc<Slot>>>);

impl Links {
    pub(super) async fn connect(
        &self,
        home: &Engine,
        name: &str,
        link: &LinkRecord,
    ) -> Result<Arc<Engine>> {
        let slot = lock(&self.0).entry(name.to_owned()).or_default().clone();
        let connecting = async {
            let (url, mut slot) = (link.reveal().await?, slot.lock().await);
            if let Some(open) = slot.1.upgrade().filter(|_| slot.0 == url) {
                return Ok(open);
            }
            let store = home.config.opener(&url)?(url.clone()).await?;
            let engine = Engine::start(store, home.config.clone()).await?;
            *slot = (url, Arc::downgrade(&engine));
            Ok(engine)
        };
        patiently(&home.config, connecting)
            .await
            .map_err(|error| error.context(format!("link {name:?}")))
    }
}

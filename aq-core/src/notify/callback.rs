use std::sync::Arc;

use aq_model::Result;
use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::jobs::sink::Sink;
use super::jobs::{Memory, Watch};
use super::notification::Notification;
use super::registration::Registration;
use crate::engine::Engine;

pub(crate) type CallbackError = Box<dyn std::error::Error + Send + Sync>;

/// A registered callback, from [`Aq::on_notification`](crate::Aq::on_notification). Dropping it ends
/// the registration.
#[derive(Debug)]
#[must_use = "the callback is unregistered when this is dropped"]
pub struct Callback {
    task: JoinHandle<()>,
    stop: DropGuard,
}

impl Callback {
    pub(crate) async fn start<F>(
        engine: &Arc<Engine>,
        registration: Registration,
        callback: impl Fn(Notification) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<(), CallbackError>> + Send + 'static,
    {
        let (terms, queue) = registration.into_terms(engine).await?;
        let memory = Memory::from_now(engine, queue, &terms).await?;
        let sink = Sink::Callback(Arc::new(move |notification| callback(notification).boxed()));
        let stop = engine.closing.child_token();
        let watch = Watch { engine: engine.clone(), name: None, terms, sink, stop: stop.clone() };
        Ok(Self { task: engine.workers.spawn(watch.run_unstored(memory)), stop: stop.drop_guard() })
    }

    /// Ends the registration, and waits for a call that is under way, for up to 5 s.
    pub async fn unregister(self) {
        drop(self.stop);
        self.task.await.ok();
    }

    /// Waits until the registration has ended: it was for one notification, its time is up, its
    /// queue is dropped or the client is closed.
    pub async fn ended(self) {
        self.task.await.ok();
    }
}

//! Where a consumer's or a browser's messages come from.

use std::sync::Arc;

use aq_core::ext::{pass_over, take_received};
use aq_core::{Browser, Consumer, MessageId, Received, Result, State, Wait};
use aq_jms::gateway::InUse;
use futures::TryStreamExt;

use super::wire::Token;

/// How much one fetch aims to bring.
const BATCH_BYTES: usize = 1 << 20;
const LONGEST_BATCH: usize = 64;

pub(super) enum Supply {
    Consumer(Consumer, Arc<InUse>),
    /// `None` once it has shown all.
    Browser(Option<Browser>),
}

pub(super) type Fetched = Vec<(Received, Token)>;

impl Supply {
    /// Whether a fetch may be dropped. A browser's could keep a database connection.
    pub(super) fn can_be_interrupted(&self) -> bool {
        !matches!(self, Self::Browser(Some(_)))
    }

    /// Gives nothing only if `wait` is over, or a browser has just come to its end.
    pub(super) async fn fetch(&mut self, count: usize, wait: Wait) -> Result<Fetched> {
        match self {
            Self::Consumer(consumer, _) => {
                let deliveries = consumer.receive_batch(count, wait).await?.into_iter();
                Ok(deliveries
                    .map(|mut held| (take_received(&mut held), Some(Box::new(held))))
                    .collect())
            }
            Self::Browser(None) if wait == Wait::Forever => std::future::pending().await,
            Self::Browser(open) => {
                let (mut shown, mut bytes) = (Vec::new(), 0);
                while let Some(browser) =
                    open.as_mut().filter(|_| shown.len() < count && bytes < BATCH_BYTES)
                {
                    match browser.try_next().await? {
                        Some(received) if received.state() == State::InFlight => {}
                        Some(received) => {
                            bytes += received.body().as_bytes().len();
                            shown.push((received, None));
                        }
                        None => *open = None,
                    }
                }
                Ok(shown)
            }
        }
    }

    /// Hands back whatever was claimed and not fetched.
    pub(super) async fn pause(&mut self) {
        if let Self::Consumer(consumer, _) = self {
            // What cannot go back now does when the database is there again.
            consumer.pause().await.ok();
        }
    }

    /// Gives whether the message will be left to other consumers from now on.
    pub(super) async fn pass_over(&mut self, id: MessageId) -> bool {
        self.pause().await;
        let Self::Consumer(consumer, _) = self else { return false };
        pass_over(consumer, id)
    }

    pub(super) async fn close(self) {
        if let Self::Consumer(_, in_use) = self
            && let Some(in_use) = Arc::into_inner(in_use)
        {
            in_use.leave().await;
        }
    }
}

/// How many messages to claim at once. Their sizes are known only afterwards, so it goes by the last.
pub(super) struct BatchSize(pub(super) usize);

impl BatchSize {
    pub(super) fn new() -> Self {
        Self(1)
    }

    pub(super) fn learn(&mut self, count: usize, largest_bytes: usize) {
        let fitting = BATCH_BYTES / largest_bytes.max(1);
        self.0 = self.0.max(count * 4).min(fitting).clamp(1, LONGEST_BATCH);
    }
}

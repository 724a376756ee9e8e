use std::time::{Duration, SystemTime};

use aq_model::ext::check_limit;
use aq_model::time::to_micros;
use aq_model::{Error, Result, name};
use aq_store::{Micros, QueueId, Unknown};
use serde::{Deserialize, Serialize};

use super::endpoint::EndpointRecord;
use super::notification::Event;
use crate::engine::Engine;
use crate::engine::queues::{QueueState, not_a_subscriber};

/// Describes what to be notified of. A queue's name alone converts into it.
#[derive(Clone, Debug)]
pub struct Registration {
    queue: String,
    consumer: Option<String>,
    event: Event,
    context: Option<String>,
    pub(crate) names_context: bool,
    is_one_shot: bool,
    lifetime: Option<Duration>,
}

impl Registration {
    /// For each message that becomes ready in this queue from now on.
    pub fn new(queue: impl Into<String>) -> Self {
        let (queue, event) = (queue.into(), Event::Ready);
        Self {
            queue,
            consumer: None,
            event,
            context: None,
            names_context: false,
            is_one_shot: false,
            lifetime: None,
        }
    }

    /// For one subscriber's messages. On a multi-consumer queue only failures and dead letters can
    /// do without.
    #[must_use]
    pub fn consumer(mut self, subscriber: impl Into<String>) -> Self {
        self.consumer = Some(subscriber.into());
        self
    }

    /// For this event instead of [`Event::Ready`].
    #[must_use]
    pub fn on(mut self, event: Event) -> Self {
        self.event = event;
        self
    }

    /// A text that comes back in each notification.
    #[must_use]
    pub fn context(mut self, context: impl Into<String>) -> Self {
        (self.context, self.names_context) = (Some(context.into()), true);
        self
    }

    /// Has no context. [`ensure_registration`](crate::Admin::ensure_registration) otherwise keeps
    /// the one that is stored.
    #[must_use]
    pub fn without_context(mut self) -> Self {
        (self.context, self.names_context) = (None, true);
        self
    }

    /// Ends after one notification has succeeded.
    #[must_use]
    pub fn once(mut self) -> Self {
        self.is_one_shot = true;
        self
    }

    /// Ends after this long, with a last notice of [`Event::Expiry`].
    #[must_use]
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// Checks it against the queue as that is now.
    pub(crate) async fn into_terms(
        self,
        engine: &Engine,
    ) -> Result<(Terms, std::sync::Arc<QueueState>)> {
        let Self { queue, consumer, event, context, is_one_shot, lifetime, .. } = self;
        let queue = engine.queues.load(None, &queue).await?;
        if event == Event::Expiry {
            return Err(Error::invalid(
                "the notice of expiry comes by itself; register for another event",
            ));
        } else if matches!(event, Event::Failure | Event::DeadLetter)
            && queue.record.settings.is_exception
        {
            return Err(Error::invalid(
                "failures are reported on the queue that a message was sent to",
            ));
        } else if consumer.is_some() || matches!(event, Event::Ready | Event::Push) {
            queue.consumer_key(consumer.as_deref())?;
        }
        let spelled = |name: String| match queue.record.find_subscriber(&name) {
            Some(found) if event == Event::Push && found.settings.forward.is_some() => {
                Err(Error::invalid(format!(
                    "subscriber {name:?} is remote, so its messages cannot be pushed"
                )))
            }
            Some(found) => Ok(found.name.clone()),
            None => Err(not_a_subscriber(&name, queue.name())),
        };
        let consumer = consumer.map(spelled).transpose()?;
        if let Some(context) = &context {
            name::check_text("context", context)?;
            let most = engine.config.limits.property_bytes;
            check_limit("the context's size in bytes", context.len(), "property_bytes", most)?;
        }
        let expires_at = match lifetime {
            Some(lifetime) => Some(to_micros("lifetime", lifetime)? + engine.store.now().await?),
            None => None,
        };
        let (name, queue_id) = (queue.name().to_owned(), queue.record.id);
        Ok((
            Terms {
                queue: name,
                queue_id,
                consumer,
                event,
                context,
                is_one_shot,
                expires_at,
                unknown: Unknown::default(),
            },
            queue,
        ))
    }
}

impl From<&str> for Registration {
    fn from(queue: &str) -> Self {
        Self::new(queue)
    }
}

/// A checked [`Registration`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) queue: String,
    pub(crate) queue_id: QueueId,
    pub(crate) consumer: Option<String>,
    pub(crate) event: Event,
    pub(crate) context: Option<String>,
    pub(crate) is_one_shot: bool,
    pub(crate) expires_at: Option<Micros>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

/// A stored registration.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    /// It stays for as long as the same events are watched.
    pub(crate) id: String,
    /// New with each registering, so that even an equal one replaces the last.
    pub(crate) edition: String,
    pub(crate) terms: Terms,
    pub(crate) endpoint: EndpointRecord,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record {
    pub(crate) fn checkpoint(&self) -> String {
        format!("registration/{}", self.id)
    }
}

/// A stored registration and how it is getting on, without anything secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegistrationInfo {
    /// Its name.
    pub name: String,
    /// Its queue.
    pub queue: String,
    /// Its subscriber, if any.
    pub consumer: Option<String>,
    /// What it is for.
    pub event: Event,
    /// Its context.
    pub context: Option<String>,
    /// The kind of its endpoint, such as `function`, `webhook` or `email`.
    pub kind: String,
    /// The endpoint's address; of a URL, only the scheme, host and port.
    pub address: String,
    /// Whether it ends after one notification.
    pub is_once: bool,
    /// When it ends.
    pub expires_at: Option<SystemTime>,
    /// Whether a runner is serving it.
    pub is_attended: bool,
    /// Whether its queue's node of a cluster is down, as the last error then says. Its figures are
    /// unknown meanwhile, and given as 0.
    pub is_unreachable: bool,
    /// How many notifications have succeeded. A runner's death may leave the last few uncounted.
    pub sent: u64,
    /// How many have failed since the last success.
    pub failures: u32,
    /// Why the latest failure failed, even if others have succeeded since.
    pub last_error: Option<String>,
    /// When that was.
    pub last_error_at: Option<SystemTime>,
    /// When the latest success was.
    pub last_success_at: Option<SystemTime>,
    /// While the endpoint has asked for a pause, as by `Retry-After`: when that ends.
    pub paused_until: Option<SystemTime>,
}

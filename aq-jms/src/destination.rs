use aq_core::{Aq, QueueInfo};

use crate::{Error, ErrorKind, Result, error};

/// Where a message is sent. A [`Queue`] or a [`Topic`] converts into it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Destination {
    /// Each message goes to one consumer.
    Queue(Queue),
    /// Each message goes to every subscription that wants it.
    Topic(Topic),
}

macro_rules! destination {
    ($(#[$doc:meta])* $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct $kind(String);

        impl $kind {
            /// Wraps a name, which is looked up when it is used.
            pub fn new(name: impl Into<String>) -> Self {
                Self(name.into())
            }

            /// The name of the AQ queue.
            pub fn name(&self) -> &str {
                &self.0
            }
        }

        impl From<$kind> for Destination {
            fn from(destination: $kind) -> Self {
                Self::$kind(destination)
            }
        }

        impl From<&$kind> for Destination {
            fn from(destination: &$kind) -> Self {
                destination.clone().into()
            }
        }
    };
}

destination! {
    /// A single-consumer queue, or any exception queue.
    Queue
}

destination! {
    /// A multi-consumer queue.
    Topic
}

impl From<&Destination> for Destination {
    fn from(destination: &Destination) -> Self {
        destination.clone()
    }
}

impl Destination {
    /// The name of the AQ queue.
    pub fn name(&self) -> &str {
        match self {
            Self::Queue(queue) => queue.name(),
            Self::Topic(topic) => topic.name(),
        }
    }

    pub(crate) fn named(name: &str, is_topic: bool) -> Self {
        if is_topic { Topic::new(name).into() } else { Queue::new(name).into() }
    }

    pub(crate) fn is_topic(&self) -> bool {
        matches!(self, Self::Topic(_))
    }

    /// Fails unless a queue of this name and kind exists.
    pub(crate) async fn look_up(&self, aq: &Aq) -> Result<QueueInfo> {
        let queue = aq.admin().queue(self.name()).await.map_err(error::of_lookup)?;
        let is_topic = queue.table.multi_consumer && !queue.is_exception;
        if is_topic == self.is_topic() {
            return Ok(queue);
        }
        let (is, is_not) = if is_topic { ("Topic", "Queue") } else { ("Queue", "Topic") };
        let text = format!("{:?} is a {is}, not a {is_not}", queue.name);
        Err(Error::new(ErrorKind::InvalidDestination, text))
    }
}

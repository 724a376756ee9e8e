use std::sync::Arc;

use aq_core::ext::jms::{TEMPORARY_QUEUE, TEMPORARY_TOPIC, has_prefix};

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
        pub struct $kind(Arc<str>);

        impl $kind {
            /// Wraps a name, which is looked up when it is used.
            pub fn new(name: impl Into<String>) -> Self {
                Self(name.into().into())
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

    /// Whether it has the name of a temporary queue or topic.
    pub fn is_temporary(&self) -> bool {
        has_prefix(self.name(), TEMPORARY_QUEUE) || has_prefix(self.name(), TEMPORARY_TOPIC)
    }

    pub(crate) fn named(name: &str, is_topic: bool) -> Self {
        if is_topic || has_prefix(name, TEMPORARY_TOPIC) {
            Topic::new(name).into()
        } else {
            Queue::new(name).into()
        }
    }

    pub(crate) fn is_topic(&self) -> bool {
        matches!(self, Self::Topic(_))
    }
}

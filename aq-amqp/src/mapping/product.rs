//! The brokers whose ways a send or a source has to allow for.

use aq_core::Message;
use aq_core::ext::property_bytes;

/// Artemis rejects headers that do not fit its journal's buffer, of 490 KiB by default.
const ARTEMIS_PROPERTY_BYTES: usize = 64 << 10;

/// What a broker calls itself when a connection opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    Aq,
    Artemis,
    /// ActiveMQ Classic.
    ActiveMq,
    RabbitMq,
    Other,
}

impl Product {
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "AQ" => Self::Aq,
            "ActiveMQ" => Self::ActiveMq,
            "RabbitMQ" => Self::RabbitMq,
            _ if name.contains("artemis") => Self::Artemis,
            _ => Self::Other,
        }
    }

    /// A broker that checks `user-id` against the login refuses another sender's message.
    pub(super) fn takes_any_user_id(self) -> bool {
        matches!(self, Self::Aq | Self::Artemis)
    }

    /// Whether the broker drops repeats by their deduplication key. Messages that it delivers with
    /// one key are then different ones, such as the copies of two subscribers.
    pub(crate) fn drops_repeats(self) -> bool {
        matches!(self, Self::Aq | Self::Artemis)
    }

    /// Whether the broker is known to take a transaction over any of a session's links.
    pub(crate) fn has_transactions(self) -> bool {
        matches!(self, Self::Aq | Self::Artemis | Self::ActiveMq)
    }

    /// RabbitMQ ends the link if a message has no body section.
    pub(super) fn needs_body(self) -> bool {
        self == Self::RabbitMq
    }

    /// RabbitMQ ends the session for a key that AMQP reserves, which is any but a symbol that starts
    /// with `x-`. It reads `x-cc` as more routing keys, which would put a copy in other queues.
    pub(super) fn takes_annotation(self, symbol: Option<&str>) -> bool {
        self != Self::RabbitMq || symbol.is_some_and(|key| key.starts_with("x-") && key != "x-cc")
    }

    /// Whether the broker may reject the message for its headers and still remember its
    /// deduplication key. If that rejection went unheard, it would accept the next try and drop it.
    /// An unknown product may be a router before Artemis.
    pub(crate) fn may_spend_key_of(self, message: &Message) -> bool {
        matches!(self, Self::Artemis | Self::Other)
            && property_bytes(message) > ARTEMIS_PROPERTY_BYTES
    }
}

use serde::de::DeserializeOwned;

use crate::{Body, FromBody, Message, Received};

/// What a handler can take: a serde type or a [`Body`], or either inside a [`Message`] or a
/// [`Received`] to get the headers too.
pub trait FromReceived: Send + 'static {
    /// The type that the body is read as.
    type Body: FromBody;

    /// Picks the handler's argument out of the message.
    fn from_received(received: Received<Self::Body>) -> Self;
}

impl<T: DeserializeOwned + Send + 'static> FromReceived for T {
    type Body = T;

    fn from_received(received: Received<T>) -> Self {
        received.into_body()
    }
}

impl FromReceived for Body {
    type Body = Self;

    fn from_received(received: Received) -> Self {
        received.into_body()
    }
}

impl<T: FromBody> FromReceived for Message<T> {
    type Body = T;

    fn from_received(received: Received<T>) -> Self {
        received.into_message()
    }
}

impl<T: FromBody> FromReceived for Received<T> {
    type Body = T;

    fn from_received(received: Self) -> Self {
        received
    }
}

/// Says that a queue of `Self` may have a handler whose body is a `B`: its own type, or any type if
/// the queue is untyped.
#[diagnostic::on_unimplemented(
    message = "the queue has messages of `{Self}`, but this handler takes `{B}`",
    note = "to read them as another type, consume from `aq.queue(name)`"
)]
pub trait HandledAs<B> {}

impl<B> HandledAs<B> for Body {}

impl<T: DeserializeOwned> HandledAs<T> for T {}

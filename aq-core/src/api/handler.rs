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

/// An async closure or function whose future can move between threads.
///
/// `AsyncFnOnce` alone cannot say that. Every fitting handler has this trait already.
pub trait SendableHandler<'a, A, C: ?Sized + 'a, E>:
    FnOnce(A, &'a mut C) -> Self::Future + Clone + Send + 'static
{
    /// The handler's future.
    type Future: Future<Output = Result<(), E>> + Send;
}

impl<'a, A, C: ?Sized + 'a, E, H, F> SendableHandler<'a, A, C, E> for H
where
    H: FnOnce(A, &'a mut C) -> F + Clone + Send + 'static,
    F: Future<Output = Result<(), E>> + Send,
{
    type Future = F;
}

//! Steps that are written in Rust.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use aq_core::ext::only;
use aq_core::transform::Transform;
use aq_core::{Body, FromBody, IntoBody, Limits, Message, Result};
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

use crate::failure;
use crate::offload::{Work, off_runtime, out_of_time, panicked};

/// How many messages of a batch an async function has in hand at once.
const CONCURRENCY: usize = 16;

tokio::task_local! {
    /// The time limit of the client whose pipeline is calling.
    pub(crate) static TIME: Duration;
}

/// A Rust function from one typed body to another, to register with
/// [`Config::transform_function`](aq_core::Config::transform_function).
///
/// Each type is a serde type or [`Body`]. An error or a panic fails that message alone. The
/// function may be called again for the same message, so it should change nothing else.
///
/// ```
/// use aq_core::Config;
/// use aq_transform::Function;
///
/// let total = Function::new(|prices: Vec<u64>| {
///     prices.into_iter().try_fold(0, u64::checked_add).ok_or("the total is too large")
/// });
/// let config = Config::default().transform_function("total", total);
/// ```
#[derive(Clone)]
pub struct Function(Code);

#[derive(Clone)]
enum Code {
    Blocking(Work),
    Async(Arc<dyn Fn(Message) -> BoxFuture<'static, Result<Message>> + Send + Sync>),
}

impl Function {
    /// A function that may compute or block for long. Each batch runs on a blocking thread.
    pub fn new<T: FromBody, U: IntoBody, E: Display>(
        function: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Self {
        Self::of_message(move |message: Message| -> Result<Message<U>> {
            let body = function(T::from_body(message.body().clone())?).map_err(told)?;
            Ok(message.with_body(body))
        })
    }

    /// A function that runs on the caller's task, so it must not block.
    pub fn new_async<T: FromBody, U: IntoBody, E: Display, F>(
        function: impl Fn(T) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<U, E>> + Send + 'static,
    {
        Self::of_message_async(move |message: Message| {
            let running = T::from_body(message.body().clone()).map(&function);
            async move {
                let body = running?.await.map_err(told)?;
                Result::<_>::Ok(message.with_body(body))
            }
        })
    }

    /// As [`new`](Self::new), for a function that also reads or sets headers and properties.
    pub fn of_message<T: FromBody, U: IntoBody, E: Display>(
        function: impl Fn(Message<T>) -> Result<Message<U>, E> + Send + Sync + 'static,
    ) -> Self {
        Self(Code::Blocking(Arc::new(move |message| {
            encode(function(decode(message)?).map_err(told)?)
        })))
    }

    /// As [`new_async`](Self::new_async), for a function that also reads or sets headers and
    /// properties.
    pub fn of_message_async<T: FromBody, U: IntoBody, E: Display, F>(
        function: impl Fn(Message<T>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Message<U>, E>> + Send + 'static,
    {
        Self(Code::Async(Arc::new(move |message| {
            let running = decode(message).map(&function);
            async move {
                let made = running?.await;
                encode(made.map_err(told)?)
            }
            .boxed()
        })))
    }
}

fn decode<T: FromBody>(message: Message) -> Result<Message<T>> {
    message.try_map(T::from_body)
}

fn encode<U: IntoBody>(message: Message<U>) -> Result<Message> {
    message.try_map(U::into_body)
}

fn told(error: impl Display) -> aq_core::Error {
    failure(format!("{error:#}"))
}

aq_core::ext::opaque_debug!(Function);

#[async_trait]
impl Transform for Function {
    async fn apply(&self, message: Message) -> Result<Message> {
        only(self.apply_all(vec![message]).await?)
    }

    async fn apply_all(&self, messages: Vec<Message>) -> Result<Vec<Result<Message>>> {
        let time = TIME.try_get().unwrap_or_else(|_| Limits::default().transform_time);
        let function = match &self.0 {
            Code::Blocking(work) => return off_runtime(messages.into(), time, work.clone()).await,
            Code::Async(function) => function,
        };
        let call = |message: Message<Body>| async move {
            let running = AssertUnwindSafe(async { function(message).await }).catch_unwind();
            match tokio::time::timeout(time, running).await {
                Ok(ended) => ended.unwrap_or_else(panicked),
                Err(_) => Err(out_of_time(time)),
            }
        };
        Ok(stream::iter(messages).map(call).buffered(CONCURRENCY).collect().await)
    }
}

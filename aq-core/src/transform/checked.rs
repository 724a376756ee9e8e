//! What the engine puts around every transformation.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;

use super::{Transform, only};
use crate::error::panic_text;
use crate::trace::TraceContext;
use crate::{BodyKind, Error, ErrorKind, Limits, Message, Result};

/// A transformation that gets only bodies of its source type, whose failures carry its name and
/// whose panics are failures.
pub(crate) struct Checked {
    /// How errors name it.
    label: String,
    sources: Vec<BodyKind>,
    inner: Arc<dyn Transform>,
    limits: Limits,
}

impl Checked {
    pub(crate) fn around(
        inner: Arc<dyn Transform>,
        name: Option<&str>,
        limits: Limits,
    ) -> Arc<dyn Transform> {
        let label =
            name.map_or("the transformation".to_owned(), |name| format!("transformation {name:?}"));
        Arc::new(Self { label, sources: inner.sources(), inner, limits })
    }

    /// One result for each message, or a cause that may lie in any of them.
    async fn run(&self, messages: Vec<Message>) -> Result<Result<Vec<Result<Message>>, String>> {
        let count = messages.len();
        Ok(match AssertUnwindSafe(self.inner.apply_all(messages)).catch_unwind().await {
            Ok(Ok(results)) if results.len() == count => Ok(results),
            Ok(Ok(results)) => Err(format!("it gave {} results for {count}", results.len())),
            Ok(Err(error)) => return Err(error.context(&self.label)),
            Err(panic) => Err(format!("it panicked: {}", panic_text(&*panic))),
        })
    }

    async fn run_each(&self, messages: &[Message]) -> Result<Vec<Result<Message>>> {
        let mut results = Vec::with_capacity(messages.len());
        for message in messages {
            let ran = self.run(vec![message.clone()]).await?;
            results.push(ran.map_err(Error::payload).and_then(only));
        }
        Ok(results)
    }

    fn still_in(&self, trace: Option<TraceContext>, mut message: Message) -> Message {
        if let Some(trace) = trace {
            message.stay_in(&trace, &self.limits);
        }
        message
    }

    fn blame(&self, error: &Error) -> Error {
        let text = format!("{} failed: {}", self.label, error.text());
        Error::new(ErrorKind::TransformFailed, text).with_ora(25229)
    }

    fn refuse(&self, kind: BodyKind) -> Error {
        let text = format!("{} {}", self.label, self.inner.refusal_of(kind));
        Error::new(ErrorKind::TransformFailed, text).with_ora(24186)
    }
}

#[async_trait]
impl Transform for Checked {
    async fn apply(&self, message: Message) -> Result<Message> {
        only(self.apply_all(vec![message]).await?)
    }

    async fn apply_all(&self, mut messages: Vec<Message>) -> Result<Vec<Result<Message>>> {
        let given = messages.iter().map(|message| (message.body().kind(), message.trace_context()));
        let given: Vec<_> = given.collect();
        messages.retain(|message| self.takes(message.body().kind()));
        let results = match messages.len() {
            0 => Vec::new(),
            1 => self.run(messages).await?.unwrap_or_else(|cause| vec![Err(Error::payload(cause))]),
            // One message's panic must not cost the others an attempt.
            _ => match self.run(messages.clone()).await? {
                Ok(results) => results,
                Err(_) => self.run_each(&messages).await?,
            },
        };
        let mut results = results.into_iter();
        let result_for = |(kind, trace)| match self.takes(kind).then(|| results.next()).flatten() {
            Some(Ok(message)) => Ok(self.still_in(trace, message)),
            Some(Err(error)) => Err(self.blame(&error)),
            None => Err(self.refuse(kind)),
        };
        Ok(given.into_iter().map(result_for).collect())
    }

    fn takes(&self, source: BodyKind) -> bool {
        self.sources.contains(&source)
    }

    fn gives(&self, source: Option<BodyKind>) -> Option<BodyKind> {
        self.inner.gives(source)
    }
}

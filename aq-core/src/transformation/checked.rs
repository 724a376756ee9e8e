//! What the engine puts around every transformation.

use std::sync::Arc;

use aq_model::ext::{self, stay_in_trace, unchecked_body};
use aq_model::{BodyKind, Error, ErrorKind, Limits, Message, Result, TraceContext};
use async_trait::async_trait;

use super::{Transform, only};
use crate::panic::caught;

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
        Ok(match caught("it", self.inner.apply_all(messages)).await {
            Ok(Ok(results)) if results.len() == count => Ok(results),
            Ok(Ok(results)) => Err(format!("it gave {} results for {count}", results.len())),
            Ok(Err(error)) => return Err(error.context(&self.label)),
            Err(panic) => Err(panic),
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
            stay_in_trace(&mut message, &trace, &self.limits);
        }
        message
    }

    fn blame(&self, error: &Error) -> Error {
        let text = format!("{} failed: {}", self.label, error.text());
        Error::new(ErrorKind::TransformFailed, text).with_ora(25229)
    }

    /// Text or bytes that hold a document are as good as one.
    fn admit(&self, message: Message) -> Result<Message> {
        let kind = message.body().kind();
        if self.takes(kind) {
            return Ok(message);
        }
        let mut text = format!("{} {}", self.label, self.inner.refusal_of(kind));
        let is_plain = matches!(kind, BodyKind::Text | BodyKind::Bytes);
        let documents = [BodyKind::Json, BodyKind::Xml].into_iter();
        for document in documents.filter(|document| is_plain && self.takes(*document)) {
            match message.body().to_document(document, &self.limits) {
                Some(Ok(body)) => return Ok(message.with_body(body)),
                Some(Err(cause)) => text = format!("{text}; {cause}"),
                None => {}
            }
        }
        Err(Error::new(ErrorKind::TransformFailed, text).with_ora(24186))
    }
}

/// A receiver that awaits text or bytes must get them, also after a transformation.
fn sent_as(kind: Option<BodyKind>, message: Message) -> Message {
    if let Some(kind @ (BodyKind::Text | BodyKind::Bytes)) = kind
        && matches!(message.body().kind(), BodyKind::Json | BodyKind::Xml)
        && message.body().as_sent().kind() != kind
    {
        let sent = unchecked_body(kind, message.body().as_bytes().clone(), None);
        let body = ext::sent_as(message.body().clone(), sent);
        return message.with_body(body);
    }
    message
}

#[async_trait]
impl Transform for Checked {
    async fn apply(&self, message: Message) -> Result<Message> {
        only(self.apply_all(vec![message]).await?)
    }

    async fn apply_all(&self, given: Vec<Message>) -> Result<Vec<Result<Message>>> {
        let mut messages = Vec::with_capacity(given.len());
        let admit = |message: Message| {
            let message = self.admit(message)?;
            let (body, trace) = (message.body(), message.trace_context());
            let sent_kind = Some(body.as_sent().kind()).filter(|kind| *kind != body.kind());
            messages.push(message);
            Ok((trace, sent_kind))
        };
        let admitted: Vec<Result<_>> = given.into_iter().map(admit).collect();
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
        let result_for = |admitted: Result<_>| {
            let (trace, sent_kind) = admitted?;
            let result =
                only(Vec::from_iter(results.next())).map_err(|error| self.blame(&error))?;
            Ok(self.still_in(trace, sent_as(sent_kind, result)))
        };
        Ok(admitted.into_iter().map(result_for).collect())
    }

    fn takes(&self, source: BodyKind) -> bool {
        self.sources.contains(&source)
    }

    fn gives(&self, source: Option<BodyKind>) -> Option<BodyKind> {
        self.inner.gives(source)
    }
}

//! What a transformation and a kind of transformation must do, and what the engine puts around them.

pub(crate) mod checked;
pub(crate) mod context;

use std::sync::Arc;

use aq_model::{BodyKind, Message, Result};
use async_trait::async_trait;

use context::Context;

/// What [`Config::xslt_function`](crate::Config::xslt_function) registers.
#[cfg(feature = "xml")]
pub type XsltFunction =
    Arc<dyn for<'a> Fn(&[aq_xml::Value<'a>]) -> aq_xml::FunctionResult<'a> + Send + Sync>;

/// Turns one message into another. It may run more than once for a message, so it should change
/// nothing else.
#[async_trait]
pub trait Transform: Send + Sync + 'static {
    /// Gives the transformed message, or an error that says which step failed and why.
    async fn apply(&self, message: Message) -> Result<Message>;

    /// Gives one result for each message, in order. The outer error is for what is no message's
    /// fault, such as a database that is down; it costs none of them an attempt.
    async fn apply_all(&self, messages: Vec<Message>) -> Result<Vec<Result<Message>>> {
        let mut results = Vec::with_capacity(messages.len());
        for message in messages {
            results.push(self.apply(message).await);
        }
        Ok(results)
    }

    /// Whether it can take a body of this kind.
    fn takes(&self, _source: BodyKind) -> bool {
        true
    }

    /// The kind of body that it makes of this kind. On both sides, `None` is a kind that is not
    /// known until it runs.
    fn gives(&self, _source: Option<BodyKind>) -> Option<BodyKind> {
        None
    }
}

impl dyn Transform {
    /// The kinds of body that it [takes](Transform::takes).
    pub(crate) fn sources(&self) -> Vec<BodyKind> {
        use BodyKind::{Bytes, Empty, Json, Map, Object, Stream, Text, Xml};
        let kinds = [Json, Xml, Text, Bytes, Object, Map, Stream, Empty];
        kinds.into_iter().filter(|kind| self.takes(*kind)).collect()
    }

    /// Why it does not take this kind, as in `takes xml or text bodies, not json`.
    pub(crate) fn refusal_of(&self, kind: BodyKind) -> String {
        let sources: Vec<&str> = self.sources().into_iter().map(BodyKind::as_str).collect();
        match sources.split_last() {
            None => "takes no kind of body".to_owned(),
            Some((only, [])) => format!("takes {only} bodies, not {kind}"),
            Some((last, rest)) => format!("takes {} or {last} bodies, not {kind}", rest.join(", ")),
        }
    }
}

/// A transformation as it is stored: the name of its kind and a text that the kind can compile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    kind: String,
    source: String,
}

impl Definition {
    /// A definition for the kind registered under the name `kind`.
    pub fn new(kind: impl Into<String>, source: impl Into<String>) -> Self {
        Self { kind: kind.into(), source: source.into() }
    }

    /// The name of the kind, such as `pipeline`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The text that the kind compiles.
    pub fn source(&self) -> &str {
        &self.source
    }
}

/// Compiles the stored definitions of one kind.
pub trait TransformKind: Send + Sync + 'static {
    /// The name that definitions of this kind carry.
    fn name(&self) -> &str;

    /// Compiles a definition, or says where it is wrong.
    fn compile(&self, source: &str, context: &Context<'_>) -> Result<Arc<dyn Transform>>;
}

/// The only result of [`Transform::apply_all`] for one message.
pub fn only(mut results: Vec<Result<Message>>) -> Result<Message> {
    results
        .pop()
        .unwrap_or_else(|| Err(aq_model::Error::payload("the transformation gave no result")))
}

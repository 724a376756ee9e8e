//! Transformations: named, stored mappings of one message to another.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;

use crate::{Error, ErrorKind, Limits, Message, Result};

/// Turns one message into another.
#[async_trait]
pub trait Transform: Send + Sync + 'static {
    /// Gives the transformed message, or an error that says which step failed and why.
    async fn apply(&self, message: Message) -> Result<Message>;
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

    /// The name of the kind, such as `mapping`.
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
    fn compile(&self, source: &str, limits: &Limits) -> Result<Arc<dyn Transform>>;
}

/// A stored transformation, whose failures carry its name and whose panics are failures.
pub(crate) struct Named {
    pub(crate) name: String,
    pub(crate) inner: Arc<dyn Transform>,
}

#[async_trait]
impl Transform for Named {
    async fn apply(&self, message: Message) -> Result<Message> {
        let cause = match AssertUnwindSafe(self.inner.apply(message)).catch_unwind().await {
            Ok(Ok(message)) => return Ok(message),
            Ok(Err(error)) => error.text().to_owned(),
            Err(panic) => format!("it panicked: {}", crate::error::panic_text(&*panic)),
        };
        let message = format!("transformation {:?} failed: {cause}", self.name);
        Err(Error::new(ErrorKind::TransformFailed, message).with_ora(25229))
    }
}

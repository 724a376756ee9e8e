//! A kind of transformation for tests: it appends its source to a text body.

use std::sync::Arc;

use aq_core::transform::{Context, Definition, Transform, TransformKind};
use aq_core::{Body, Error, ErrorKind, Message, Result};
use async_trait::async_trait;

/// The result is always a text body. The body `poison` makes it fail, and `bomb` panic.
pub(crate) fn suffix(text: &str) -> Definition {
    Definition::new(SuffixKind.name(), text)
}

pub(super) struct SuffixKind;

impl TransformKind for SuffixKind {
    fn name(&self) -> &str {
        "suffix"
    }

    fn compile(&self, source: &str, _: &Context<'_>) -> Result<Arc<dyn Transform>> {
        if source.is_empty() {
            return Err(Error::new(ErrorKind::InvalidExpression, "the suffix is empty"));
        }
        Ok(Arc::new(Suffix(source.to_owned())))
    }
}

struct Suffix(String);

#[async_trait]
impl Transform for Suffix {
    async fn apply(&self, message: Message) -> Result<Message> {
        let body = match message.body().as_text()? {
            "poison" => return Err(Error::new(ErrorKind::InvalidPayload, "it is poison")),
            "bomb" => panic!("a planned panic"),
            text => Body::text(format!("{text}{}", self.0)),
        };
        Ok(message.with_body(body))
    }
}

//! How a body was sent, where it is stored in another form.
//!
//! Rules, transformations and SQL read the stored form, while JMS and AMQP receivers get what was
//! sent. The original is part of the [`Body`], so whatever makes a new body leaves it behind.

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Body, BodyKind};

#[derive(Clone, Default)]
pub(super) struct Original {
    /// The body of another kind from which a JSON or XML body was made.
    body: Option<Body>,
    /// The encoded body sections of an AMQP message that has values or a charset that AQ lacks.
    amqp_sections: Option<Bytes>,
}

/// An [`Original`] among a message's stored attributes. Bytes are Base64.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredOriginal {
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<BodyKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    type_name: Option<String>,
    /// Left out where the bytes are those of the stored body.
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    amqp_sections: Option<String>,
}

impl Body {
    /// The text, bytes, map, stream or object that a JSON or XML queue made this body from, or else
    /// the body itself.
    pub fn as_sent(&self) -> &Self {
        self.original.as_ref().and_then(|original| original.body.as_ref()).unwrap_or(self)
    }

    fn with_original(mut self, original: Original) -> Self {
        self.original = Some(Arc::new(original));
        self
    }

    pub(super) fn stored_original(&self) -> Option<StoredOriginal> {
        let Original { body, amqp_sections } = self.original.as_deref()?;
        let data = body.as_ref().map(Self::as_bytes).filter(|data| *data != self.as_bytes());
        Some(StoredOriginal {
            kind: body.as_ref().map(Self::kind),
            type_name: body.as_ref().and_then(Self::type_name).map(str::to_owned),
            data: data.map(|data| BASE64.encode(data)),
            amqp_sections: amqp_sections.as_ref().map(|sections| BASE64.encode(sections)),
        })
    }

    /// Gives `None` if the original is damaged.
    pub(super) fn with_stored_original(&self, stored: StoredOriginal) -> Option<Self> {
        let decode = |text: Option<String>| text.map(|text| BASE64.decode(text)).transpose().ok();
        let data = decode(stored.data)?.map_or_else(|| self.as_bytes().clone(), Bytes::from);
        let body = stored.kind.map(|kind| Self::from_parts(kind, data, stored.type_name));
        let amqp_sections = decode(stored.amqp_sections)?.map(Bytes::from);
        Some(self.clone().with_original(Original { body, amqp_sections }))
    }
}

/// Keeps with a body the AMQP sections that it was read from.
pub fn with_amqp_sections(body: Body, sections: Bytes) -> Body {
    let sent = body.original.as_ref().and_then(|original| original.body.clone());
    body.with_original(Original { body: sent, amqp_sections: Some(sections) })
}

/// What [`with_amqp_sections`] has kept.
pub fn amqp_sections(body: &Body) -> Option<&Bytes> {
    body.original.as_ref()?.amqp_sections.as_ref()
}

/// Keeps with a body the one of another kind that it was made from.
pub fn sent_as(body: Body, mut sent: Body) -> Body {
    let amqp_sections = sent.original.take().and_then(|earlier| earlier.amqp_sections.clone());
    body.with_original(Original { body: Some(sent), amqp_sections })
}

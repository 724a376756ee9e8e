//! Correlations that stand for ids of other types, written as the JMS mapping of AMQP writes them.

use super::Message;
use crate::ext::jms::{BINARY_ID, STRING_ID, TYPED_ID};
use crate::{Error, Result, name};

/// In characters, or in bytes for a binary id. The SQL interfaces repeat it.
const LONGEST: usize = 1024;

impl<T> Message<T> {
    /// Sets a binary correlation of up to 1,024 bytes, which AMQP clients get as binary. As text,
    /// in rules and dequeues, it is `ID:AMQP_BINARY:` and the bytes in upper-case hexadecimal.
    #[must_use]
    pub fn with_correlation_bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        self.with_correlation(binary_correlation(bytes.as_ref()))
    }

    /// The correlation, if it is [binary](Self::with_correlation_bytes).
    pub fn correlation_bytes(&self) -> Option<Vec<u8>> {
        correlation_bytes(self.correlation()?)
    }
}

/// The text that stands for a binary id.
pub fn binary_correlation(bytes: &[u8]) -> String {
    bytes.iter().fold(BINARY_ID.to_owned(), |text, byte| text + &format!("{byte:02X}"))
}

/// The binary id that a text stands for, if it does.
pub fn correlation_bytes(text: &str) -> Option<Vec<u8>> {
    let digit = |pair: &[u8], at: usize| char::from(*pair.get(at)?).to_digit(16);
    let pairs = text.strip_prefix(BINARY_ID)?.as_bytes().chunks(2);
    pairs.map(|pair| u8::try_from(digit(pair, 0)? << 4 | digit(pair, 1)?).ok()).collect()
}

/// Whether a pattern is one typed id, whose `_` is then no wildcard, so that an index can find it.
pub fn is_typed_id(pattern: &str) -> bool {
    pattern.strip_prefix(TYPED_ID).is_some_and(|rest| !rest.contains(['%', '_']))
}

pub(super) fn check(text: &str) -> Result<()> {
    let (length, unit) = match correlation_bytes(text) {
        Some(bytes) => (bytes.len(), "bytes"),
        None => (text.strip_prefix(STRING_ID).unwrap_or(text).chars().count(), "characters"),
    };
    if length > LONGEST {
        let text = format!("the correlation has {length} {unit}; at most {LONGEST} are allowed");
        return Err(Error::invalid(text));
    }
    name::check_text("correlation", text)
}

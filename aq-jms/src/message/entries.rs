//! Bodies of typed values: by name, or in sequence.

use std::collections::BTreeMap;

use aq_core::{Body, BodyKind, Value};

use super::{AnyBody, FromMessage, FromValue, IntoBody, Message, past_the_end, read_value};
use crate::error::{Error, ErrorKind, Result};

/// A message whose body is typed values by name. A send refuses an empty name.
pub type MapMessage = Message<BTreeMap<String, Value>>;

impl MapMessage {
    /// A message with no entries.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an entry.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.set(name, value);
        self
    }

    /// Sets an entry.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        self.body.insert(name.into(), value.into());
        self
    }

    /// An entry, converted as [`FromValue`] describes; `None` if it is unset or null.
    pub fn get<T: FromValue>(&self, name: &str) -> Result<Option<T>> {
        read_value(self.body.get(name))
    }
}

impl<K: Into<String>, V: Into<Value>> IntoBody for BTreeMap<K, V> {
    fn into_any_body(self) -> Result<AnyBody> {
        let entries: Vec<(String, V)> = self.into_iter().map(|(k, v)| (k.into(), v)).collect();
        if entries.iter().any(|(name, _)| name.is_empty()) {
            return Err(Error::new(ErrorKind::IllegalArgument, "a map entry has an empty name"));
        }
        Ok(Body::map(entries).into())
    }
}

impl FromMessage for MapMessage {
    fn from_message(message: &Message) -> Result<Self> {
        Ok(message.around(message.stored_as(&[BodyKind::Map], "a MapMessage")?.to_map()?))
    }
}

/// A message whose body is a sequence of typed values.
///
/// ```
/// # use aq_jms::StreamMessage;
/// let message = StreamMessage::new().with("gate").with(12_i16);
/// let mut reader = message.reader();
/// assert_eq!((reader.read()?, reader.read()?), (Some("gate".to_owned()), Some(12_i64)));
/// # Ok::<(), aq_jms::Error>(())
/// ```
pub type StreamMessage = Message<Vec<Value>>;

impl StreamMessage {
    /// A message with no values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a value.
    #[must_use]
    pub fn with(mut self, value: impl Into<Value>) -> Self {
        self.write(value);
        self
    }

    /// Appends a value.
    pub fn write(&mut self, value: impl Into<Value>) -> &mut Self {
        self.body.push(value.into());
        self
    }

    /// Reads the body from its start.
    pub fn reader(&self) -> StreamReader<'_> {
        StreamReader { rest: &self.body }
    }
}

impl IntoBody for Vec<Value> {
    fn into_any_body(self) -> Result<AnyBody> {
        Ok(Body::stream(self).into())
    }
}

impl FromMessage for StreamMessage {
    fn from_message(message: &Message) -> Result<Self> {
        Ok(message.around(message.stored_as(&[BodyKind::Stream], "a StreamMessage")?.to_stream()?))
    }
}

/// A place in a stream body. A read that fails consumes nothing.
#[derive(Clone, Debug)]
pub struct StreamReader<'a> {
    rest: &'a [Value],
}

impl StreamReader<'_> {
    /// The next value, converted as [`FromValue`] describes; `None` if it is null. Past the last
    /// one it is a [`MessageEof`](ErrorKind::MessageEof) error.
    pub fn read<T: FromValue>(&mut self) -> Result<Option<T>> {
        let (value, rest) = self.rest.split_first().ok_or_else(past_the_end)?;
        read_value(Some(value)).inspect(|_| self.rest = rest)
    }

    /// How many values are left.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }
}

//! Bodies of plain bytes, in the layout of Java's `DataOutput`.

use super::{FromMessage, Message, past_the_end, wrong_format};
use crate::error::Result;

/// A message whose body is bytes. Numbers are written big-endian and with no tag, as in Java.
///
/// ```
/// # use aq_jms::BytesMessage;
/// let mut message = BytesMessage::new([]);
/// message.write(7_i32).write_utf("gate")?;
///
/// let mut reader = message.reader();
/// assert_eq!((reader.read::<i32>()?, reader.read_utf()?), (7, "gate".to_owned()));
/// # Ok::<(), aq_jms::Error>(())
/// ```
pub type BytesMessage = Message<Vec<u8>>;

mod sealed {
    pub trait Layout: Sized {
        fn append_to(self, body: &mut Vec<u8>);
        fn split_from(body: &[u8]) -> Option<(Self, &[u8])>;
    }
}

/// What a bytes body holds: `bool`, `i8`, `u8`, `i16`, `u16`, `i32`, `i64`, `f32` or `f64`. Java's
/// `char` is a `u16`.
pub trait Primitive: sealed::Layout {}

macro_rules! primitives {
    ($($type:ty),*) => {$(
        impl Primitive for $type {}

        impl sealed::Layout for $type {
            fn append_to(self, body: &mut Vec<u8>) {
                body.extend(self.to_be_bytes());
            }

            fn split_from(body: &[u8]) -> Option<(Self, &[u8])> {
                body.split_first_chunk().map(|(bytes, rest)| (Self::from_be_bytes(*bytes), rest))
            }
        }
    )*};
}

primitives!(i8, u8, i16, u16, i32, i64, f32, f64);

impl Primitive for bool {}

impl sealed::Layout for bool {
    fn append_to(self, body: &mut Vec<u8>) {
        body.push(self.into());
    }

    fn split_from(body: &[u8]) -> Option<(Self, &[u8])> {
        body.split_first().map(|(byte, rest)| (*byte != 0, rest))
    }
}

impl BytesMessage {
    /// A message whose body starts with these bytes.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self::of(bytes.into())
    }

    /// Appends a number or a truth value.
    pub fn write(&mut self, value: impl Primitive) -> &mut Self {
        value.append_to(&mut self.body);
        self
    }

    /// Appends bytes.
    pub fn write_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.body.extend_from_slice(bytes);
        self
    }

    /// Appends text as its length and up to 65,535 bytes of Java's modified UTF-8.
    pub fn write_utf(&mut self, text: &str) -> Result<&mut Self> {
        let mut encoded = Vec::with_capacity(text.len());
        for unit in text.encode_utf16() {
            let byte = |shift: u16, marker: u8| marker | (unit >> shift & 0x3f) as u8;
            match unit {
                1..0x80 => encoded.push(unit.to_be_bytes()[1]),
                0..0x800 => encoded.extend([byte(6, 0xc0), byte(0, 0x80)]),
                _ => encoded.extend([byte(12, 0xe0), byte(6, 0x80), byte(0, 0x80)]),
            }
        }
        let length = u16::try_from(encoded.len()).map_err(|_| {
            wrong_format(format!("the text takes {} bytes; write_utf allows 65535", encoded.len()))
        })?;
        Ok(self.write(length).write_bytes(&encoded))
    }

    /// Reads the body from its start.
    pub fn reader(&self) -> BytesReader<'_> {
        BytesReader { rest: &self.body }
    }
}

impl FromMessage for BytesMessage {
    fn from_message(message: &Message) -> Result<Self> {
        Ok(message.around(message.bytes()?.to_vec()))
    }
}

/// A place in a bytes body. A read that fails consumes nothing.
#[derive(Clone, Debug)]
pub struct BytesReader<'a> {
    rest: &'a [u8],
}

impl<'a> BytesReader<'a> {
    /// The next number or truth value, or [`MessageEof`](crate::ErrorKind::MessageEof).
    pub fn read<T: Primitive>(&mut self) -> Result<T> {
        let (value, rest) = T::split_from(self.rest).ok_or_else(past_the_end)?;
        self.rest = rest;
        Ok(value)
    }

    /// Up to `most` bytes; none at the end.
    pub fn read_bytes(&mut self, most: usize) -> &'a [u8] {
        let (bytes, rest) = self.rest.split_at(most.min(self.rest.len()));
        self.rest = rest;
        bytes
    }

    /// Text as [`write_utf`](BytesMessage::write_utf) writes it.
    pub fn read_utf(&mut self) -> Result<String> {
        let mut ahead = self.clone();
        let length = ahead.read::<u16>()?.into();
        let (encoded, rest) = ahead.rest.split_at_checked(length).ok_or_else(past_the_end)?;
        let text =
            decode(encoded).ok_or_else(|| wrong_format("the bytes are not modified UTF-8"))?;
        self.rest = rest;
        Ok(text)
    }

    /// How many bytes are left.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }
}

fn decode(mut encoded: &[u8]) -> Option<String> {
    let mut units = Vec::with_capacity(encoded.len());
    while let Some((first, rest)) = encoded.split_first() {
        let (bits, following) = match first {
            0..0x80 => (*first, 0),
            0xc0..0xe0 => (first & 0x1f, 1),
            0xe0..0xf0 => (first & 0x0f, 2),
            _ => return None,
        };
        let (tail, rest) = rest.split_at_checked(following)?;
        let add =
            |unit: u16, byte: &u8| (byte >> 6 == 2).then(|| unit << 6 | u16::from(byte & 0x3f));
        units.push(tail.iter().try_fold(bits.into(), add)?);
        encoded = rest;
    }
    String::from_utf16(&units).ok()
}

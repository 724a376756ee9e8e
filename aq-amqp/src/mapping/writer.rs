//! Writing AMQP values into one buffer.

use aq_core::Value;

use super::reader::{DESCRIBED, NULL};

const LIST: u8 = 0xd0;
const MAP: u8 = 0xd1;
/// A format code, a size and a count.
const COMPOUND_HEAD: usize = 9;

/// A size past 32 bits is written wrongly, so the caller checks the length of the whole.
#[derive(Debug, Default)]
pub(super) struct Writer {
    pub(super) bytes: Vec<u8>,
    /// The values so far in the innermost list or map.
    count: u32,
}

impl Writer {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self { bytes: Vec::with_capacity(capacity), count: 0 }
    }

    /// A value that is already encoded.
    pub(super) fn raw(&mut self, encoded: &[u8]) {
        self.count = self.count.wrapping_add(1);
        self.bytes.extend_from_slice(encoded);
    }

    pub(super) fn fixed(&mut self, code: u8, data: &[u8]) {
        self.raw(&[code]);
        self.bytes.extend_from_slice(data);
    }

    fn variable(&mut self, short_code: u8, data: &[u8]) {
        match u8::try_from(data.len()) {
            Ok(size) => self.fixed(short_code, &[size]),
            Err(_) => self.fixed(short_code | 0x10, &size(data.len())),
        }
        self.bytes.extend_from_slice(data);
    }

    pub(super) fn binary(&mut self, data: &[u8]) {
        self.variable(0xa0, data);
    }

    pub(super) fn string(&mut self, text: &str) {
        self.variable(0xa1, text.as_bytes());
    }

    pub(super) fn symbol(&mut self, text: &str) {
        self.variable(0xa3, text.as_bytes());
    }

    pub(super) fn ubyte(&mut self, number: u8) {
        self.fixed(0x50, &[number]);
    }

    pub(super) fn uint(&mut self, number: u32) {
        self.fixed(0x70, &number.to_be_bytes());
    }

    pub(super) fn timestamp(&mut self, millis: i64) {
        self.fixed(0x83, &millis.to_be_bytes());
    }

    pub(super) fn value(&mut self, value: &Value) {
        match value {
            Value::Bool(truth) => self.raw(&[if *truth { 0x41 } else { 0x42 }]),
            Value::Byte(number) => self.fixed(0x51, &number.to_be_bytes()),
            Value::Short(number) => self.fixed(0x61, &number.to_be_bytes()),
            Value::Int(number) => self.fixed(0x71, &number.to_be_bytes()),
            Value::Long(number) => self.fixed(0x81, &number.to_be_bytes()),
            Value::Float(number) => self.fixed(0x72, &number.to_be_bytes()),
            Value::Double(number) => self.fixed(0x82, &number.to_be_bytes()),
            Value::Char(character) => self.fixed(0x73, &u32::from(*character).to_be_bytes()),
            Value::String(text) => self.string(text),
            Value::Bytes(data) => self.binary(data),
            _ => self.raw(&[NULL]),
        }
    }

    /// A field of a list, which is null if it is absent.
    pub(super) fn field<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        match value {
            Some(value) => write(self, value),
            None => self.raw(&[NULL]),
        }
    }

    /// Makes the next value a section.
    pub(super) fn section(&mut self, number: u8) -> &mut Self {
        self.bytes.extend_from_slice(&[DESCRIBED, 0x53, number]);
        self
    }

    pub(super) fn list(&mut self, fill: impl FnOnce(&mut Self)) {
        self.compound(LIST, fill);
    }

    pub(super) fn map(&mut self, fill: impl FnOnce(&mut Self)) {
        self.compound(MAP, fill);
    }

    /// A section that holds a map, or nothing if that would be empty.
    pub(super) fn map_section(&mut self, number: u8, fill: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        if self.section(number).compound(MAP, fill) == 0 {
            self.bytes.truncate(start);
        }
    }

    fn compound(&mut self, code: u8, fill: impl FnOnce(&mut Self)) -> u32 {
        self.fixed(code, &[0; COMPOUND_HEAD - 1]);
        let (start, outer) = (self.bytes.len(), std::mem::take(&mut self.count));
        fill(self);
        let count = std::mem::replace(&mut self.count, outer);
        let size = size(self.bytes.len() - start + 4);
        self.bytes[start - 8..start - 4].copy_from_slice(&size);
        self.bytes[start - 4..start].copy_from_slice(&count.to_be_bytes());
        count
    }
}

pub(super) fn size(length: usize) -> [u8; 4] {
    u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes()
}

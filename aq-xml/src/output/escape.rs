//! Writes characters so that they are read back as they were, in the output's encoding.

use std::collections::HashMap;
use std::fmt::Write;

use crate::chars;
use crate::charset::Charset;
use crate::error::{Error, Result, bail, error};

/// Where characters are written, which decides what must be escaped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Text,
    Attribute,
    HtmlAttribute,
    /// Inside a CDATA section.
    Cdata,
    /// Text whose escaping is disabled.
    Unescaped,
    /// A name, comment or the like, where no reference is understood.
    Verbatim,
    /// The text method, which takes any character that the encoding has.
    Plain,
}

const fn bit(context: Context) -> u8 {
    1 << context as u8
}

const CDATA_START: &str = "<![CDATA[";

/// Set for the bytes that start a character from U+007F up.
const WIDE: u8 = 1 << 7;

/// For each byte, the contexts in which it needs a closer look.
static SPECIAL: [u8; 256] = {
    let markup = !(WIDE | bit(Context::Plain));
    let attributes = bit(Context::Attribute) | bit(Context::HtmlAttribute);
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = match byte {
            0x09 | 0x0A => bit(Context::Attribute),
            0x0D => bit(Context::Text) | bit(Context::Cdata) | attributes,
            0x00..=0x1F => markup,
            0x22 => attributes,
            0x26 => bit(Context::Text) | attributes,
            0x3C => bit(Context::Text) | bit(Context::Attribute),
            0x3E => bit(Context::Text) | bit(Context::Attribute) | bit(Context::Cdata),
            // U+FFFE and U+FFFF start with this byte.
            0xEF => markup | WIDE,
            0x7F | 0xC0.. => WIDE,
            _ => 0,
        };
        byte += 1;
    }
    table
};

pub(super) struct Writer {
    pub(super) out: String,
    charset: Charset,
    /// `WIDE` if some characters cannot be written as they are.
    narrow: u8,
    is_xml_1_1: bool,
    encodable: Option<HashMap<char, bool>>,
    /// Where the content of the open CDATA section starts.
    cdata_start: Option<usize>,
}

impl Writer {
    pub(super) fn new(charset: Charset, capacity: usize) -> Self {
        let narrow = if charset.is_unicode() { 0 } else { WIDE };
        let out = String::with_capacity(capacity);
        Self { out, charset, narrow, is_xml_1_1: false, encodable: None, cdata_start: None }
    }

    /// XML 1.1 needs references for more control characters, and for its own line ends.
    pub(super) fn use_xml_1_1(&mut self) {
        self.is_xml_1_1 = true;
        self.narrow = WIDE;
    }

    /// Writes ASCII markup, or a name that has been written before.
    #[inline]
    pub(super) fn markup(&mut self, text: &str) {
        self.out.push_str(text);
    }

    #[inline]
    pub(super) fn name(&mut self, name: &str) -> Result<()> {
        if self.narrow != 0 {
            return self.write(name, Context::Verbatim);
        }
        self.markup(name);
        Ok(())
    }

    #[inline]
    pub(super) fn write(&mut self, text: &str, context: Context) -> Result<()> {
        let mask = bit(context) | self.narrow;
        if text.bytes().fold(0, |seen, byte| seen | SPECIAL[usize::from(byte)]) & mask != 0 {
            return self.write_escaped(text, context, mask);
        }
        self.markup(text);
        Ok(())
    }

    fn write_escaped(&mut self, mut text: &str, context: Context, mask: u8) -> Result<()> {
        while let Some(at) = text.bytes().position(|byte| SPECIAL[usize::from(byte)] & mask != 0) {
            self.markup(&text[..at]);
            let mut rest = text[at..].chars();
            let c = rest.next().unwrap_or_default();
            text = rest.as_str();
            match (c, context) {
                ('>', Context::Cdata) if self.out.ends_with("]]") => self.markup("]]><![CDATA[>"),
                ('>', Context::Cdata) => self.markup(">"),
                ('&', Context::HtmlAttribute) if text.starts_with('{') => self.markup("&"),
                ('&', _) => self.markup("&amp;"),
                ('<', _) => self.markup("&lt;"),
                ('>', _) => self.markup("&gt;"),
                ('"', _) => self.markup("&quot;"),
                _ if !chars::is_xml_char(c) && context != Context::Plain => {
                    bail!(Encoding, "the character {} is not allowed in XML", code_point(c))
                }
                _ if c >= '\x7F' && self.can_encode(c) => self.out.push(c),
                (_, Context::Verbatim | Context::Plain) => return Err(unencodable(c)),
                (_, Context::Cdata) => {
                    self.close_cdata();
                    self.reference(c);
                    self.open_cdata();
                }
                _ => self.reference(c),
            }
        }
        self.markup(text);
        Ok(())
    }

    fn reference(&mut self, c: char) {
        let _ = write!(self.out, "&#{};", u32::from(c));
    }

    /// Starts a CDATA section, unless one is open.
    pub(super) fn open_cdata(&mut self) {
        if self.cdata_start.is_none() {
            self.markup(CDATA_START);
            self.cdata_start = Some(self.out.len());
        }
    }

    /// Ends the CDATA section if one is open, or takes it back if it is empty.
    #[inline]
    pub(super) fn close_cdata(&mut self) {
        match self.cdata_start.take() {
            Some(start) if start == self.out.len() => self.out.truncate(start - CDATA_START.len()),
            Some(_) => self.markup("]]>"),
            None => {}
        }
    }

    fn can_encode(&mut self, c: char) -> bool {
        let charset = self.charset;
        match charset {
            _ if self.is_xml_1_1 && matches!(c, '\x7F'..='\u{9F}' | '\u{2028}') => false,
            Charset::Other(_) | Charset::Subset(_) => {
                let known = self.encodable.get_or_insert_default();
                *known.entry(c).or_insert_with(|| charset.can_encode(c))
            }
            _ => charset.can_encode(c),
        }
    }
}

fn code_point(c: char) -> String {
    format!("U+{:04X}", u32::from(c))
}

fn unencodable(c: char) -> Error {
    let c = code_point(c);
    error!(Encoding, "the output's encoding has no character {c}, and it cannot be escaped here")
}

//! The one rule by which bytes from outside become a body: those of a file, of an HTTP request, of
//! an AMQP message, or of a body that is sent to a JSON or XML queue.
//!
//! The SQL interfaces repeat the part that they need, in PostgreSQL's `content.sql` and SQLite's
//! `enqueue.sql`.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use encoding_rs::{Encoding, REPLACEMENT, UTF_8, UTF_16BE, UTF_16LE};

use super::original::sent_as;
use super::{Body, BodyKind};
use crate::{Error, ErrorKind, Limits, Result};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// What a sender says about its bytes: their kind, their charset, both or neither.
///
/// It is made from a media type or a [`BodyKind`]. The default says nothing.
///
/// ```
/// # use aq_model::{Body, BodyKind, ContentType, Limits};
/// let latin = ContentType::from("application/json; charset=windows-1252");
/// let body = Body::read(&b"{\"city\": \"K\xf6ln\"}"[..], latin, &Limits::default())?;
/// assert_eq!((body.kind(), body.as_text()?), (BodyKind::Json, r#"{"city": "Köln"}"#));
/// # Ok::<(), aq_model::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ContentType {
    kind: Option<BodyKind>,
    /// `REPLACEMENT` stands for one that is unknown.
    charset: Option<&'static Encoding>,
}

impl ContentType {
    /// JSON, XML, text or bytes; `None` if the content is to decide.
    pub fn kind(self) -> Option<BodyKind> {
        self.kind
    }

    /// Takes `kind` unless it names one itself.
    #[must_use]
    pub fn or_kind(self, kind: Option<BodyKind>) -> Self {
        Self { kind: self.kind.or(kind), ..self }
    }

    /// Names a charset by a label such as `windows-1252`.
    #[must_use]
    pub fn with_charset(self, label: &str) -> Self {
        // Browsers, and so encoding_rs, read these labels otherwise than their standards say.
        let charset = match label.to_ascii_lowercase().as_str() {
            "us-ascii" | "ascii" | "ansi_x3.4-1968" => UTF_8,
            "utf-16" => UTF_16BE,
            label => Encoding::for_label(label.as_bytes()).unwrap_or(REPLACEMENT),
        };
        Self { charset: Some(charset), ..self }
    }

    /// For bytes that are known to be text: names UTF-16 if they are that without a byte order
    /// mark, which would pass for UTF-8 with a NUL beside each letter.
    #[must_use]
    pub fn for_text(self, data: &[u8]) -> Self {
        match data {
            [1..0x80, 0, 1..=0xff, 0, ..] => Self { charset: Some(UTF_16LE), ..self },
            [0, 1..0x80, 0, 1..=0xff, ..] => Self { charset: Some(UTF_16BE), ..self },
            _ => self,
        }
    }

    /// Whether it fits text in UTF-8, by naming that charset or none.
    pub fn allows_utf8(self) -> bool {
        self.charset.is_none_or(|charset| charset == UTF_8)
    }

    /// Decodes text by its byte order mark, or else by the charset, or else as UTF-8.
    pub fn decode(self, data: &[u8]) -> Result<Cow<'_, str>> {
        // The mark of UTF-32 starts with that of UTF-16, and would be misread as it.
        if data.starts_with(b"\xff\xfe\0\0") || data.starts_with(b"\0\0\xfe\xff") {
            return Err(Error::payload("it is UTF-32; save it as UTF-8"));
        }
        let charset = self.charset.filter(|named| *named != REPLACEMENT || !data.is_ascii());
        match charset.unwrap_or(UTF_8).decode(data) {
            (text, _, false) => Ok(text),
            (_, used, true) if used == REPLACEMENT => Err(Error::new(
                ErrorKind::Unsupported,
                "the content type's charset is unknown; send the text as UTF-8",
            )),
            (_, used, true) if used == UTF_8 => {
                let place = Encoding::utf8_valid_up_to(data) + 1;
                Err(Error::payload(format!("byte {place} is not UTF-8; save it as UTF-8")))
            }
            (_, used, true) => {
                Err(Error::payload(format!("it is not valid {}; save it as UTF-8", used.name())))
            }
        }
    }

    /// Where no charset is named, XML goes by its own declaration.
    pub fn decode_xml(self, data: &[u8]) -> Result<Cow<'_, str>> {
        #[cfg(feature = "xml")]
        if self.charset.is_none() {
            let text = aq_xml::Parser::new().decode(data);
            return text.map_err(|why| Error::payload(format!("the XML cannot be decoded: {why}")));
        }
        self.decode(data)
    }
}

impl From<BodyKind> for ContentType {
    fn from(kind: BodyKind) -> Self {
        Self { kind: Some(kind), charset: None }
    }
}

impl From<&str> for ContentType {
    fn from(media_type: &str) -> Self {
        let media_type = media_type.to_ascii_lowercase();
        let mut parts = media_type.split(';').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let kind = match name.rsplit(['/', '+']).next() {
            // The second is what curl says when it is told nothing.
            _ if matches!(name, "" | "application/x-www-form-urlencoded") => None,
            Some("json") => Some(BodyKind::Json),
            Some("xml") => Some(BodyKind::Xml),
            _ if name.starts_with("text/") => Some(BodyKind::Text),
            _ => return BodyKind::Bytes.into(),
        };
        let named = Self { kind, charset: None };
        let label = parts.find_map(|part| part.strip_prefix("charset="));
        label.map_or(named, |label| named.with_charset(label.trim_matches('"')))
    }
}

impl Body {
    /// Reads the bytes of a file or a request, and gives text of any kind as UTF-8.
    ///
    /// If `content_type` names no kind, the body is JSON or XML if it parses as such, else text, else
    /// bytes. What is plainly meant as JSON or XML, but is broken, is refused with the cause.
    pub fn read(
        data: impl Into<Bytes>,
        content_type: ContentType,
        limits: &Limits,
    ) -> Result<Self> {
        let data = data.into();
        match content_type.kind {
            None => guess(data, content_type, limits),
            Some(BodyKind::Bytes) => Ok(Self::bytes(data)),
            Some(BodyKind::Json) => Self::json_text(content_type.for_text(&data).decode(&data)?),
            Some(BodyKind::Xml) => Self::xml_within(content_type.decode_xml(&data)?, limits),
            Some(_) => Ok(Self::text(content_type.for_text(&data).decode(&data)?)),
        }
    }

    /// The same content as a JSON or an XML body, which remembers [how it was sent](Self::as_sent).
    /// Gives `None` if a body of this kind cannot hold such a document.
    pub fn to_document(&self, kind: BodyKind, limits: &Limits) -> Option<Result<Self>> {
        use BodyKind::{Bytes, Json, Map, Object, Stream, Text, Xml};
        let document = match (self.kind(), kind) {
            (Json, Json) | (Xml, Xml) => return Some(Ok(self.clone())),
            (Text, Xml) => self.as_text().and_then(|text| Self::xml_within(text, limits)),
            (Text | Object, Json) => self.as_text().and_then(Self::json_text),
            (Bytes, Json | Xml) => Self::read(self.as_bytes().clone(), kind.into(), limits),
            (Map, Json) => self.to_map().and_then(|entries| Self::json(&entries)),
            (Stream, Json) => self.to_stream().and_then(|items| Self::json(&items)),
            _ => return None,
        };
        Some(document.map(|document| sent_as(document, self.clone())))
    }
}

/// The content of a text or bytes body that starts as a JSON object or array does.
pub fn embedded_json(body: &Body) -> Option<Cow<'_, str>> {
    let is_plain = matches!(body.kind(), BodyKind::Text | BodyKind::Bytes);
    let text = is_plain.then(|| ContentType::default().decode(body.as_bytes()).ok())??;
    text.trim_ascii_start().starts_with(['{', '[']).then_some(text)
}

fn guess(data: Bytes, content_type: ContentType, limits: &Limits) -> Result<Body> {
    let content_type = content_type.for_text(&data);
    let as_kind = |kind| Body::read(data.clone(), content_type.or_kind(Some(kind)), limits);
    let decoded = content_type.decode(&data);
    // Bytes that are not UTF-8 may still show, by their ASCII, what they are meant to be.
    let ascii = || {
        let start = &data[..data.len().min(1024)];
        // Binary data has control bytes, and its printable ones can spell anything by chance.
        let is_binary = start.iter().any(|byte| matches!(byte, 1..=8 | 14..=31));
        let ascii = start.iter().filter(|byte| !is_binary && (1..0x80).contains(*byte));
        Cow::Owned(ascii.copied().map(char::from).collect())
    };
    let text = decoded.as_deref().ok().filter(|text| !text.contains('\0'));
    let text = text.map_or_else(ascii, Cow::Borrowed);
    let start = text.trim_start();
    let document = after_remarks(start);
    if document.len() < start.len() && (is_meant_as_json(document) || is_meant_as_xml(document)) {
        let text = "the body is JSON or XML with a comment or a code fence before it, on line 1";
        return Err(Error::payload(text));
    }
    let (parsed, is_meant) = match start.starts_with('<') {
        true => (as_kind(BodyKind::Xml), is_meant_as_xml(start)),
        false if !start.starts_with(['{', '[']) => {
            (decoded.as_deref().map_err(Error::clone).and_then(Body::json_text), false)
        }
        false => (as_kind(BodyKind::Json), is_meant_as_json(start)),
    };
    // An array of small 16-bit numbers starts as UTF-16 does, but decodes to control characters.
    let may_be_numbers = !ContentType::default().for_text(&data).allows_utf8();
    let is_control = |c: char| c.is_control() && !c.is_whitespace();
    let text = decoded.ok().filter(|text| !(may_be_numbers && text.contains(is_control)));
    match parsed {
        Err(_) if !is_meant => Ok(text.map_or_else(|| Body::bytes(data.clone()), Body::text)),
        parsed => parsed,
    }
}

/// Skips the comments and the code fence that people leave above a document.
fn after_remarks(mut text: &str) -> &str {
    loop {
        let end = match text.as_bytes() {
            [b'/', b'*', ..] => "*/",
            [b'/', b'/', ..] | [b'#', ..] | [b'`', b'`', b'`', ..] => "\n",
            _ => return text,
        };
        text = text.split_once(end).map_or("", |(_, rest)| rest.trim_start());
    }
}

/// `{"a"`, `{a:` and `[1,` are, but `{name} has paid` and `[INFO] started` are not.
fn is_meant_as_json(text: &str) -> bool {
    let inside = text.trim_start_matches(|c: char| matches!(c, '[' | '{') || c.is_whitespace());
    let (word, rest) = inside.split_at(inside.find([':', ',']).unwrap_or(inside.len()));
    let is_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
    let follows_word = match text[..text.len() - inside.len()].trim_end().chars().last() {
        None => return false,
        Some('{') => rest.starts_with(':') && word.trim_end().chars().all(is_name),
        Some(_) => rest.starts_with(',') && Body::json_text(word).is_ok(),
    };
    follows_word
        || inside.is_empty()
        || ["\"", "'", "“", "//", "/*"].iter().any(|start| inside.starts_with(start))
}

/// `<?xml`, `<a b="` and `<a><b` are, but `<alice> hello`, `<b>Hi</b> there` and a page of HTML are not.
fn is_meant_as_xml(text: &str) -> bool {
    let head = text[..text.floor_char_boundary(1024)].to_ascii_lowercase();
    if head.starts_with("<?xml") || head.contains("<!doctype html") || head.contains("<html") {
        return head.starts_with("<?xml");
    }
    let Some(inside) = text.strip_prefix('<') else { return false };
    let (tag, rest) = inside.split_once('>').unwrap_or((inside, ""));
    let name = tag.split_whitespace().next().unwrap_or_default().trim_end_matches('/');
    let is_name = name.starts_with(|c: char| c.is_alphabetic() || matches!(c, '_' | '!'))
        && !name.contains(['/', '@']);
    let has_markup = tag.contains('=') || rest.trim_start().starts_with('<') || rest.contains("</");
    let is_prose = rest.contains(&format!("</{name}> ")) && !rest.trim_end().ends_with('>');
    is_name && (has_markup || tag.ends_with('/')) && !is_prose
}

/// A program that reads a file into a string often leaves the file's byte order mark in it.
pub fn without_mark(text: &str) -> &str {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)
}

/// Drops what stands before XML or its declaration, which other parsers would not read past.
pub(super) fn from_its_start(mut xml: String) -> String {
    let unmarked = without_mark(&xml);
    let declared = Some(unmarked.trim_ascii_start()).filter(|rest| rest.starts_with("<?xml"));
    xml.drain(..xml.len() - declared.unwrap_or(unmarked).len());
    xml
}

/// A body is stored as UTF-8, so its XML declaration, if it has one, must name no other encoding.
pub fn declared_as_utf8(mut xml: String) -> String {
    if let Some(label) = encoding_label(&xml)
        && !xml[label.clone()].eq_ignore_ascii_case("UTF-8")
    {
        xml.replace_range(label, "UTF-8");
    }
    xml
}

fn encoding_label(xml: &str) -> Option<Range<usize>> {
    let start = without_mark(xml).trim_ascii_start();
    start.strip_prefix("<?xml")?.strip_prefix(|c: char| c.is_ascii_whitespace())?;
    let declaration = xml.split_once("?>")?.0;
    let (_, value) = declaration.split_once("encoding")?.1.split_once(['"', '\''])?;
    let start = declaration.len() - value.len();
    Some(start..start + value.find(['"', '\''])?)
}

//! Body sections to and from a native body.

use std::collections::BTreeMap;

use aq_core::{Body, BodyKind, Message, Result, Value};
use bytes::Bytes;
use serde_json::value::RawValue;

use super::guard::{check_all, has_more_than};
use super::names::{self, section};
use super::reader::{Item, Items, NULL};
use super::values::{exact, stored_bytes, stored_text};
use super::writer::{Writer, size};

const JAVA_CONTENT: &str = "application/x-java-serialized-object";
/// A body with more sections, items, or keys and values than this stays encoded.
const MOST_ELEMENTS: usize = 1 << 20;

/// The values of the annotation that tells a JMS client the type of a message.
mod jms_type {
    pub(super) const EMPTY: i8 = 0;
    pub(super) const OBJECT: i8 = 1;
    pub(super) const MAP: i8 = 2;
    pub(super) const BYTES: i8 = 3;
    pub(super) const STREAM: i8 = 4;
    pub(super) const TEXT: i8 = 5;
}

/// The sections that carry a body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Layout {
    #[default]
    None,
    Data,
    Sequence,
    Value,
    /// The native body is the sections' encoding, since no native kind can hold their values.
    Encoded,
}

const LAYOUTS: [(Layout, &str); 4] = [
    (Layout::Data, "data"),
    (Layout::Sequence, "sequence"),
    (Layout::Value, "value"),
    (Layout::Encoded, "encoded"),
];

/// How a body goes on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Form<'a> {
    layout: Layout,
    /// Four bytes for each data section, if there are several.
    data_sizes: &'a [u8],
    pub(super) content_type: Option<&'a str>,
    pub(super) content_encoding: Option<&'a str>,
    pub(super) jms_type: Option<i8>,
}

impl<'a> Form<'a> {
    /// What a message says about its body, before that is read.
    pub(super) fn labelled(
        content_type: Option<&'a str>,
        content_encoding: Option<&'a str>,
        jms_type: Option<i8>,
    ) -> Self {
        Self { content_type, content_encoding, jms_type, ..Self::default() }
    }

    /// The form in which the body came, or the standard one if it has been replaced since.
    pub(super) fn of(message: &'a Message) -> Self {
        let (body, text) = (message.body(), |name| stored_text(message, name));
        if text(names::BODY_KIND) != Some(body.kind().as_str()) {
            return Self::standard(message);
        }
        let layout = LAYOUTS.iter().find(|(_, name)| text(names::LAYOUT) == Some(name));
        let jms_type = message.annotations().get(names::JMS_TYPE).and_then(Value::as_i64);
        let form = Self {
            layout: layout.map_or(Layout::None, |(layout, _)| *layout),
            data_sizes: stored_bytes(message, names::DATA_SIZES).unwrap_or_default(),
            content_type: text(names::CONTENT_TYPE),
            content_encoding: text(names::CONTENT_ENCODING),
            jms_type: jms_type.and_then(|code| code.try_into().ok()),
        };
        if form.fits(body) { form } else { Self::standard(message) }
    }

    fn standard(message: &Message) -> Self {
        let (layout, content_type, jms_type) = match message.body().kind() {
            BodyKind::Empty => (Layout::None, None, jms_type::EMPTY),
            BodyKind::Text => (Layout::Value, None, jms_type::TEXT),
            BodyKind::Map => (Layout::Value, None, jms_type::MAP),
            BodyKind::Stream => (Layout::Sequence, None, jms_type::STREAM),
            BodyKind::Xml => (Layout::Data, Some("application/xml"), jms_type::TEXT),
            BodyKind::Json | BodyKind::Object => {
                (Layout::Data, Some("application/json"), jms_type::TEXT)
            }
            _ if message.annotations().contains_key(names::JAVA_OBJECT) => {
                (Layout::Data, Some(JAVA_CONTENT), jms_type::OBJECT)
            }
            _ => (Layout::Data, Some("application/octet-stream"), jms_type::BYTES),
        };
        Self { layout, content_type, jms_type: Some(jms_type), ..Self::default() }
    }

    fn fits(&self, body: &Body) -> bool {
        use BodyKind::{Bytes, Empty, Map, Stream};
        let (kind, data) = (body.kind(), body.as_bytes());
        match self.layout {
            Layout::None => kind == Empty,
            Layout::Value => true,
            Layout::Sequence => kind == Stream,
            Layout::Data if matches!(kind, Empty | Map | Stream) => false,
            Layout::Data => {
                self.data_sizes.is_empty()
                    || self.sizes().try_fold(0, usize::checked_add) == Some(data.len())
            }
            Layout::Encoded => {
                let is_body = |item: Item<'_>| {
                    matches!(item.section(), Some((section::DATA..=section::VALUE, _)))
                };
                kind == Bytes && check_all(data).is_ok() && Items(data).all(is_body)
            }
        }
    }

    fn sizes(&self) -> impl Iterator<Item = usize> {
        self.data_sizes.as_chunks().0.iter().map(|size| u32::from_be_bytes(*size) as usize)
    }

    /// Notes this form in the message, unless it is the standard one.
    fn store(self, mut message: Message) -> Message {
        if self == Self::standard(&message) {
            return message;
        }
        let layout = LAYOUTS.iter().find(|(layout, _)| *layout == self.layout);
        let sizes = Some(self.data_sizes).filter(|sizes| !sizes.is_empty());
        let notes: [(&str, Option<Value>); 6] = [
            (names::BODY_KIND, Some(message.body().kind().as_str().into())),
            (names::LAYOUT, layout.map(|(_, name)| (*name).into())),
            (names::DATA_SIZES, sizes.map(|sizes| sizes.to_vec().into())),
            (names::CONTENT_TYPE, self.content_type.map(Value::from)),
            (names::CONTENT_ENCODING, self.content_encoding.map(Value::from)),
            (names::JMS_TYPE, self.jms_type.map(Value::from)),
        ];
        for (name, value) in notes {
            if let Some(value) = value {
                message = message.with_annotation(name, value);
            }
        }
        message
    }

    /// A message with the body in `sections`, which are part of `payload`.
    pub(super) fn read(self, payload: &Bytes, sections: &[u8], type_name: Option<&str>) -> Message {
        let parts = || Items(sections).filter_map(Item::section);
        let (first, second) = (parts().next(), parts().nth(1));
        let mut sizes = Vec::new();
        let read = match (first, second) {
            (None, _) => Some((Layout::None, Body::empty())),
            (Some((section::VALUE, value)), None) => {
                self.read_value(payload, value, type_name).map(|body| (Layout::Value, body))
            }
            (Some((section::SEQUENCE, items)), None) => {
                items.list().and_then(read_stream).map(|body| (Layout::Sequence, body))
            }
            (Some((section::DATA, data)), None) => (data.binary())
                .map(|data| (Layout::Data, self.read_data(payload.slice_ref(data), type_name))),
            _ if !is_few(&Items(sections)) => None,
            _ => {
                let mut joined = Vec::with_capacity(sections.len());
                let all = parts().try_for_each(|(number, part)| {
                    let data = part.binary().filter(|_| number == section::DATA)?;
                    sizes.extend(size(data.len()));
                    joined.extend_from_slice(data);
                    Some(())
                });
                all.map(|()| (Layout::Data, self.read_data(joined.into(), type_name)))
            }
        };
        let (layout, body) =
            read.unwrap_or_else(|| (Layout::Encoded, Body::bytes(payload.slice_ref(sections))));
        let mut message = Message::new(body);
        let kind = message.body().kind();
        if layout == Layout::Data && kind == BodyKind::Bytes && self.is_java_object() {
            message = message.with_annotation(names::JAVA_OBJECT, true);
        }
        // Without the annotation, a JMS client takes a map or a list for an object.
        let implied = matches!(kind, BodyKind::Map | BodyKind::Stream);
        let jms_type = self.jms_type.or(Self::standard(&message).jms_type.filter(|_| implied));
        let data_sizes = if layout == Layout::Data { &sizes[..] } else { &[] };
        Form { layout, data_sizes, jms_type, ..self }.store(message)
    }

    fn is_java_object(&self) -> bool {
        self.jms_type.is_none_or(|code| code == jms_type::OBJECT)
            && self.content_type == Some(JAVA_CONTENT)
    }

    fn read_value(&self, payload: &Bytes, value: Item<'_>, name: Option<&str>) -> Option<Body> {
        if let Some(text) = value.string() {
            return Some(self.read_text(text, name));
        }
        if let Some(data) = value.binary() {
            return Some(Body::bytes(payload.slice_ref(data)));
        }
        if let Some(entries) = value.map().filter(is_few) {
            let mut map = BTreeMap::new();
            for (key, value) in entries.pairs() {
                map.insert(key.string()?, exact(value)?).is_none().then_some(())?;
            }
            return Some(Body::map(map));
        }
        if value.is_null() { Some(Body::empty()) } else { value.list().and_then(read_stream) }
    }

    fn read_data(&self, data: Bytes, type_name: Option<&str>) -> Body {
        let is_text = match self.jms_type {
            Some(code) => code == jms_type::TEXT,
            None => self.text_kind().is_some(),
        };
        match (is_text && self.content_encoding.is_none()).then(|| str::from_utf8(&data)) {
            Some(Ok(text)) => self.read_text(text, type_name),
            _ => Body::bytes(data),
        }
    }

    /// A document that does not parse is still text.
    fn read_text(&self, text: &str, type_name: Option<&str>) -> Body {
        let object = || {
            let json: &RawValue = serde_json::from_str(text).ok()?;
            Body::object(type_name?, json).ok().filter(|body| body.as_bytes() == text)
        };
        let document = match self.text_kind() {
            Some(BodyKind::Json) => {
                type_name.and_then(|_| object()).or_else(|| Body::json_text(text).ok())
            }
            Some(BodyKind::Xml) => Body::xml(text).ok(),
            _ => None,
        };
        document.unwrap_or_else(|| Body::text(text))
    }

    /// The kind of text that the content type names, if that is in UTF-8.
    fn text_kind(&self) -> Option<BodyKind> {
        let content_type = self.content_type?.to_ascii_lowercase();
        let mut parts = content_type.split(';').map(str::trim);
        let (group, name) = parts.next()?.split_once('/')?;
        let charset = parts.find_map(|part| part.strip_prefix("charset="));
        if !charset.is_none_or(|name| matches!(name.trim_matches('"'), "utf-8" | "us-ascii")) {
            return None;
        }
        match (group, name.rsplit('+').next()?) {
            ("application" | "text", "json") => Some(BodyKind::Json),
            ("application" | "text", "xml") => Some(BodyKind::Xml),
            ("text", _) => Some(BodyKind::Text),
            _ => None,
        }
    }

    pub(super) fn write(&self, out: &mut Writer, body: &Body) -> Result<()> {
        let mut data = &body.as_bytes()[..];
        match self.layout {
            Layout::None => {}
            Layout::Encoded => out.raw(data),
            Layout::Data if self.data_sizes.is_empty() => out.section(section::DATA).binary(data),
            Layout::Data => {
                for part in self.sizes().filter_map(|size| data.split_off(..size)) {
                    out.section(section::DATA).binary(part);
                }
            }
            Layout::Sequence => write_value(out.section(section::SEQUENCE), body)?,
            Layout::Value => write_value(out.section(section::VALUE), body)?,
        }
        Ok(())
    }
}

fn is_few(items: &Items<'_>) -> bool {
    !has_more_than(MOST_ELEMENTS, items)
}

fn read_stream(items: Items<'_>) -> Option<Body> {
    Some(items).filter(is_few)?.map(exact).collect::<Option<Vec<_>>>().map(Body::stream)
}

fn write_value(out: &mut Writer, body: &Body) -> Result<()> {
    match body.kind() {
        BodyKind::Empty => out.raw(&[NULL]),
        BodyKind::Bytes => out.binary(body.as_bytes()),
        BodyKind::Map => {
            let entries = body.to_map()?;
            out.map(|out| {
                for (name, value) in &entries {
                    out.string(name);
                    out.value(value);
                }
            });
        }
        BodyKind::Stream => {
            let items = body.to_stream()?;
            out.list(|out| items.iter().for_each(|item| out.value(item)));
        }
        _ => out.string(body.as_text()?),
    }
    Ok(())
}

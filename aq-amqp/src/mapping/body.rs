//! Body sections to and from a native body.

use std::collections::BTreeMap;

use aq_core::ext::{amqp_sections, sent_as, with_amqp_sections};
use aq_core::{Body, BodyKind, ContentType, Limits, Message, Result, Value};
use bytes::Bytes;
use serde_json::value::RawValue;

use super::guard::{check_all, has_more_than};
use super::json::to_json;
use super::names::{self, section, stored_text};
use super::reader::{Item, Items, NULL};
use super::values::{exact, nearest, stored_bytes};
use super::writer::{Writer, size};

const JAVA_CONTENT: &str = "application/x-java-serialized-object";
/// A body with more sections, items, or keys and values than this stays encoded.
const MAX_ELEMENTS: usize = 1 << 20;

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
    /// The sections are kept as they came, since the native body cannot give them back: beside
    /// that body, or as its bytes if no other kind can stand for them.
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
        if text(names::BODY_KIND) != Some(body.as_sent().kind().as_str()) {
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
        let (layout, content_type, jms_type) = match message.body().as_sent().kind() {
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
        use BodyKind::{Empty, Map, Stream};
        let (kind, data) = (body.as_sent().kind(), body.as_sent().as_bytes());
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
                encoded(body)
                    .is_some_and(|data| check_all(data).is_ok() && Items(data).all(is_body))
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
            (names::BODY_KIND, Some(message.body().as_sent().kind().as_str().into())),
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
            (Some((section::VALUE, value)), None) => self.read_value(payload, value, type_name),
            (Some((section::SEQUENCE, items)), None) => {
                items.list().and_then(|_| read_compound(items, Layout::Sequence))
            }
            (Some((section::DATA, data)), None) => {
                data.binary().map(|data| self.read_data(payload.slice_ref(data), type_name))
            }
            _ if !is_few(&Items(sections)) => None,
            _ => {
                let mut joined = Vec::with_capacity(sections.len());
                let all = parts().try_for_each(|(number, part)| {
                    let data = part.binary().filter(|_| number == section::DATA)?;
                    sizes.extend(size(data.len()));
                    joined.extend_from_slice(data);
                    Some(())
                });
                all.map(|()| self.read_data(joined.into(), type_name))
            }
        };
        let sections = payload.slice_ref(sections);
        let (layout, body) = match read {
            Some((Layout::Encoded, body)) => (Layout::Encoded, with_amqp_sections(body, sections)),
            read => read.unwrap_or((Layout::Encoded, Body::bytes(sections))),
        };
        let mut message = Message::new(body);
        let kind = message.body().kind();
        if layout == Layout::Data && kind == BodyKind::Bytes && self.is_java_object() {
            message = message.with_annotation(names::JAVA_OBJECT, true);
        }
        // Without the annotation, a JMS client takes a map or a list for an object.
        let implied = matches!(kind, BodyKind::Map | BodyKind::Stream) && layout != Layout::Encoded;
        let jms_type = self.jms_type.or(Self::standard(&message).jms_type.filter(|_| implied));
        let data_sizes = if layout == Layout::Data { &sizes[..] } else { &[] };
        Form { layout, data_sizes, jms_type, ..self }.store(message)
    }

    fn is_java_object(&self) -> bool {
        self.jms_type.is_none_or(|code| code == jms_type::OBJECT)
            && self.content_type == Some(JAVA_CONTENT)
    }

    fn read_value(
        &self,
        payload: &Bytes,
        value: Item<'_>,
        type_name: Option<&str>,
    ) -> Option<(Layout, Body)> {
        if let Some(text) = value.string() {
            let body = self.read_string(text, type_name);
            let is_unchanged = body.as_bytes() == text;
            return Some((if is_unchanged { Layout::Value } else { Layout::Encoded }, body));
        }
        if let Some(data) = value.binary() {
            let (_, body) = self.read_data(payload.slice_ref(data), type_name);
            let is_bytes = body.kind() == BodyKind::Bytes;
            return Some((if is_bytes { Layout::Value } else { Layout::Encoded }, body));
        }
        match value.is_null() {
            true => Some((Layout::Value, Body::empty())),
            false => read_compound(value, Layout::Value),
        }
    }

    /// A document that does not parse is still text, and text that cannot be decoded is still bytes.
    fn read_data(&self, data: Bytes, type_name: Option<&str>) -> (Layout, Body) {
        let read = || {
            let named = ContentType::from(self.content_type.unwrap_or_default());
            let is_typed = named.kind().is_some_and(|kind| kind != BodyKind::Bytes);
            let is_text = self.jms_type.map_or(is_typed, |code| code == jms_type::TEXT);
            // Bytes in UTF-8 can be read as they are, but nobody would know their charset later.
            let needs_decoding = self.jms_type == Some(jms_type::BYTES) && !named.allows_utf8();
            // Some clients put the charset here.
            let is_plain = |name: &str| ["identity", "utf-8"].contains(&&*name.to_lowercase());
            if !(is_text || needs_decoding) || !self.content_encoding.is_none_or(is_plain) {
                return None;
            }
            let document = is_typed.then(|| Body::read(data.clone(), named, &Limits::default()));
            let body = match document {
                Some(Ok(body)) => as_object(&body, type_name).unwrap_or(body),
                _ => Body::text(named.decode(&data).ok()?),
            };
            let body = if needs_decoding { sent_as(body, Body::bytes(data.clone())) } else { body };
            let is_unchanged = named.allows_utf8() && *body.as_bytes() == data;
            Some((if is_unchanged { Layout::Data } else { Layout::Encoded }, body))
        };
        read().unwrap_or((Layout::Data, Body::bytes(data.clone())))
    }

    /// A string is decoded already, so its content type tells only its kind.
    fn read_string(&self, text: &str, type_name: Option<&str>) -> Body {
        let document = match ContentType::from(self.content_type.unwrap_or_default()).kind() {
            Some(BodyKind::Json) => Body::json_text(text).ok(),
            Some(BodyKind::Xml) => Body::xml(text).ok(),
            _ => None,
        };
        let body = document.unwrap_or_else(|| Body::text(text));
        as_object(&body, type_name).unwrap_or(body)
    }

    pub(super) fn write(&self, out: &mut Writer, body: &Body) -> Result<()> {
        let (sections, body) = (encoded(body), body.as_sent());
        let mut data = &body.as_bytes()[..];
        match self.layout {
            Layout::None => {}
            Layout::Encoded => out.raw(sections.unwrap_or_default()),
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
    !has_more_than(MAX_ELEMENTS, items)
}

/// The sections of a body in the layout [`Layout::Encoded`].
fn encoded(body: &Body) -> Option<&[u8]> {
    let own = Some(body.as_sent()).filter(|body| body.kind() == BodyKind::Bytes);
    amqp_sections(body).or(own.map(Body::as_bytes)).map(|sections| &sections[..])
}

fn as_object(body: &Body, type_name: Option<&str>) -> Option<Body> {
    let type_name = type_name.filter(|_| body.kind() == BodyKind::Json)?;
    let json: &RawValue = serde_json::from_slice(body.as_bytes()).ok()?;
    Body::object(type_name, json).ok().filter(|object| object.as_bytes() == body.as_bytes())
}

/// A map or a list is a body of that kind if it is flat, and any other value is JSON. It keeps the
/// given layout if it has only JMS's types.
fn read_compound(value: Item<'_>, layout: Layout) -> Option<(Layout, Body)> {
    if !value.map().or(value.list()).is_none_or(|items| is_few(&items)) {
        return None;
    }
    if let Some(body) = read_flat(value, Item::string, exact) {
        return Some((layout, body));
    }
    let simple = |item: Item<'_>| {
        let fits = item.unsigned().is_none_or(|number| i64::try_from(number).is_ok());
        exact(item)
            .or_else(|| Some(nearest(item)).filter(|it| fits && !matches!(it, Value::Bytes(_))))
    };
    let body = read_flat(value, Item::text, simple).or_else(|| to_json(value))?;
    Some((Layout::Encoded, body))
}

fn read_flat<'a>(
    value: Item<'a>,
    read_key: impl Fn(Item<'a>) -> Option<&'a str>,
    read_value: impl Fn(Item<'a>) -> Option<Value>,
) -> Option<Body> {
    if let Some(items) = value.list() {
        return items.map(read_value).collect::<Option<Vec<_>>>().map(Body::stream);
    }
    let mut map = BTreeMap::new();
    for (key, value) in value.map()?.pairs() {
        map.insert(read_key(key)?, read_value(value)?).is_none().then_some(())?;
    }
    Some(Body::map(map))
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

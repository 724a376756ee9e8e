//! A flat index over JSON text. It keeps numbers as written, and no depth of nesting costs stack.

use std::borrow::Cow;

use bytes::Bytes;
use serde::de::IgnoredAny;

use super::datum::{Datum, Fault, Outcome, excerpt};
use super::decimal::Decimal;
use super::path::{FieldName, PathStep};

pub(super) struct Document {
    text: Bytes,
    has_escapes: bool,
    /// Every key and value, in the order of the text.
    spans: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
    /// The index of the first span that is not inside this one.
    next: u32,
}

impl Document {
    pub(super) fn parse(text: Bytes) -> Outcome<Self> {
        serde_json::from_slice::<IgnoredAny>(&text)
            .map_err(|error| Fault::new(format!("the body is not valid JSON: {error}")))?;
        let spans = index(&text).ok_or_else(|| Fault::new("the body is over 4 GiB"))?;
        Ok(Self { has_escapes: text.contains(&b'\\'), text, spans })
    }

    pub(super) fn root(&self) -> Node<'_> {
        Node { document: self, index: 0 }
    }
}

/// Finds the spans of JSON that is known to be valid.
fn index(json: &[u8]) -> Option<Vec<Span>> {
    let mut spans: Vec<Span> = Vec::with_capacity((json.len() / 6).min(1024));
    let mut open = Vec::new();
    let mut at = 0;
    while let Some(&byte) = json.get(at) {
        let start = at;
        at += 1;
        match byte {
            b',' | b':' | ..=b' ' => continue,
            b'}' | b']' => {
                let next = spans.len().try_into().ok()?;
                let span: &mut Span = spans.get_mut(open.pop()?)?;
                (span.end, span.next) = (at.try_into().ok()?, next);
                continue;
            }
            b'{' | b'[' => open.push(spans.len()),
            b'"' => {
                while *json.get(at)? != b'"' {
                    at += if json[at] == b'\\' { 2 } else { 1 };
                }
                at += 1;
            }
            _ => {
                while !matches!(json.get(at), None | Some(b',' | b'}' | b']' | ..=b' ')) {
                    at += 1;
                }
            }
        }
        let next = (spans.len() + 1).try_into().ok()?;
        spans.push(Span { start: start.try_into().ok()?, end: at.try_into().ok()?, next });
    }
    Some(spans)
}

/// What one `[*]` stands for at the moment.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub(super) index: usize,
    /// The array that is being gone through and its item, which then need not be counted to.
    pub(super) found: Option<(Node<'a>, Node<'a>)>,
}

/// One value in a [`Document`].
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    document: &'a Document,
    index: u32,
}

impl<'a> Node<'a> {
    fn span(self) -> Span {
        self.document.spans[self.index as usize]
    }

    pub(super) fn bytes(self) -> &'a [u8] {
        let span = self.span();
        &self.document.text[span.start as usize..span.end as usize]
    }

    pub(super) fn opens_with(self, bracket: u8) -> bool {
        self.bytes().starts_with(&[bracket])
    }

    pub(super) fn text(self) -> Outcome<&'a str> {
        std::str::from_utf8(self.bytes()).map_err(|_| Fault::new("the body is not UTF-8"))
    }

    pub(super) fn has_fields(self) -> bool {
        self.opens_with(b'{') || self.opens_with(b'[')
    }

    /// The items of an array, or the keys and values of an object in turn.
    pub(super) fn children(self) -> impl Iterator<Item = Self> {
        let end = self.span().next;
        let at = move |index| (index < end).then_some(Self { index, ..self });
        std::iter::successors(at(self.index + 1), move |child| at(child.span().next))
    }

    pub(super) fn descend(self, steps: &[PathStep], turns: &[Turn<'a>]) -> Option<Self> {
        let mut turns = turns.iter();
        steps.iter().try_fold(self, |node, step| match step {
            PathStep::Each => match *turns.next()? {
                Turn { found: Some((array, item)), .. } if array.index == node.index => Some(item),
                Turn { index, .. } => node.child(&PathStep::Index(index)),
            },
            step => node.child(step),
        })
    }

    fn child(self, step: &PathStep) -> Option<Self> {
        match step {
            PathStep::Index(index) if self.opens_with(b'[') => self.children().nth(*index),
            PathStep::Field(name) if self.opens_with(b'{') => {
                let value_of = |key: Self| Self { index: key.index + 1, ..key };
                let keys = self.children().step_by(2).filter(|key| key.may_be(name));
                name.select(keys.filter_map(|key| Some((key.string()?, value_of(key)))))
            }
            _ => None,
        }
    }

    /// Rules out most keys by their length, without decoding them.
    pub(super) fn may_be(self, name: &FieldName) -> bool {
        let name = name.as_str();
        self.bytes().len() == name.len() + 2 || self.has_escapes() || !name.is_ascii()
    }

    fn has_escapes(self) -> bool {
        self.document.has_escapes && self.bytes().contains(&b'\\')
    }

    pub(super) fn string(self) -> Option<Cow<'a, str>> {
        let quoted = self.text().ok()?;
        if self.has_escapes() {
            return serde_json::from_str(quoted).ok().map(Cow::Owned);
        }
        quoted.get(1..quoted.len() - 1).map(Cow::Borrowed)
    }

    pub(super) fn datum(self) -> Outcome<Datum<'a>> {
        let text = self.text()?;
        match text.as_bytes().first() {
            Some(b'n') => Some(Datum::Null),
            Some(b't') => Some(Datum::Bool(true)),
            Some(b'f') => Some(Datum::Bool(false)),
            Some(b'{' | b'[') => Some(Datum::Composite(text.into())),
            Some(b'"') => self.string().map(Datum::Text),
            _ => Decimal::parse(text).map(Datum::Number),
        }
        .ok_or_else(|| Fault::new(format!("{} in the body is out of range", excerpt(text))))
    }
}

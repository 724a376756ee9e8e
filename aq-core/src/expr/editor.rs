//! Edits JSON text. Only the objects and arrays on the way to a change are taken apart.

use std::borrow::Cow;
use std::fmt;

use super::datum::{Fault, Outcome, quote};
use super::json::Node;
use super::subject::Item;
use super::{Expression, FieldName, FieldPath, PathStep, Subject};
use crate::{Body, BodyKind, Result};

/// Builds a JSON body from the one of a [`Subject`], which it does not parse again.
///
/// Whatever is not set or removed keeps its order and its exact text.
pub struct JsonEditor<'a> {
    subject: &'a Subject<'a>,
    /// `None` until the first field decides between an object and an array.
    root: Option<Part<'a>>,
    added: usize,
}

enum Part<'a> {
    Null,
    Source(Node<'a>),
    /// A computed value, as JSON.
    Computed(String),
    Object(Vec<(Key<'a>, Part<'a>)>),
    Array(Vec<Part<'a>>),
}

enum Key<'a> {
    Source(Node<'a>),
    New(Cow<'a, str>),
}

impl<'a> JsonEditor<'a> {
    /// Starts from the subject's body, which must be a JSON object or array.
    pub fn amending(subject: &'a Subject<'a>) -> Result<Self> {
        match subject.payload(&[])? {
            Item::Json(root) if root.has_fields() => {
                Ok(Self { root: Some(Part::Source(root)), ..Self::empty(subject) })
            }
            _ => Err(Fault::new("the body is a single value and has no fields").into()),
        }
    }

    /// Starts from nothing.
    pub fn empty(subject: &'a Subject<'a>) -> Self {
        Self { subject, root: None, added: 0 }
    }

    /// Sets a field to a value that is computed from the unchanged subject. It creates what is
    /// missing on the way, and the index just past the end of an array appends.
    pub fn set(&mut self, path: &'a FieldPath, value: &Expression) -> Result<()> {
        let value = match value.copied(self.subject)? {
            Some(Item::Json(node)) => Part::Source(node),
            _ => Part::Computed(value.evaluate_json(self.subject)?),
        };
        self.added += value.text().len();
        let root = self.root.get_or_insert(Part::Null);
        *path.steps().iter().try_fold(root, Part::child_or_new)? = value;
        Ok(())
    }

    /// Removes a field or an item, if it is there.
    pub fn remove(&mut self, path: &FieldPath) -> Result<()> {
        Ok(self.root.as_mut().map_or(Ok(()), |root| root.remove(path.steps()))?)
    }

    /// The size in bytes of all the values that were set.
    pub fn added_bytes(&self) -> usize {
        self.added
    }

    /// The result: an object body of the same type if the subject has one, and else a JSON body.
    pub fn finish(self) -> Body {
        let source = self.subject.message.body();
        let kept = source.as_bytes().len();
        let mut json = Vec::with_capacity(kept.min(1 << 20) + self.added + 64);
        self.root.unwrap_or(Part::Object(Vec::new())).write(&mut json);
        let kind =
            if source.kind() == BodyKind::Object { BodyKind::Object } else { BodyKind::Json };
        Body::from_parts(kind, json.into(), source.type_name().map(str::to_owned))
    }
}

impl fmt::Debug for JsonEditor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JsonEditor").finish_non_exhaustive()
    }
}

impl<'a> Part<'a> {
    /// Empty for a part that has been taken apart.
    fn text(&self) -> &[u8] {
        match self {
            Self::Null => b"null",
            Self::Source(node) => node.bytes(),
            Self::Computed(json) => json.as_bytes(),
            Self::Object(_) | Self::Array(_) => b"",
        }
    }

    fn remove(&mut self, path: &[PathStep]) -> Outcome<()> {
        let Some((step, rest)) = path.split_first() else { return Ok(()) };
        self.open()?;
        match (self, step) {
            (Self::Object(fields), PathStep::Field(name)) => match position(fields, name) {
                Some(at) if rest.is_empty() => {
                    // A duplicate of the name would otherwise take its place.
                    let (removed, _) = fields.remove(at);
                    let removed = removed.name_if_like(name);
                    fields.retain(|(key, _)| key.name_if_like(name) != removed);
                }
                Some(at) => fields[at].1.remove(rest)?,
                None => {}
            },
            (Self::Array(items), &PathStep::Index(at)) if at < items.len() => {
                if rest.is_empty() {
                    items.remove(at);
                } else {
                    items[at].remove(rest)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn child_or_new(&mut self, step: &'a PathStep) -> Outcome<&mut Self> {
        match step {
            _ if self.text() != b"null" => self.open()?,
            PathStep::Index(_) => *self = Self::Array(Vec::new()),
            PathStep::Field(_) => *self = Self::Object(Vec::new()),
        }
        match (self, step) {
            (Self::Object(fields), PathStep::Field(name)) => {
                let at = position(fields, name).unwrap_or_else(|| {
                    fields.push((Key::New(name.as_str().into()), Self::Null));
                    fields.len() - 1
                });
                Ok(&mut fields[at].1)
            }
            (Self::Array(items), &PathStep::Index(at)) => {
                let length = items.len();
                items.extend((at == length).then_some(Self::Null));
                let gap = || format!("index {at} would leave a gap after {length} items");
                items.get_mut(at).ok_or_else(|| Fault::new(gap()))
            }
            (_, PathStep::Field(name)) => {
                Err(Fault::new(format!("what should hold `{}` is not an object", name.as_str())))
            }
            _ => Err(Fault::new("what is indexed is not an array")),
        }
    }

    /// Splits an object or array into its members.
    fn open(&mut self) -> Outcome<()> {
        match self {
            Self::Source(node) if node.opens_with(b'{') => {
                let (mut members, mut fields) = (node.children(), Vec::with_capacity(16));
                while let (Some(key), Some(value)) = (members.next(), members.next()) {
                    fields.push((Key::Source(key), Self::Source(value)));
                }
                *self = Self::Object(fields);
            }
            Self::Source(node) if node.opens_with(b'[') => {
                *self = Self::Array(node.children().map(Self::Source).collect());
            }
            Self::Computed(json) if json.starts_with(['{', '[']) => *self = split(json)?,
            _ => {}
        }
        Ok(())
    }

    fn write(&self, json: &mut Vec<u8>) {
        match self {
            Self::Object(fields) => write_all(json, *b"{}", fields, |json, (key, value)| {
                match key {
                    Key::Source(node) => json.extend_from_slice(node.bytes()),
                    Key::New(name) => json.extend_from_slice(quote(name).as_bytes()),
                }
                json.push(b':');
                value.write(json);
            }),
            Self::Array(items) => write_all(json, *b"[]", items, |json, item| item.write(json)),
            whole => json.extend_from_slice(whole.text()),
        }
    }
}

impl Key<'_> {
    /// A name with half a surrogate pair has no decoded form, and is only carried along.
    fn name_if_like(&self, wanted: &FieldName) -> Option<Cow<'_, str>> {
        match self {
            Self::Source(node) => node.may_be(wanted).then(|| node.string())?,
            Self::New(name) => Some(Cow::Borrowed(name)),
        }
    }
}

fn position(fields: &[(Key<'_>, Part<'_>)], name: &FieldName) -> Option<usize> {
    let names = fields.iter().map(|(key, _)| key.name_if_like(name));
    name.select(names.zip(0..).filter_map(|(key, at)| Some((key?, at))))
}

/// Takes apart an object or array that an expression gave, which has no index yet.
fn split<'a>(json: &str) -> Outcome<Part<'a>> {
    let document = super::json::Document::parse(json.as_bytes().to_vec().into())?;
    let owned = |node: Node<'_>| node.text().map(|text| Part::Computed(text.to_owned()));
    let mut members = document.root().children();
    if json.starts_with('[') {
        return members.map(owned).collect::<Outcome<_>>().map(Part::Array);
    }
    let mut fields = Vec::new();
    while let (Some(key), Some(value)) = (members.next(), members.next()) {
        let name = key.string().ok_or_else(|| Fault::new("a field's name is not Unicode"))?;
        fields.push((Key::New(name.into_owned().into()), owned(value)?));
    }
    Ok(Part::Object(fields))
}

fn write_all<T>(
    json: &mut Vec<u8>,
    brackets: [u8; 2],
    all: &[T],
    write: impl Fn(&mut Vec<u8>, &T),
) {
    json.push(brackets[0]);
    for (at, member) in all.iter().enumerate() {
        if at > 0 {
            json.push(b',');
        }
        write(json, member);
    }
    json.push(brackets[1]);
}

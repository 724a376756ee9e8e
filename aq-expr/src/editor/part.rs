//! A JSON value of which only the objects and arrays on the way to a change are taken apart.

use std::borrow::Cow;

use crate::datum::{Fault, Outcome, quote};
use crate::json::{Document, Node, Turn};
use crate::{FieldName, PathStep};

pub(super) enum Part<'a> {
    Null,
    Source(Node<'a>),
    /// A computed value, as JSON.
    Computed(String),
    Object(Vec<(Key<'a>, Part<'a>)>),
    Array(Vec<Part<'a>>),
}

pub(super) enum Key<'a> {
    Source(Node<'a>),
    New(Cow<'a, str>),
}

impl<'a> Part<'a> {
    /// Empty for a part that has been taken apart.
    pub(super) fn text(&self) -> &[u8] {
        match self {
            Self::Null => b"null",
            Self::Source(node) => node.bytes(),
            Self::Computed(json) => json.as_bytes(),
            Self::Object(_) | Self::Array(_) => b"",
        }
    }

    pub(super) fn remove(&mut self, path: &[PathStep]) -> Outcome<()> {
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
            (Self::Array(items), PathStep::Each) if rest.is_empty() => items.clear(),
            (Self::Array(items), PathStep::Each) => {
                items.iter_mut().try_for_each(|item| item.remove(rest))?;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn is_null(&self) -> bool {
        self.text() == b"null"
    }

    /// The part at a path, which is created as null if it is missing.
    pub(super) fn place(&mut self, path: &'a [PathStep], turns: &[Turn<'_>]) -> Outcome<&mut Self> {
        let mut turns = turns.iter();
        path.iter().try_fold(self, |part, step| part.child_or_new(step, index(step, &mut turns)))
    }

    /// How many items the array at a path has; none if nothing is there.
    pub(super) fn count_items(&mut self, path: &[PathStep], turns: &[Turn<'_>]) -> Outcome<usize> {
        let (mut part, mut turns) = (self, turns.iter());
        for step in path {
            part.open()?;
            let child = match (part, step, index(step, &mut turns)) {
                (Self::Object(fields), PathStep::Field(name), _) => {
                    position(fields, name).map(|at| &mut fields[at].1)
                }
                (Self::Array(items), _, Some(at)) => items.get_mut(at),
                _ => None,
            };
            let Some(child) = child else { return Ok(0) };
            part = child;
        }
        part.open()?;
        match part {
            Self::Array(items) => Ok(items.len()),
            _ if part.is_null() => Ok(0),
            _ => Err(not_an_array()),
        }
    }

    fn child_or_new(&mut self, step: &'a PathStep, index: Option<usize>) -> Outcome<&mut Self> {
        match index {
            _ if !self.is_null() => self.open()?,
            Some(_) => *self = Self::Array(Vec::new()),
            None => *self = Self::Object(Vec::new()),
        }
        match (self, step, index) {
            (Self::Object(fields), PathStep::Field(name), _) => {
                let at = position(fields, name).unwrap_or_else(|| {
                    fields.push((Key::New(name.as_str().into()), Self::Null));
                    fields.len() - 1
                });
                Ok(&mut fields[at].1)
            }
            (Self::Array(items), _, Some(at)) => {
                let length = items.len();
                items.extend((at == length).then_some(Self::Null));
                let gap = || format!("index {at} would leave a gap after {length} items");
                items.get_mut(at).ok_or_else(|| Fault::new(gap()))
            }
            (_, PathStep::Field(name), _) => {
                Err(Fault::new(format!("what should hold `{}` is not an object", name.as_str())))
            }
            _ => Err(not_an_array()),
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

    pub(super) fn write(&self, json: &mut Vec<u8>) {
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

pub(super) fn not_an_array() -> Fault {
    Fault::new("what is indexed is not an array")
}

fn index(step: &PathStep, turns: &mut std::slice::Iter<'_, Turn<'_>>) -> Option<usize> {
    match step {
        PathStep::Field(_) => None,
        PathStep::Index(index) => Some(*index),
        PathStep::Each => turns.next().map(|turn| turn.index),
    }
}

fn position(fields: &[(Key<'_>, Part<'_>)], name: &FieldName) -> Option<usize> {
    let names = fields.iter().map(|(key, _)| key.name_if_like(name));
    name.select(names.zip(0..).filter_map(|(key, at)| Some((key?, at))))
}

/// Takes apart an object or array that an expression gave, which has no index yet.
fn split<'a>(json: &str) -> Outcome<Part<'a>> {
    let document = Document::parse(json.as_bytes().to_vec().into())?;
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

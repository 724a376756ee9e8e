//! Edits JSON text.

mod part;

use aq_model::ext::unchecked_body;
use aq_model::{Body, BodyKind, Result};

use super::budget::Budget;
use super::datum::Fault;
use super::json::Turn;
use super::path::before_each;
use super::subject::Item;
use super::{Expression, FieldPath, PathStep, Subject};
use part::{Part, not_an_array};

/// Builds a JSON body from the one of a [`Subject`], which it does not parse again.
///
/// Whatever is not set or removed keeps its order and its exact text.
pub struct JsonEditor<'a> {
    subject: &'a Subject<'a>,
    /// Null until the first field decides between an object and an array.
    root: Part<'a>,
    budget: Budget,
    added_bytes: usize,
    most_bytes: usize,
}

impl<'a> JsonEditor<'a> {
    /// Starts from nothing. All that is set may have `most_bytes`.
    pub fn empty(subject: &'a Subject<'a>, most_bytes: usize) -> Self {
        let budget = Budget::new(subject.deadline);
        Self { subject, root: Part::Null, budget, added_bytes: 0, most_bytes }
    }

    /// Starts from the subject's body, which must be a JSON object or array.
    pub fn amending(subject: &'a Subject<'a>, most_bytes: usize) -> Result<Self> {
        match subject.payload(&[], &[])? {
            Item::Json(root) if root.has_fields() => {
                Ok(Self { root: Part::Source(root), ..Self::empty(subject, most_bytes) })
            }
            _ => Err(Fault::new("the body is a single value and has no fields").into()),
        }
    }

    /// Sets a field to a value that is computed from the unchanged subject. It creates what is
    /// missing on the way, and the index just past the end of an array appends.
    ///
    /// A `[*]` goes through the array that the expression has one for, or else the field's own.
    pub fn set(&mut self, field: &'a FieldPath, value: &Expression) -> Result<()> {
        self.set_each(field.steps(), value, &mut Vec::new())
    }

    fn set_each(
        &mut self,
        path: &'a [PathStep],
        value: &Expression,
        turns: &mut Vec<Turn<'a>>,
    ) -> Result<()> {
        self.budget.step()?;
        let Some(to_array) = before_each(path, turns.len()) else {
            return self.set_one(path, value, turns);
        };
        for turn in self.turns_at(to_array, value, turns)? {
            turns.push(turn);
            let set = self.set_each(path, value, turns);
            set.map_err(|error| error.context(format_args!("item {}", turn.index)))?;
            turns.pop();
        }
        Ok(())
    }

    fn turns_at(
        &mut self,
        to_array: &'a [PathStep],
        value: &Expression,
        outer: &[Turn<'a>],
    ) -> Result<Vec<Turn<'a>>> {
        let Some(to_source) = before_each(&value.0.leading_path, outer.len()) else {
            let count = self.root.count_items(to_array, outer)?;
            return Ok((0..count).map(|index| Turn { index, found: None }).collect());
        };
        let array = match self.subject.payload(to_source, outer)? {
            Item::Json(node) if node.opens_with(b'[') => node,
            other => {
                return if other.into_datum()?.is_null() {
                    Ok(Vec::new())
                } else {
                    Err(not_an_array().into())
                };
            }
        };
        self.add(name_bytes(to_array))?;
        let target = self.root.place(to_array, outer)?;
        if target.is_null() {
            *target = Part::Array(Vec::new());
        }
        // An item that nothing is set in keeps its place.
        if let Part::Array(items) = target {
            items.resize_with(items.len().max(array.children().count()), || Part::Null);
        }
        let turn = |(index, item)| Turn { index, found: Some((array, item)) };
        Ok(array.children().enumerate().map(turn).collect())
    }

    fn set_one(
        &mut self,
        path: &'a [PathStep],
        value: &Expression,
        turns: &[Turn<'a>],
    ) -> Result<()> {
        let value = match value.copied(self.subject, turns)? {
            Some(Item::Json(node)) => Part::Source(node),
            _ => Part::Computed(value.computed_json(self.subject, turns)?),
        };
        self.add(value.text().len() + name_bytes(path))?;
        *self.root.place(path, turns)? = value;
        Ok(())
    }

    fn add(&mut self, bytes: usize) -> Result<()> {
        self.added_bytes += bytes;
        if self.added_bytes > self.most_bytes {
            let text =
                format!("the output is over {} bytes (Limits::transform_bytes)", self.most_bytes);
            return Err(Fault::past_limit(text).into());
        }
        Ok(self.budget.work(bytes)?)
    }

    /// Removes a field or an item, if it is there.
    pub fn remove(&mut self, field: &FieldPath) -> Result<()> {
        Ok(self.root.remove(field.steps())?)
    }

    /// The result: an object body of the same type if the subject has one, and else a JSON body.
    pub fn finish(self) -> Body {
        let source = self.subject.message.body();
        let kept = source.as_bytes().len();
        let mut json = Vec::with_capacity(kept.min(1 << 20) + self.added_bytes + 64);
        let root = if self.root.is_null() { Part::Object(Vec::new()) } else { self.root };
        root.write(&mut json);
        let kind =
            if source.kind() == BodyKind::Object { BodyKind::Object } else { BodyKind::Json };
        unchecked_body(kind, json.into(), source.type_name().map(str::to_owned))
    }
}

/// What the names after the last `[*]` can add to each item.
fn name_bytes(path: &[PathStep]) -> usize {
    let own = path.iter().rev().take_while(|step| !matches!(step, PathStep::Each));
    own.map(|step| if let PathStep::Field(name) = step { name.as_str().len() } else { 0 }).sum()
}

aq_model::opaque_debug!(JsonEditor<'a>);

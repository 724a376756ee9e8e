//! Paths to the parts of a body, and how a name finds its field.

use aq_model::{Limits, Result};

use super::parser;

/// A place in a body, such as `items[0]."unit price"`.
#[derive(Clone, Debug)]
pub struct FieldPath(Vec<PathStep>);

impl FieldPath {
    /// Parses a path, written as it would be after `source.user_data.`.
    pub fn parse(source: &str, limits: &Limits) -> Result<Self> {
        parser::parse_path(source, limits).map(Self)
    }

    /// The steps from the top of the body. There is at least one.
    pub fn steps(&self) -> &[PathStep] {
        &self.0
    }
}

/// The steps before the `[*]` with this number, counted from 0.
pub(super) fn before_each(steps: &[PathStep], number: usize) -> Option<&[PathStep]> {
    let mut places = steps.iter().enumerate().filter(|(_, step)| matches!(step, PathStep::Each));
    places.nth(number).map(|(at, _)| &steps[..at])
}

pub(super) fn count_each(steps: &[PathStep]) -> usize {
    steps.iter().filter(|step| matches!(step, PathStep::Each)).count()
}

/// One step of a [`FieldPath`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PathStep {
    /// A field of an object.
    Field(FieldName),
    /// An item of an array, counted from 0.
    Index(usize),
    /// `[*]`: each item of an array in turn.
    Each,
}

/// The name of a field or property. Unless it was quoted, it matches in any case.
#[derive(Clone, Debug)]
pub struct FieldName {
    pub(super) text: Box<str>,
    pub(super) exact: bool,
}

impl FieldName {
    /// The name without quotes.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The value of the field that this name means: the one spelled exactly so, or else the only
    /// one that differs in case alone. Of fields with the very same name, the last counts.
    pub fn select<K: AsRef<str>, V>(&self, fields: impl IntoIterator<Item = (K, V)>) -> Option<V> {
        let mut exact = None;
        let mut similar: Option<(K, V)> = None;
        let mut ambiguous = false;
        for (key, value) in fields {
            if key.as_ref() == self.as_str() {
                exact = Some(value);
            } else if exact.is_none() && !self.exact && self.matches_in_any_case(key.as_ref()) {
                ambiguous |= similar.is_some_and(|(seen, _)| seen.as_ref() != key.as_ref());
                similar = Some((key, value));
            }
        }
        exact.or(similar.filter(|_| !ambiguous).map(|(_, value)| value))
    }

    fn matches_in_any_case(&self, key: &str) -> bool {
        if self.text.is_ascii() {
            return self.text.eq_ignore_ascii_case(key);
        }
        let mut key = key.chars();
        self.text.chars().all(|letter| key.next().is_some_and(|k| cases(letter).contains(&k)))
            && key.next().is_none()
    }
}

/// The characters that a letter of an unquoted name matches.
pub(super) fn cases(letter: char) -> [char; 3] {
    fn single(mut mapped: impl ExactSizeIterator<Item = char>) -> Option<char> {
        if mapped.len() == 1 { mapped.next() } else { None }
    }
    let (lower, upper) = (single(letter.to_lowercase()), single(letter.to_uppercase()));
    [letter, lower.unwrap_or(letter), upper.unwrap_or(letter)]
}

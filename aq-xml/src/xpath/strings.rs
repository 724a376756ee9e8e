//! The string functions that take more than a line.

use std::collections::HashMap;
use std::ops::Range;

use super::number;
use super::object::Text;
use crate::chars;

/// The offset of the first `needle` in `text`. Most separators are one byte long.
pub(super) fn find(text: &str, needle: &str) -> Option<usize> {
    match needle.as_bytes() {
        [byte] => memchr::memchr(*byte, text.as_bytes()),
        _ => text.find(needle),
    }
}

/// The bytes of the characters from position `start` on, `length` of them if it is given.
pub(super) fn substring(text: &str, start: f64, length: Option<f64>) -> Range<usize> {
    let start = number::round(start);
    let end = length.map_or(f64::INFINITY, |length| start + number::round(length));
    if start.is_nan() || end.is_nan() || end <= start {
        return 0..0;
    }
    let (skipped, last) = (number::to_index(start - 1.0), number::to_index(end - 1.0));
    let offset = |text: &str, characters: usize| match text.as_bytes().get(..characters) {
        None => text.len(),
        Some(head) if head.is_ascii() => characters,
        Some(_) => text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset),
    };
    let first = offset(text, skipped);
    first..first + offset(&text[first..], last.saturating_sub(skipped))
}

pub(super) fn normalize_space(text: Text<'_>) -> Text<'_> {
    let trimmed = chars::trim(&text);
    let is_normal = |pair: &[u8]| pair[0] > b' ' || (pair[0] == b' ' && pair[1] > b' ');
    if trimmed.as_bytes().windows(2).all(is_normal) {
        let start = text.len() - chars::trim_start(&text).len();
        let range = start..start + trimmed.len();
        return text.slice(range);
    }
    let mut normal = String::with_capacity(trimmed.len());
    for word in chars::words(trimmed) {
        normal.push_str(word);
        normal.push(' ');
    }
    normal.pop();
    Text::Owned(normal)
}

pub(super) fn translate(text: &str, from: &str, to: &str) -> String {
    #[derive(Clone, Copy)]
    enum Change {
        Keep,
        Remove,
        Replace(char),
    }
    let mut ascii = [Change::Keep; 128];
    let mut wide = HashMap::with_hasher(foldhash::fast::RandomState::default());
    let mut replacements = to.chars();
    for c in from.chars() {
        let change = replacements.next().map_or(Change::Remove, Change::Replace);
        match ascii.get_mut(c as usize) {
            Some(slot @ Change::Keep) => *slot = change,
            Some(_) => {}
            None => drop(wide.entry(c).or_insert(change)),
        }
    }
    let mut translated = String::with_capacity(text.len());
    for c in text.chars() {
        match ascii.get(c as usize).or_else(|| wide.get(&c)) {
            None | Some(Change::Keep) => translated.push(c),
            Some(Change::Replace(other)) => translated.push(*other),
            Some(Change::Remove) => {}
        }
    }
    translated
}

//! `LIKE` patterns, matched without backtracking.

use super::datum::{Fault, Outcome};

/// A search that tries a segment at every position is cheap up to this width, whatever the text.
const CHEAP_WIDTH: usize = 64;

/// A pattern in which `%` is any run of characters and `_` is any one.
#[derive(Clone, Debug)]
pub struct LikePattern {
    /// What comes before the first `%`.
    first: Segment,
    /// What comes after each `%`.
    rest: Vec<Segment>,
}

#[derive(Clone, Debug, Default)]
struct Segment {
    /// Each is a number of `_` and the literal text after them.
    pieces: Vec<(usize, String)>,
    /// The length in characters of what it matches.
    width: usize,
}

impl LikePattern {
    /// A pattern with no escape character.
    pub fn new(pattern: &str) -> Self {
        Self::from_symbols(pattern.chars().map(|symbol| (symbol, false)))
    }

    /// A pattern that matches only this text.
    pub fn literal(text: &str) -> Self {
        Self::from_symbols(text.chars().map(|symbol| (symbol, true)))
    }

    pub(super) fn with_escape(pattern: &str, escape: Option<char>) -> Outcome<Self> {
        let Some(escape) = escape else { return Ok(Self::new(pattern)) };
        let mut symbols = Vec::new();
        let mut chars = pattern.chars();
        while let Some(symbol) = chars.next() {
            if symbol != escape {
                symbols.push((symbol, false));
                continue;
            }
            let escaped = chars.next().filter(|next| ['%', '_', escape].contains(next));
            let misplaced = || Fault::new("the escape character must come before %, _ or itself");
            symbols.push((escaped.ok_or_else(misplaced)?, true));
        }
        Ok(Self::from_symbols(symbols))
    }

    fn from_symbols(symbols: impl IntoIterator<Item = (char, bool)>) -> Self {
        let mut pattern = Self { first: Segment::default(), rest: Vec::new() };
        for (symbol, escaped) in symbols {
            let segment = pattern.rest.last_mut().unwrap_or(&mut pattern.first);
            match symbol {
                '%' if !escaped => pattern.rest.push(Segment::default()),
                '_' if !escaped => segment.push_any(),
                _ => segment.push_literal(symbol),
            }
        }
        pattern
    }

    /// Whether the pattern covers the whole text.
    pub fn matches(&self, text: &str) -> bool {
        let Some(text) = self.first.strip(text) else { return false };
        let Some((last, middle)) = self.rest.split_last() else { return text.is_empty() };
        let Some(text) = middle.iter().try_fold(text, |text, segment| segment.find(text)) else {
            return false;
        };
        let start = text.char_indices().rev().take(last.width).last().map_or(0, |(at, _)| at);
        last.strip(&text[start..]).is_some()
    }

    /// The one text that matches, if there is no wildcard.
    pub fn as_exact(&self) -> Option<&str> {
        match (&*self.first.pieces, &*self.rest) {
            ([], []) => Some(""),
            ([(0, text)], []) => Some(text),
            _ => None,
        }
    }

    /// The steps that a match may take for each byte of text, or 0 if they are few.
    pub(super) fn cost_per_byte(&self) -> usize {
        let searched = self.rest.iter().rev().skip(1).filter(|segment| segment.pieces.len() > 1);
        searched
            .map(|segment| segment.width)
            .filter(|&width| width > CHEAP_WIDTH)
            .max()
            .unwrap_or(0)
    }

    /// The pattern as an anchored regular expression in which `.` must match a line break too.
    pub(super) fn to_regex(&self) -> String {
        let segments: Vec<_> =
            std::iter::once(&self.first).chain(&self.rest).map(Segment::to_regex).collect();
        format!("^{}$", segments.join(".*"))
    }
}

impl Segment {
    fn push_any(&mut self) {
        self.width += 1;
        match self.pieces.last_mut() {
            Some((skipped, literal)) if literal.is_empty() => *skipped += 1,
            _ => self.pieces.push((1, String::new())),
        }
    }

    fn push_literal(&mut self, symbol: char) {
        self.width += 1;
        match self.pieces.last_mut() {
            Some((_, literal)) => literal.push(symbol),
            None => self.pieces.push((0, symbol.into())),
        }
    }

    /// What follows the segment, if the text starts with it.
    fn strip<'t>(&self, text: &'t str) -> Option<&'t str> {
        (self.pieces.iter())
            .try_fold(text, |text, (skipped, literal)| skip(text, *skipped)?.strip_prefix(literal))
    }

    /// What follows the first occurrence of the segment.
    fn find<'t>(&self, text: &'t str) -> Option<&'t str> {
        match &*self.pieces {
            [] => Some(text),
            [(skipped, literal)] => Some(skip(text, *skipped)?.split_once(literal)?.1),
            _ => text.char_indices().find_map(|(at, _)| self.strip(&text[at..])),
        }
    }

    fn to_regex(&self) -> String {
        let mut regex = String::new();
        for (skipped, literal) in &self.pieces {
            regex.push_str(&".".repeat(*skipped));
            for symbol in literal.chars() {
                if r"\^$.|?*+()[]{}".contains(symbol) {
                    regex.push('\\');
                }
                regex.push(symbol);
            }
        }
        regex
    }
}

fn skip(text: &str, count: usize) -> Option<&str> {
    let mut chars = text.chars();
    if let Some(last) = count.checked_sub(1) {
        chars.nth(last)?;
    }
    Some(chars.as_str())
}

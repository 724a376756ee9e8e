//! Reads the small pieces of syntax that declarations and tags are made of.

use crate::chars;
use crate::error::{Error, Result, bail, error, excerpt};

#[derive(Clone, Copy)]
pub(super) struct Cursor<'t> {
    pub(super) rest: &'t str,
}

impl<'t> Cursor<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self { rest: text }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        match self.rest.chars().next() {
            Some(found) => error!(Xml, "expected {what}, but found `{}`", found.escape_debug()),
            None => error!(Xml, "expected {what}, but found nothing more"),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, bytes: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    #[inline]
    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    #[inline]
    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Skips white space, and tells whether there was any.
    #[inline]
    pub(super) fn skip_space(&mut self) -> bool {
        let before = self.rest.len();
        self.rest = chars::trim_start(self.rest);
        self.rest.len() < before
    }

    pub(super) fn expect_space(&mut self) -> Result<()> {
        if self.skip_space() { Ok(()) } else { Err(self.expected("white space")) }
    }

    pub(super) fn name_token(&mut self) -> Result<&'t str> {
        match self.rest.find(|c| c != ':' && !chars::is_name_char(c)).unwrap_or(self.rest.len()) {
            0 => Err(self.expected("a name")),
            length => Ok(self.take(length)),
        }
    }

    pub(super) fn name(&mut self) -> Result<&'t str> {
        if !self.rest.starts_with(chars::is_name_start) {
            return Err(self.expected("a name"));
        }
        self.name_token()
    }

    pub(super) fn name_without_colon(&mut self) -> Result<&'t str> {
        let name = self.name()?;
        if name.contains(':') {
            bail!(Xml, "the name `{}` may not have a colon", excerpt(name));
        }
        Ok(name)
    }

    /// Reads up to `end`, and skips that too.
    pub(super) fn until(&mut self, end: &str) -> Result<&'t str> {
        let (inside, rest) = self
            .rest
            .split_once(end)
            .ok_or_else(|| error!(Xml, "the closing `{end}` is missing"))?;
        self.rest = rest;
        Ok(inside)
    }

    pub(super) fn at_quote(&self) -> bool {
        self.rest.starts_with(['"', '\''])
    }

    #[inline]
    pub(super) fn quoted(&mut self) -> Result<&'t str> {
        let [quote @ (b'"' | b'\''), after @ ..] = self.rest.as_bytes() else {
            return Err(self.expected("a value in quotes"));
        };
        let Some(length) = after.iter().position(|byte| byte == quote) else {
            bail!(Xml, "the closing quote is missing");
        };
        Ok(&self.take(length + 2)[1..=length])
    }

    /// Reads `= "value"`.
    #[inline]
    pub(super) fn assigned_value(&mut self) -> Result<&'t str> {
        self.skip_space();
        self.expect("=")?;
        self.skip_space();
        self.quoted()
    }

    /// Reads a comment whose `<!--` has been read.
    pub(super) fn comment(&mut self) -> Result<&'t str> {
        let text = self.until("-->")?;
        check_comment(text)?;
        Ok(text)
    }
}

pub(super) fn check_comment(text: &str) -> Result<()> {
    if text.contains("--") || text.ends_with('-') {
        bail!(Xml, "a comment may not contain `--`");
    }
    Ok(())
}

/// Splits what stands between `<?` and `?>` into target and data.
pub(super) fn processing_instruction(inside: &str) -> Result<(&str, &str)> {
    let mut cursor = Cursor::new(inside);
    let target = cursor.name_without_colon()?;
    if target.eq_ignore_ascii_case("xml") {
        bail!(Xml, "an XML declaration must be the very first thing in a file, and in lower case");
    }
    if !cursor.rest.is_empty() {
        cursor.expect_space()?;
    }
    Ok((target, cursor.rest))
}

/// The offset of `part` in `whole`, if it is a slice of it.
#[inline]
pub(super) fn offset_in(whole: &str, part: &str) -> Option<usize> {
    let offset = part.as_ptr().addr().checked_sub(whole.as_ptr().addr())?;
    (offset + part.len() <= whole.len()).then_some(offset)
}

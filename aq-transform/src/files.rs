//! Text as people save it.

use std::borrow::Cow;
use std::path::Path;

use aq_core::{Error, ErrorKind, Result};

use crate::invalid;

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    let not_text = || invalid(format!("{} is not text; save it as UTF-8", path.display()));
    decode(&bytes).map(Cow::into_owned).ok_or_else(not_text)
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| {
        let is_missing = error.kind() == std::io::ErrorKind::NotFound;
        let kind = if is_missing { ErrorKind::NotFound } else { ErrorKind::InvalidInput };
        Error::new(kind, format!("cannot read {}: {error}", path.display()))
    })
}

/// UTF-8, or what a byte order mark says.
pub(crate) fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

/// For text that its caller has read from a file.
pub(crate) fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

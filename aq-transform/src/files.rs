//! Text as people save it.

use std::path::Path;

use aq_core::{ContentType, Error, ErrorKind, Result};

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    let text = ContentType::default().for_text(&bytes).decode(&bytes);
    text.map(String::from)
        .map_err(|error| Error::invalid(format!("{} is not text: {error}", path.display())))
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| {
        let is_missing = error.kind() == std::io::ErrorKind::NotFound;
        let kind = if is_missing { ErrorKind::NotFound } else { ErrorKind::InvalidInput };
        Error::new(kind, format!("cannot read {}: {error}", path.display()))
    })
}

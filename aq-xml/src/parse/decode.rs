//! From bytes to checked text: the encoding, line ends and the XML declaration.

use std::borrow::Cow;

use encoding_rs::Encoding;

use super::cursor::Cursor;
use crate::chars;
use crate::charset::Charset;
use crate::error::{Position, Result, bail, error, excerpt};
use crate::tree::MAX_BYTES;

/// Decodes a file. Its first bytes outrank its declaration, which editors leave as it was when
/// they save in another encoding.
pub(super) fn decode<'b>(file: &str, bytes: &'b [u8]) -> Result<Cow<'b, str>> {
    let at_start = |error: crate::Error| error.at(file, Position::START);
    let (label, decoded) = match bytes {
        // encoding_rs has no UTF-32, and would take its mark for that of UTF-16.
        [0, 0, 0xFE, 0xFF, rest @ ..] => ("UTF-32", utf32(rest, u32::from_be_bytes)),
        [0xFF, 0xFE, 0, 0, rest @ ..] => ("UTF-32", utf32(rest, u32::from_le_bytes)),
        [0, 0, 0, b'<', ..] => ("UTF-32", utf32(bytes, u32::from_be_bytes)),
        [b'<', 0, 0, 0, ..] => ("UTF-32", utf32(bytes, u32::from_le_bytes)),
        [0x4C, 0x6F, 0xA7, 0x94, ..] => {
            return Err(at_start(error!(Encoding, "EBCDIC is not supported; convert it to UTF-8")));
        }
        _ => {
            let (charset, label, rest) = encoding_of(bytes).map_err(at_start)?;
            (label, charset.decode(rest))
        }
    };
    decoded.map_err(|valid| {
        let valid = unify_line_ends(valid.into());
        error!(Encoding, "these bytes are not valid {label}")
            .note("save the file as UTF-8, or name its encoding in the XML declaration")
            .at(file, Position::of(&valid, valid.len()))
    })
}

/// The encoding, its name, and the bytes after any byte order mark.
fn encoding_of(bytes: &[u8]) -> Result<(Charset, &str, &[u8])> {
    // XML starts with an ASCII character, which shows UTF-16 that has no mark.
    let evident = Encoding::for_bom(bytes).or(match bytes {
        [0, 1..=0x7F, ..] => Some((encoding_rs::UTF_16BE, 0)),
        [1..=0x7F, 0, ..] => Some((encoding_rs::UTF_16LE, 0)),
        _ => None,
    });
    if let Some((encoding, mark)) = evident {
        return Ok((Charset::Other(encoding), encoding.name(), &bytes[mark..]));
    }
    let label = declared_encoding(bytes).unwrap_or("UTF-8");
    match Charset::for_label(label) {
        // The declaration was readable byte by byte, so this is not UTF-16.
        Some(charset) if charset.is_unicode() => Ok((Charset::Utf8, "UTF-8", bytes)),
        Some(charset) => Ok((charset, label, bytes)),
        None => bail!(Encoding, "unknown encoding `{}`", excerpt(label)),
    }
}

fn utf32(bytes: &[u8], read: fn([u8; 4]) -> u32) -> Result<Cow<'_, str>, String> {
    let (units, rest) = bytes.as_chunks();
    let text: String = units.iter().map_while(|&unit| char::from_u32(read(unit))).collect();
    if rest.is_empty() && text.chars().count() == units.len() { Ok(text.into()) } else { Err(text) }
}

fn declared_encoding(bytes: &[u8]) -> Option<&str> {
    let rest = bytes.trim_ascii_start().strip_prefix(b"<?xml");
    let rest = rest.filter(|rest| rest.first() <= Some(&b' '))?;
    let inside = str::from_utf8(&rest[..memchr::memchr(b'>', rest)?]).ok()?;
    let (_, after) = inside.split_once("encoding")?;
    Cursor::new(after).assigned_value().ok()
}

fn unify_line_ends(text: Cow<'_, str>) -> Cow<'_, str> {
    if memchr::memchr(b'\r', text.as_bytes()).is_none() {
        return text;
    }
    let mut unified = String::with_capacity(text.len());
    let mut start = 0;
    for at in memchr::memchr_iter(b'\r', text.as_bytes()) {
        unified.push_str(&text[start..at]);
        start = at + 1;
        if !text[start..].starts_with('\n') {
            unified.push('\n');
        }
    }
    unified.push_str(&text[start..]);
    unified.into()
}

/// Turns every line end into a line feed, and refuses the characters that XML forbids.
pub(super) fn normalise<'t>(file: &str, text: Cow<'t, str>) -> Result<Cow<'t, str>> {
    // The tree holds the source, and at most one more copy of each value in it.
    if text.len() > MAX_BYTES / 2 {
        let error = error!(Limit, "a document may have at most {} bytes", MAX_BYTES / 2);
        return Err(error.at(file, Position::START));
    }
    let text = unify_line_ends(text);
    if let Some((offset, c)) = chars::find_forbidden(&text) {
        let error = error!(Xml, "the character U+{:04X} is not allowed in XML", u32::from(c));
        return Err(error.at(file, Position::of(&text, offset)));
    }
    Ok(text)
}

/// Skips the declaration, if there is one. That of an external entity needs no version.
pub(super) fn skip_declaration(cursor: &mut Cursor<'_>, of_entity: bool) -> Result<()> {
    if !cursor.rest.strip_prefix("<?xml").is_some_and(|rest| rest.starts_with(chars::is_space)) {
        return Ok(());
    }
    cursor.expect("<?xml")?;
    let mut field = |name: &str, is_valid: fn(&str) -> bool| {
        let mut ahead = *cursor;
        if !(ahead.skip_space() && ahead.eat(name)) {
            return Ok(false);
        }
        let value = ahead.assigned_value()?;
        if !is_valid(value) {
            bail!(Xml, "`{}` is not a valid {name} in an XML declaration", excerpt(value));
        }
        *cursor = ahead;
        Ok(true)
    };
    let has_version = field("version", |value| {
        let minor = value.strip_prefix("1.").unwrap_or("");
        !minor.is_empty() && minor.bytes().all(|byte| byte.is_ascii_digit())
    })?;
    field("encoding", |value| value.is_ascii() && chars::is_ncname(value))?;
    if !of_entity {
        field("standalone", |value| matches!(value, "yes" | "no"))?;
        if !has_version {
            bail!(Xml, "the XML declaration must begin with a version");
        }
    }
    cursor.skip_space();
    cursor.expect("?>")
}

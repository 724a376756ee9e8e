//! The character classes and name syntax of XML 1.0, fifth edition.

pub(crate) const fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r')
}

pub(crate) const fn is_space_byte(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

pub(crate) fn is_blank(text: &str) -> bool {
    text.bytes().all(is_space_byte)
}

pub(crate) fn trim_start(text: &str) -> &str {
    &text[text.bytes().take_while(|&byte| is_space_byte(byte)).count()..]
}

pub(crate) fn trim(text: &str) -> &str {
    let trailing = text.bytes().rev().take_while(|&byte| is_space_byte(byte)).count();
    trim_start(&text[..text.len() - trailing])
}

/// The parts of `text` that white space separates.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}

pub(crate) const fn is_xml_char(c: char) -> bool {
    !matches!(c, '\0'..='\x08' | '\x0B' | '\x0C' | '\x0E'..='\x1F' | '\u{FFFE}' | '\u{FFFF}')
}

/// Whether `c` may start a name that has no colon.
pub(crate) const fn is_name_start(c: char) -> bool {
    matches!(c,
        'a'..='z' | 'A'..='Z' | '_'
        | '\u{C0}'..='\u{D6}' | '\u{D8}'..='\u{F6}' | '\u{F8}'..='\u{2FF}'
        | '\u{370}'..='\u{37D}' | '\u{37F}'..='\u{1FFF}' | '\u{200C}'..='\u{200D}'
        | '\u{2070}'..='\u{218F}' | '\u{2C00}'..='\u{2FEF}' | '\u{3001}'..='\u{D7FF}'
        | '\u{F900}'..='\u{FDCF}' | '\u{FDF0}'..='\u{FFFD}' | '\u{10000}'..='\u{EFFFF}')
}

/// Whether `c` may continue a name that has no colon.
pub(crate) const fn is_name_char(c: char) -> bool {
    is_name_start(c)
        || matches!(c,
            '0'..='9' | '-' | '.' | '\u{B7}' | '\u{300}'..='\u{36F}' | '\u{203F}'..='\u{2040}')
}

/// The length in bytes of the colon-free name that `text` starts with, or 0.
pub(crate) fn ncname_len(text: &str) -> usize {
    let plain = text.bytes().take_while(u8::is_ascii_alphabetic).count();
    if plain == 0 && !text.starts_with(is_name_start) {
        return 0;
    }
    text[plain..].find(|c| !is_name_char(c)).map_or(text.len(), |rest| plain + rest)
}

pub(crate) fn is_ncname(text: &str) -> bool {
    !text.is_empty() && ncname_len(text) == text.len()
}

/// The prefix (empty if there is none) and local part of a valid qualified name.
pub(crate) fn split_qname(text: &str) -> Option<(&str, &str)> {
    let (first, rest) = text.split_at(ncname_len(text));
    match rest.strip_prefix(':') {
        _ if first.is_empty() => None,
        Some(local) => is_ncname(local).then_some((first, local)),
        None => rest.is_empty().then_some(("", first)),
    }
}

/// The offset and value of the first character that XML forbids.
pub(crate) fn find_forbidden(text: &str) -> Option<(usize, char)> {
    const BLOCK: usize = 64;
    // 0xEF leads U+FFFE and U+FFFF. The fold has no early exit, so that it vectorises.
    let suspect = |byte: u8| (byte < 0x20) & !is_space_byte(byte) | (byte == 0xEF);
    text.as_bytes()
        .chunks(BLOCK)
        .enumerate()
        .filter(|(_, block)| block.iter().fold(false, |any, &byte| any | suspect(byte)))
        .flat_map(|(index, block)| index * BLOCK..index * BLOCK + block.len())
        .filter_map(|offset| Some((offset, text.get(offset..)?.chars().next()?)))
        .find(|&(_, c)| !is_xml_char(c))
}

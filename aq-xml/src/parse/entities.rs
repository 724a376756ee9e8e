//! Entities: what they stand for, and the limit on expanding them.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::cursor::Cursor;
use super::{Parser, decode};
use crate::budget::{Budget, with_stack};
use crate::chars;
use crate::error::{Error, Position, Result, bail, error, excerpt};
use crate::tree::MAX_BYTES;

#[derive(Clone)]
pub(super) enum Entity {
    Internal(Rc<str>),
    /// The name of the file that holds the text.
    External(Rc<str>),
    Unparsed,
}

/// The entities of one document. A parameter entity's name starts with `%`.
pub(super) struct Entities<'p> {
    parser: &'p Parser,
    declared: HashMap<String, Entity>,
    files: HashMap<Rc<str>, Rc<str>>,
    /// The size that each internal general entity expands to, once it has been worked out.
    sizes: HashMap<String, usize>,
    /// The entities that are being expanded.
    open: HashSet<String>,
    input_bytes: usize,
    expanded_bytes: usize,
    budget: Budget,
    /// Why the external DTD was skipped, which may be why an entity is unknown.
    pub(super) skipped_dtd: Option<Error>,
}

/// The character that a character reference or a predefined entity stands for.
pub(super) fn character(name: &str) -> Result<Option<char>> {
    let (digits, radix) = match name {
        "amp" => return Ok(Some('&')),
        "lt" => return Ok(Some('<')),
        "gt" => return Ok(Some('>')),
        "quot" => return Ok(Some('"')),
        "apos" => return Ok(Some('\'')),
        _ if name.starts_with("#x") => (&name[2..], 16),
        _ if name.starts_with('#') => (&name[1..], 10),
        _ if chars::is_ncname(name) => return Ok(None),
        _ => return Err(stray_ampersand()),
    };
    u32::from_str_radix(digits, radix)
        .ok()
        .and_then(char::from_u32)
        .filter(|&c| chars::is_xml_char(c) && !digits.starts_with('+'))
        .map(Some)
        .ok_or_else(|| error!(Xml, "`&{};` is not a character that XML allows", excerpt(name)))
}

pub(super) fn stray_ampersand() -> Error {
    error!(Xml, "`&` must start a reference that ends with `;`; write it as `&amp;`")
}

impl<'p> Entities<'p> {
    pub(super) fn new(parser: &'p Parser, input_bytes: usize) -> Self {
        Self {
            parser,
            declared: HashMap::new(),
            files: HashMap::new(),
            sizes: HashMap::new(),
            open: HashSet::new(),
            input_bytes,
            expanded_bytes: 0,
            budget: Budget::new(parser.limits),
            skipped_dtd: None,
        }
    }

    /// Declares an entity, and tells whether this is its first declaration, the one that counts.
    pub(super) fn declare(&mut self, name: String, entity: Entity) -> bool {
        let is_first = !self.declared.contains_key(&name);
        self.declared.entry(name).or_insert(entity);
        is_first
    }

    /// Counts bytes that the document type adds to the document.
    pub(super) fn count_expansion(&mut self, bytes: usize) -> Result<()> {
        self.check_room(bytes)?;
        self.expanded_bytes += bytes;
        // Within the limit, a large input can still ask for very many small expansions.
        self.budget.spend(16)
    }

    fn check_room(&self, bytes: usize) -> Result<()> {
        let limits = &self.parser.limits;
        let limit = self.input_bytes.saturating_mul(limits.entity_factor).max(limits.entity_bytes);
        let limit = limit.min(MAX_BYTES / 2);
        if self.expanded_bytes.saturating_add(bytes) > limit {
            bail!(
                Limit,
                "entities expand past the limit of {limit} bytes (Limits::entity_expansion)"
            );
        }
        Ok(())
    }

    /// What expanding `name` would count, worked out without expanding it, so that a bomb is
    /// refused at once. Faults such as a cycle count as nothing; the expansion reports them.
    fn full_size(&mut self, name: &str, levels_left: usize) -> usize {
        if let Some(&size) = self.sizes.get(name) {
            return size;
        }
        let (Some(Entity::Internal(text)), 1..) = (self.declared.get(name).cloned(), levels_left)
        else {
            return 0;
        };
        self.sizes.insert(name.to_owned(), 0);
        let references = text.split('&').skip(1).filter_map(|rest| rest.split_once(';'));
        let size = references.fold(text.len(), |size, (inner, _)| {
            size.saturating_add(with_stack(|| self.full_size(inner, levels_left - 1)))
        });
        self.sizes.insert(name.to_owned(), size);
        size
    }

    /// Fails if what entities and defaults have added makes the tree too large.
    pub(super) fn check_tree(&self, bytes: usize) -> Result<()> {
        self.budget.charge(bytes).map(drop)
    }

    /// The text of an external entity or DTD, and the length of the declaration at its start.
    pub(super) fn decode_file(&mut self, file: &str, bytes: &[u8]) -> Result<(String, usize)> {
        self.input_bytes += bytes.len();
        let text = decode::normalise(file, decode::decode(file, bytes)?)?;
        let mut cursor = Cursor::new(&text);
        decode::skip_declaration(&mut cursor, true).map_err(|e| e.at(file, Position::START))?;
        let start = text.len() - cursor.rest.len();
        Ok((text.into_owned(), start))
    }

    /// Starts expanding `name`, until [`Self::leave`]. Returns its text, and its file if it has
    /// one.
    pub(super) fn enter(&mut self, name: &str) -> Result<(Rc<str>, Option<Rc<str>>)> {
        let shown = || excerpt(name);
        let (text, file) = match self.declared.get(name).cloned() {
            Some(Entity::Internal(text)) => (text, None),
            Some(Entity::External(file)) => (self.file_text(&file)?, Some(file)),
            Some(Entity::Unparsed) => bail!(Xml, "the entity `{}` is not parsed text", shown()),
            None => {
                let error = error!(Xml, "the entity `{}` is not declared", shown());
                return Err(match &self.skipped_dtd {
                    Some(cause) => error.note(format!("the DTD was skipped: {}", cause.message())),
                    None => error,
                });
            }
        };
        if !self.open.insert(name.to_owned()) {
            bail!(Xml, "the entity `{}` refers to itself", shown());
        }
        let limit = self.parser.limits.element_depth;
        if self.open.len() > limit {
            bail!(Limit, "entities nest deeper than the limit of {limit} (Limits::element_depth)");
        }
        if self.open.len() == 1 && !name.starts_with('%') {
            let size = self.full_size(name, limit);
            self.check_room(size)?;
        }
        self.count_expansion(text.len())?;
        Ok((text, file))
    }

    pub(super) fn leave(&mut self, name: &str) {
        self.open.remove(name);
    }

    fn file_text(&mut self, file: &Rc<str>) -> Result<Rc<str>> {
        if let Some(text) = self.files.get(file) {
            return Ok(Rc::clone(text));
        }
        let bytes = self.parser.grant.load(file).map_err(|e| e.note("an external entity"))?;
        let (text, start) = self.decode_file(file, &bytes)?;
        let text: Rc<str> = text[start..].into();
        self.files.insert(Rc::clone(file), Rc::clone(&text));
        Ok(text)
    }

    /// Appends an attribute's value, with references resolved and white space turned into spaces.
    pub(super) fn attribute_value(&mut self, mut raw: &str, value: &mut String) -> Result<()> {
        while let Some(at) = raw.find(['&', '<', '\t', '\n', '\r']) {
            value.push_str(&raw[..at]);
            let special = raw.as_bytes()[at];
            raw = &raw[at + 1..];
            match special {
                b'<' => bail!(Xml, "an attribute value may not contain `<`; write it as `&lt;`"),
                b'&' => {
                    let (name, rest) = raw.split_once(';').ok_or_else(stray_ampersand)?;
                    raw = rest;
                    match character(name)? {
                        Some(c) => value.push(c),
                        None => self.entity_in_attribute(name, value)?,
                    }
                }
                _ => value.push(' '),
            }
        }
        value.push_str(raw);
        Ok(())
    }

    fn entity_in_attribute(&mut self, name: &str, value: &mut String) -> Result<()> {
        if let Some(Entity::External(_)) = self.declared.get(name) {
            bail!(Xml, "an attribute value may not use the external entity `{}`", excerpt(name));
        }
        let (text, _) = self.enter(name)?;
        with_stack(|| self.attribute_value(&text, value))?;
        self.leave(name);
        Ok(())
    }
}

/// Drops the outer spaces of a value that is not CDATA, and joins runs of them.
pub(super) fn collapse_spaces(value: &str) -> String {
    value.split(' ').filter(|token| !token.is_empty()).collect::<Vec<_>>().join(" ")
}

//! Start tags: names, attributes, their defaults, and namespace declarations.

use std::collections::HashSet;

use super::content::{Content, OpenElement};
use super::cursor::Cursor;
use super::dtd::{AttributeList, AttributeType};
use super::entities::collapse_spaces;
use crate::chars;
use crate::error::{Result, bail, excerpt};
use crate::tree::{Atom, Span, XMLNS_NAMESPACE};

/// An attribute that waits until all of its tag's namespace declarations are known.
#[derive(Clone, Copy)]
pub(super) struct Attribute {
    /// In `Content::attribute_text`.
    name: Span,
    /// In the tree's text.
    value: Span,
    offset: usize,
}

impl Content<'_> {
    #[inline]
    pub(super) fn start_tag(&mut self, name: &str, attributes: &str) -> Result<()> {
        if name.is_empty() {
            bail!(Xml, "a name is missing after `<`; in text, write it as `&lt;`");
        }
        if self.open.is_empty() && std::mem::replace(&mut self.has_root, true) {
            bail!(Xml, "a document has one root element, but `<{}>` is a second", excerpt(name));
        }
        let limit = self.parser.limits.element_depth;
        if self.open.len() >= limit {
            bail!(Limit, "elements nest deeper than the limit of {limit} (Limits::element_depth)");
        }
        let (offset, bindings_mark) = (self.offset, self.bindings.mark());
        let dtd = self.dtd;
        let declared = if dtd.attributes.is_empty() { None } else { dtd.attributes.get(name) };
        let mut ids = Vec::new();
        if !attributes.is_empty() || declared.is_some() {
            self.read_attributes(attributes, declared, &mut ids)?;
            self.offset = offset;
        }
        let name = self.resolve_name(name, true)?;
        if self.parser.keeps_positions {
            self.keep_position();
        }
        let element = self.builder.next_id();
        self.builder.start_element(name);
        self.open.push(OpenElement { name, bindings_mark, offset });
        if !self.attributes.is_empty() {
            self.add_attributes(element)?;
            ids.iter().for_each(|id| self.builder.identify(id));
        }
        Ok(())
    }

    fn read_attributes(
        &mut self,
        text: &str,
        declared: Option<&AttributeList>,
        ids: &mut Vec<String>,
    ) -> Result<()> {
        let (tag_offset, bindings_mark) = (self.offset, self.bindings.mark());
        let defaults = declared.map_or(&[][..], |list| &list.defaults);
        let mut written = (!defaults.is_empty()).then(HashSet::new);
        let mut cursor = Cursor::new(text);
        loop {
            let has_space = cursor.skip_space();
            if cursor.rest.is_empty() {
                break;
            }
            self.point_at(cursor.rest);
            if !has_space {
                return Err(cursor.expected("white space between attributes"));
            }
            let in_name = |byte: &u8| *byte != b'=' && *byte > b' ';
            let name = cursor.take(cursor.rest.bytes().take_while(in_name).count());
            let raw = cursor
                .assigned_value()
                .map_err(|error| error.note(format!("in the attribute `{}`", excerpt(name))))?;
            if raw.bytes().any(|byte| byte < b' ' || byte == b'&' || byte == b'<') {
                let mut value = String::with_capacity(raw.len());
                self.entities.attribute_value(raw, &mut value)?;
                self.attribute(name, &value, declared, ids)?;
            } else {
                self.attribute(name, raw, declared, ids)?;
            }
            if let Some(written) = &mut written {
                written.insert(name);
            }
        }
        self.offset = tag_offset;
        for (name, value) in defaults {
            if written.as_ref().is_some_and(|written| !written.contains(name.as_str())) {
                self.entities.count_expansion(name.len() + value.len())?;
                self.entities.check_tree(self.builder.size())?;
                self.attribute(name, value, declared, ids)?;
            }
        }
        self.check_declarations(bindings_mark)
    }

    #[inline]
    fn attribute(
        &mut self,
        name: &str,
        value: &str,
        declared: Option<&AttributeList>,
        ids: &mut Vec<String>,
    ) -> Result<()> {
        let kind = match declared.and_then(|list| list.types.get(name)) {
            _ if name == "xml:id" => AttributeType::Id,
            Some(&kind) => kind,
            None => AttributeType::Text,
        };
        let collapsed = (kind != AttributeType::Text).then(|| collapse_spaces(value));
        let value = collapsed.as_deref().unwrap_or(value);
        match name.strip_prefix("xmlns") {
            Some("") => return self.declare("", value),
            Some(rest) if rest.starts_with(':') && chars::is_ncname(&rest[1..]) => {
                return self.declare(&rest[1..], value);
            }
            _ => {}
        }
        if kind == AttributeType::Id {
            ids.push(value.to_owned());
        }
        let value = self.span_in_source(value).unwrap_or_else(|| self.builder.store(value));
        let name = Span::append(&mut self.attribute_text, name);
        self.attributes.push(Attribute { name, value, offset: self.offset });
        Ok(())
    }

    fn declare(&mut self, prefix: &str, uri: &str) -> Result<()> {
        if prefix == "xmlns" || uri == XMLNS_NAMESPACE {
            bail!(Xml, "the prefix `xmlns` and its namespace may not be declared");
        }
        let limit = self.parser.limits.namespace_bytes;
        if uri.len() > limit {
            bail!(
                Limit,
                "a namespace is longer than the limit of {limit} bytes (Limits::namespace_bytes)"
            );
        }
        if uri.is_empty() && !prefix.is_empty() {
            bail!(Xml, "the prefix `{}` may not be bound to no namespace", excerpt(prefix));
        }
        let atoms = &mut self.builder.names().atoms;
        let (prefix, uri) = (atoms.intern(prefix), atoms.intern(uri));
        if (prefix == Atom::XML) != (uri == Atom::XML_NAMESPACE) {
            bail!(Xml, "the prefix `xml` and its namespace may be bound only to each other");
        }
        self.bindings.bind(prefix, uri);
        if prefix != Atom::XML {
            self.builder.declare(prefix, uri);
        }
        Ok(())
    }

    fn check_declarations(&mut self, mark: usize) -> Result<()> {
        if self.bindings.mark() - mark < 2 {
            return Ok(());
        }
        let mut prefixes: Vec<Atom> = self.bindings.bound_since(mark).map(|it| it.0).collect();
        prefixes.sort_unstable_by_key(|prefix| prefix.index());
        if let Some(pair) = prefixes.windows(2).find(|pair| pair[0] == pair[1]) {
            let prefix = excerpt(self.builder.names().atoms.get(pair[0]));
            let colon = if prefix.is_empty() { "" } else { ":" };
            bail!(Xml, "the attribute `xmlns{colon}{prefix}` appears twice");
        }
        Ok(())
    }

    fn add_attributes(&mut self, element: u32) -> Result<()> {
        let mut text = std::mem::take(&mut self.attribute_text);
        for index in 0..self.attributes.len() {
            let Attribute { name: written, value, offset } = self.attributes[index];
            self.offset = offset;
            let name = self.resolve_name(written.of(&text), false)?;
            let expanded = self.builder.names().entry(name).expanded as usize;
            if self.last_seen_on.len() <= expanded {
                self.last_seen_on.resize(expanded + 32, 0);
            }
            if std::mem::replace(&mut self.last_seen_on[expanded], element) == element {
                bail!(Xml, "the attribute `{}` appears twice", excerpt(written.of(&text)));
            }
            if self.parser.keeps_positions {
                self.keep_position();
            }
            self.builder.attribute(name, value);
        }
        self.attributes.clear();
        text.clear();
        self.attribute_text = text;
        Ok(())
    }

    /// Finds a name's namespace and interns it. Its syntax is checked when it is first seen.
    #[inline]
    fn resolve_name(&mut self, written: &str, takes_default: bool) -> Result<u32> {
        let names = self.builder.names();
        let colon = written.bytes().position(|byte| byte == b':');
        let uri = match colon {
            Some(at) => names.atoms.find(&written[..at]).map(|prefix| self.bindings.get(prefix)),
            None => takes_default.then(|| self.bindings.get(Atom::EMPTY)),
        };
        let uri = uri.unwrap_or_default();
        if let Some(name) = names.find(written, uri) {
            return Ok(name);
        }
        let Some((prefix, local)) = chars::split_qname(written) else {
            bail!(Xml, "`{}` is not a valid name", excerpt(written));
        };
        if colon.is_some() && uri == Atom::EMPTY {
            bail!(Xml, "the prefix `{}` is not declared", excerpt(prefix));
        }
        Ok(names.insert(written, local, uri))
    }
}

//! The document type: entities, attribute defaults and IDs. Nothing is validated against it.

use std::collections::HashMap;
use std::rc::Rc;

use super::Parser;
use super::cursor::{self, Cursor};
use super::entities::{self, Entities, Entity};
use crate::budget::with_stack;
use crate::error::{Position, Result, bail, excerpt};
use crate::uri;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AttributeType {
    Text,
    Id,
    Tokens,
}

/// The attributes declared for one element.
#[derive(Default)]
pub(super) struct AttributeList {
    pub(super) types: HashMap<String, AttributeType>,
    pub(super) defaults: Vec<(String, String)>,
}

#[derive(Default)]
pub(super) struct Dtd {
    pub(super) attributes: HashMap<String, AttributeList>,
    pub(super) unparsed_entities: HashMap<String, String>,
}

/// Reads a document type declaration whose `<!DOCTYPE` has been read.
pub(super) fn read(
    cursor: &mut Cursor<'_>,
    parser: &Parser,
    entities: &mut Entities<'_>,
) -> Result<Dtd> {
    let mut reader = Reader { entities, dtd: Dtd::default(), external_file: None, parser };
    cursor.expect_space()?;
    cursor.name()?;
    let has_external_id = cursor.skip_space() && cursor.rest.starts_with(['S', 'P']);
    let system_id = if has_external_id { external_id(cursor, false)? } else { None };
    cursor.skip_space();
    if cursor.eat("[") {
        reader.declarations(cursor)?;
        cursor.expect("]")?;
        cursor.skip_space();
    }
    cursor.expect(">")?;
    if let Some(system_id) = system_id {
        reader.external_subset(&uri::resolve(&parser.name, system_id))?;
    }
    Ok(reader.dtd)
}

struct Reader<'r, 'p> {
    parser: &'r Parser,
    entities: &'r mut Entities<'p>,
    dtd: Dtd,
    /// The file being read, unless it is the document itself.
    external_file: Option<Rc<str>>,
}

impl Reader<'_, '_> {
    fn external_subset(&mut self, file: &str) -> Result<()> {
        let bytes = match self.parser.grant.load(file) {
            Ok(bytes) => bytes,
            // A parser that does not validate need not read it, and many name a DTD on the web.
            Err(cause) => {
                self.entities.skipped_dtd = Some(cause);
                return Ok(());
            }
        };
        let (text, start) = self.entities.decode_file(file, &bytes)?;
        self.external_file = Some(file.into());
        let mut cursor = Cursor::new(&text[start..]);
        self.only_declarations(&mut cursor)
            .map_err(|error| error.at(file, Position::of(&text, text.len() - cursor.rest.len())))
    }

    fn only_declarations(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        self.declarations(cursor)?;
        if cursor.rest.is_empty() { Ok(()) } else { Err(cursor.expected("a declaration")) }
    }

    /// Reads declarations until something else comes.
    fn declarations(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        let mut open_sections = 0_usize;
        loop {
            cursor.skip_space();
            let is_external = self.external_file.is_some();
            if cursor.rest.starts_with('%') {
                self.parameter_entity(cursor, Self::only_declarations)?;
            } else if cursor.eat("<!--") {
                cursor.comment()?;
            } else if cursor.eat("<?") {
                cursor::processing_instruction(cursor.until("?>")?)?;
            } else if is_external && cursor.eat("<![") {
                let mut keyword = String::new();
                self.expand_declaration(&mut Cursor::new(cursor.until("[")?), &mut keyword)?;
                match keyword.trim() {
                    "INCLUDE" => open_sections += 1,
                    "IGNORE" => skip_ignored_section(cursor)?,
                    other => bail!(Xml, "expected INCLUDE or IGNORE, not `{}`", excerpt(other)),
                }
            } else if open_sections > 0 && cursor.eat("]]>") {
                open_sections -= 1;
            } else if is_external && cursor.rest.starts_with("<!") {
                let mut expanded = String::new();
                self.expand_declaration(cursor, &mut expanded)?;
                self.declaration(&mut Cursor::new(&expanded))?;
            } else if cursor.rest.starts_with("<!") {
                self.declaration(cursor)?;
            } else if open_sections > 0 {
                return Err(cursor.expected("`]]>`"));
            } else {
                return Ok(());
            }
        }
    }

    /// Reads `%name;` and passes its text to `read`.
    fn parameter_entity(
        &mut self,
        cursor: &mut Cursor<'_>,
        read: impl FnOnce(&mut Self, &mut Cursor<'_>) -> Result<()>,
    ) -> Result<()> {
        cursor.expect("%")?;
        let name = format!("%{}", cursor.name()?);
        cursor.expect(";")?;
        let (text, file) = self.entities.enter(&name)?;
        let outer_file = self.external_file.clone();
        self.external_file = file.or(outer_file.clone());
        with_stack(|| read(self, &mut Cursor::new(&text)))?;
        self.external_file = outer_file;
        self.entities.leave(&name);
        Ok(())
    }

    /// Copies up to and including `>`, replacing the parameter entities outside quotes.
    fn expand_declaration(&mut self, cursor: &mut Cursor<'_>, out: &mut String) -> Result<()> {
        while let Some(at) = cursor.rest.find(['%', '"', '\'', '>']) {
            out.push_str(cursor.take(at));
            let before = cursor.rest;
            if cursor.eat(">") {
                out.push('>');
                return Ok(());
            } else if cursor.at_quote() {
                out.push_str(&before[..cursor.quoted()?.len() + 2]);
            } else if before[1..].starts_with(crate::chars::is_space) {
                out.push_str(cursor.take(1));
            } else {
                out.push(' ');
                self.parameter_entity(cursor, |this, text| this.expand_declaration(text, out))?;
                out.push(' ');
            }
        }
        out.push_str(cursor.take(cursor.rest.len()));
        Ok(())
    }

    fn declaration(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        cursor.expect("<!")?;
        let keyword = cursor.name()?;
        cursor.expect_space()?;
        match keyword {
            "ENTITY" => self.entity(cursor)?,
            "ATTLIST" => self.attribute_list(cursor)?,
            "ELEMENT" => {
                cursor.name()?;
                cursor.expect_space()?;
                content_model(cursor)?;
            }
            "NOTATION" => {
                cursor.name_without_colon()?;
                cursor.expect_space()?;
                external_id(cursor, true)?;
            }
            _ => bail!(Xml, "unknown declaration `<!{}`", excerpt(keyword)),
        }
        cursor.skip_space();
        cursor.expect(">")
    }

    fn entity(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        let is_parameter = cursor.eat("%");
        if is_parameter {
            cursor.expect_space()?;
        }
        let name = cursor.name_without_colon()?;
        let key = if is_parameter { format!("%{name}") } else { name.to_owned() };
        cursor.expect_space()?;
        if cursor.at_quote() {
            let mut value = String::new();
            self.entity_value(&mut Cursor::new(cursor.quoted()?), &mut value)?;
            self.entities.declare(key, Entity::Internal(value.into()));
            return Ok(());
        }
        let base = self.external_file.as_deref().unwrap_or(&self.parser.name);
        let file = uri::resolve(base, external_id(cursor, false)?.unwrap_or(""));
        if cursor.skip_space() && !is_parameter && cursor.eat("NDATA") {
            cursor.expect_space()?;
            cursor.name()?;
            if self.entities.declare(key, Entity::Unparsed) {
                self.dtd.unparsed_entities.insert(name.to_owned(), file);
            }
        } else {
            self.entities.declare(key, Entity::External(file.into()));
        }
        Ok(())
    }

    /// Resolves character references and parameter entities. General entities wait until use.
    fn entity_value(&mut self, cursor: &mut Cursor<'_>, value: &mut String) -> Result<()> {
        while let Some(at) = cursor.rest.find(['%', '&']) {
            value.push_str(cursor.take(at));
            if cursor.eat("&") {
                let name = cursor.until(";").map_err(|_| entities::stray_ampersand())?;
                match entities::character(name)? {
                    Some(c) if name.starts_with('#') => value.push(c),
                    _ => value.extend(["&", name, ";"]),
                }
            } else if self.external_file.is_some() {
                self.parameter_entity(cursor, |this, text| this.entity_value(text, value))?;
            } else {
                bail!(Xml, "an entity value in the internal subset may not contain `%`");
            }
        }
        value.push_str(cursor.rest);
        Ok(())
    }

    fn attribute_list(&mut self, cursor: &mut Cursor<'_>) -> Result<()> {
        let list = self.dtd.attributes.entry(cursor.name()?.to_owned()).or_default();
        while cursor.skip_space() && !cursor.rest.starts_with('>') {
            let name = cursor.name()?;
            cursor.expect_space()?;
            let kind = attribute_type(cursor)?;
            cursor.expect_space()?;
            let mut default = None;
            if !cursor.eat("#REQUIRED") && !cursor.eat("#IMPLIED") {
                if cursor.eat("#FIXED") {
                    cursor.expect_space()?;
                }
                self.entities.attribute_value(cursor.quoted()?, default.insert(String::new()))?;
            }
            if !list.types.contains_key(name) {
                list.types.insert(name.to_owned(), kind);
                list.defaults.extend(default.map(|value| (name.to_owned(), value)));
            }
        }
        Ok(())
    }
}

fn skip_ignored_section(cursor: &mut Cursor<'_>) -> Result<()> {
    let mut open = 1;
    while open > 0 {
        open += cursor.until("]]>")?.matches("<![").count();
        open -= 1;
    }
    Ok(())
}

/// Reads `SYSTEM "…"` or `PUBLIC "…" "…"`, and returns the system identifier.
fn external_id<'t>(cursor: &mut Cursor<'t>, may_be_only_public: bool) -> Result<Option<&'t str>> {
    if cursor.eat("PUBLIC") {
        cursor.expect_space()?;
        let allowed = |c: char| c.is_ascii_alphanumeric() || " \n-'()+,./:=?;!*#@$_%".contains(c);
        if let Some(c) = cursor.quoted()?.chars().find(|&c| !allowed(c)) {
            bail!(Xml, "a public identifier may not contain `{c}`");
        }
        if may_be_only_public && cursor.rest.trim_start().starts_with('>') {
            return Ok(None);
        }
    } else if !cursor.eat("SYSTEM") {
        return Err(cursor.expected("SYSTEM or PUBLIC"));
    }
    cursor.expect_space()?;
    cursor.quoted().map(Some)
}

fn attribute_type(cursor: &mut Cursor<'_>) -> Result<AttributeType> {
    if !cursor.rest.starts_with('(') {
        match cursor.name()? {
            "CDATA" => return Ok(AttributeType::Text),
            "ID" => return Ok(AttributeType::Id),
            "IDREF" | "IDREFS" | "ENTITY" | "ENTITIES" | "NMTOKEN" | "NMTOKENS" => {
                return Ok(AttributeType::Tokens);
            }
            "NOTATION" => cursor.expect_space()?,
            other => bail!(Xml, "unknown attribute type `{}`", excerpt(other)),
        }
    }
    cursor.expect("(")?;
    cursor.skip_space();
    cursor.name_token()?;
    more_alternatives(cursor)?;
    Ok(AttributeType::Tokens)
}

/// Reads `| a | b )`, and tells whether it held any name.
fn more_alternatives(cursor: &mut Cursor<'_>) -> Result<bool> {
    let mut any = false;
    cursor.skip_space();
    while cursor.eat("|") {
        cursor.skip_space();
        cursor.name_token()?;
        cursor.skip_space();
        any = true;
    }
    cursor.expect(")")?;
    Ok(any)
}

/// Checks the syntax of an element's content model.
fn content_model(cursor: &mut Cursor<'_>) -> Result<()> {
    if cursor.eat("EMPTY") || cursor.eat("ANY") {
        return Ok(());
    }
    cursor.expect("(")?;
    cursor.skip_space();
    if cursor.eat("#PCDATA") {
        let needs_star = more_alternatives(cursor)?;
        return if cursor.eat("*") || !needs_star { Ok(()) } else { Err(cursor.expected("`*`")) };
    }
    let skip_repetition = |cursor: &mut Cursor<'_>| {
        let _ = cursor.eat("?") || cursor.eat("*") || cursor.eat("+");
        cursor.skip_space();
    };
    // The separator of each open group, once it has one.
    let mut groups: Vec<Option<&str>> = vec![None];
    loop {
        cursor.skip_space();
        if cursor.eat("(") {
            groups.push(None);
            continue;
        }
        cursor.name()?;
        skip_repetition(cursor);
        while !groups.is_empty() && cursor.eat(")") {
            groups.pop();
            skip_repetition(cursor);
        }
        let Some(separator) = groups.last_mut() else { return Ok(()) };
        let found = if cursor.rest.starts_with('|') { "|" } else { "," };
        cursor.expect(separator.get_or_insert(found))?;
    }
}

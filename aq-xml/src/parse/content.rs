//! Reads a document's prolog and content into a tree.

use quick_xml::errors::IllFormedError;
use quick_xml::events::Event;

use super::cursor::{self, Cursor, offset_in};
use super::dtd::{self, Dtd};
use super::entities::{self, Entities};
use super::start_tag::Attribute;
use super::{Parser, decode};
use crate::chars;
use crate::error::{Error, Position, Result, bail, error, excerpt};
use crate::tree::{Bindings, Builder, Document, Span};

pub(super) fn parse(parser: &Parser, source: &str) -> Result<Document> {
    let locate = |error: Error, offset| error.at(&parser.name, Position::of(source, offset));
    let mut builder = Builder::for_source(&parser.name, source);
    let mut entities = Entities::new(parser, source.len());
    let mut cursor = Cursor::new(source);
    let dtd = prolog(&mut cursor, parser, &mut entities, &mut builder)
        .map_err(|error| locate(error, source.len() - cursor.rest.len()))?;
    let mut content = Content {
        parser,
        source,
        dtd: &dtd,
        entities,
        builder,
        bindings: Bindings::default(),
        open: Vec::with_capacity(16),
        attributes: Vec::new(),
        attribute_text: String::new(),
        last_seen_on: Vec::new(),
        has_root: false,
        offset: source.len() - cursor.rest.len(),
        located: (0, Position::START),
    };
    content.read(cursor.rest).map_err(|error| locate(error, content.offset))?;
    if !content.has_root {
        return Err(locate(error!(Xml, "the document has no root element"), source.len()));
    }
    let mut builder = content.builder;
    if !dtd.unparsed_entities.is_empty() {
        builder.extras().unparsed_entities = dtd.unparsed_entities;
    }
    Ok(builder.finish())
}

/// Reads what comes before the root element.
fn prolog(
    cursor: &mut Cursor<'_>,
    parser: &Parser,
    entities: &mut Entities<'_>,
    builder: &mut Builder,
) -> Result<Dtd> {
    // XML forbids blank lines here, but templates and pasted text often have them.
    cursor.skip_space();
    decode::skip_declaration(cursor, false)?;
    let mut dtd = None;
    loop {
        cursor.skip_space();
        let mut ahead = *cursor;
        if ahead.eat("<!--") {
            builder.comment(ahead.comment()?);
            *cursor = ahead;
        } else if ahead.eat("<?") {
            let (target, data) = cursor::processing_instruction(ahead.until("?>")?)?;
            builder.processing_instruction(target, data);
            *cursor = ahead;
        } else if dtd.is_none() && cursor.eat("<!DOCTYPE") {
            dtd = Some(dtd::read(cursor, parser, entities)?);
        } else {
            return Ok(dtd.unwrap_or_default());
        }
    }
}

/// An element whose end tag has not come yet.
pub(super) struct OpenElement {
    pub(super) name: u32,
    pub(super) bindings_mark: usize,
    pub(super) offset: usize,
}

pub(super) struct Content<'p> {
    pub(super) parser: &'p Parser,
    pub(super) source: &'p str,
    pub(super) dtd: &'p Dtd,
    pub(super) entities: Entities<'p>,
    pub(super) builder: Builder,
    pub(super) bindings: Bindings,
    pub(super) open: Vec<OpenElement>,
    /// The attributes of the tag being read, and their text where the source does not hold it.
    pub(super) attributes: Vec<Attribute>,
    pub(super) attribute_text: String,
    /// For each expanded name, the last element that had it as an attribute.
    pub(super) last_seen_on: Vec<u32>,
    pub(super) has_root: bool,
    /// The place in the source that an error would be reported at.
    pub(super) offset: usize,
    /// An earlier offset with its position, from which the next is counted.
    located: (usize, Position),
}

impl Content<'_> {
    /// Reads the rest of the source, or the text of an entity.
    fn read(&mut self, text: &str) -> Result<()> {
        // quick-xml would drop a leading U+FEFF, but here it is content.
        let rest = text.trim_start_matches('\u{FEFF}');
        self.text(&text[..text.len() - rest.len()], false)?;
        let start = offset_in(self.source, rest);
        let may_hold_cdata_end = memchr::memchr(b']', rest.as_bytes()).is_some();
        let outer_depth = self.open.len();
        let mut reader = quick_xml::Reader::from_str(rest);
        loop {
            if let Some(start) = start {
                self.offset = start + usize::try_from(reader.buffer_position()).unwrap_or(0);
            }
            match reader.read_event().map_err(tokenizer_error)? {
                Event::Start(tag) => self.start_tag(tag.name().as_ref(), tag.attributes_raw())?,
                Event::Empty(tag) => {
                    self.start_tag(tag.name().as_ref(), tag.attributes_raw())?;
                    self.end_tag();
                }
                Event::End(_) => self.end_tag(),
                Event::Text(text) => self.text(&text, may_hold_cdata_end)?,
                Event::GeneralRef(name) => self.reference(&name)?,
                Event::CData(text) => {
                    self.expect_inside_root("a CDATA section")?;
                    self.text(&text, false)?;
                }
                Event::Comment(text) => {
                    cursor::check_comment(&text)?;
                    self.builder.comment(&text);
                }
                Event::PI(inside) => {
                    let (target, data) = cursor::processing_instruction(&inside)?;
                    self.builder.processing_instruction(target, data);
                }
                Event::Decl(_) => {
                    bail!(Xml, "an XML declaration must be the first thing in a file")
                }
                Event::DocType(_) => {
                    bail!(
                        Xml,
                        "`<!DOCTYPE` may come only once, in capitals, before the root element"
                    )
                }
                Event::Eof => break,
            }
        }
        match self.open.get(outer_depth..).and_then(<[_]>::last) {
            Some(element) => {
                self.offset = element.offset;
                let name = excerpt(self.builder.names().qname(element.name).qualified);
                bail!(Xml, "the element `<{name}>` is never closed")
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn end_tag(&mut self) {
        if let Some(element) = self.open.pop() {
            self.bindings.restore(element.bindings_mark);
            self.builder.end_element();
        }
    }

    #[inline]
    fn text(&mut self, text: &str, may_hold_cdata_end: bool) -> Result<()> {
        if self.open.is_empty() {
            self.point_at(chars::trim_start(text));
            return if chars::is_blank(text) { Ok(()) } else { self.expect_inside_root("text") };
        }
        if may_hold_cdata_end && let Some(at) = text.find("]]>") {
            self.point_at(&text[at..]);
            bail!(Xml, "text may not contain `]]>`; write it as `]]&gt;`");
        }
        self.builder.text(text, self.span_in_source(text));
        Ok(())
    }

    fn reference(&mut self, name: &str) -> Result<()> {
        self.expect_inside_root("a reference")?;
        if let Some(c) = entities::character(name)? {
            self.builder.text(c.encode_utf8(&mut [0; 4]), None);
            return Ok(());
        }
        self.entities.check_tree(self.builder.size())?;
        let (text, file) = self.entities.enter(name)?;
        let result = crate::budget::with_stack(|| self.read(&text));
        self.entities.leave(name);
        match file {
            Some(file) => result.map_err(|error| error.note(format!("in `{}`", excerpt(&file)))),
            None => result,
        }
    }

    fn expect_inside_root(&self, what: &str) -> Result<()> {
        if self.open.is_empty() {
            bail!(Xml, "{what} may not stand outside the root element");
        }
        Ok(())
    }

    #[inline]
    pub(super) fn span_in_source(&self, text: &str) -> Option<Span> {
        offset_in(self.source, text).map(|start| Span::new(start, start + text.len()))
    }

    /// Makes errors point at `text`, unless it comes from an entity.
    #[inline]
    pub(super) fn point_at(&mut self, text: &str) {
        self.offset = offset_in(self.source, text).unwrap_or(self.offset);
    }

    /// Records the present offset as the position of the next node.
    pub(super) fn keep_position(&mut self) {
        let (from, position) = self.located;
        if let Some(passed) = self.source.as_bytes().get(from..self.offset) {
            self.located = (self.offset, position.after(passed));
        }
        let nodes = self.builder.next_id() as usize + 1;
        self.builder.extras().positions.resize(nodes, self.located.1);
    }
}

fn tokenizer_error(cause: quick_xml::Error) -> Error {
    match cause {
        quick_xml::Error::IllFormed(IllFormedError::MismatchedEndTag { expected, found }) => {
            error!(Xml, "expected `</{}>`, but found `</{}>`", excerpt(&expected), excerpt(&found))
        }
        quick_xml::Error::IllFormed(IllFormedError::UnmatchedEndTag(name)) => {
            error!(Xml, "`</{}>` closes no open element", excerpt(&name))
        }
        quick_xml::Error::IllFormed(IllFormedError::UnclosedReference) => {
            entities::stray_ampersand()
        }
        quick_xml::Error::Syntax(cause) => error!(Xml, "{cause}"),
        other => error!(Xml, "{other}"),
    }
}

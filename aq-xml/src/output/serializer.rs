//! The XML, HTML and text output methods.

use super::elements::Elements;
use super::escape::{Context, Writer};
use super::{Method, Output, Settings, html};
use crate::error::Result;
use crate::tree::{ExpandedName, QName, XML_NAMESPACE};
use crate::{chars, uri};

/// Indentation stops growing here, so that deep results stay small.
const MAX_INDENT: usize = 40;

/// What is known of the content of an open element, or of the top level.
#[derive(Clone, Copy)]
struct Level {
    text_context: Context,
    /// Whether white space may be added between the children.
    indents: bool,
    /// Whether that holds for elements further in.
    indents_inside: bool,
    /// How many line breaks had been added when the element began.
    earlier_breaks: usize,
    has_children: bool,
    /// Whether this is HTML's `head`, which has been given a content type.
    is_head: bool,
    has_end_tag: bool,
}

/// A node that comes before the first element has decided the method.
enum Early {
    Space(String),
    Aside(Option<String>, String),
}

pub(super) struct Serializer<'a> {
    settings: &'a Settings,
    writer: Writer,
    /// The method, once anything has been written.
    method: Option<Method>,
    early: Vec<Early>,
    early_bytes: usize,
    level: Level,
    outer_levels: Vec<Level>,
    /// Where indentation was added, each time up to the next `<`.
    added_breaks: Vec<usize>,
    has_element: bool,
    ends_with_newline: bool,
}

impl<'a> Serializer<'a> {
    pub(super) fn new(settings: &'a Settings, capacity: usize) -> Self {
        Self {
            settings,
            writer: Writer::new(settings.charset, capacity),
            method: None,
            early: Vec::new(),
            early_bytes: 0,
            level: Level {
                text_context: Context::Text,
                indents: false,
                indents_inside: false,
                earlier_breaks: 0,
                has_children: false,
                is_head: false,
                has_end_tag: false,
            },
            outer_levels: Vec::new(),
            added_breaks: Vec::new(),
            has_element: false,
            ends_with_newline: false,
        }
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.writer.out.len() + self.early_bytes
    }

    /// The method, which is decided by the first call if the stylesheet names none.
    #[inline]
    fn method(&mut self, first_element: Option<QName<'_>>) -> Result<Method> {
        match self.method {
            Some(method) => Ok(method),
            None => self.begin(first_element),
        }
    }

    #[cold]
    fn begin(&mut self, first_element: Option<QName<'_>>) -> Result<Method> {
        let settings = self.settings;
        first_element.map_or(Ok(()), |name| settings.check_first_element(name))?;
        let is_html = first_element
            .is_some_and(|name| name.uri.is_empty() && name.qualified.eq_ignore_ascii_case("html"));
        let method = settings.method.unwrap_or(if is_html { Method::Html } else { Method::Xml });
        self.method = Some(method);
        let indents = method != Method::Text && settings.indent.unwrap_or(method == Method::Html);
        self.level.indents = indents;
        self.level.indents_inside = indents;
        self.ends_with_newline = indents;
        if method == Method::Text {
            self.level.text_context = Context::Plain;
        } else if method == Method::Xml && !settings.omit_declaration {
            // XML 1.0 serves for any other version that is asked for, as XSLT allows.
            if settings.version.as_deref() == Some("1.1") {
                self.writer.use_xml_1_1();
                self.writer.markup("<?xml version=\"1.1\" encoding=\"");
            } else {
                self.writer.markup("<?xml version=\"1.0\" encoding=\"");
            }
            self.writer.markup(settings.encoding());
            self.writer.markup(match settings.standalone {
                Some(true) => "\" standalone=\"yes\"?>",
                Some(false) => "\" standalone=\"no\"?>",
                None => "\"?>",
            });
            if first_element.is_some() || matches!(self.early.first(), Some(Early::Aside(..))) {
                self.writer.markup("\n");
            }
            self.ends_with_newline = true;
        }
        self.early_bytes = 0;
        for node in std::mem::take(&mut self.early) {
            match node {
                Early::Space(text) => self.text(&text, false)?,
                Early::Aside(target, text) => self.aside(target.as_deref(), &text)?,
            }
        }
        Ok(method)
    }

    fn keep_early(&mut self, node: Early, bytes: usize) {
        self.early_bytes += bytes + size_of::<Early>();
        self.early.push(node);
    }

    /// Takes the indentation out of an element that turns out to hold text, where it would show.
    #[cold]
    fn unindent(&mut self) {
        let breaks = self.added_breaks.split_off(self.level.earlier_breaks);
        let Some(&first) = breaks.first() else { return };
        let content = self.writer.out.split_off(first);
        let ends = breaks.iter().skip(1).map(|end| end - first).chain([content.len()]);
        for (start, end) in breaks.iter().zip(ends) {
            self.writer.out.push_str(content[start - first..end].trim_start());
        }
    }

    fn new_line(&mut self, depth: usize) {
        self.added_breaks.push(self.writer.out.len());
        self.writer.markup("\n");
        self.writer.out.extend(std::iter::repeat_n("  ", depth.min(MAX_INDENT)));
    }

    /// Prepares for a child that is not text.
    #[inline]
    fn start_child(&mut self) {
        self.writer.close_cdata();
        if self.level.indents && (self.level.has_children || !self.outer_levels.is_empty()) {
            self.new_line(self.outer_levels.len());
        }
        self.level.has_children = true;
    }

    pub(super) fn start_tag(&mut self, tag: &Elements, is_empty: bool) -> Result<()> {
        let name = tag.name();
        let method = self.method(Some(name))?;
        if method == Method::Text {
            return Ok(());
        }
        // In XSLT 2.0 the content type that the serialiser adds replaces the stylesheet's own.
        if self.level.is_head && self.settings.is_later && is_empty && is_content_type(tag) {
            return Ok(());
        }
        let html = (method == Method::Html && name.uri.is_empty())
            .then(|| html::Element::named(name.qualified));
        if method == Method::Html && !html.is_some_and(|element| element.is_block) {
            self.level.indents = false;
        }
        self.start_child();
        if !std::mem::replace(&mut self.has_element, true) {
            self.doctype(method, name.qualified)?;
        }
        self.writer.markup("<");
        self.writer.name(name.qualified)?;
        for (prefix, uri) in tag.declarations() {
            self.writer.markup(if prefix.is_empty() { " xmlns" } else { " xmlns:" });
            self.writer.name(prefix)?;
            self.value(uri, Context::Attribute)?;
        }
        for (name, value) in tag.attributes() {
            self.writer.markup(" ");
            self.writer.name(name.qualified)?;
            match html {
                Some(_) if name.uri.is_empty() => self.html_value(name.qualified, value)?,
                _ => self.value(value, Context::Attribute)?,
            }
        }
        if is_empty && html.is_none() {
            self.writer.markup("/>");
            return Ok(());
        }
        self.writer.markup(">");
        let inner = self.level_inside(tag, method, html);
        self.outer_levels.push(std::mem::replace(&mut self.level, inner));
        if html.is_some_and(|element| element.is_head) {
            self.content_type()?;
        }
        if is_empty {
            self.end_tag(name.qualified);
        }
        Ok(())
    }

    #[inline]
    fn level_inside(&self, tag: &Elements, method: Method, html: Option<html::Element>) -> Level {
        let element = html.unwrap_or_default();
        let preserves = |(name, value): (QName<'_>, &str)| {
            name.uri == XML_NAMESPACE && name.local() == "space" && value == "preserve"
        };
        let indents_inside = self.level.indents_inside
            && (self.level.indents || method == Method::Html || self.outer_levels.is_empty())
            && !element.is_preformatted
            && !tag.attributes().any(preserves);
        let cdata = &self.settings.cdata_elements;
        let is_cdata = !cdata.is_empty()
            && method == Method::Xml
            && cdata.contains(&ExpandedName::new(tag.name().uri, tag.name().local()));
        Level {
            text_context: match (element.is_script, is_cdata) {
                (true, _) => Context::Verbatim,
                (_, true) => Context::Cdata,
                _ => Context::Text,
            },
            indents: indents_inside && (method == Method::Xml || element.is_block),
            indents_inside,
            earlier_breaks: self.added_breaks.len(),
            has_children: false,
            is_head: element.is_head,
            has_end_tag: !element.is_void,
        }
    }

    #[inline]
    fn value(&mut self, value: &str, context: Context) -> Result<()> {
        self.writer.markup("=\"");
        self.writer.write(value, context)?;
        self.writer.markup("\"");
        Ok(())
    }

    fn html_value(&mut self, name: &str, value: &str) -> Result<()> {
        if html::is_minimised(name, value) {
            Ok(())
        } else if !value.is_ascii() && html::holds_uri(name) {
            self.value(&uri::percent_encode(value, |_| true), Context::HtmlAttribute)
        } else {
            self.value(value, Context::HtmlAttribute)
        }
    }

    fn content_type(&mut self) -> Result<()> {
        let media_type = self.settings.media_type.as_deref().unwrap_or("text/html");
        let content = format!("{media_type}; charset={}", self.settings.encoding());
        self.start_child();
        self.writer.markup("<meta http-equiv=\"Content-Type\" content");
        self.value(&content, Context::HtmlAttribute)?;
        self.writer.markup(">");
        Ok(())
    }

    fn doctype(&mut self, method: Method, root: &str) -> Result<()> {
        let Settings { doctype_public: public, doctype_system: system, version, .. } =
            self.settings;
        let is_html = method == Method::Html;
        let is_html5 = is_html && version.as_deref().is_some_and(|it| it.starts_with('5'));
        if system.is_none() && !(is_html && public.is_some()) && !is_html5 {
            return Ok(());
        }
        self.writer.markup("<!DOCTYPE ");
        self.writer.name(if is_html { "html" } else { root })?;
        self.writer.markup(match (public, system) {
            (Some(_), _) => " PUBLIC",
            (None, Some(_)) => " SYSTEM",
            (None, None) => "",
        });
        for id in public.iter().chain(system) {
            let quote = if id.contains('"') { '\'' } else { '"' };
            self.writer.write(&format!(" {quote}{id}{quote}"), Context::Verbatim)?;
        }
        self.writer.markup(">\n");
        Ok(())
    }

    #[inline]
    pub(super) fn end_tag(&mut self, name: &str) {
        let Some(outer) = self.outer_levels.pop() else { return };
        let level = std::mem::replace(&mut self.level, outer);
        self.writer.close_cdata();
        if level.indents && level.has_children {
            self.new_line(self.outer_levels.len());
        }
        if level.has_end_tag {
            self.writer.markup("</");
            self.writer.markup(name);
            self.writer.markup(">");
        }
    }

    #[inline]
    pub(super) fn text(&mut self, text: &str, unescaped: bool) -> Result<()> {
        if self.method.is_none() {
            if self.settings.method.is_none() && chars::is_blank(text) {
                self.keep_early(Early::Space(text.to_owned()), text.len());
                return Ok(());
            }
            self.begin(None)?;
        }
        let is_xml_element = self.method == Some(Method::Xml) && !self.outer_levels.is_empty();
        if self.level.indents && self.level.has_children && is_xml_element {
            self.unindent();
        }
        self.level.indents = false;
        self.ends_with_newline &= !self.outer_levels.is_empty();
        match self.level.text_context {
            Context::Text | Context::Cdata if unescaped => {
                self.writer.close_cdata();
                self.writer.write(text, Context::Unescaped)
            }
            Context::Cdata => {
                self.writer.open_cdata();
                self.writer.write(text, Context::Cdata)
            }
            context => self.writer.write(text, context),
        }
    }

    /// Writes a processing instruction if there is a target, and else a comment.
    pub(super) fn aside(&mut self, target: Option<&str>, text: &str) -> Result<()> {
        let Some(method) = self.method else {
            let bytes = text.len() + target.map_or(0, str::len);
            self.keep_early(Early::Aside(target.map(str::to_owned), text.to_owned()), bytes);
            return Ok(());
        };
        if method == Method::Text {
            return Ok(());
        }
        self.level.indents &= method == Method::Xml || self.outer_levels.is_empty();
        self.start_child();
        let (start, space, end) = match target {
            None => ("<!--", "", "-->"),
            Some(_) => (
                "<?",
                if text.is_empty() { "" } else { " " },
                if method == Method::Html { ">" } else { "?>" },
            ),
        };
        [start, target.unwrap_or(""), space, text, end]
            .into_iter()
            .try_for_each(|part| self.writer.write(part, Context::Verbatim))
    }

    pub(super) fn finish(mut self) -> Result<Output> {
        let method = self.method(None)?;
        if self.ends_with_newline && !self.writer.out.is_empty() {
            self.writer.markup("\n");
        }
        Ok(Output {
            text: self.writer.out,
            method,
            charset: self.settings.charset,
            encoding: self.settings.encoding.clone(),
            media_type: self.settings.media_type.clone(),
        })
    }
}

fn is_content_type(tag: &Elements) -> bool {
    let says_so = |(name, value): (QName<'_>, &str)| {
        name.qualified.eq_ignore_ascii_case("http-equiv")
            && chars::trim(value).eq_ignore_ascii_case("content-type")
    };
    tag.name().qualified.eq_ignore_ascii_case("meta") && tag.attributes().any(says_so)
}

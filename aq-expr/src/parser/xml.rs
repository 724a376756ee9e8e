//! Oracle's XML calls, as methods (`x.extract('/a')`) and as functions (`extract(x, '/a')`).

use aq_xml::{XPath, XPathBuilder};

use super::{Level, Parser};
use crate::ast::Expr;
use crate::lexer::{self, Parsed};
use crate::xml::{Query, Wanted};

impl Parser<'_> {
    pub(super) fn xml_function(&mut self) -> Parsed<Expr> {
        let name = self.next;
        self.next += 2;
        self.open()?;
        let operand = self.expression(Level::Or)?;
        self.expect(",")?;
        self.query(name, operand).and_then(|query| self.xml_methods(query))
    }

    /// Applies each method that follows.
    pub(super) fn xml_methods(&mut self, mut operand: Expr) -> Parsed<Expr> {
        while self.at_xml_method() {
            let name = self.next + 1;
            self.next += 3;
            self.height += 1;
            self.open()?;
            operand = self.query(name, operand)?;
        }
        Ok(operand)
    }

    /// Reads from the XPath to the closing bracket, and a getter after that.
    fn query(&mut self, name: usize, operand: Expr) -> Parsed<Expr> {
        let xpath = self.xpath()?;
        self.close(")")?;
        let wanted = match self.token(name) {
            name if name.is("existsNode") => Wanted::Presence,
            name if name.is("extractValue") => Wanted::Text,
            _ => self.getter()?,
        };
        Ok(Expr::Xml(Box::new(Query { operand, xpath, wanted, limits: self.xml_limits })))
    }

    fn getter(&mut self) -> Parsed<Wanted> {
        if self.at_xml_method() || !self.accept(".") {
            return Ok(Wanted::Fragment);
        }
        let wanted = if self.accept("getNumberVal") {
            Wanted::Number
        } else if self.accept("getStringVal") || self.accept("getClobVal") {
            Wanted::Fragment
        } else {
            return Err(self.expected("getStringVal() or getNumberVal()"));
        };
        self.expect("(")?;
        self.expect(")").map(|()| wanted)
    }

    fn xpath(&mut self) -> Parsed<XPath> {
        let literal = *self.peek();
        let text = self.string()?;
        let limits = aq_xml::Limits::new().expression_bytes(usize::MAX);
        let mut builder = XPath::builder().limits(limits.expression_depth(self.max_nesting));
        if self.accept(",") {
            let wrong = "expected namespaces such as 'xmlns=\"urn:a\" xmlns:b=\"urn:b\"'";
            let declarations = self.string()?;
            builder =
                declare(builder, &declarations).ok_or_else(|| self.error(self.next - 1, wrong))?;
        }
        builder.compile(&text).map_err(|error| {
            let (line, column) = (error.line().unwrap_or(1), error.column().unwrap_or(1));
            let lines = text.split_inclusive('\n').take(line as usize - 1);
            let start: usize = lines.map(str::len).sum();
            let before =
                text[..start].chars().chain(text[start..].chars().take(column as usize - 1));
            // The literal has a quote before it, and each quote in it doubled.
            let written: usize = before.map(|c| if c == '\'' { 2 } else { c.len_utf8() }).sum();
            let problem = format_args!("in the XPath, {}", error.message());
            lexer::error_at(self.source, literal.offset + 1 + written, problem)
        })
    }
}

/// Namespaces are written as in a start tag, so the XML parser reads them.
fn declare(builder: XPathBuilder, declarations: &str) -> Option<XPathBuilder> {
    let tag = aq_xml::Document::parse_str(&format!("<a {declarations}/>")).ok()?;
    let tag = Some(tag.root_element()).filter(|tag| tag.attributes().next().is_none())?;
    Some(tag.namespace_declarations().fold(builder, |builder, (prefix, uri)| match prefix {
        "" => builder.default_namespace(uri),
        prefix => builder.namespace(prefix, uri),
    }))
}

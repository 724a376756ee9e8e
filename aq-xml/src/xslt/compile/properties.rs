//! Top-level elements that only set properties: output, white space, decimal formats and aliases.

use super::declarations::{Declaration, priority_of_test};
use super::literals::Alias;
use super::syntax::qualified_name;
use super::{Compiler, Element};
use crate::charset::Charset;
use crate::error::{Result, error, excerpt};
use crate::tree::{ExpandedName, Node, NodeKind, NodeTest};
use crate::xpath::later_versions::NEEDS_2_0;
use crate::xslt::decimal::Symbols;
use crate::xslt::program::{self, locate};
use crate::{Method, chars};

impl Compiler {
    /// Reads the declarations in order of precedence, so that the later overrides the earlier.
    pub(super) fn properties(&mut self, declarations: &[Declaration<'_>]) -> Result<()> {
        let mut space_rules = Vec::new();
        let mut default_format = None;
        for (element, precedence) in declarations {
            element.expect_empty()?;
            match element.node.local_name() {
                "output" => self.output(element)?,
                "namespace-alias" => self.alias(element)?,
                "decimal-format" => self.decimal_format(element, &mut default_format)?,
                name => {
                    let list = element.required("elements")?;
                    for word in chars::words(list.value()) {
                        let test = name_test(word, list, element.context.default_namespace)
                            .map_err(|error| locate(error, list))?;
                        space_rules.push((precedence.own, test, name == "strip-space"));
                    }
                }
            }
        }
        self.program.default_decimal_format = default_format.unwrap_or_default();
        space_rules.sort_by(|a, b| {
            a.0.cmp(&b.0).then(priority_of_test(&a.1).total_cmp(&priority_of_test(&b.1)))
        });
        if space_rules.iter().any(|&(_, _, strips)| strips) {
            self.program.space_rules =
                space_rules.into_iter().rev().map(|it| (it.1, it.2)).collect();
        }
        Ok(())
    }

    fn output(&mut self, element: &Element<'_>) -> Result<()> {
        let output = &mut self.program.output;
        if let Some(method) = element.attribute("method") {
            output.method = output_method(element, method)?.or(output.method);
        }
        if let Some(encoding) = element.attribute("encoding") {
            let label = chars::trim(encoding.value());
            output.charset = Charset::for_label(label).ok_or_else(|| {
                locate(error!(Encoding, "unknown output encoding `{}`", excerpt(label)), encoding)
            })?;
            output.encoding = Some(label.to_owned());
        }
        for (name, setting) in [
            ("version", &mut output.version),
            ("doctype-public", &mut output.doctype_public),
            ("doctype-system", &mut output.doctype_system),
            ("media-type", &mut output.media_type),
        ] {
            if let Some(value) = element.node.attribute(name) {
                *setting = (!value.is_empty() || !element.is_later()).then(|| value.to_owned());
            }
        }
        output.omit_declaration =
            element.yes_or_no("omit-xml-declaration")?.unwrap_or(output.omit_declaration);
        output.standalone = match element.node.attribute("standalone") {
            Some("omit") if element.is_later() => None,
            _ => element.yes_or_no("standalone")?.or(output.standalone),
        };
        output.indent = element.yes_or_no("indent")?.or(output.indent);
        if let Some(list) = element.attribute("cdata-section-elements") {
            for word in chars::words(list.value()) {
                let name = program::expand(word, list).map_err(|error| locate(error, list))?;
                let default = list.lookup_namespace("").filter(|_| name.uri.is_empty());
                output
                    .cdata_elements
                    .insert(default.map_or(name, |uri| ExpandedName::new(uri, word)));
            }
        }
        Ok(())
    }

    fn alias(&mut self, element: &Element<'_>) -> Result<()> {
        let namespace = |name| {
            let attribute = element.required(name)?;
            match chars::trim(attribute.value()) {
                "#default" => Ok(attribute.lookup_namespace("").unwrap_or("")),
                prefix => program::namespace(prefix, attribute).map_err(|it| locate(it, attribute)),
            }
        };
        let (literal, result) = (namespace("stylesheet-prefix")?, namespace("result-prefix")?);
        let prefix = chars::trim(element.required("result-prefix")?.value());
        let prefix = element.is_later().then(|| prefix.replace("#default", ""));
        self.aliases.insert(literal.to_owned(), Alias { uri: result.to_owned(), prefix });
        Ok(())
    }

    fn decimal_format(
        &mut self,
        element: &Element<'_>,
        default: &mut Option<Symbols>,
    ) -> Result<()> {
        let mut symbols = Symbols::default();
        for (name, symbol) in [
            ("decimal-separator", &mut symbols.decimal_separator),
            ("grouping-separator", &mut symbols.grouping_separator),
            ("minus-sign", &mut symbols.minus_sign),
            ("percent", &mut symbols.percent),
            ("per-mille", &mut symbols.per_mille),
            ("zero-digit", &mut symbols.zero_digit),
            ("digit", &mut symbols.digit),
            ("pattern-separator", &mut symbols.pattern_separator),
        ] {
            *symbol =
                element.optional(name, "one character", |it| it.parse().ok())?.unwrap_or(*symbol);
        }
        for (name, word) in
            [("infinity", &mut symbols.infinity), ("NaN", &mut symbols.not_a_number)]
        {
            if let Some(value) = element.node.attribute(name) {
                value.clone_into(word);
            }
        }
        let declared = match element.attribute("name").map(qualified_name).transpose()? {
            Some(name) => self.program.decimal_formats.entry(name).or_insert(symbols.clone()),
            None => default.get_or_insert(symbols.clone()),
        };
        if *declared != symbols {
            return Err(element.error("conflicts with an earlier one of the same name"));
        }
        Ok(())
    }
}

fn output_method(element: &Element<'_>, method: Node<'_>) -> Result<Option<Method>> {
    let error = match chars::trim(method.value()) {
        "xml" => return Ok(Some(Method::Xml)),
        "html" => return Ok(Some(Method::Html)),
        "text" => return Ok(Some(Method::Text)),
        name @ ("xhtml" | "json" | "adaptive") => {
            error!(Unsupported, "the output method `{name}`: {NEEDS_2_0}")
        }
        _ if element.ignores_faults() => return Ok(None),
        name => {
            error!(Unsupported, "the output method `{}` is not xml, html or text", excerpt(name))
        }
    };
    Err(locate(error, method))
}

fn name_test(word: &str, at: Node<'_>, default_namespace: &str) -> Result<NodeTest> {
    Ok(match word.strip_suffix(":*") {
        _ if word == "*" => NodeTest::Kind(NodeKind::Element),
        Some(prefix) => {
            NodeTest::InNamespace(NodeKind::Element, program::namespace(prefix, at)?.into())
        }
        None if chars::is_ncname(word) => {
            NodeTest::Named(NodeKind::Element, ExpandedName::new(default_namespace, word))
        }
        None => NodeTest::Named(NodeKind::Element, program::expand(word, at)?),
    })
}

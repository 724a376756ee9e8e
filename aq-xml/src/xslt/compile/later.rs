//! The attributes that XSLT 2.0 and 3.0 add. Each is honoured or refused, and none is ignored.

use std::collections::{HashMap, HashSet};

use super::syntax::{lists, qualified_name, xslt_name};
use super::{Compiler, Element};
use crate::chars;
use crate::error::{Error, ErrorKind, Result, error, excerpt};
use crate::tree::{ExpandedName, Node};
use crate::xpath::ast::Expr;
use crate::xpath::later_versions::NEEDS_2_0;
use crate::xpath::typed::sequence_type::SequenceType;
use crate::xpath::typed::{self, type_error};
use crate::xslt::program::{self, Action, Body, Source, locate};

const CODEPOINT_COLLATION: &str = "http://www.w3.org/2005/xpath-functions/collation/codepoint";

/// Those that any element may have.
const STANDARD: &str =
    "version exclude-result-prefixes extension-element-prefixes xpath-default-namespace";

/// Whether the meaning that a later version gives `attribute` is the one that it gets here.
pub(super) fn is_honoured(element: &Element<'_>, attribute: Node<'_>) -> bool {
    let (name, value) = (attribute.local_name(), chars::trim(attribute.value()));
    let implemented = match element.xslt_name() {
        None => "use-attribute-sets",
        Some(_) if !element.is_later() => "",
        Some("variable" | "with-param") => "as",
        Some("param") => "as required",
        Some("value-of") => "separator",
        Some("attribute") => "select separator",
        Some("comment" | "processing-instruction") => "select",
        Some("sort") => "stable",
        Some(_) => "",
    };
    // These values ask for what happens without the attribute.
    let neutral = match name {
        "copy-namespaces"
        | "inherit-namespaces"
        | "escape-uri-attributes"
        | "include-content-type" => "yes true 1",
        "tunnel" | "expand-text" | "byte-order-mark" | "undeclare-prefixes" => "no false 0",
        "validation" | "default-validation" => "strip preserve",
        "input-type-annotations" => "strip preserve unspecified",
        "normalization-form" => "none",
        "default-collation" => CODEPOINT_COLLATION,
        "collation" if ["lang", "case-order"].iter().all(|it| element.attribute(it).is_none()) => {
            CODEPOINT_COLLATION
        }
        _ => "",
    };
    lists(STANDARD, name)
        || lists(implemented, name)
        || (!value.is_empty() && lists(neutral, value))
}

pub(super) fn refusal(element: &Element<'_>, attribute: Node<'_>) -> Error {
    let (name, value) = (excerpt(attribute.name()), excerpt(attribute.value()));
    let element = excerpt(element.node.name());
    locate(error!(Unsupported, "`{name}=\"{value}\"` on <{element}>: {NEEDS_2_0}"), attribute)
}

/// The type in the `as` attribute of a variable or a parameter whose value is `source`.
pub(super) fn declared_type(
    element: &Element<'_>,
    source: &Source,
) -> Result<Option<Box<SequenceType>>> {
    let Some(attribute) = element.attribute("as").filter(|_| element.is_later()) else {
        return Ok(None);
    };
    let expand = |name: &str| program::expand(name, attribute).ok();
    let declared =
        SequenceType::parse(element.required("name")?.value(), attribute.value(), expand);
    // With `as`, content makes a sequence and not a tree. One text node is the same in both.
    let fits = |declared: &SequenceType| match source {
        Source::Select(_) => true,
        Source::Content(body) => declared.is_atomic() && makes_one_text_node(body),
    };
    declared.filter(fits).map(|it| Some(it.into())).ok_or_else(|| refusal(element, attribute))
}

fn makes_one_text_node(body: &Body) -> bool {
    crate::budget::with_stack(|| match &body[..] {
        [only] => match &only.action {
            Action::ValueOf { .. } => true,
            Action::Choose { branches, otherwise } => {
                branches.iter().map(|it| &it.body).chain([otherwise]).all(makes_one_text_node)
            }
            _ => false,
        },
        _ => false,
    })
}

/// The default of a parameter with `required="yes"`, which is to fail.
pub(super) fn required_value(element: &Element<'_>) -> Result<Option<Expr>> {
    if !element.is_later() || element.yes_or_no("required")? != Some(true) {
        return Ok(None);
    }
    let problem = format!("the required parameter ${} has no value", element.name()?);
    Ok(Some(Expr::Fail(locate(type_error(problem, "give it one"), element.node))))
}

/// The names of a template's parameters, and whether each is required.
pub(super) fn declared_params(template: &Element<'_>) -> HashMap<ExpandedName, bool> {
    let declared = |param: Node<'_>| {
        let name = qualified_name(param.attribute_node("", "name")?).ok()?;
        let required = param.attribute("required").map(chars::trim);
        Some((name, template.is_later() && matches!(required, Some("yes" | "true" | "1"))))
    };
    let is_param = |it: &Node<'_>| xslt_name(*it) == Some("param");
    template.node.children().filter(is_param).filter_map(declared).collect()
}

impl Compiler {
    /// Refuses a `call` of a template that passes an undeclared parameter, or omits a required one.
    pub(super) fn check_passed(
        &self,
        call: &Element<'_>,
        template: usize,
        passed: &[Element<'_>],
    ) -> Result<()> {
        let (declared, called) = (&self.template_params[template], call.name()?);
        self.budget.spend(declared.len())?;
        let refuse = |at: &Element<'_>, problem: String, way_on| {
            Err(locate(type_error(problem, way_on).with_kind(ErrorKind::Stylesheet), at.node))
        };
        let mut names = HashSet::new();
        for argument in passed {
            let name = argument.name()?;
            if !declared.contains_key(&name) {
                let problem = format!("the template `{called}` has no parameter ${name}");
                return refuse(argument, problem, "declare it there");
            }
            names.insert(name);
        }
        let omitted =
            declared.iter().filter(|(name, required)| **required && !names.contains(name));
        omitted.map(|(name, _)| name.to_string()).min().map_or(Ok(()), |name| {
            refuse(
                call,
                format!("the template `{called}` requires the parameter ${name}"),
                "pass it",
            )
        })
    }

    /// The text of all that `select` gives, if the element has that attribute.
    pub(super) fn selected_text(&mut self, element: &Element<'_>) -> Result<Option<Expr>> {
        let Some(items) = self.optional_expression(element, "select")? else {
            let separator = element.attribute("separator");
            return separator.map_or(Ok(None), |it| Err(refusal(element, it)));
        };
        element.expect_empty()?;
        Ok(Some(typed::joined(items, self.optional_template_value(element, "separator")?)))
    }
}

/// Refuses the tokens of `xsl:number` that ask for words.
pub(in crate::xslt) fn check_number_format(picture: &str) -> Result<()> {
    match picture.split(|c: char| !c.is_alphanumeric()).find(|it| matches!(*it, "w" | "W" | "Ww")) {
        Some(token) => Err(error!(Unsupported, "the number format `{token}`: {NEEDS_2_0}")),
        None => Ok(()),
    }
}

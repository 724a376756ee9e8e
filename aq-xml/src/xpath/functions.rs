//! XPath's core function library.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::ast::{Expr, Walk};
use super::eval::{Environment, Focus, release};
use super::object::{Nodes, Object, Text};
use super::{number, strings};
use crate::budget::Budget;
use crate::chars;
use crate::error::{Result, bail};
use crate::tree::XML_NAMESPACE;

#[derive(Clone, Copy)]
pub(crate) enum BooleanFunction {
    Boolean,
    Not,
    True,
    False,
    Lang,
    StartsWith,
    Contains,
}

#[derive(Clone, Copy)]
pub(crate) enum NumberFunction {
    Last,
    Position,
    Count,
    StringLength,
    Number,
    Sum,
    Floor,
    Ceiling,
    Round,
}

#[derive(Clone, Copy)]
pub(crate) enum StringFunction {
    LocalName,
    NamespaceUri,
    Name,
    String,
    Concat,
    SubstringBefore,
    SubstringAfter,
    Substring,
    NormalizeSpace,
    Translate,
}

enum Function {
    Boolean(BooleanFunction),
    Number(NumberFunction),
    String(StringFunction),
    Id,
}

/// The arity of the functions whose argument defaults to the context node.
pub(crate) const OPTIONAL_NODE: RangeInclusive<usize> = 0..=1;

fn lookup(name: &str) -> Option<(Function, RangeInclusive<usize>)> {
    use {BooleanFunction as B, Function as F, NumberFunction as N, StringFunction as S};
    Some(match name {
        "last" => (F::Number(N::Last), 0..=0),
        "position" => (F::Number(N::Position), 0..=0),
        "count" => (F::Number(N::Count), 1..=1),
        "id" => (F::Id, 1..=1),
        "local-name" => (F::String(S::LocalName), OPTIONAL_NODE),
        "namespace-uri" => (F::String(S::NamespaceUri), OPTIONAL_NODE),
        "name" => (F::String(S::Name), OPTIONAL_NODE),
        "string" => (F::String(S::String), OPTIONAL_NODE),
        "concat" => (F::String(S::Concat), 2..=usize::MAX),
        "starts-with" => (F::Boolean(B::StartsWith), 2..=2),
        "contains" => (F::Boolean(B::Contains), 2..=2),
        "substring-before" => (F::String(S::SubstringBefore), 2..=2),
        "substring-after" => (F::String(S::SubstringAfter), 2..=2),
        "substring" => (F::String(S::Substring), 2..=3),
        "string-length" => (F::Number(N::StringLength), OPTIONAL_NODE),
        "normalize-space" => (F::String(S::NormalizeSpace), OPTIONAL_NODE),
        "translate" => (F::String(S::Translate), 3..=3),
        "boolean" => (F::Boolean(B::Boolean), 1..=1),
        "not" => (F::Boolean(B::Not), 1..=1),
        "true" => (F::Boolean(B::True), 0..=0),
        "false" => (F::Boolean(B::False), 0..=0),
        "lang" => (F::Boolean(B::Lang), 1..=1),
        "number" => (F::Number(N::Number), OPTIONAL_NODE),
        "sum" => (F::Number(N::Sum), 1..=1),
        "floor" => (F::Number(N::Floor), 1..=1),
        "ceiling" => (F::Number(N::Ceiling), 1..=1),
        "round" => (F::Number(N::Round), 1..=1),
        _ => return None,
    })
}

pub(crate) fn is_core_function(name: &str) -> bool {
    lookup(name).is_some()
}

/// Whether a call is known not to look at the context node.
pub(super) fn depends_only_on_arguments(name: &str, arguments: usize) -> bool {
    arguments > 0 && is_core_function(name) && !matches!(name, "id" | "lang")
}

/// Checks the number of arguments, and adds the context node where it is the default.
pub(crate) fn complete_arguments(
    name: &str,
    arity: RangeInclusive<usize>,
    arguments: &mut Vec<Expr>,
) -> Result<()> {
    if !arity.contains(&arguments.len()) {
        let expected = match arity.into_inner() {
            (1, 1) => "1 argument".to_owned(),
            (least, usize::MAX) => format!("at least {least} arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        bail!(XPath, "{name}() takes {expected}, not {}", arguments.len());
    }
    if arguments.is_empty() && arity == OPTIONAL_NODE {
        arguments.push(Expr::ContextNode);
    }
    Ok(())
}

/// Compiles a call, taking `arguments`, if `name` is a core function.
pub(super) fn compile(name: &str, arguments: &mut Vec<Expr>) -> Result<Option<Expr>> {
    let Some((function, arity)) = lookup(name) else { return Ok(None) };
    complete_arguments(name, arity, arguments)?;
    let mut arguments = std::mem::take(arguments);
    Ok(match function {
        Function::Boolean(function) => Some(Expr::BooleanCall(function, arguments)),
        Function::Number(function) => Some(Expr::NumberCall(function, arguments)),
        Function::String(function) => Some(Expr::StringCall(function, arguments)),
        Function::Id => arguments.pop().map(|argument| Expr::Id(argument.into())),
    })
}

impl BooleanFunction {
    pub(super) fn call<'a>(
        self,
        arguments: &'a [Expr],
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<bool> {
        let mut string = |index: usize| arguments[index].string(env, at);
        Ok(match self {
            Self::True => true,
            Self::False => false,
            Self::StartsWith => string(0)?.starts_with(&*string(1)?),
            Self::Contains => string(0)?.contains(&*string(1)?),
            Self::Boolean => arguments[0].boolean(env, at)?,
            Self::Not => !arguments[0].boolean(env, at)?,
            Self::Lang => {
                let wanted = string(0)?;
                for node in at.node.ancestors_or_self() {
                    env.budget().spend(1 + node.attributes().count())?;
                    if let Some(language) = node.attribute_in(XML_NAMESPACE, "lang") {
                        let (head, rest) =
                            language.split_at_checked(wanted.len()).unwrap_or(("", "?"));
                        let ends = rest.is_empty() || rest.starts_with('-');
                        return Ok(ends && head.eq_ignore_ascii_case(&wanted));
                    }
                }
                false
            }
        })
    }
}

impl NumberFunction {
    pub(super) fn call<'a>(
        self,
        arguments: &'a [Expr],
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<f64> {
        Ok(match self {
            Self::Last => at.size as f64,
            Self::Position => at.position as f64,
            Self::Count => {
                let nodes = arguments[0].nodes(env, at)?;
                let count = nodes.len();
                release(nodes, env);
                count as f64
            }
            Self::StringLength => arguments[0].string(env, at)?.chars().count() as f64,
            Self::Number => arguments[0].number(env, at)?,
            Self::Sum => {
                let (mut sum, budget) = (0.0, &env.budget().clone());
                arguments[0].visit_nodes(Walk::DocumentOrder, env, at, |node| {
                    sum += number::parse(&Text::of(node, budget)?);
                    Ok(true)
                })?;
                sum
            }
            Self::Floor => arguments[0].number(env, at)?.floor(),
            Self::Ceiling => arguments[0].number(env, at)?.ceil(),
            Self::Round => number::round(arguments[0].number(env, at)?),
        })
    }
}

impl StringFunction {
    pub(super) fn call<'a>(
        self,
        arguments: &'a [Expr],
        env: &mut impl Environment<'a>,
        at: &Focus<'a>,
    ) -> Result<Text<'a>> {
        let budget = &env.budget().clone();
        let mut string = |index: usize| arguments[index].string(env, at);
        Ok(match self {
            Self::String => string(0)?,
            Self::Concat => {
                let mut joined = String::with_capacity(48);
                for index in 0..arguments.len() {
                    let part = string(index)?;
                    budget.check_output(joined.len() + part.len())?;
                    joined.push_str(&part);
                }
                Text::Owned(joined)
            }
            Self::SubstringBefore | Self::SubstringAfter => {
                let (text, separator) = (string(0)?, string(1)?);
                let range = match (strings::find(&text, &separator), self) {
                    (None, _) => 0..0,
                    (Some(found), Self::SubstringBefore) => 0..found,
                    (Some(found), _) => found + separator.len()..text.len(),
                };
                text.slice(range)
            }
            Self::NormalizeSpace => strings::normalize_space(string(0)?),
            Self::Translate => {
                let translated = strings::translate(&string(0)?, &string(1)?, &string(2)?);
                budget.check_output(translated.len())?;
                Text::Owned(translated)
            }
            Self::Substring => {
                let text = string(0)?;
                let start = arguments[1].number(env, at)?;
                let length = arguments.get(2).map(|it| it.number(env, at)).transpose()?;
                let range = strings::substring(&text, start, length);
                text.slice(range)
            }
            Self::LocalName | Self::NamespaceUri | Self::Name => {
                let name =
                    arguments[0].first(env, at)?.map(|node| node.qname()).unwrap_or_default();
                Text::Borrowed(match self {
                    Self::LocalName => name.local(),
                    Self::NamespaceUri => name.uri,
                    _ => name.qualified,
                })
            }
        })
    }
}

pub(super) fn id<'a>(
    argument: &'a Expr,
    env: &mut impl Environment<'a>,
    at: &Focus<'a>,
) -> Result<Nodes<'a>> {
    let document = at.node.document();
    let mut found = BTreeSet::new();
    for_each_string(argument.object(env, at)?, env.budget(), |ids| {
        found.extend(chars::words(&ids).filter_map(|id| document.element_by_id(id)));
        Ok(())
    })?;
    Ok(Nodes::Owned(found.into_iter().collect()))
}

/// Passes `visit` the string value of each node of a set, or that of any other value.
pub(crate) fn for_each_string<'a>(
    value: Object<'a>,
    budget: &Budget,
    mut visit: impl FnMut(Text<'a>) -> Result<()>,
) -> Result<()> {
    match value {
        Object::Nodes(nodes) => nodes.iter().try_for_each(|&node| visit(Text::of(node, budget)?)),
        other => visit(other.into_text(budget)?),
    }
}

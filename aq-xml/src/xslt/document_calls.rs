//! The files that calls of `document()` name, as far as that is known before a transformation.

use super::Reach;
use super::program::{Action, Binding, Place, Program, Source, locate};
use crate::error::error;
use crate::xpath::ast::{Expr, Variable};
use crate::xpath::functions::StringFunction;
use crate::xpath::typed::Typed;
use crate::{chars, uri};

/// A name of more parts counts as computed, so that variables which double it cost nothing.
const MAX_PARTS: usize = 32;
const MAX_PART_BYTES: usize = 4096;

/// One call of `document()`. It comes from [`Stylesheet::document_calls`](super::Stylesheet::document_calls).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DocumentCall {
    /// The file, as a [`Resolver`](crate::Resolver) would be asked for it. `None` if the name
    /// depends on the document, or on a parameter whose value is not known.
    pub name: Option<String>,
    /// Whether the name is written in the call itself.
    pub is_literal: bool,
    /// How surely the call is made.
    pub reach: Reach,
    /// The stylesheet's file, line and column, as an error gives them.
    pub place: String,
}

/// A piece of a string that does not depend on the document.
#[derive(Clone)]
pub(super) enum Part {
    Text(Box<str>),
    Global(usize),
}

pub(super) type Constant = Option<Vec<Part>>;

pub(super) struct Call {
    pub(super) place: Place,
    pub(super) name: Constant,
    pub(super) is_literal: bool,
    /// Whether the name is resolved against the source document, not the stylesheet.
    pub(super) is_beside_source: bool,
    pub(super) reach: Reach,
}

/// The string value of `expression`, if literals and variables decide it.
pub(super) fn constant(expression: &Expr, locals: &[Constant]) -> Constant {
    match expression {
        Expr::Literal(text) if text.len() <= MAX_PART_BYTES => Some(vec![Part::Text(text.clone())]),
        Expr::Variable(Variable::Global(index)) => Some(vec![Part::Global(*index)]),
        Expr::Variable(Variable::Local(slot)) => locals.get(*slot)?.clone(),
        Expr::StringCall(StringFunction::Concat | StringFunction::String, parts) => {
            concatenated(parts.iter().map(|part| constant(part, locals)))
        }
        Expr::Typed(_, typed) => match &**typed {
            Typed::Argument(_, _, inner) | Typed::Join { items: inner, .. } => {
                constant(inner, locals)
            }
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn constant_binding(binding: &Binding, locals: &[Constant]) -> Constant {
    match &binding.source {
        Source::Select(select) => constant(select, locals),
        Source::Content(body) => concatenated(body.iter().map(|it| match &it.action {
            Action::ValueOf { value, .. } => constant(value, locals),
            _ => None,
        })),
    }
}

fn concatenated(mut constants: impl Iterator<Item = Constant>) -> Constant {
    constants.try_fold(Vec::new(), |mut all, parts| {
        all.extend(parts?);
        (all.len() <= MAX_PARTS).then_some(all)
    })
}

pub(super) fn resolve(program: &Program, params: &[(&str, Option<&str>)]) -> Vec<DocumentCall> {
    let describe = |call: &Call| {
        let stylesheet = program.node(call.place);
        let name = call.name.as_ref().and_then(|parts| text(program, parts, params)).map(|text| {
            let base = if call.is_beside_source { "" } else { stylesheet.document().name() };
            uri::resolve(base, uri::split_fragment(chars::trim(&text)).0)
        });
        let is_at_hand = name.as_deref().is_some_and(|name| {
            name.is_empty() || program.modules.iter().any(|module| module.name() == name)
        });
        let place = locate(error!(Resource, ""), stylesheet).to_string();
        let place = place.trim_end_matches([':', ' ']).to_owned();
        let Call { is_literal, reach, .. } = *call;
        (!is_at_hand).then_some(DocumentCall { name, is_literal, reach, place })
    };
    program.document_calls.iter().filter_map(describe).collect()
}

fn text(program: &Program, parts: &[Part], params: &[(&str, Option<&str>)]) -> Option<String> {
    let (mut text, mut pending) = (String::new(), parts.iter().rev().cloned().collect::<Vec<_>>());
    for _ in 0..=4 * MAX_PARTS {
        let global = match pending.pop() {
            None => return Some(text),
            Some(Part::Global(index)) => &program.globals[index],
            Some(Part::Text(part)) => {
                text.push_str(&part);
                continue;
            }
        };
        let name = global.name.to_string();
        match params.iter().find(|(given, _)| global.is_param && *given == name) {
            Some((_, value)) => text.push_str((*value)?),
            None => pending.extend(constant_binding(&global.value, &[])?.into_iter().rev()),
        }
    }
    None
}

//! Finds, before any message comes, the functions and files that a stylesheet will lack.
//!
//! The checks are strict when a definition is stored. One that is stored already may have passed
//! the laxer ones of an older version, and to refuse it would stop the messages that it can handle.

use std::collections::{BTreeMap, BTreeSet};

use aq_core::transform::Context;
use aq_core::{Error, ErrorKind, Result};
use aq_xml::{DocumentCall, Reach, Stylesheet, StylesheetBuilder};

use super::refuse;

pub(super) const NOT_STORED: &str = "it is not stored with the stylesheet; \
    add it with `documents` in a pipeline file, aqctl's --document, or Xslt::file";

const REACHES: &str = "no message can be transformed that reaches this";

/// Supplies the functions that this process has registered, among which those `needed` must be.
pub(super) fn with_functions(
    mut builder: StylesheetBuilder,
    needed: &BTreeSet<String>,
    context: &Context<'_>,
) -> Result<StylesheetBuilder> {
    let registered = context.xslt_functions();
    for name in needed.iter().filter(|name| !registered.contains_key(*name)) {
        let parts = name.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        if !parts.is_some_and(|(_, local)| crate::json_to_xml::is_name(local)) {
            return Err(Error::invalid(format!(
                "`{name:.200}` is not a name such as {{urn:shop}}rate"
            )));
        }
        if context.will_run() {
            let text = format!(
                "the extension function {name:.200} is not registered in this process; \
                 call Config::xslt_function"
            );
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        builder = builder.function(name, |_| Err("it is not registered in this process".into()));
    }
    for (name, function) in registered {
        let function = function.clone();
        builder = builder.function(name, move |arguments| function(arguments));
    }
    Ok(builder)
}

pub(super) fn not_registered(error: &aq_xml::Error, kind: ErrorKind) -> Error {
    let name = error.missing_function().unwrap_or_default();
    let text = format!(
        "{error}; if it is a function in Rust, register {name:.200} with Config::xslt_function, \
         and list it in the step's `functions` for the processes that do not"
    );
    Error::new(kind, text)
}

pub(super) fn check_supported(stylesheet: &Stylesheet, context: &Context<'_>) -> Result<()> {
    if context.will_run() {
        // No message is at fault, so they wait for a process that has the function.
        let lacking = |error| not_registered(&error, ErrorKind::Unsupported);
        stylesheet.check_functions().map_err(lacking)?;
    }
    if !context.will_be_stored() {
        return stylesheet.check_version().map_err(refuse);
    }
    stylesheet.check_supported().map_err(|error| match error.missing_function() {
        Some(_) => not_registered(&error, ErrorKind::InvalidInput),
        None => refuse(error),
    })?;
    warn(REACHES, stylesheet.unsupported().map(ToString::to_string));
    Ok(())
}

/// `params` has an expression for each parameter that is given.
pub(super) fn check_documents(
    stylesheet: &Stylesheet,
    files: &BTreeMap<String, String>,
    params: &BTreeMap<String, String>,
    context: &Context<'_>,
) -> Result<()> {
    let mut calls = document_calls(stylesheet, params);
    calls.retain(|call| {
        call.reach > Reach::Never && call.name.as_ref().is_none_or(|it| !files.contains_key(it))
    });
    let has_documents = files.keys().any(|name| stylesheet.modules().all(|module| module != name));
    let is_refused = |call: &&DocumentCall| match call.name {
        _ if !context.will_be_stored() => call.is_literal && call.reach == Reach::Always,
        // A call under a test is often one that a parameter switches on, and that is left off.
        Some(_) => call.is_literal || call.reach > Reach::Conditional,
        None => call.reach == Reach::Always && !has_documents,
    };
    if let Some(call) = calls.iter().find(is_refused) {
        return Err(Error::invalid(describe(call)));
    }
    if context.will_be_stored() {
        let (named, computed): (Vec<_>, Vec<_>) = calls.iter().partition(|it| it.name.is_some());
        warn(REACHES, named.into_iter().map(describe));
        warn("a message may fail here", computed.into_iter().map(describe));
    }
    Ok(())
}

/// The calls of `document()`, with the names that the constants among `params` give them.
pub(super) fn document_calls(
    stylesheet: &Stylesheet,
    params: &BTreeMap<String, String>,
) -> Vec<DocumentCall> {
    let texts: Vec<_> = params.iter().map(|(name, value)| (name, literal_text(value))).collect();
    let texts: Vec<_> = texts.iter().map(|(name, text)| (name.as_str(), text.as_deref())).collect();
    stylesheet.document_calls(&texts)
}

fn describe(DocumentCall { name, place, .. }: &DocumentCall) -> String {
    match name {
        Some(name) => format!("{place}: document() names `{name:.200}`, but {NOT_STORED}"),
        None => {
            format!("{place}: document() computes the name of a file, and fails if {NOT_STORED}")
        }
    }
}

/// The text, if this expression is one string literal or a whole number.
fn literal_text(expression: &str) -> Option<String> {
    if let Ok(number) = expression.trim().parse::<i64>() {
        return Some(number.to_string());
    }
    let inside = expression.trim().strip_prefix('\'')?.strip_suffix('\'')?;
    (!inside.replace("''", "").contains('\'')).then(|| inside.replace("''", "'"))
}

fn warn(effect: &str, mut problems: impl Iterator<Item = String>) {
    if let Some(first) = problems.next() {
        let more = match problems.count() {
            0 => String::new(),
            count => format!(", or {count} more places like it"),
        };
        tracing::warn!("{effect}{more}: {first}");
    }
}

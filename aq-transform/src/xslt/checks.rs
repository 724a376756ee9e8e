//! Finds, before any message comes, the functions and files that a stylesheet will lack.

use std::collections::{BTreeMap, BTreeSet};

use aq_core::transform::Context;
use aq_core::{Error, ErrorKind, Result};
use aq_xml::{DocumentCall, Reach, Stylesheet, StylesheetBuilder};

use super::refuse;
use crate::invalid;

pub(super) const NOT_STORED: &str = "it is not stored with the stylesheet; \
    add it with `documents` in a pipeline file, aqctl's --document, or Xslt::file";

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
            return Err(invalid(format!("`{name:.200}` is not a name such as {{urn:shop}}rate")));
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
    stylesheet.check_supported().map_err(|error| match error.missing_function() {
        Some(_) if context.will_be_stored() => not_registered(&error, ErrorKind::InvalidInput),
        Some(_) => not_registered(&error, ErrorKind::Unsupported),
        None => refuse(error),
    })?;
    warn(stylesheet.unsupported().map(ToString::to_string), context);
    Ok(())
}

/// `params` has an expression for each parameter that is given.
pub(super) fn check_documents(
    stylesheet: &Stylesheet,
    files: &BTreeMap<String, String>,
    params: &BTreeMap<String, String>,
    context: &Context<'_>,
) -> Result<()> {
    let texts: Vec<_> = params.iter().map(|(name, value)| (name, literal_text(value))).collect();
    let texts: Vec<_> = texts.iter().map(|(name, text)| (name.as_str(), text.as_deref())).collect();
    let mut calls = stylesheet.document_calls(&texts);
    let has_documents = files.keys().any(|name| stylesheet.modules().all(|module| module != name));
    calls.retain(|call| {
        let is_stored = call.name.as_ref().map_or(has_documents, |name| files.contains_key(name));
        call.reach > Reach::Never && !is_stored
    });
    // A call under a test is often one that a parameter switches on, and that is left off.
    match calls.iter().find(|call| call.is_literal || call.reach > Reach::Conditional) {
        Some(call) => Err(invalid(describe(call))),
        None => {
            warn(calls.iter().map(describe), context);
            Ok(())
        }
    }
}

fn describe(DocumentCall { name, place, .. }: &DocumentCall) -> String {
    match name {
        Some(name) => format!("{place}: document() names `{name:.200}`, but {NOT_STORED}"),
        None => format!("{place}: document() computes the name of a file, but {NOT_STORED}"),
    }
}

/// The text, if this expression is one string literal.
fn literal_text(expression: &str) -> Option<String> {
    let inside = expression.trim().strip_prefix('\'')?.strip_suffix('\'')?;
    (!inside.replace("''", "").contains('\'')).then(|| inside.replace("''", "'"))
}

fn warn(mut problems: impl Iterator<Item = String>, context: &Context<'_>) {
    if let Some(first) = problems.next().filter(|_| context.will_be_stored()) {
        let more = match problems.count() {
            0 => String::new(),
            count => format!(", or {count} more places like it"),
        };
        tracing::warn!("no message can be transformed that reaches this{more}: {first}");
    }
}

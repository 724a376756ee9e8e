//! What a stylesheet is told when it asks about its processor.
//!
//! Under XSLT 2.0 or later, "no" about a standard part would send the stylesheet down a fallback
//! that a processor of its version never takes. Such a question is therefore an error.

use super::XSLT_NAMESPACE;
use super::compile::{is_instruction, is_standard_element};
use super::library::{self, Question};
use super::program::{Program, declared_version};
use crate::Value;
use crate::error::{Result, bail, excerpt};
use crate::tree::{ExpandedName, Node};
use crate::xpath::functions::is_core_function;
use crate::xpath::later_versions::{self, NEEDS_2_0};

/// `asker` is the stylesheet's element that has the call.
pub(super) fn answer(
    program: &Program,
    question: Question,
    name: &ExpandedName,
    asker: Node<'_>,
    is_later: bool,
) -> Result<Value<'static>> {
    let (uri, local) = (&*name.uri, &*name.local);
    let (function, is_available, is_standard) = match question {
        Question::Property => return property(name, asker, is_later),
        Question::Element => {
            let uri = if uri.is_empty() { asker.lookup_namespace("") } else { Some(uri) };
            let is_xslt = uri == Some(XSLT_NAMESPACE);
            let is_standard = is_xslt && is_standard_element(local);
            ("element-available", is_xslt && is_instruction(local), is_standard)
        }
        Question::Function => {
            let is_available = (uri.is_empty() && is_core_function(local))
                || library::lookup(name).is_some()
                || program.declared_functions.contains(name)
                || program.extensions.get(name).is_some();
            ("function-available", is_available, later_versions::has_function(uri, local))
        }
    };
    if is_later && is_standard && !is_available {
        bail!(Unsupported, "{function}() asks for `{}`: {NEEDS_2_0}", excerpt(local));
    }
    Ok(is_available.into())
}

fn property(name: &ExpandedName, asker: Node<'_>, is_later: bool) -> Result<Value<'static>> {
    let declares_3 = || asker.ancestors_or_self().find_map(declared_version) >= Some(3.0);
    let text = match &*name.local {
        _ if &*name.uri != XSLT_NAMESPACE => "",
        "vendor" => "AQ",
        "vendor-url" => env!("CARGO_PKG_REPOSITORY"),
        "version" if !is_later => return Ok(1.0.into()),
        _ if !is_later => "",
        "version" if declares_3() => "3.0",
        "version" => "2.0",
        "product-name" => "AQ",
        "product-version" => env!("CARGO_PKG_VERSION"),
        other => bail!(Unsupported, "system-property() asks for `{}`: {NEEDS_2_0}", excerpt(other)),
    };
    Ok(text.into())
}

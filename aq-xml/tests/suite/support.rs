//! Short ways to write a stylesheet and to run it.

use std::collections::HashMap;
use std::io;

use aq_xml::{Document, Error, ErrorKind, Output, Resolver, Stylesheet};

pub(crate) const XSLT: &str = "http://www.w3.org/1999/XSL/Transform";

/// A stylesheet with these top-level elements. The XSLT prefix is `x`.
pub(crate) fn stylesheet(top_level: &str) -> String {
    format!(
        "<x:stylesheet version='1.0' xmlns:x='{XSLT}' xmlns:exsl='http://exslt.org/common' \
         xmlns:str='http://exslt.org/strings' xmlns:math='http://exslt.org/math' \
         xmlns:set='http://exslt.org/sets' exclude-result-prefixes='exsl str math set'>\
         {top_level}</x:stylesheet>"
    )
}

/// A template for the root node.
pub(crate) fn root(body: &str) -> String {
    format!("<x:template match='/'>{body}</x:template>")
}

pub(crate) fn try_run(top_level: &str, source: &str) -> Result<Output, Error> {
    let text = stylesheet(&format!("<x:output omit-xml-declaration='yes'/>{top_level}"));
    Stylesheet::compile(text)?.transform(&Document::parse(source)?)
}

#[track_caller]
pub(crate) fn run(top_level: &str, source: &str) -> String {
    try_run(top_level, source).unwrap_or_else(|error| panic!("{top_level}: {error}")).into_string()
}

/// Checks the result of each template body, run on the root of `source`.
#[track_caller]
pub(crate) fn check_bodies(top_level: &str, source: &str, cases: &[(&str, &str)]) {
    for (body, expected) in cases {
        assert_eq!(run(&format!("{top_level}{}", root(body)), source), *expected, "{body}");
    }
}

/// Checks the copy of each expression's value, evaluated on the root of `source`.
#[track_caller]
pub(crate) fn check_values(top_level: &str, source: &str, cases: &[(&str, &str)]) {
    for (select, expected) in cases {
        check_bodies(
            top_level,
            source,
            &[(&format!("<x:copy-of select=\"{select}\"/>"), expected)],
        );
    }
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(
    result: Result<T, Error>,
    kind: ErrorKind,
    cause: &str,
) {
    let error = result.expect_err(cause);
    assert!(error.message().contains(cause), "expected `{cause}` in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}

/// A resolver that serves these files from memory.
pub(crate) fn files(files: &[(&str, &str)]) -> impl Resolver + use<> {
    let files: HashMap<String, Vec<u8>> =
        files.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    move |name: &str| files.get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
}

//! Recognises XPath 2.0 and later, so that an error can say what is needed.

use crate::chars;

pub(crate) const NEEDS_2_0: &str = "this part of XSLT 2.0 and XPath 2.0 or later is not supported; \
    write it with what version 1.0 and EXSLT have, or call a function in Rust";

pub(crate) const SCHEMA_NAMESPACE: &str = "http://www.w3.org/2001/XMLSchema";

const FUNCTIONS: &str = "abs accumulator-after accumulator-before adjust-date-to-timezone \
    adjust-dateTime-to-timezone adjust-time-to-timezone analyze-string apply attribute \
    available-environment-variables available-system-properties avg base-uri codepoint-equal \
    codepoints-to-string collation-key collection compare contains-token copy-of current-date \
    current-dateTime current-group current-grouping-key current-merge-group current-merge-key \
    current-output-uri current-time data dateTime day-from-date day-from-dateTime \
    days-from-duration deep-equal default-collation default-language distinct-values doc \
    doc-available document-node document-uri element element-with-id empty encode-for-uri \
    ends-with environment-variable error escape-html-uri exactly-one exists filter fold-left \
    fold-right for-each for-each-pair format-date format-dateTime format-integer format-time \
    function-arity function-lookup function-name has-children head hours-from-dateTime \
    hours-from-duration hours-from-time idref if implicit-timezone in-scope-prefixes index-of \
    innermost insert-before iri-to-uri json-doc json-to-xml load-xquery-module \
    local-name-from-QName lower-case matches max min minutes-from-dateTime minutes-from-duration \
    minutes-from-time month-from-date month-from-dateTime months-from-duration \
    namespace-uri-for-prefix namespace-uri-from-QName nilled node-name normalize-unicode \
    one-or-more outermost parse-ietf-date parse-json parse-xml parse-xml-fragment path \
    prefix-from-QName QName random-number-generator regex-group remove replace resolve-QName \
    resolve-uri reverse root round-half-to-even seconds-from-dateTime seconds-from-duration \
    seconds-from-time serialize snapshot sort static-base-uri stream-available string-join \
    string-to-codepoints subsequence tail timezone-from-date timezone-from-dateTime \
    timezone-from-time tokenize trace transform type-available unordered unparsed-entity-public-id \
    unparsed-text unparsed-text-available unparsed-text-lines upper-case uri-collection \
    xml-to-json year-from-date year-from-dateTime years-from-duration zero-or-one";

const NAMESPACES: [&str; 2] = [SCHEMA_NAMESPACE, "http://www.w3.org/2005/xpath-functions"];

pub(crate) fn has_function(uri: &str, local: &str) -> bool {
    match uri {
        "" => FUNCTIONS.split(' ').any(|name| name == local),
        _ => NAMESPACES.iter().any(|namespace| uri.starts_with(namespace)),
    }
}

/// Whether a syntax error between `before` and `rest` is one only in XPath 1.0.
pub(super) fn has_syntax(before: &str, rest: &str) -> bool {
    const OPERATORS: &str =
        "eq ne lt le gt ge is to idiv union intersect except instance treat cast castable then";
    let before = chars::trim(before);
    let word = &rest[..chars::ncname_len(rest)];
    let binds = ["for", "some", "every", "let"].iter().any(|keyword| before.ends_with(keyword));
    let has_exponent = before.ends_with(|c: char| c.is_ascii_digit())
        && matches!(rest.as_bytes(), [b'e' | b'E', b'0'..=b'9' | b'-' | b'+', ..]);
    OPERATORS.split(' ').any(|operator| operator == word)
        || has_exponent
        || (binds && rest.starts_with('$'))
        || rest.starts_with(',')
        || (before.ends_with('(') && rest.starts_with([')', ':']))
        || (before.ends_with('*') && rest.starts_with(':'))
        || (before.ends_with('|') && rest.starts_with('|'))
        || (before.ends_with('/') && (rest.starts_with('(') || rest[word.len()..].starts_with('(')))
}

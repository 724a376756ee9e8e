//! Recognises XPath 2.0 and later, so that an error can say what is needed.

use crate::chars;

pub(crate) const NEEDS_2_0: &str = "this part of XSLT 2.0 and XPath 2.0 or later is not supported; \
    write it with what version 1.0 and EXSLT have, or call a function in Rust";

pub(crate) const SCHEMA_NAMESPACE: &str = "http://www.w3.org/2001/XMLSchema";

const FUNCTIONS: &str = "abs adjust-date-to-timezone adjust-dateTime-to-timezone analyze-string \
    attribute avg base-uri codepoints-to-string collection compare contains-token current-date \
    current-dateTime current-group current-grouping-key current-time data dateTime day-from-date \
    day-from-dateTime deep-equal distinct-values doc doc-available document-node document-uri \
    element empty encode-for-uri ends-with error escape-html-uri exactly-one exists filter \
    fold-left for-each format-date format-dateTime format-integer format-time head \
    hours-from-dateTime if in-scope-prefixes index-of insert-before iri-to-uri json-to-xml \
    lower-case matches max min minutes-from-dateTime month-from-date month-from-dateTime \
    namespace-uri-for-prefix node-name normalize-unicode one-or-more parse-json parse-xml QName \
    regex-group remove replace resolve-QName resolve-uri reverse root round-half-to-even serialize \
    sort string-join string-to-codepoints subsequence tail tokenize trace unordered unparsed-text \
    unparsed-text-available upper-case xml-to-json year-from-date year-from-dateTime zero-or-one";

const NAMESPACES: [&str; 2] = [SCHEMA_NAMESPACE, "http://www.w3.org/2005/xpath-functions"];

pub(super) fn has_function(uri: &str, local: &str) -> bool {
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

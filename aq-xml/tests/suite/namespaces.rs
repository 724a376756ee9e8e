//! Namespace declarations in results.

use crate::support::{XSLT, check_bodies};

#[test]
fn literal_elements_copy_the_namespaces_not_excluded() {
    check_bodies(
        "",
        "<r/>",
        &[
            ("<a xmlns:p='u'><b/></a>", r#"<a xmlns:p="u"><b/></a>"#),
            (
                "<a xmlns:p='u' xmlns:q='v' x:exclude-result-prefixes='p'><b/></a>",
                r#"<a xmlns:q="v"><b/></a>"#,
            ),
            (
                "<a xmlns:p='u' x:exclude-result-prefixes='p'><p:b/></a>",
                r#"<a><p:b xmlns:p="u"/></a>"#,
            ),
            (
                "<p:a xmlns:p='u' xmlns='d' x:exclude-result-prefixes='#default'/>",
                r#"<p:a xmlns:p="u"/>"#,
            ),
            (
                "<x:if test='1' xmlns:p='u'><a x:exclude-result-prefixes='p'/><b/></x:if>",
                r#"<a/><b xmlns:p="u"/>"#,
            ),
            ("<a xmlns='d'><b xmlns=''/></a>", r#"<a xmlns="d"><b xmlns=""/></a>"#),
            (
                "<a xmlns:p='u'><x:element name='p:b' namespace='v'><c/></x:element></a>",
                r#"<a xmlns:p="u"><p:b xmlns:p="v"><c xmlns:p="u"/></p:b></a>"#,
            ),
        ],
    );
}

#[test]
fn computed_names_get_the_prefixes_that_they_need() {
    check_bodies(
        "",
        "<r/>",
        &[
            ("<a><x:attribute name='b' namespace='u'/></a>", r#"<a xmlns:ns0="u" ns0:b=""/>"#),
            (
                "<a xmlns='u'><x:attribute name='b' namespace='u'/></a>",
                r#"<a xmlns="u" xmlns:ns0="u" ns0:b=""/>"#,
            ),
            (
                "<a xmlns:p='u'><x:attribute name='b' namespace='u'/></a>",
                r#"<a xmlns:p="u" p:b=""/>"#,
            ),
            (
                "<ns0:a xmlns:ns0='u'><x:attribute name='ns0:b' namespace='v'/></ns0:a>",
                r#"<ns0:a xmlns:ns0="u" xmlns:ns1="v" ns1:b=""/>"#,
            ),
            (
                "<a><x:attribute name='xmlns:b' namespace='u'/></a>",
                r#"<a xmlns:ns0="u" ns0:b=""/>"#,
            ),
            ("<a><x:attribute name='p:b' namespace=''/></a>", r#"<a b=""/>"#),
            ("<a><x:attribute name='xml:lang'>en</x:attribute></a>", r#"<a xml:lang="en"/>"#),
            (
                "<a xmlns:p='u' p:b='1'><x:attribute name='q:b' namespace='u'>2</x:attribute></a>",
                r#"<a xmlns:p="u" xmlns:q="u" q:b="2"/>"#,
            ),
            ("<x:element name='a' xmlns='d' xmlns:p='u'/>", r#"<a xmlns="d"/>"#),
            (
                "<a xmlns='d'><x:element name='p:b' namespace=''/></a>",
                r#"<a xmlns="d"><b xmlns=""/></a>"#,
            ),
        ],
    );
}

#[test]
fn copies_keep_the_namespaces_in_scope() {
    let source = "<r xmlns:p='u'><s xmlns:q='v' p:a='1'><t xmlns:p='w'/></s></r>";
    check_bodies(
        "",
        source,
        &[
            (
                "<x:copy-of select='//s'/>",
                r#"<s xmlns:p="u" xmlns:q="v" p:a="1"><t xmlns:p="w"/></s>"#,
            ),
            ("<x:for-each select='//t'><x:copy/></x:for-each>", r#"<t xmlns:q="v" xmlns:p="w"/>"#),
            (
                "<a xmlns='d'><x:copy-of select='//t'/></a>",
                r#"<a xmlns="d"><t xmlns="" xmlns:q="v" xmlns:p="w"/></a>"#,
            ),
            ("<a><x:copy-of select='//s/namespace::q'/></a>", r#"<a xmlns:q="v"/>"#),
            (
                "<p:a xmlns:p='z'><x:copy-of select='//@*'/></p:a>",
                r#"<p:a xmlns:p="z" xmlns:ns0="u" ns0:a="1"/>"#,
            ),
        ],
    );
}

#[test]
fn an_alias_changes_the_namespace_of_literal_names() {
    let alias = "<x:namespace-alias xmlns:o='urn:o' stylesheet-prefix='o' result-prefix='x'/>\
        <x:namespace-alias xmlns:n='urn:n' stylesheet-prefix='n' result-prefix='#default'/>";
    check_bodies(
        alias,
        "<r/>",
        &[
            (
                "<o:if xmlns:o='urn:o' o:a='1' b='2'/>",
                &format!(r#"<o:if xmlns:o="{XSLT}" o:a="1" b="2"/>"#),
            ),
            ("<n:a xmlns:n='urn:n'/>", "<a/>"),
        ],
    );
}

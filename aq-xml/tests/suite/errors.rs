//! Faulty stylesheets are refused with their cause and place.

use aq_xml::{Document, ErrorKind, Stylesheet};

use crate::support::{XSLT, assert_fails, files, root, stylesheet, try_run};

#[test]
fn static_faults_stop_compilation() {
    use ErrorKind::{Stylesheet as Rule, XPath};
    let in_template = [
        ("<x:value-of/>", Rule, "needs the attribute `select`"),
        ("<x:apply-templates selct='a'/>", Rule, "has no attribute `selct`"),
        ("<x:valueof/>", Rule, "not an element of XSLT 1.0"),
        ("<x:when test='1'/>", Rule, "not allowed here"),
        ("t<x:param name='p'/>", Rule, "not allowed here"),
        ("<x:choose/>", Rule, "at least one"),
        ("<x:text><a/></x:text>", Rule, "only text"),
        ("<x:call-template name='n'/>", Rule, "no template has that name"),
        ("<x:variable name='v' select='1'>2</x:variable>", Rule, "not both"),
        ("<x:variable name='v'/><x:variable name='v'/>", Rule, "$v twice"),
        ("<x:for-each select='*'><x:sort order='up'/></x:for-each>", Rule, "not `up`"),
        ("<a x:use-attribute-sets='s'/>", Rule, "no attribute set named `s`"),
        ("<x:value-of select='$v'/>", XPath, "$v is not declared"),
        ("<a b='{1'/>", XPath, "never closed"),
        ("<a b='}'/>", XPath, "`}}`"),
    ]
    .map(|(body, kind, cause)| (root(body), kind, cause));
    let top_level = [
        ("<x:template/>", Rule, "`match` or `name`"),
        ("<x:template name='n'/><x:template name='n'/>", Rule, "a second time"),
        ("<x:param name='n'/><x:variable name='n'/>", Rule, "a second time"),
        ("<x:template match='a' priority='high'/>", Rule, "must be a number"),
        ("<x:template match='..'/>", XPath, "only the child and attribute axes"),
        ("<x:template match='1'/>", XPath, "must start with"),
        ("<x:output indent='true'/>", Rule, "`yes` or `no`"),
        ("<x:attribute-set name='s' use-attribute-sets='s'/>", Rule, "use each other"),
        ("<x:decimal-format digit='a'/><x:decimal-format/>", Rule, "conflicts"),
        ("<x:output/><x:import href='a'/>", Rule, "must come before"),
        ("<data/>", Rule, "not allowed here"),
        ("text", Rule, "may not contain text"),
    ]
    .map(|(text, kind, cause)| (text.to_owned(), kind, cause));
    for (text, kind, cause) in in_template.into_iter().chain(top_level) {
        assert_fails(Stylesheet::compile(stylesheet(&text)), kind, cause);
    }
    assert_fails(Stylesheet::compile("<order/>"), Rule, "is not a stylesheet");
    assert_fails(Stylesheet::compile(format!("<stylesheet xmlns='{XSLT}'/>")), Rule, "`version`");
}

#[test]
fn dynamic_faults_stop_the_transformation() {
    use ErrorKind::{Evaluation, Stylesheet as Rule, Terminated, Unsupported};
    let globals = "<x:variable name='a' select='$b'/><x:variable name='b' select='$a'/>\
        <x:variable name='f'><n/></x:variable><x:key name='k' match='*' use=\"key('k', 1)\"/>";
    for (body, kind, cause) in [
        ("<x:message terminate='yes'>no <b>stock</b></x:message>", Terminated, "no stock"),
        ("<x:copy-of select='$a'/>", Rule, "$a depends on itself"),
        ("<x:copy-of select='key(\"k\", 1)'/>", Rule, "in terms of itself"),
        ("<x:copy-of select='key(\"other\", 1)'/>", Evaluation, "no key named `other`"),
        ("<x:copy-of select='$f/n'/>", Evaluation, "exsl:node-set()"),
        ("<x:for-each select='1'/>", Evaluation, "found a number"),
        ("<x:for-each select='*'><x:apply-imports/></x:for-each>", Evaluation, "template rule"),
        ("<x:copy-of select='exsl:nope()'/>", Unsupported, "exsl:nope() is not available"),
        ("<e:run xmlns:e='u' x:extension-element-prefixes='e'/>", Unsupported, "<e:run>"),
    ] {
        assert_fails(try_run(&format!("{globals}{}", root(body)), "<r/>"), kind, cause);
    }
}

#[test]
fn a_stylesheet_that_needs_a_later_version_says_so() {
    let bodies = [
        "<x:for-each-group select='*' group-by='.'/>",
        "<x:sequence select='1'/>",
        "<x:copy copy-namespaces='no'/>",
        "<x:value-of select='upper-case(.)'/>",
        "<x:value-of select='if (*) then 1 else 2'/>",
        "<x:value-of select='(1, 2)'/>",
        "<x:value-of select='s:integer(1)' xmlns:s='http://www.w3.org/2001/XMLSchema'/>",
    ];
    let mut all = bodies.map(root).to_vec();
    all.push(format!("<x:function name='set:f'/>{}", root("<x:value-of select='set:f()'/>")));
    all.push("<x:output method='xhtml'/>".to_owned());
    all.push("<x:template match='r' use-when='false()'/>".to_owned());
    let source = Document::parse("<r/>").unwrap();
    for (top_level, version) in all.iter().flat_map(|it| [(it, "'1.0'"), (it, "'2.0'")]) {
        let text = stylesheet(top_level).replace("'1.0'", version);
        let error =
            Stylesheet::compile(&text).and_then(|it| it.transform(&source)).expect_err(&text);
        assert!(error.message().contains("XSLT 2.0"), "{error}");
    }
}

#[test]
fn what_is_unsupported_can_be_found_without_running() {
    let check = |body: &str| {
        let text = stylesheet(&format!("<x:template match='never'>{body}</x:template>"));
        Stylesheet::compile(text.replace("'1.0'", "'2.0'")).unwrap().check_supported()
    };
    for body in ["<x:if test='a'><x:sequence/></x:if>", "<a b='{set:f()}'/>", "<a b='{1 to 2}'/>"] {
        assert_fails(check(body), ErrorKind::Unsupported, "XSLT 2.0");
    }
    for body in [
        "<x:future><x:fallback/></x:future>",
        "<x:if test='function-available(\"set:f\") and set:f()'/>",
        "<x:choose><x:when test='3 > number(system-property(\"x:version\"))'/>\
         <x:otherwise><x:sequence/></x:otherwise></x:choose>",
    ] {
        assert_eq!(check(body), Ok(()), "{body}");
    }
}

#[test]
fn errors_name_the_file_line_and_column_at_fault() {
    let main = stylesheet("<x:include href='lib/part.xsl'/>");
    for (part, place) in [
        ("\n<x:template match='/'>\n  <a b='{1 +}'/></x:template>", "dir/lib/part.xsl:3:6: "),
        (
            "\n<x:template match='/'>\n\n <x:for-each select='1'/></x:template>",
            "dir/lib/part.xsl:4:2: ",
        ),
        ("\n<x:template>\n</a>", "dir/lib/part.xsl:3:1: "),
        ("\n <x:include href='none.xsl'/>", "dir/lib/part.xsl:2:2: "),
    ] {
        let resolver = files(&[("dir/lib/part.xsl", &stylesheet(part))]);
        let compiled = Stylesheet::builder().name("dir/main.xsl").resolver(resolver).compile(&main);
        let error = compiled.and_then(|it| it.transform(&Document::parse("<r/>")?)).unwrap_err();
        assert!(error.to_string().starts_with(place), "{error}");
        assert_eq!(error.file(), Some("dir/lib/part.xsl"));
    }
}

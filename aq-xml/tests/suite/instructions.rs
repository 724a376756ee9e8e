//! Templates, patterns, variables, sorting and the rest of XSLT's control.

use aq_xml::{Document, Stylesheet, Value};

use crate::support::{XSLT, check_bodies, check_values, root, run, stylesheet};

const BOOK: &str = "<!DOCTYPE r [<!ATTLIST s id ID #IMPLIED>]>\
    <r n='0'><s id='i' n='1'><t n='2'/><s n='3'><t n='4'/><t n='5'/></s></s><s k='x' n='6'><t n='7'/></s></r>";

#[test]
fn patterns_match_what_their_paths_select() {
    for (pattern, expected) in [
        ("id('i')", "1"),
        ("id('i')/t", "2"),
        ("id('i')//t", "245"),
        ("id('i')/s/t[2]", "5"),
        ("key('k', 'x')/t | key('k', 'x')", "67"),
        ("key('k', 'x')//@n", "@6@7"),
        ("/r/s//t", "2457"),
        ("/r//s//s//t", "45"),
        ("/s | //r", "0"),
        ("s[2] | t[last()]", "2567"),
        ("t[@n > 4][1]", "57"),
        ("t[1][@n > 4]", "7"),
        ("s/@*[2][. > 1]", "@6"),
        ("node()[@k]", "6"),
        ("@text() | @comment() | n", ""),
    ] {
        let rules = format!(
            "<x:key name='k' match='s' use='@k'/><x:template match='*|@*' priority='-9'/>\
             <x:template match=\"{pattern}\"><x:if test='not(self::*)'>@<x:value-of select='.'/>\
             </x:if><x:value-of select='@n'/></x:template>"
        );
        check_bodies(&rules, BOOK, &[("<x:apply-templates select='//*|//@n'/>", expected)]);
    }
}

#[test]
fn the_best_rule_wins_and_then_the_last() {
    let rules = "<x:template match='p:a' xmlns:p='u'>name</x:template>\
        <x:template match='p:*' xmlns:p='u'>prefix</x:template>\
        <x:template match='*'>first</x:template><x:template match='node()'>last</x:template>\
        <x:template match='r/d | c' priority='-1'>low</x:template>";
    let source = "<r xmlns:q='u'><q:a/><q:b/><c/><d/></r>";
    check_bodies(rules, source, &[("<x:apply-templates select='r/*'/>", "nameprefixlastlast")]);
}

#[test]
fn variables_have_scopes_and_types() {
    let globals = "<x:variable name='a' select='$b + 1'/><x:variable name='b'><n>1</n></x:variable>\
        <x:template name='t'><x:param name='p' select='$a'/><x:param name='q' select='$p * 2'/>\
        <x:value-of select='$q'/></x:template>";
    check_bodies(
        globals,
        "<r/>",
        &[
            ("<x:call-template name='t'/>", "4"),
            (
                "<x:call-template name='t'><x:with-param name='p'>5</x:with-param></x:call-template>",
                "10",
            ),
            (
                "<x:if test='1'><x:variable name='a' select='$a * 5'/><x:copy-of select='$a'/></x:if><x:copy-of select='$a'/>",
                "102",
            ),
            (
                "<x:variable name='e'/><x:variable name='f'><x:if test='0'/></x:variable><x:copy-of select='concat(boolean($e), boolean($f))'/>",
                "falsetrue",
            ),
            ("<x:copy-of select='$b'/><x:copy-of select='$b = 1'/>", "<n>1</n>true"),
        ],
    );
}

#[test]
fn parameters_are_values() {
    let text = stylesheet(&format!(
        "<x:output method='text'/><x:param name='s'/><x:param name='p:n' xmlns:p='u' select='1'/>\
         <x:param name='nodes'/><x:variable name='v' select='0'/>{}",
        root("<x:value-of xmlns:p='u' select='concat($s, /r/*[$p:n]/@n, $nodes/@a, $v)'/>")
    ));
    let stylesheet = Stylesheet::compile(text).unwrap();
    assert_eq!(stylesheet.params().collect::<Vec<_>>(), ["s", "{u}n", "nodes"]);
    let (source, other) = (Document::parse(BOOK).unwrap(), Document::parse("<o a='!'/>").unwrap());
    let mut messages = Vec::new();
    let output = stylesheet
        .transformation()
        .param("s", "'\"/r")
        .param("{u}n", 2)
        .param("nodes", other.root_element())
        .param("v", true)
        .on_message(|text| messages.push(text.to_owned()))
        .run(&source);
    assert_eq!(output.unwrap().as_str(), "'\"/r6!0");
    assert_eq!(messages, ["warning: the stylesheet has no parameter `v`"]);
}

#[test]
fn the_caller_supplies_extension_functions() {
    let body = "<x:if xmlns:f='u' test='function-available(\"f:twice\")'>\
        <x:value-of select='f:twice(r/@n + 2)'/></x:if>";
    let stylesheet = Stylesheet::builder()
        .function("{u}twice", |arguments| Ok(Value::Number(2.0 * arguments[0].to_number())))
        .compile(stylesheet(&format!("<x:output method='text'/>{}", root(body))));
    assert_eq!(
        stylesheet.unwrap().transform(&Document::parse(BOOK).unwrap()).unwrap().as_str(),
        "4"
    );
}

#[test]
fn text_sorts_as_in_a_dictionary() {
    for (attributes, words, expected) in [
        ("", "b B A a Ab aa", "a A aa Ab b B"),
        ("case-order='upper-first'", "b B A a", "A a B b"),
        ("order='descending'", "a C b", "C b a"),
        (
            "",
            "zebra étude Etui etude Łódź Maße Masse m",
            "etude étude Etui Łódź m Masse Maße zebra",
        ),
        ("", "coop co-op con _x 10 9", "_x 10 9 con coop co-op"),
        ("lang='de'", "z ä b", "ä b z"),
        ("lang='sv-SE'", "z ö ä b å", "b z å ä ö"),
        ("lang='es'", "ño o nz", "nz ño o"),
        ("data-type='number'", "10 y -1 0 -0 x 2.5 -20", "y x -20 -1 0 -0 2.5 10"),
        ("data-type='number' order='descending'", "y 1 x 01 2", "2 1 01 y x"),
        ("select='-position()' data-type='{\"number\"}'", "a b c", "c b a"),
    ] {
        let body = format!(
            "<x:for-each select='str:split(r)'><x:sort {attributes}/>\
             <x:value-of select='concat(., \" \")'/></x:for-each>"
        );
        assert_eq!(
            run(&root(&body), &format!("<r>{words}</r>")).trim_end(),
            expected,
            "{attributes}"
        );
    }
}

#[test]
fn keys_merge_their_definitions() {
    let keys = "<x:key name='k' match='t' use='ancestor::*/@n'/><x:key name='k' match='@id' use='1'/>\
        <x:key name='via' match=\"key('k', 3)\" use='0'/>";
    check_values(
        keys,
        BOOK,
        &[
            ("count(key('k', 1))", "4"),
            ("name(key('k', 1))", "id"),
            ("count(key('k', //s/@n))", "5"),
            ("count(key(concat('v', 'ia'), 0))", "2"),
            ("count(key('k', //none))", "0"),
        ],
    );
}

#[test]
fn generated_ids_tell_all_nodes_apart() {
    let variables = "<x:variable name='f'><r/></x:variable><x:variable name='all' \
        select='/ | //* | //@* | //namespace::* | exsl:node-set($f)/descendant-or-self::node()'/>";
    let body = "<x:for-each select='$all'><x:value-of select='concat(generate-id(), \" \")'/></x:for-each>";
    let ids = run(&format!("{variables}{}", root(body)), BOOK);
    assert_eq!(ids.split_whitespace().collect::<std::collections::HashSet<_>>().len(), 29);
    assert_eq!(ids, run(&format!("{variables}{}", root(body)), BOOK));
}

#[test]
fn white_space_is_stripped_by_rule() {
    let rules = "<x:preserve-space elements='b p:*' xmlns:p='u'/><x:strip-space elements='*'/>";
    let source = "<a> <b> </b><c xmlns='u'> </c><d xml:space='preserve'> <e> </e>\
        <f xml:space='default'> </f></d> <g xml:id='g'> x </g></a>";
    check_values(rules, source, &[("count(//text())", "5"), ("string(id('g'))", " x ")]);
    check_bodies(
        "",
        "<r/>",
        &[
            ("<a> <!-- --> </a>", "<a/>"),
            ("<a> <!-- -->x</a>", "<a> x</a>"),
            (
                "<a xml:space='preserve'> <x:choose> <x:when test='1'> </x:when> </x:choose></a>",
                "<a xml:space=\"preserve\">  </a>",
            ),
        ],
    );
}

#[test]
fn attribute_sets_give_way_to_what_is_nearer() {
    let sets = "<x:attribute-set name='a' use-attribute-sets='b'><x:attribute name='x'>a</x:attribute>\
        </x:attribute-set><x:attribute-set name='b'><x:attribute name='x'>b</x:attribute>\
        <x:attribute name='y'><x:variable name='v' select='name(*)'/><x:value-of select='$v'/>\
        </x:attribute></x:attribute-set>";
    check_bodies(
        sets,
        "<r/>",
        &[
            ("<e x:use-attribute-sets='a'/>", r#"<e y="r" x="a"/>"#),
            ("<e x:use-attribute-sets='a b'/>", r#"<e x="b" y="r"/>"#),
            ("<e x:use-attribute-sets='a' x='own'/>", r#"<e y="r" x="own"/>"#),
            (
                "<x:element name='e' use-attribute-sets='b'><x:attribute name='y'/></x:element>",
                r#"<e x="b" y=""/>"#,
            ),
        ],
    );
}

#[test]
fn an_unknown_version_runs_until_it_needs_something_new() {
    let text = format!(
        "<x:transform version='1.1' xmlns:x='{XSLT}'><x:output method='text' new='1'/><x:new/>\
         <x:template match='/' priority='high'><x:if test='false()'><x:new/>\
         <x:value-of select='for $i in a return new()'/></x:if>\
         <x:new><x:fallback>fell </x:fallback>no<x:fallback>back</x:fallback></x:new>\
         </x:template></x:transform>"
    );
    let output = Stylesheet::compile(text).unwrap().transform(&Document::parse("<r/>").unwrap());
    assert_eq!(output.unwrap().as_str(), "fell back");
}

#[test]
fn recoverable_errors_draw_one_warning_each() {
    for (body, expected, warning) in [
        ("<a>t<x:attribute name='b'/></a>", "<a>t</a>", "attribute after children"),
        ("<a><x:attribute name='1'/></a>", "<a/>", "`1` is not a valid name"),
        ("<a><x:attribute name='xmlns'>u</x:attribute></a>", "<a/>", "`xmlns` is not a valid name"),
        ("<a><x:element name='p:b'>t</x:element></a>", "<a>t</a>", "`p:b` is not a valid name"),
        ("<x:processing-instruction name='XML'/>", "", "not a valid target"),
        ("<x:comment>a<b>c</b></x:comment>", "<!--a-->", "only text"),
    ] {
        let twice = root(&format!("<x:for-each select='/|r'>{body}</x:for-each>"));
        let text = stylesheet(&format!("<x:output omit-xml-declaration='yes'/>{twice}"));
        let (stylesheet, mut messages) = (Stylesheet::compile(text).unwrap(), Vec::new());
        let transformation =
            stylesheet.transformation().on_message(|it| messages.push(it.to_owned()));
        let output = transformation.run(&Document::parse("<r/>").unwrap()).unwrap();
        assert_eq!(output.as_str(), expected.repeat(2));
        assert!(matches!(&messages[..], [only] if only.contains(warning)), "{messages:?}");
    }
}

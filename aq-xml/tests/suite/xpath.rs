//! XPath on its own, with expected values taken from the recommendation.

use aq_xml::{Document, ErrorKind, NodeKind, Value, XPath};

use crate::support::assert_fails;

const SOURCE: &str = "<!DOCTYPE r [<!ATTLIST b id ID #IMPLIED>]>\
    <r xmlns:p='urn:p' xml:lang='en-GB'><a x='1' y='2'><b id='i'>3</b><c>4</c></a>\
    <d z='i j'><b id='j' xml:id='k'>5</b><p:e xmlns='urn:d'><f xmlns=''/></p:e></d><!--6--><?g 7?></r>";

/// Checks each value as a string, or for a node-set the names of its nodes.
#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let document = Document::parse(SOURCE).unwrap();
    for (text, expected) in cases {
        let xpath = XPath::builder().namespace("q", "urn:p").compile(text).expect(text);
        let value = xpath.evaluate(document.root()).expect(text);
        let label = |node: &aq_xml::Node<'_>| match node.kind() {
            NodeKind::Root => "/".to_owned(),
            NodeKind::Text | NodeKind::Comment => node.string_value().into_owned(),
            _ => node.name().to_owned(),
        };
        let shown = match value.as_nodes() {
            Some(nodes) => nodes.iter().map(label).collect::<Vec<_>>().join(" "),
            None => value.to_text().into_owned(),
        };
        assert_eq!(shown, *expected, "{text}");
        assert_eq!(xpath.matches(document.root()), Ok(value.to_boolean()), "{text}");
    }
}

#[test]
fn axes_from_attributes_and_namespaces() {
    check(&[
        ("//@x/following::*", "b c d b p:e f"),
        ("//@z/preceding::node()", "a b 3 c 4"),
        ("//@y/preceding::node()", ""),
        ("//@x/following-sibling::node() | //@y/preceding-sibling::node()", ""),
        ("//@x/ancestor-or-self::node()", "/ r a x"),
        ("//@x/descendant-or-self::node()", "x"),
        ("//@x/self::*", ""),
        ("(//a | //@x)/descendant-or-self::node()", "a x b 3 c 4"),
        ("(//@x | //a/b)/following-sibling::*", "c"),
        ("//a/namespace::*", "xml p"),
        ("count(//q:e/namespace::*)", "3"),
        ("//f/namespace::*", "xml p"),
        ("string(//f/namespace::p)", "urn:p"),
        ("//a/@x | //a/namespace::p | //a", "a p x"),
        ("//a/namespace::p/..", "a"),
        ("//d/namespace::p/following::*", "b p:e f"),
        ("//d/namespace::p/preceding::*", "a b c"),
        ("count(//namespace::p)", "8"),
    ]);
}

#[test]
fn predicates_count_along_their_axis() {
    check(&[
        ("//f/ancestor::*[1]", "p:e"),
        ("(//f/ancestor::*)[1]", "r"),
        ("//f/preceding::*[last()]", "a"),
        ("//f/preceding::*[self::b][2]/text()", "3"),
        ("//*[2]", "c d p:e"),
        ("(//a | //@x)/following::*", "b c d b p:e f"),
        ("//b/following::* | //b/preceding::c", "c d b p:e f"),
        ("//*/preceding::*", "a b c b"),
        ("(//* | //@z)/preceding-sibling::*", "a b b"),
        ("/descendant::*[2]", "a"),
        ("//*[position() = last()][not(*)]", "c f"),
        ("//b[1.5] | //b[0] | //b[-1] | //b[0 div 0]", ""),
        ("//*[number(@x)]", "a"),
        ("//b['x'][last() = 1]", "b b"),
        ("//q:* | //comment() | //processing-instruction('g')", "p:e 6 g"),
        ("id(//@z)/text() | id('k')/..", "3 d 5"),
    ]);
}

#[test]
fn numbers_never_use_an_exponent() {
    check(&[
        ("1000000 * 1000000 * 1000000 * 1000", "1000000000000000000000"),
        ("1 div 10000000", "0.0000001"),
        ("-0.00000000000000000000123", "-0.00000000000000000000123"),
        ("0.1 + 0.2", "0.30000000000000004"),
        ("9007199254740993", "9007199254740992"),
        ("-0", "0"),
        ("1 div -0", "-Infinity"),
        ("number('1e3')", "NaN"),
        ("number('+1')", "NaN"),
        ("number('Infinity')", "NaN"),
        ("number('.')", "NaN"),
        ("number(' -.5\n') + 1.", "0.5"),
        ("round(2.5) + round(-2.5)", "1"),
        ("round(0.49999999999999994)", "0"),
        ("1 div round(-0.2)", "-Infinity"),
        ("concat(5 mod -2, -5 mod 2, --'3')", "1-13"),
        ("2 * 3 - 8 div 2 div 2 - 1", "3"),
        ("count(div | mod) + count(*) * 2", "2"),
    ]);
}

#[test]
fn comparisons_depend_on_both_types() {
    check(&[
        ("//b = 5 and //b != 5 and 4 < //b and //b < 4", "true"),
        ("//none = //none or //none != 1 or //none != //b", "false"),
        ("//none = false() and //b > false()", "true"),
        ("//b = //c", "false"),
        ("//b = //b[. = 5] | //c", "true"),
        ("//c != //c", "false"),
        ("//b > //c and //b < //c and not(//@x >= //b)", "true"),
        ("'1.0' = 1 and '1.0' != '1' and '10' > '9'", "true"),
        ("true() = 'x' and 2 > true()", "true"),
        ("3 > 2 > 1", "false"),
        ("//*[. = preceding::*/c or @z = ancestor::*/*/@z]", "d"),
        ("//*[preceding-sibling::*/b | preceding::*[3]]", "d b p:e f"),
        ("string(//f/preceding::b)", "3"),
        ("0 div 0 != 0 div 0", "true"),
    ]);
}

#[test]
fn strings_count_characters() {
    check(&[
        ("substring('12345', 1.5, 2.6)", "234"),
        ("substring('12345', 0, 3)", "12"),
        ("substring('12345', 0 div 0, 3)", ""),
        ("substring('12345', -42, 1 div 0)", "12345"),
        ("substring('12345', -1 div 0, 1 div 0)", ""),
        ("substring('é😀ü', 2)", "😀ü"),
        ("string-length('é😀')", "2"),
        ("translate('--aéa--', 'aéa-', 'Å😀x')", "Å😀Å"),
        ("normalize-space(' a \t\n b\u{A0} ')", "a b\u{A0}"),
        ("concat(substring-after('ab', ''), substring-before('ab', ''))", "ab"),
        ("concat(name(//q:e), local-name(//q:e), namespace-uri(//q:e))", "p:eeurn:p"),
        ("//c[lang('EN')] | //b[lang('e')]", "c"),
    ]);
}

#[test]
fn the_caller_supplies_variables_and_functions() {
    let document = Document::parse(SOURCE).unwrap();
    let xpath = XPath::builder()
        .namespace("f", "urn:f")
        .variable("nodes")
        .variable("{urn:f}text")
        .function("{urn:f}parents", |arguments| {
            let nodes = arguments.first().and_then(Value::as_nodes).ok_or("it takes nodes")?;
            Ok(Value::Nodes(nodes.iter().rev().filter_map(|node| node.parent()).collect()))
        })
        .compile("concat(name(f:parents($nodes)), $f:text)")
        .unwrap();
    let all_b = XPath::compile("//b").unwrap();
    let (root, nodes) = (document.root(), all_b.evaluate(document.root()).unwrap());
    let evaluate = |variables| xpath.evaluate_with(root, variables);

    let both = [("nodes", nodes), ("{urn:f}text", "' or '".into())];
    assert_eq!(evaluate(&both), Ok("a' or '".into()));
    assert_fails(evaluate(&both[..1]), ErrorKind::Evaluation, "${urn:f}text has no value");
    let (number, unknown) = ([("nodes", 1.into())], [("other", true.into())]);
    assert_fails(evaluate(&number), ErrorKind::Evaluation, "parents() failed: it takes nodes");
    assert_fails(evaluate(&unknown), ErrorKind::Evaluation, "not declared");
}

#[test]
fn faults_are_reported_with_their_column() {
    use ErrorKind::{Unsupported, XPath as Syntax};
    for (text, kind, cause, column) in [
        ("", Syntax, "ends too soon", 1),
        ("a[1", Syntax, "ends too soon", 4),
        ("é b", Syntax, "unexpected `b`", 3),
        ("a = 'x", Syntax, "no closing quote", 5),
        ("a/p:b", Syntax, "`p` is not declared", 3),
        ("1 + $v", Syntax, "$v is not declared", 5),
        ("sideways::a", Syntax, "no axis", 1),
        ("1 + count()", Syntax, "takes 1 argument, not 0", 5),
        ("current()", Syntax, "not available", 1),
        ("upper-case(.)", Unsupported, "XPath 2.0", 1),
        ("a eq 1", Unsupported, "XPath 2.0", 3),
        ("for $i in a return $i", Unsupported, "XPath 2.0", 5),
        ("if (a) then b else c", Unsupported, "XPath 2.0", 1),
        ("a/string()", Unsupported, "XPath 2.0", 3),
    ] {
        assert_eq!(XPath::compile(text).unwrap_err().column(), Some(column), "{text}");
        assert_fails(XPath::compile(text), kind, cause);
    }
    assert_fails(XPath::builder().namespace("", "u").compile("a"), Syntax, "no default namespace");
    let (document, xpath) = (Document::parse("<a/>").unwrap(), XPath::compile("'a'/.").unwrap());
    assert_fails(xpath.evaluate(document.root()), ErrorKind::Evaluation, "expected a node-set");
}

//! Well-formedness, normalisation, the document type, and walking the tree.

use aq_xml::{Document, ErrorKind, NodeKind, Stylesheet, XPath};

use crate::support::assert_fails;

#[test]
fn malformed_documents_are_refused_with_their_cause() {
    for (text, cause) in [
        ("", "no root element"),
        ("<a>", "`<a>` is never closed"),
        ("<a/><b/>", "`<b>` is a second"),
        ("<a/></a>", "closes no open element"),
        ("<a></b>", "expected `</a>`"),
        ("<a></a b>", "expected `</a>`"),
        ("x<a/>", "outside the root"),
        ("<a/>&amp;", "outside the root"),
        ("<a/><![CDATA[]]>", "outside the root"),
        ("<1a/>", "not a valid name"),
        ("<a:b:c xmlns:a='u'/>", "not a valid name"),
        ("<:a/>", "not a valid name"),
        ("<a xmlns='u'><:a/></a>", "not a valid name"),
        ("<a>1 < 2</a>", "`&lt;`"),
        ("<a ='1'/>", "not a valid name"),
        ("<a>\u{1}</a>", "U+0001"),
        ("<a>\u{FFFF}</a>", "U+FFFF"),
        ("<a>&#0;</a>", "not a character"),
        ("<a>&#xD800;</a>", "not a character"),
        ("<a>&#+65;</a>", "not a character"),
        ("<a>&#X41;</a>", "not a character"),
        ("<a>R&D</a>", "`&amp;`"),
        ("<a>&nbsp;</a>", "`nbsp` is not declared"),
        ("<a>]]></a>", "`]]>`"),
        ("<a b='<'/>", "may not contain `<`"),
        ("<a b='&'/>", "`&amp;`"),
        ("<a b=c/>", "in quotes"),
        ("<a b/>", "expected `=`"),
        ("<a b='1'c='2'/>", "white space between"),
        ("<a b='1' b='2'/>", "`b` appears twice"),
        ("<a xmlns:p='u' xmlns:q='u' p:b='1' q:b='2'/>", "`q:b` appears twice"),
        ("<a xmlns:p='u' xmlns:p='v'/>", "`xmlns:p` appears twice"),
        ("<p:a/>", "`p` is not declared"),
        ("<a><b xmlns:p='u'/><p:c/></a>", "`p` is not declared"),
        ("<a xmlns:p=''/>", "no namespace"),
        ("<a xmlns:xml='u'/>", "only to each other"),
        ("<a xmlns='http://www.w3.org/XML/1998/namespace'/>", "only to each other"),
        ("<a xmlns:xmlns='u'/>", "may not be declared"),
        ("<a><!-- -- --></a>", "`--`"),
        ("<!-- ---><a/>", "`--`"),
        ("<a><?p:i?></a>", "colon"),
        ("<a><?XML x?></a>", "XML declaration"),
        ("<!-- x --><?xml version='1.0'?><a/>", "very first"),
        ("<?xml encoding='UTF-8'?><a/>", "version"),
        ("<?xml version='2.0'?><a/>", "not a valid version"),
        ("<?xml version='1.0' standalone='maybe'?><a/>", "not a valid standalone"),
        ("<a/><!DOCTYPE a>", "before the root"),
        ("<!DOCTYPE a [<!ELEMENT a (b,c|d)>]><a/>", "expected `,`"),
        ("<!DOCTYPE a [<!ATTLIST a b WORD #IMPLIED>]><a/>", "attribute type"),
        ("<!DOCTYPE a [<!ENTITY e '&e;'>]><a>&e;</a>", "refers to itself"),
        ("<!DOCTYPE a [<!ENTITY e '&e;'>]><a b='&e;'/>", "refers to itself"),
        ("<!DOCTYPE a [<!ENTITY e '<b>'>]><a>&e;</b></a>", "never closed"),
        ("<!DOCTYPE a [<!ENTITY e '</a>'>]><a>&e;", "closes no open element"),
        ("<!DOCTYPE a [<!ENTITY e '&#60;'>]><a b='&e;'/>", "may not contain `<`"),
        ("<!DOCTYPE a [<!ENTITY % p 'x'><!ENTITY e '%p;'>]><a/>", "internal subset"),
        ("<!DOCTYPE a [<!ENTITY e SYSTEM 'f' NDATA n>]><a>&e;</a>", "not parsed"),
    ] {
        assert_fails(Document::parse(text), ErrorKind::Xml, cause);
    }
}

#[test]
fn documents_are_normalised() {
    for (text, expected) in [
        ("\r\n\n <?xml version='1.0'?><a/>", "<a/>"),
        ("<a>1\r\n2\r3&#13;</a>", "<a>1\n2\n3&#13;</a>"),
        ("<a b='1\r\n\t2&#10;'/>", "<a b=\"1  2&#10;\"/>"),
        ("<a\n b = '\"' ></a\n>", "<a b=\"&quot;\"/>"),
        ("<a>x<![CDATA[<&]]>&#x1F600;]]</a>", "<a>x&lt;&amp;😀]]</a>"),
        ("<!--c--> <?p  d ?>\n<a/> <!--e-->\n", "<!--c--><?p d ?><a/><!--e-->"),
        ("<?xml-stylesheet x?><a/>", "<?xml-stylesheet x?><a/>"),
        ("<größe 单位='м'/>", "<größe 单位=\"м\"/>"),
        ("<a xmlns='u'><b xmlns=''/></a>", "<a xmlns=\"u\"><b xmlns=\"\"/></a>"),
        ("<!DOCTYPE a SYSTEM 'http://dtd.invalid/a'><a/>", "<a/>"),
        ("<!DOCTYPE a [<!-- ]> --><!ENTITY e ']>'><!ENTITY e 'no'>]><a>&e;</a>", "<a>]&gt;</a>"),
        (
            "<!DOCTYPE a [<!ENTITY e '<b>&f;</b>'><!ENTITY f '&#38;#60;'>]><a>&e;</a>",
            "<a><b>&lt;</b></a>",
        ),
        ("<!DOCTYPE a [<!ENTITY e '&#xFEFF;x'>]><a>&e;</a>", "<a>\u{FEFF}x</a>"),
        ("<!DOCTYPE a [<!ENTITY % p '<!ENTITY e \"x\">'> %p;]><a>&e;</a>", "<a>x</a>"),
        (
            "<!DOCTYPE a [<!ATTLIST a b CDATA ' 1 ' c CDATA '2'>]><a c='3'/>",
            "<a c=\"3\" b=\" 1 \"/>",
        ),
        ("<!DOCTYPE a [<!ATTLIST a b NMTOKENS #IMPLIED>]><a b=' x  y '/>", "<a b=\"x y\"/>"),
        ("<!DOCTYPE a [<!ATTLIST a xmlns CDATA #FIXED 'u'>]><a/>", "<a xmlns=\"u\"/>"),
    ] {
        assert_eq!(Document::parse(text).expect(text).root().to_xml(), expected);
    }
}

#[test]
fn errors_have_line_and_column() {
    for (text, line, column) in [
        ("<a>\r\n<é/>&x;</a>", 2, 5),
        ("<a>\n <b\n   c='1' c='2'/></a>", 3, 10),
        ("<a>\n <b>\n", 2, 2),
        ("<a/>\n\n  x", 3, 3),
        ("<!DOCTYPE a [\n<!ENTITY e x>]><a/>", 2, 12),
    ] {
        let error = Document::parse(text).unwrap_err();
        assert_eq!((error.line(), error.column()), (Some(line), Some(column)), "{error}");
    }
}

#[test]
fn the_tree_can_be_walked() {
    let text =
        "<p:a xmlns:p='u' xmlns='d' p:x='1' y='2'>t<b xmlns:q='v'>u</b><!--c--><?i d?></p:a>";
    let document = Document::parse(text).unwrap();
    let a = document.root_element();
    assert_eq!((a.name(), a.prefix(), a.local_name()), ("p:a", Some("p"), "a"));
    assert_eq!((a.namespace_uri(), a.parent()), (Some("u"), Some(document.root())));
    assert_eq!(
        (a.attribute("x"), a.attribute_in("u", "x"), a.attribute("y")),
        (None, Some("1"), Some("2"))
    );
    assert_eq!(a.attributes().map(|it| it.namespace_uri()).collect::<Vec<_>>(), [Some("u"), None]);
    assert_eq!(a.namespace_declarations().collect::<Vec<_>>(), [("p", "u"), ("", "d")]);
    assert_eq!(a.string_value(), "tu");

    let children: Vec<_> = a.children().collect();
    let kinds: Vec<_> = children.iter().map(|child| child.kind()).collect();
    use NodeKind::{Comment, Element, ProcessingInstruction, Text};
    assert_eq!(kinds, [Text, Element, Comment, ProcessingInstruction]);
    assert_eq!(children[0].namespace_declarations().count(), 0);
    assert_eq!(children[1].namespace_declarations().collect::<Vec<_>>(), [("q", "v")]);
    assert_eq!((children[1].lookup_namespace("p"), a.lookup_namespace("q")), (Some("u"), None));
    assert_eq!(children[1].to_xml(), r#"<b xmlns="d" xmlns:p="u" xmlns:q="v">u</b>"#);
}

#[test]
fn what_is_compiled_or_parsed_once_can_be_shared() {
    fn on_another_thread<T: Send + Sync>(shared: &T, work: fn(&T) -> String) -> String {
        std::thread::scope(|scope| scope.spawn(|| work(shared)).join().unwrap())
    }
    let text = crate::support::stylesheet("<x:output method='text'/>");
    let shared = (
        Document::parse("<a>1</a>").unwrap(),
        XPath::compile("a + 1").unwrap(),
        Stylesheet::compile(text).unwrap(),
    );
    let result = on_another_thread(&shared, |(document, xpath, stylesheet)| {
        let text = stylesheet.transform(document).unwrap().into_string();
        text + &xpath.evaluate(document.root()).unwrap().to_text()
    });
    assert_eq!(result, "12");
}

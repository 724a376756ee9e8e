//! `existsNode`, `extract` and `extractValue`.

use aq_expr::ext::to_jsonpath;
use aq_expr::{Rule, Subject};
use aq_model::{Body, ErrorKind, Limits, Message};

const ORDER: &str = r#"<o:order xmlns:o="urn:shop" xmlns="urn:lines" id="007">
    <line><price>19.90</price></line><line><price>0.10</price></line>
    <o:note>R&amp;D</o:note><o:serial>12345678901234567890123</o:serial><o:none/></o:order>"#;
const NAMESPACES: &str = r#"'xmlns="urn:shop" xmlns:l="urn:lines"'"#;

fn parse(source: &str) -> aq_model::Result<Rule> {
    Rule::parse(&source.replace("NS", NAMESPACES), &Limits::default())
}

fn truth(source: &str, body: Body) -> Option<bool> {
    parse(source).expect(source).explain(&Subject::new(&Message::new(body))).0
}

#[test]
fn xpath_selects_with_namespaces() {
    for (rule, expected) in [
        ("tab.user_data.existsNode('/order/l:line', NS) = 1", Some(true)),
        ("tab.user_data.existsNode('/order') = 0", Some(true)),
        ("EXISTSNODE(tab.user_data, '/order[@id = ''007'']', NS) = 1", Some(true)),
        ("user_data.existsNode('count(//l:line) > 2', NS) = 1", Some(false)),
        ("tab.user_data.extract('/order/@id', NS).getStringVal() = '007'", Some(true)),
        ("tab.user_data.extract('/order/@id', NS).getNumberVal() = 7", Some(true)),
        ("tab.user_data.extract('//note/text()', NS).getStringVal() = 'R&D'", Some(true)),
        (
            "tab.user_data.extract('//note', NS).getClobVal() LIKE '<o:note %R&amp;D</o:note>'",
            Some(true),
        ),
        ("extract(user_data, '//l:price/text()', NS) = '19.900.10'", Some(true)),
        ("extractValue(tab.user_data, '//note', NS) = 'R&D'", Some(true)),
        ("user_data.extract('//l:line[1]', NS).extractValue('/*/l:price', NS) > 19", Some(true)),
        ("user_data.extract('//serial', NS).getNumberVal() = 12345678901234567890123", Some(true)),
        ("user_data.extract('//serial', NS).getNumberVal() = 12345678901234567890124", Some(false)),
        ("user_data.extract('sum(//l:price)', NS).getNumberVal() = 20", Some(true)),
        ("user_data.extract('/missing').getStringVal() IS NULL", Some(true)),
        ("user_data.extract('//none', NS).getNumberVal() IS NULL", Some(true)),
        ("user_data.extract('/missing').getNumberVal() <> 1", None),
        ("user_data.extract('//note', NS).getNumberVal() <> 1", None),
        ("user_data.extract('//l:price/text()', NS).getNumberVal() > 0", None),
    ] {
        assert_eq!(truth(rule, Body::xml(ORDER).expect("XML")), expected, "{rule}");
    }
}

#[test]
fn text_and_fields_that_hold_xml_can_be_asked_and_anything_else_is_unknown() {
    let json = |text: &str| Body::json_text(text).expect("JSON");
    let (of_body, of_field) =
        ("user_data.existsNode('/a') = 1", "user_data.doc.existsNode('/a') = 1");
    for (rule, body, expected) in [
        (of_body, Body::text("<a/>"), Some(true)),
        (of_field, json(r#"{"doc": "<a/>"}"#), Some(true)),
        (of_field, json(r#"{"doc": "<b/>"}"#), Some(false)),
        ("user_data.extract = 1", json(r#"{"extract": 1}"#), Some(true)),
        (of_field, json("{}"), None),
        (of_body, json("{}"), None),
        (of_body, Body::text("<a>"), None),
        (of_body, Body::bytes("<a/>"), Some(true)),
        (of_body, Body::bytes("a"), None),
        (of_body, Body::empty(), None),
    ] {
        assert_eq!(truth(rule, body.clone()), expected, "{rule} of {body:?}");
    }
}

#[test]
fn a_wrong_call_is_refused_with_its_position() {
    for (rule, position, cause) in [
        ("user_data.existsNode('/a[''é'' = ]') = 1", 34, "in the XPath"),
        ("user_data.existsNode('/p:a') = 1", 24, "`p`"),
        ("user_data.existsNode(path) = 1", 22, "a string"),
        ("user_data.existsNode('/a', 'p=urn:a') = 1", 28, "expected namespaces"),
        ("user_data.existsNode('/a')", 27, "= 1"),
        ("user_data.extract('/a').getDateVal() = 1", 25, "getStringVal"),
    ] {
        let error = parse(rule).expect_err(rule);
        assert_eq!(
            (error.kind(), error.position()),
            (ErrorKind::InvalidExpression, Some(position)),
            "{error}"
        );
        assert!(error.to_string().contains(cause), "{error}");
    }
    let chain = format!("user_data{} = 1", ".extract('/a')".repeat(4000));
    assert_eq!(parse(&chain).expect_err("too long a chain").kind(), ErrorKind::LimitExceeded);
}

#[test]
fn a_rule_on_xml_needs_the_body_and_a_rust_client() {
    let rule = parse("existsNode(tab.user_data, '/a') = 1").expect("a rule");
    assert!(rule.reads_body() && to_jsonpath(&rule).is_none());
}

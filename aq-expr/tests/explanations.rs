//! Why a rule is unknown.

use aq_expr::{Rule, Subject};
use aq_model::{Body, Limits, Message};

fn json(text: &str) -> Message {
    Message::new(Body::json_text(text).expect("valid JSON"))
}

fn reasons(rule: &str, message: &Message) -> Vec<String> {
    Rule::parse(rule, &Limits::default()).expect(rule).why_unknown(&Subject::new(message))
}

#[test]
fn each_cause_has_its_sentence() {
    let order = json(r#"{"Region": "EU", "total": "1,500", "to": {"zip": 5, "ZIP": 6}, "message_type": "a", "x": null}"#)
        .with_property("tier", "gold");
    for (rule, reason) in [
        (
            "region = 'EU'",
            r#"the property "region" is missing or null, but the body has that field; write tab.user_data.region"#,
        ),
        (
            "tab.user_data.tier = 'gold'",
            "tab.user_data.tier is missing or null, but the message has that property; write tab.properties.tier",
        ),
        (
            r#"tab.user_data."region" = 'EU'"#,
            r#"tab.user_data."region" is missing or null, but the message has it under a name that differs only in case (found: "Region")"#,
        ),
        (
            r#""Tier" = 'gold'"#,
            r#"the property "Tier" is missing or null, but the message has it under a name that differs only in case (found: "tier")"#,
        ),
        (
            "tab.user_data.to.Zip = 5",
            r#"tab.user_data.to.Zip is missing or null (found: "zip", "ZIP")"#,
        ),
        (
            "upper(tab.user_data.to.city.name) = 'A'",
            r#"tab.user_data.to.city.name is missing or null (found: "zip", "ZIP")"#,
        ),
        ("NOT (colour LIKE 'r%')", r#"the property "colour" is missing or null (found: "tier")"#),
        ("tab.user_data.x = 1", "tab.user_data.x is missing or null"),
        (
            "message_type = 'a'",
            "the header message_type is not set, but the body has that field; write tab.user_data.message_type",
        ),
        ("corrid = 'a'", "the header correlation is not set"),
        ("tier = NULL", "a test meets NULL, which makes it unknown; only IS NULL can find that"),
        (
            "tab.user_data.total > 100",
            "in the test of tab.user_data.total, '1,500' is not a number",
        ),
        (
            "tier = TRUE",
            r#"in the test of the property "tier", 'gold' cannot be compared with true"#,
        ),
        (
            "tab.user_data.to = 'a'",
            "in the test of tab.user_data.to, an object cannot be compared with 'a'",
        ),
        ("1 / 0 = 1", "division by zero"),
    ] {
        assert_eq!(reasons(rule, &order), [reason], "{rule}");
    }
}

#[test]
fn a_body_without_fields_is_named() {
    let bytes = Message::bytes("x").with_property("a", 1);
    assert_eq!(
        reasons("tab.user_data.b = 1", &bytes),
        ["in the test of tab.user_data.b, this bytes body has no fields"]
    );
    assert!(reasons("tab.user_data.a = 1", &bytes)[0].ends_with("write tab.properties.a"));
    assert!(reasons("tab.user_data = 'x'", &bytes)[0].contains("empty, bytes or XML"));
    let xml = Message::xml("<a/>").unwrap();
    assert!(reasons("tab.user_data.a = 1", &xml)[0].contains("extractValue"));
    #[cfg(feature = "xml")]
    assert_eq!(
        reasons("extractValue(tab.user_data, '/b') = 1", &xml),
        ["the XPath /b finds nothing"]
    );
}

#[test]
fn only_the_tests_that_leave_the_rule_unknown_are_blamed_and_errors_first() {
    let order = json(r#"{"n": "x", "b": 1}"#);
    let bad = "tab.user_data.n > 1";
    assert!(reasons(&format!("{bad} AND FALSE"), &order).is_empty());
    assert!(reasons(&format!("{bad} OR TRUE"), &order).is_empty());
    let missing = r#"the property "a" is missing or null"#;
    assert_eq!(reasons(&format!("({bad} AND FALSE) OR a = 1 OR a = 2"), &order), [missing]);
    let all = reasons(&format!("a = 1 OR b = 1 OR {bad}"), &order);
    assert!(
        all[0].contains("not a number") && all[1].contains("the body has") && all[2] == missing,
        "{all:?}"
    );
}

#[test]
fn a_selector_is_told_that_it_reads_neither_the_body_nor_another_case() {
    let order = json(r#"{"region": "EU"}"#).with_property("tier", "gold");
    let first = |selector: &str| {
        let selector = Rule::parse_selector(selector, &Limits::default()).unwrap();
        selector.why_unknown(&Subject::new(&order)).remove(0)
    };
    assert!(first("region = 'EU'").ends_with("which a selector cannot read"));
    assert!(first("Tier = 'gold'").ends_with(r#"differs only in case (found: "tier")"#));
    assert!(first("tier + 1 > 2").contains("not a number"));
}

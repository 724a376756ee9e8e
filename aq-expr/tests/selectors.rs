//! JMS message selectors.

use aq_expr::{Rule, Subject};
use aq_model::{ErrorKind, Limits, Message};

fn selects(source: &str, message: &Message) -> bool {
    Rule::parse_selector(source, &Limits::default()).expect(source).matches(&Subject::new(message))
}

#[test]
fn selectors_follow_java() {
    let message = Message::empty()
        .with_property("small", 7_i8)
        .with_property("max", i32::MAX)
        .with_property("tenth", 0.1_f32)
        .with_property("nan", f64::NAN)
        .with_property("digit", "2")
        .with_property("flag", true)
        .with_property("€case", "a_b")
        .with_property("end", 1);
    for (source, expected) in [
        ("", true),
        ("small / 2 = 3 AND -small / 2 = -3 AND small / 2. = 3.5 AND small --1 = 8", true),
        ("max + 1 = -2147483648 AND max + 1L = 2147483648", true),
        ("-9223372036854775808 / -1 < 0", true),
        ("0x1E+1 = 31 AND 010 = 8 AND 1.5d = 15e-1F", true),
        ("tenth = 0.1f AND tenth <> 0.1 AND 16777217 = 16777216f", true),
        ("small / 0 = 0 OR NOT (small / 0 = 0)", false),
        ("small / 0.0 > 1e308", true),
        ("nan <> nan AND NOT nan >= nan", true),
        ("digit = 2 OR digit <> 2 OR digit + 1 = 3 OR digit >= digit", false),
        ("NOT digit = 2", true),
        ("small NOT IN ('a') OR small LIKE '7' OR digit NOT BETWEEN 5 AND 6", false),
        ("flag AND flag <> FALSE AND end = 1", true),
        ("FLAG IS NULL AND priority IS NULL", true),
        ("missing = 1 OR NOT missing = 1", false),
        (r"€case LIKE 'a\_%' ESCAPE '\' AND €case IN ('x', 'a_b')", true),
    ] {
        assert_eq!(selects(source, &message), expected, "{source}");
    }
}

#[test]
fn selectors_read_the_jms_headers() {
    let empty = Message::empty;
    for (source, message) in [
        ("JMSPriority = 7", empty().with_priority(-3)),
        ("JMSPriority = 9", empty().with_priority(i32::MIN)),
        ("JMSPriority = 0", empty().with_priority(50)),
        ("JMSCorrelationID = 'c'", empty().with_correlation("c")),
        ("JMSType = 't'", empty().with_message_type("t")),
        ("JMSXGroupID = 'g'", empty().with_group_key("g")),
        ("JMSXGroupID = 'g'", empty().with_property("JMSXGroupID", "g")),
        (
            "JMSDeliveryMode <> 'PERSISTENT'",
            empty().with_annotation("jms.delivery_mode", "NON_PERSISTENT"),
        ),
    ] {
        assert!(selects(source, &message) && !selects(source, &empty()), "{source}");
    }
    assert!(selects("JMSDeliveryMode = 'PERSISTENT' AND JMSPriority = 4", &empty()));
}

#[test]
fn double_quotes_name_any_property() {
    let message = Message::empty()
        .with_property("event-type", "paid")
        .with_property("kind", "paid")
        .with_property("say \"hi\"", 2)
        .with_property("NOT", true);
    for source in [
        r#""event-type" = 'paid' AND 'paid' = "event-type""#,
        r#""event-type" IN ('paid') AND "event-type" LIKE 'p%' AND "Event-Type" IS NULL"#,
        r#""say ""hi""" * 2 BETWEEN 3 AND 5"#,
        r#""NOT" AND TRUE = "NOT""#,
        r#""kind" = "event-type" AND "event-type" = kind"#,
        r#""JMSPriority" = 4"#,
    ] {
        assert!(selects(source, &message), "{source}");
    }
}

#[test]
fn a_string_in_double_quotes_is_refused_rather_than_taken_for_a_name() {
    for source in [r#"region = "EU""#, r#"a = 1 OR JMSType <> "order-paid""#, r#"a IN ("b")"#] {
        let error = Rule::parse_selector(source, &Limits::default()).unwrap_err();
        assert!(error.to_string().contains("a string"), "{error}");
    }
}

#[test]
fn what_only_rules_allow_is_invalid_in_a_selector() {
    for source in [
        "a != 1",
        "a = NULL",
        "a || b = 'c'",
        "upper(a) = 'A'",
        "tab.user_data.a = 1",
        "\"a = 1",
        "a = 1 /* one */",
        "a > 'b'",
        "a BETWEEN FALSE AND TRUE",
        "a IN (1)",
        "a LIKE b",
        "(a) IS NULL",
        "a = 09",
        "a = 9223372036854775808",
        "a = 1e39f",
    ] {
        let error = Rule::parse_selector(source, &Limits::default()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidExpression, "{source}");
        assert!(error.position().is_some(), "{source}");
    }
}

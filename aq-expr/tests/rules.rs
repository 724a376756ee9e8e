//! The language of rules and mapping expressions.

use aq_expr::{Expression, Rule, Subject};
use aq_model::{Body, ErrorKind, Limits, Message, Result, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const TRUE: Option<bool> = Some(true);
const FALSE: Option<bool> = Some(false);
const UNKNOWN: Option<bool> = None;

fn order() -> Message {
    let json = r#"{
        "flight_no": "NM150", "amount": 23.2, "text_amount": " 150 ", "paid": true, "note": null,
        "id": 12345678901234567890123456789012345678901, "empty": "", "unit price": 2, "end": 1,
        "customer": {"Address": {"city": "Zürich"}, "a\"b": "}"}, "items": [{"sku": "A"}, [7], 3],
        "ab": 1, "AB": 2, "twice": 1, "twice": 2, "\u00c9t\u00e9": "a\nb", "huge": 1e999999999
    }"#;
    Message::new(Body::json_text(json).expect("valid JSON"))
        .with_priority(2)
        .with_correlation("c-1")
        .with_sender("shop")
        .with_message_type("order")
        .with_property("region", "EU")
        .with_property("priority", "high")
        .with_property("weight", 0.1_f32)
}

/// Tells FALSE from UNKNOWN by also trying the negation.
fn truth(source: &str, message: &Message) -> Option<bool> {
    let subject = Subject::new(message);
    let matches = |text: &str| Rule::parse(text, &Limits::default()).expect(text).matches(&subject);
    match (matches(source), matches(&format!("NOT ({source})"))) {
        (true, true) => panic!("{source} is both true and false"),
        (false, false) => UNKNOWN,
        (truth, _) => Some(truth),
    }
}

fn assert_truths(cases: &[(&str, Option<bool>)]) {
    for &(source, expected) in cases {
        assert_eq!(truth(source, &order()), expected, "{source}");
    }
}

fn value(source: &str) -> Result<String> {
    Expression::parse(source, &Limits::default())?.evaluate_json(&Subject::new(&order()))
}

fn assert_values(cases: &[(&str, &str)]) {
    for &(source, expected) in cases {
        assert_eq!(value(source).expect(source), expected, "{source}");
    }
}

#[test]
fn a_blank_rule_matches_everything() {
    for source in ["", " \n", "-- anything"] {
        let rule = Rule::parse(source, &Limits::default()).unwrap();
        assert!(rule.matches(&Subject::new(&Message::empty())));
        assert_eq!(rule.source(), source);
    }
}

#[test]
fn a_rule_reads_headers_properties_and_payload_in_any_case() {
    assert_truths(&[
        ("PRIORITY = 2 AND tab.priority = 2", TRUE),
        ("corrid = 'c-1' AND correlation = CorrId", TRUE),
        ("sender_name = 'shop' AND message_type = 'order' AND group_key IS NULL", TRUE),
        ("Region = 'EU' AND tab.properties.region = 'EU' AND weight = 0.1", TRUE),
        ("\"priority\" = 'high' AND tab.properties.priority = 'high'", TRUE),
        ("\"Region\" IS NULL AND missing IS NULL AND retry_count IS NULL", TRUE),
        ("TAB.USER_DATA.CUSTOMER.ADDRESS.CITY = 'Zürich'", TRUE),
        ("tab.user_data.customer.\"address\" IS NULL", TRUE),
        ("tab.user_data.customer.\"a\"\"b\" = '}'", TRUE),
        ("tab.user_data.items[0].sku = 'A' AND tab.user_data.items[1][0] = 7", TRUE),
        ("tab.user_data.items[3] IS NULL AND tab.user_data.items.sku IS NULL", TRUE),
        ("user_data.\"unit price\" = 2 AND user_data.end = 1", TRUE),
        ("user_data.ab = 1 AND user_data.AB = 2 AND user_data.Ab IS NULL", TRUE),
        ("user_data.twice = 2 AND user_data.TWICE = 2", TRUE),
        ("user_data.éTÉ = 'a\nb'", TRUE),
        ("user_data.paid", TRUE),
        ("user_data.customer IS NULL", FALSE),
    ]);
}

#[test]
fn each_kind_of_body_is_read_as_it_can_be() {
    let cases = [
        (Body::text("gate 12"), "tab.user_data LIKE 'gate%'", TRUE),
        (Body::json(&5).unwrap(), "tab.user_data = 5", TRUE),
        (Body::json(&[5]).unwrap(), "tab.user_data[0] = 5", TRUE),
        (Body::object("T", &serde_json::json!({"a": 1})).unwrap(), "tab.user_data.a = 1", TRUE),
        (
            Body::map([("Qty", 5_i16)]),
            "tab.user_data.qty = 5 AND tab.user_data.qty.short IS NULL",
            TRUE,
        ),
        (Body::stream([Value::Int(1), 'x'.into()]), "tab.user_data[1] = 'x'", TRUE),
        (Body::bytes("{}"), "tab.user_data IS NULL", TRUE),
        (Body::bytes("{}"), "tab.user_data.a IS NULL", TRUE),
        (Body::bytes("{"), "tab.user_data.a IS NULL", UNKNOWN),
        (Body::text("a"), "tab.user_data.a IS NULL", UNKNOWN),
        (Body::text(r#"{"a":1}"#), "tab.user_data.a = 1 AND tab.user_data LIKE '{%'", TRUE),
        (Body::json(&5).unwrap(), "tab.user_data.a IS NULL", UNKNOWN),
    ];
    for (body, source, expected) in cases {
        assert_eq!(truth(source, &Message::new(body)), expected, "{source}");
    }
}

#[test]
fn a_rule_tells_whether_it_reads_the_body() {
    for (source, expected) in
        [("region = 'user_data'", false), ("a OR upper(user_data.a) = b", true)]
    {
        assert_eq!(Rule::parse(source, &Limits::default()).unwrap().reads_body(), expected);
    }
}

#[test]
fn logic_has_three_values() {
    assert_truths(&[
        ("x = 1", UNKNOWN),
        ("x <> 1", UNKNOWN),
        ("user_data.note = NULL", UNKNOWN),
        ("x = 1 OR TRUE", TRUE),
        ("x = 1 OR FALSE", UNKNOWN),
        ("x = 1 AND FALSE", FALSE),
        ("x = 1 AND TRUE", UNKNOWN),
        ("1 NOT IN (2, NULL)", UNKNOWN),
        ("1 IN (NULL, 1)", TRUE),
        ("1 BETWEEN 2 AND NULL", FALSE),
        ("x NOT LIKE 'a'", UNKNOWN),
        ("'a' LIKE x", UNKNOWN),
        ("user_data.note IS NULL", TRUE),
        ("'' IS NULL OR user_data.empty <> ''", FALSE),
    ]);
}

#[test]
fn a_run_time_error_makes_its_test_unknown() {
    assert_truths(&[
        ("region > 1", UNKNOWN),
        ("1 / 0 IS NULL", UNKNOWN),
        ("region > 1 OR priority = 2", TRUE),
        ("region IN (1, 'EU')", TRUE),
        ("region", UNKNOWN),
        ("user_data.items = 3", UNKNOWN),
        ("user_data.paid = 'true'", UNKNOWN),
        ("user_data.amount LIKE '2%'", UNKNOWN),
        ("'1e2' = 100", UNKNOWN),
        ("user_data.huge + 1 > 0", UNKNOWN),
    ]);
}

#[test]
fn operators_work_as_in_sql() {
    assert_truths(&[
        ("1 <> 2 AND 1 != 2 AND 1 ^= 2 AND 1 <= 1 AND 1 >= 1 AND -2 < -1", TRUE),
        ("TRUE OR FALSE AND FALSE", TRUE),
        ("NOT 1 = 1 OR /* binds looser */ TRUE", TRUE),
        ("2 BETWEEN 1 + 1 AND 2 AND 3 NOT BETWEEN 1 AND 2", TRUE),
        ("region = 'eu' OR region LIKE 'e%' OR region = 'EU '", FALSE),
        ("'Z' < 'a' AND '10' < '9'", TRUE),
        ("user_data.flight_no LIKE 'NM1%' AND user_data.flight_no NOT LIKE 'NM_'", TRUE),
        ("'5%' LIKE '_!%' ESCAPE '!' AND '55' NOT LIKE '_!%' ESCAPE '!'", TRUE),
        ("'EUR' LIKE region || '%'", TRUE),
        ("user_data.text_amount > 100 AND user_data.amount = '23.20'", TRUE),
        ("user_data.id > 12345678901234567890123456789012345678900", TRUE),
        ("user_data.huge > 9e999999998 AND 1e-999999999 > 0", TRUE),
        ("'2026-03-01T00:00:00Z' > DATE '2026-02-28'", TRUE),
    ]);
    assert_values(&[
        ("1 + 2 * 3 - 4 - -priority", "5"),
        ("(1 + 2) * 3 / 2", "4.5"),
        ("'it''s ' || NULL || 1.50 || TRUE", r#""it's 1.5true""#),
        ("NULL || NULL", "null"),
        ("x * 2", "null"),
        ("CASE WHEN x = 1 THEN 1 / 0 WHEN priority = 2 THEN 'b' ELSE 'c' END", r#""b""#),
        ("CASE region WHEN 'US' THEN 1 WHEN 'EU' THEN 2 END", "2"),
        ("CASE x WHEN NULL THEN 1 END", "null"),
    ]);
}

#[test]
fn numbers_are_exact_decimals() {
    assert_values(&[
        ("source.user_data.amount * 0.5", "11.6"),
        ("0.1 + 0.2", "0.3"),
        ("source.user_data.id + 1", "12345678901234567890123456789012345678902"),
        ("2 / 3", "0.66666666666666666666666666666666666667"),
        ("1 / -8", "-0.125"),
        ("-1e-3 * 0", "0"),
        ("1e3 + .5", "1000.5"),
        ("-12e999999999", "-1.2e1000000000"),
    ]);
}

#[test]
fn functions_give_what_oracle_and_the_standard_give() {
    for (source, text) in [
        ("UPPER('aé') || lower('AÉ') || initcap('new yORK')", "AÉaéNew York"),
        ("substr('Zürich', 2, 3)", "üri"),
        ("substr('abc', -2) || substr('abc', 0, 1)", "bca"),
        ("substr('abc', -9) || substr('abc', 9) || substr('abc', 1, -1)", ""),
        ("substring('abcd' FROM 2 FOR 2) || substring('abcd', 0, 2)", "bca"),
        ("trim(' a ') || ltrim(' b ') || rtrim('cxyx', 'xy')", "ab c"),
        (
            "trim(LEADING '0' FROM '010') || trim('x' FROM 'xax') || trim(TRAILING FROM ' b ')",
            "10a b",
        ),
        ("lpad(7, 3, '0') || rpad('a', 4, 'xy') || lpad('abc', 2)", "007axyxab"),
        ("replace('a-b', '-', '+') || replace('a-b', '-') || replace('c', NULL, 'x')", "a+babc"),
        ("concat('a', NULL, 1)", "a1"),
        ("to_char(1.50) || to_char(to_timestamp('2026-01-31T12:00:00'))", "1.52026-01-31 12:00:00"),
        ("coalesce(x, region, 1 / 0) || nvl(x, 'a') || nvl2(x, 'b', 'c')", "EUac"),
        ("decode(x, 1, 'a', NULL, 'b') || decode(1, 2, 'c', 'd')", "bd"),
        ("greatest('a', 'c', 'b')", "c"),
    ] {
        assert_values(&[(source, &format!("\"{text}\""))]);
    }
    assert_values(&[
        ("length('Zürich') + char_length('')", "6"),
        ("instr('ébab', 'b')", "2"),
        ("instr('aaaa', 'aa', 2, 2)", "3"),
        ("instr('ébab', 'b', -1)", "4"),
        ("instr('ébab', 'b', -1, 2)", "2"),
        ("instr('abc', 'x') + instr('abc', 'a', 0) + instr('abc', 'a', 9)", "0"),
        ("position('b' IN 'ab')", "2"),
        ("round(2.5) || round(-2.5) || round(1.005, 2)", r#""3-31.01""#),
        ("round(1250, -2)", "1300"),
        ("round(0.04, -5)", "0"),
        ("trunc(-1.99, 1)", "-1.9"),
        ("floor(-0.01) * 10 + ceil(0.01) + ceiling(-0.5)", "-9"),
        ("abs(-2) * sign(-7)", "-2"),
        ("mod(-11, 4)", "-3"),
        ("mod(5.5, 2) + mod(7, 0)", "8.5"),
        ("power(1.5, 2) + power(2, -2) + power(9, 0)", "3.5"),
        ("to_number(' 1e2 ')", "100"),
        ("least(3, 1, 2)", "1"),
        ("nullif(1, 2)", "1"),
        ("coalesce(nullif(1, 1), upper(x), least(1, x), decode(1, 2, 3), replace(x, 'a'))", "null"),
    ]);
}

#[test]
fn an_expression_reports_its_run_time_error() {
    for (source, cause) in [
        ("'abc' * 0.5", "'abc' is not a number"),
        ("1 / 0", "division by zero"),
        ("upper(source.user_data.customer)", "an object is not text"),
        ("substr('a', 1.5)", "1.5 is not a whole number"),
        ("to_timestamp('soon')", "'soon' is not a timestamp"),
        ("TRUE = 'x'", "true cannot be compared with 'x'"),
    ] {
        let error = value(source).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TransformFailed);
        assert!(error.to_string().contains(cause), "{source}: {error}");
    }
}

#[test]
fn a_bad_rule_is_refused_with_its_position() {
    let invalid_identifier = Some(904);
    for (source, position, text, ora) in [
        ("a =", 4, "expected a value, found the end", None),
        ("'é' = 'b", 7, "close this string", None),
        ("(a = 1", 7, "expected ')'", None),
        ("a = 1 b", 7, "expected an operator or the end, found 'b'", None),
        ("a = b = c", 7, "found '='", None),
        ("a == 1", 4, "expected a value", None),
        ("a = 1x", 5, "number", None),
        ("a = 1e99999999999", 5, "number", None),
        ("a ? 1", 3, "found '?'", None),
        ("a = 1 AND b + 1", 11, "expected a condition", None),
        ("priority 1", 10, "expected a comparison", None),
        ("a NOT 1", 7, "BETWEEN, IN or LIKE", None),
        ("a IN ()", 7, "expected a value", None),
        ("a LIKE 'b!' ESCAPE '!'", 8, "escape character", None),
        ("a LIKE 'b' ESCAPE '!!'", 19, "one character", None),
        ("CASE WHEN a THEN b", 19, "expected 'END'", None),
        ("substr(a) = 1", 1, "2 to 3 arguments", None),
        ("a > TIMESTAMP '2026-02-30 00:00:00'", 15, "not a timestamp", None),
        ("tab.user_data.a[-1] = 1", 17, "an index", None),
        ("tab.colour = 1", 5, "colour is not known", invalid_identifier),
        ("tab.retry_count = 1", 5, "retry_count is not known", invalid_identifier),
        ("customer.city = 1", 1, "tab.user_data.FIELD", invalid_identifier),
        ("1 = frob(a)", 5, "frob is not a known function", invalid_identifier),
        ("a < SYSDATE", 5, "no clock", invalid_identifier),
    ] {
        let error = Rule::parse(source, &Limits::default()).unwrap_err();
        let found = (error.kind(), error.position(), error.ora());
        assert_eq!(found, (ErrorKind::InvalidExpression, Some(position), ora), "{source}: {error}");
        let shown = error.to_string();
        assert!(shown.contains(text) && shown.contains(&format!("position {position}")), "{shown}");
    }
    let unknown_column = Rule::parse_condition("qtview.colour = 1", &Limits::default());
    assert_eq!(unknown_column.unwrap_err().ora(), invalid_identifier);
}

#[test]
fn rules_and_subjects_cross_threads() {
    let message = order();
    let subject = Subject::new(&message);
    let rule = Rule::parse("user_data.paid", &Limits::default()).unwrap();
    let rule = &rule;
    assert!(std::thread::scope(|scope| scope
        .spawn(move || rule.matches(&subject))
        .join()
        .unwrap()));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn decimals_agree_with_scaled_integers(a: i64, b: i64, narrow in 0..63, scale in 0..25) {
        let (a, b) = (i128::from(a), i128::from(b >> narrow));
        let (x, y) = (format!("{a}e-{scale}"), format!("{b}e-{scale}"));
        let source = format!(
            "{x} + {y} = {}e-{scale} AND {x} * {y} = {}e-{} AND ({x} < {y}) = {} \
             AND to_char({y}) = {y} AND mod({x}, {y}) = {}e-{scale}",
            a + b, a * b, scale * 2, a < b, a.checked_rem(b).unwrap_or(a),
        );
        prop_assert_eq!(truth(&source, &Message::empty()), TRUE, "{}", source);
    }
}

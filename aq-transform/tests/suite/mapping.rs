//! Field mappings, from their stored definition to the transformed message.

use aq_core::{Body, ErrorKind, Limits, Message, Value};
use aq_transform::Mapping;

use crate::support::*;

fn set(field: &str, expression: &str) -> Mapping {
    Mapping::new().set(field, expression)
}

fn halve_price() -> Mapping {
    set("price", "source.user_data.price * 0.5")
}

#[test]
fn json_bodies_are_mapped() {
    let remove = |field: &str| Mapping::new().remove(field);
    let cases = [
        (halve_price(), r#"{"price":23.2}"#, r#"{"price":11.6}"#),
        (halve_price(), r#" {"PRICE": "3"} "#, r#"{"PRICE":1.5}"#),
        (halve_price(), r#"{"price":null}"#, r#"{"price":null}"#),
        (halve_price(), "{}", r#"{"price":null}"#),
        (
            halve_price(),
            r#"{"z":12345678901234567890123,"price":2,"\u0061":0.10,"\ud800":[1e400, "\u00e9"]}"#,
            r#"{"z":12345678901234567890123,"price":1,"\u0061":0.10,"\ud800":[1e400, "\u00e9"]}"#,
        ),
        (
            set("a", "source.user_data.b").set("b", "source.user_data.a"),
            r#"{"a":1.50,"b":{"c": []}}"#,
            r#"{"a":{"c": []},"b":1.50}"#,
        ),
        (set("a.b[0].c", "'x\"'"), r#"{"a":null}"#, r#"{"a":{"b":[{"c":"x\""}]}}"#),
        (set("a[1]", "1 < 2").set("a[2]", "NULL"), r#"{"a":[1.0,2]}"#, r#"{"a":[1.0,true,null]}"#),
        (set("[0].end", "2"), r#"[{"end":1}]"#, r#"[{"end":2}]"#),
        (set("\"A\"", "1").set("\"b c\"", "2"), r#"{"a":0}"#, r#"{"a":0,"A":1,"b c":2}"#),
        (set("b", "source.user_data").remove("b.a"), r#"{"a":1}"#, r#"{"a":1,"b":{}}"#),
        (remove("a"), r#"{"a":1,"b":2,"a":3}"#, r#"{"b":2}"#),
        (remove("A[0]").remove("a[0].x"), r#"{"a":[1,{"x":2}]}"#, r#"{"a":[{}]}"#),
        (remove("x.y").remove("a.b").remove("c[1]"), r#"{"a":1,"c":[0]}"#, r#"{"a":1,"c":[0]}"#),
        (
            Mapping::reshape().set("x.y", "source.user_data.a"),
            r#"{"a":1,"b":2}"#,
            r#"{"x":{"y":1}}"#,
        ),
        (Mapping::reshape().set("[0]", "source.user_data.a"), r#"{"a":1}"#, "[1]"),
        (Mapping::reshape(), r#"{"a":1}"#, "{}"),
    ];
    for (mapping, source, expected) in cases {
        assert_eq!(apply(mapping, json(source)).unwrap(), json(expected), "{source}");
    }
}

#[test]
fn the_kind_of_the_body_and_the_types_of_entries_are_kept() {
    let order = |price: f64| Body::object("shop.Order", &serde_json::json!({ "price": price }));
    let priced = |price: Value| Body::map([("Price", price), ("id", Value::Short(7))]);
    let cases = [
        (halve_price(), order(23.2).unwrap(), order(11.6).unwrap()),
        (halve_price(), priced(23.2.into()), priced(11.6.into())),
        (halve_price(), priced(23.2_f32.into()), priced(11.6_f32.into())),
        (halve_price(), priced(10.0.into()), priced(5.0.into())),
        (halve_price(), priced(10.into()), priced(5.into())),
        (halve_price(), priced(5.into()), priced(2.5.into())),
        (set("price", "300"), priced(1_i8.into()), priced(300_i64.into())),
        (set("price", "'3'"), priced(1.into()), priced("3".into())),
        (Mapping::new().remove("price"), priced(1.into()), Body::map([("id", 7_i16)])),
        (
            Mapping::reshape().set("copy", "source.user_data.price"),
            priced(vec![1_u8].into()),
            Body::map([("copy", vec![1_u8])]),
        ),
        (
            set("[2]", "source.user_data[0] + 1").set("[1]", "5").remove("[0]"),
            Body::stream([1, 2]),
            Body::stream([Value::Int(5), Value::Long(2)]),
        ),
    ];
    for (mapping, source, expected) in cases {
        assert_eq!(apply(mapping, source).unwrap(), expected);
    }
}

#[test]
fn headers_and_properties_are_read_and_kept() {
    let message = Message::new(json("{}")).with_priority(3).with_property("region", "EU");
    let mapped = run(set("tag", "region || source.priority"), message.clone()).unwrap();
    assert_eq!(mapped, message.with_body(json(r#"{"tag":"EU3"}"#)));
}

#[test]
fn a_failure_names_the_field_and_the_cause() {
    let cases = [
        (halve_price(), json(r#"{"price":"abc"}"#), "'abc' is not a number"),
        (halve_price(), json(r#"{"price":[1]}"#), "an array is not a number"),
        (set("a", "1").set("price", "1 / 0"), json("{}"), "division by zero"),
        (set("price", "CASE WHEN 'x' > 1 THEN 1 END"), json("{}"), "'x' is not a number"),
        (set("price.net", "1"), json(r#"{"price":1}"#), "not an object"),
        (set("price[0]", "1"), json(r#"{"price":{}}"#), "not an array"),
        (set("price[4000000000]", "1"), json("{}"), "would leave a gap"),
        (set("price.net", "1"), Body::map([("a", 1)]), "a map body"),
        (set("price", "source.user_data"), Body::map([("a", 1)]), "not a single value"),
        (set("price", "1"), Body::stream([1]), "a stream body"),
    ];
    for (mapping, body, cause) in cases {
        let error = apply(mapping, body).unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::TransformFailed, "{text}");
        assert!(text.contains("field `price") && text.contains(cause), "{text}");
    }
}

#[test]
fn a_body_without_fields_is_refused() {
    assert_fails(apply(halve_price(), json("5")), "has no fields");
    for body in [Body::text("a"), Body::bytes("{"), Body::empty(), xml("<a/>")] {
        assert_eq!(apply(halve_price(), body).unwrap_err().ora(), Some(24186));
    }
}

#[test]
fn a_new_shape_can_be_made_of_xml() {
    let mapping = Mapping::reshape()
        .set("id", "extractValue(source.user_data, '/order/@id')")
        .set("half", "source.user_data.extract('//total').getNumberVal() / 2");
    let order = xml("<order id='007'><total>0.30</total></order>");
    assert_eq!(apply(mapping, order).unwrap(), json(r#"{"id":"007","half":0.15}"#));
}

#[test]
fn a_star_goes_through_an_array() {
    let halve = || set("a[*].n", "source.user_data.a[*].n * source.user_data.rate");
    let reshape = |field: &str, value: &str| Mapping::reshape().set(field, value);
    for (mapping, source, expected) in [
        (
            halve(),
            r#"{"rate":0.5,"a":[{"n":1,"m":1.0},{"n":3}]}"#,
            r#"{"rate":0.5,"a":[{"n":0.5,"m":1.0},{"n":1.5}]}"#,
        ),
        (halve(), r#"{"a":null}"#, r#"{"a":null}"#),
        (halve(), "{}", "{}"),
        (
            set("a[*].c", "'EUR'").set("b.c[*]", "1"),
            r#"{"a":[{},{}]}"#,
            r#"{"a":[{"c":"EUR"},{"c":"EUR"}]}"#,
        ),
        (
            Mapping::new().remove("a[*].x").remove("b[*]"),
            r#"{"a":[{"x":1},2],"b":[1]}"#,
            r#"{"a":[{},2],"b":[]}"#,
        ),
        (
            reshape("b[*]", "source.user_data.a[*].n"),
            r#"{"a":[{"n":1.0},{}]}"#,
            r#"{"b":[1.0,null]}"#,
        ),
        (reshape("b[*].n", "source.user_data.a[*]"), r#"{"a":[]}"#, r#"{"b":[]}"#),
        (reshape("[*]", "user_data.a[*] + user_data.b[*]"), r#"{"a":[1,2],"b":[10]}"#, "[11,null]"),
        (
            reshape("[*].c[*]", "user_data[*].k || user_data[*].v[*]"),
            r#"[{"k":"a","v":[1,2]},{"k":"b","v":[]}]"#,
            r#"[{"c":["a1","a2"]},{"c":[]}]"#,
        ),
        (reshape("[*].c[*]", "user_data[*].v[*]"), r#"[{},{"v":[1]}]"#, r#"[null,{"c":[1]}]"#),
    ] {
        assert_eq!(apply(mapping, json(source)).unwrap(), json(expected), "{source}");
    }
    let bad_item = json(r#"{"rate":1,"a":[{"n":1},{"n":"x"}]}"#);
    assert_fails(apply(halve(), bad_item), "field `a[*].n`: item 1: 'x' is not a number");
    assert_fails(apply(halve(), json(r#"{"a":{"n":1}}"#)), "not an array");
    assert_fails(apply(set("a[*]", "1"), json(r#"{"a":1}"#)), "not an array");
    assert_fails(compile(set("a", "user_data.a[*]")), "at position 13");
    assert_fails(compile(set("a[*]", "user_data.a[*][*]")), "at position 16");
}

#[test]
fn a_long_array_is_mapped() {
    let all = |item: &str| json(&format!("[{}]", vec![item; 20_000].join(",")));
    assert_eq!(apply(set("[*]", "user_data[*] * 2"), all("1")).unwrap(), all("2"));
}

#[test]
fn a_computed_object_can_be_edited_further() {
    let mapping = set("b", "coalesce(source.user_data.x, source.user_data.a)").set("b.c[1]", "2");
    let mapped = apply(mapping, json(r#"{"a":{"c":[1.0]}}"#)).unwrap();
    assert_eq!(mapped, json(r#"{"a":{"c":[1.0]},"b":{"c":[1.0,2]}}"#));
}

#[test]
fn the_output_is_bounded() {
    let mut limits = Limits::default();
    limits.transform_bytes = 1000;
    let copies =
        (0..20).fold(Mapping::new(), |all, n| all.set(format!("[{n}]"), "source.user_data"));
    let message = Message::new(json(&format!("[{}]", " ".repeat(100))));
    assert_fails(run_within(limits, copies, message), "over 1000 bytes (Limits::transform_bytes)");
}

#[test]
fn a_deep_body_is_mapped() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let body = |price: u32| json(&format!(r#"{{"deep":{deep},"price":{price}}}"#));
    assert_eq!(apply(halve_price(), body(4)).unwrap(), body(2));
}

#[test]
fn a_bad_definition_is_refused_with_its_field_and_position() {
    let cases = [
        (set("price", "1 +"), "the expression for field `price`", 4),
        (set("price", ""), "the expression for field `price`", 1),
        (set("price", "tab.user_data.price"), "source.user_data", 1),
        (set("unit-price", "1"), "the name of field `unit-price`", 5),
        (Mapping::new().remove("a[x]"), "the name of field `a[x]`", 3),
        (set("", "1"), "expected a name", 1),
    ];
    for (mapping, text, position) in cases {
        let error = compile(mapping).err().unwrap();
        assert_eq!(
            (error.kind(), error.position()),
            (ErrorKind::InvalidExpression, Some(position))
        );
        assert!(error.to_string().contains(text), "{error}");
    }
}

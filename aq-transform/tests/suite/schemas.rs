use aq_core::Body;
use aq_transform::JsonSchema;

use crate::support::*;

const PRICED: &str =
    r#"{"required": ["price"], "properties": {"price": {"multipleOf": 0.01, "type": "number"}}}"#;

#[test]
fn a_valid_body_passes_unchanged() {
    for price in ["19.99", "0.07", "1.10", "4.35", "1234567.89", "12345678901234567890123"] {
        let body = json(&format!(r#"{{ "price" : {price} }}"#));
        assert_eq!(apply(JsonSchema::new(PRICED), body.clone()).unwrap(), body);
    }
    assert!(apply(JsonSchema::new(PRICED), Body::map([("price", 2)])).is_ok());
}

#[test]
fn a_breach_names_its_place_but_not_the_value() {
    assert_fails(apply(JsonSchema::new(PRICED), json(r#"{"price": 0.015}"#)), "at /price");
    let error = apply(JsonSchema::new(PRICED), json(r#"{"price": "secret"}"#)).unwrap_err();
    assert!(!error.to_string().contains("secret"), "{error}");
}

#[test]
fn a_bad_schema_is_refused_and_nothing_is_fetched() {
    assert_fails(compile(JsonSchema::new("{\n,")), "line 2");
    assert_fails(compile(JsonSchema::new(r#"{"type": 5}"#)), "at /type");
    assert_fails(compile(JsonSchema::new(r#"{"$ref": "other.json"}"#)), "other.json");
}

#[test]
fn a_schema_that_refers_to_itself_ends() {
    for schema in [
        r##"{"$ref": "#", "type": "object"}"##,
        r##"{"type": "object", "$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#/$defs/b"}]}, "b": {"$ref": "#/$defs/a"}}}"##,
    ] {
        assert!(apply(JsonSchema::new(schema), json("{}")).is_ok());
        assert_fails(apply(JsonSchema::new(schema), json("1")), "object");
    }
}

#[test]
fn a_deep_breach_of_a_recursive_schema_is_refused_without_an_explanation() {
    let branch = |op: &str| {
        format!(
            r##"{{"required": ["arg"], "type": "object", "properties": {{"op": {{"const": "{op}"}}, "arg": {{"$ref": "#"}}}}}}"##
        )
    };
    let schema =
        format!(r#"{{"oneOf": [{}, {}, {{"type": "number"}}]}}"#, branch("neg"), branch("abs"));
    let nested = |depth: usize, leaf: &str| {
        json(&format!("{}{leaf}{}", r#"{"op": "neg", "arg": "#.repeat(depth), "}".repeat(depth)))
    };
    assert!(apply(JsonSchema::new(&schema), nested(14, "1")).is_ok());
    assert_fails(apply(JsonSchema::new(&schema), nested(2, "null")), "oneOf");
    assert_fails(apply(JsonSchema::new(&schema), nested(14, "null")), "too deep to say where");
}

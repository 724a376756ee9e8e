//! Between JSON and the JMS kinds of body.

use aq_core::{Body, BodyKind, Value};
use aq_transform::{Convert, ValueType};

use crate::support::*;

#[test]
fn bodies_change_their_kind() {
    use BodyKind::{Bytes, Empty, Json, Map, Stream, Text, Xml};
    let wide: Vec<u8> = "\u{feff}[\"é\"]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>".to_vec();
    let object = Body::object("shop.Order", &[1]).unwrap();
    let entries = [("n", Value::Int(1)), ("b", vec![255_u8].into()), ("c", 'c'.into())];
    for (step, source, expected) in [
        (Convert::to(Json), Body::map(entries), json(r#"{"b":"/w==","c":"c","n":1}"#)),
        (Convert::to(Json), Body::stream([0.1_f32]), json("[0.1]")),
        (Convert::to(Json), object.clone(), json("[1]")),
        (Convert::to(Json), Body::text("\u{feff}[1.50]"), json("[1.50]")),
        (Convert::to(Json), Body::bytes(wide), json("[\"é\"]")),
        (Convert::to(Json), Body::empty(), json("null")),
        (Convert::to_object("shop.Order"), json("[1]"), object),
        (Convert::to(Text), json("{ }"), Body::text("{ }")),
        (Convert::to(Bytes), xml("<a/>"), Body::bytes("<a/>")),
        (
            Convert::to(Bytes),
            xml("<?xml version='1.0' encoding='ISO-8859-1'?><a>é</a>"),
            Body::bytes("<?xml version='1.0' encoding='UTF-8'?><a>é</a>"),
        ),
        (Convert::to(Xml), Body::text("<a/>"), xml("<a/>")),
        (
            Convert::to(Xml),
            Body::bytes(latin),
            xml("<?xml version='1.0' encoding='UTF-8'?><a>é</a>"),
        ),
        (Convert::to(Empty), json("1"), Body::empty()),
        (
            Convert::to(Stream),
            json(r#"[1, 19.90, 12345678901234567890123, 1e400, "007", null, true]"#),
            Body::stream([
                Value::Long(1),
                19.9.into(),
                "12345678901234567890123".into(),
                "1e400".into(),
                "007".into(),
                Value::Null,
                true.into(),
            ]),
        ),
        (
            Convert::to(Map).entry("n", ValueType::Int).entry("b", ValueType::Bytes),
            json(r#"{"n": 12.0, "b": "/w=="}"#),
            Body::map([("n", Value::Int(12)), ("b", vec![255_u8].into())]),
        ),
        (
            Convert::to(Stream).entry(0, ValueType::Short),
            Body::stream([1, 2]),
            Body::stream([Value::Short(1), Value::Int(2)]),
        ),
    ] {
        assert_eq!(apply(step, source).unwrap(), expected);
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    let to_map = || Convert::to(BodyKind::Map);
    for (step, source, cause) in [
        (to_map(), json(r#"{"a":{}}"#), "entry `a`: an object is not a single value"),
        (to_map(), json("[]"), "only a JSON object"),
        (to_map().entry("a", ValueType::Byte), json(r#"{"a":300}"#), "300 does not fit"),
        (to_map().entry("a", ValueType::Int), json(r#"{"a":1.5}"#), "1.5 does not fit"),
        (to_map().entry("a", ValueType::Float), json(r#"{"a":1e39}"#), "1e39 does not fit"),
        (Convert::to(BodyKind::Json), Body::text("oops"), "not valid JSON"),
        (Convert::to(BodyKind::Json), xml("<a/>"), "not xml"),
        (Convert::to(BodyKind::Text), Body::bytes(vec![0xe9]), "UTF-8"),
        (Convert::to(BodyKind::Object), json("1"), "the name of its type"),
        (
            Convert::to(BodyKind::Text).entry("a", ValueType::Int),
            json("1"),
            "only a map or a stream",
        ),
        (Convert::to(BodyKind::Stream).entry("a", ValueType::Int), json("[]"), "by their index"),
    ] {
        assert_fails(apply(step, source), cause);
    }
}

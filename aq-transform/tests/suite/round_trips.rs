//! Properties of conversions, on seeded random bodies.

use aq_core::{Body, BodyKind, Value};
use aq_transform::{Convert, JsonToXml, Mapping, Pipeline, ValueType, XmlToJson, Xslt};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

const TEXT: &str = "[a0 <>&\"'\\\\\t\n\r\\]é😀]{0,6}";
const NUMBER: &str = "-?(0|[1-9][0-9]{0,30})(\\.[0-9]{1,30})?([eE]-?[1-9][0-9]{0,2})?";

fn escape(text: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || c == ' ';
    text.chars().map(|c| if plain(c) { c.into() } else { format!("&#{};", u32::from(c)) }).collect()
}

/// Elements in which those of one name stand together, unless there is text between them.
fn any_xml() -> impl Strategy<Value = String> {
    let element = |content: BoxedStrategy<String>| {
        let parts = ("[ab]|p:é", btree_map("[xy]|p:x", TEXT, 0..3), content);
        parts.prop_map(|(name, attributes, content)| {
            let attributes =
                attributes.iter().map(|(name, text)| format!(" {name}='{}'", escape(text)));
            format!("<{name} {}>{content}</{name}>", attributes.collect::<String>())
        })
    };
    let leaf = element(TEXT.prop_map(|text| escape(&text)).boxed());
    let tree = leaf.prop_recursive(3, 24, 4, move |inner| {
        let grouped = vec(inner.clone(), 1..5).prop_map(|mut children| {
            children.sort();
            children.concat()
        });
        let mixed = vec((inner, TEXT), 1..4).prop_map(|parts| {
            parts
                .into_iter()
                .fold("t".to_owned(), |all, (child, text)| all + &child + &escape(&text))
        });
        element(prop_oneof![grouped, mixed].boxed())
    });
    tree.prop_map(|tree| format!("<r xmlns='urn:d' xmlns:p='urn:p'>{tree}</r>"))
}

fn any_json() -> impl Strategy<Value = String> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let leaf = prop_oneof![NUMBER, "true|false|null", ".{0,5}".prop_map(move |text| quoted(&text))];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        let fields = vec((".{0,3}", inner.clone()), 0..4).prop_map(move |fields| {
            let fields = fields.iter().map(|(name, json)| format!("{} : {json}", quoted(name)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(",\n"))
        });
        prop_oneof![vec(inner, 0..4).prop_map(|items| format!("[ {}]", items.join(", "))), fields]
    })
}

fn any_typed() -> impl Strategy<Value = (ValueType, Value)> {
    fn of<T: Arbitrary + Into<Value>>(it: ValueType) -> impl Strategy<Value = (ValueType, Value)> {
        any::<T>().prop_map(move |value| (it, value.into()))
    }
    prop_oneof![
        of::<bool>(ValueType::Bool),
        of::<i8>(ValueType::Byte),
        of::<i16>(ValueType::Short),
        of::<i32>(ValueType::Int),
        of::<i64>(ValueType::Long),
        of::<f32>(ValueType::Float),
        of::<f64>(ValueType::Double),
        of::<char>(ValueType::Char),
        of::<String>(ValueType::String),
        of::<Vec<u8>>(ValueType::Bytes),
        Just((ValueType::Double, f64::NEG_INFINITY.into())),
        Just((ValueType::Int, Value::Null)),
    ]
}

fn canonical(body: &Body) -> String {
    aq_xml::Document::parse_str(body.as_text().unwrap()).unwrap().root().to_xml()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn xml_comes_back_from_json(source in any_xml()) {
        let there_and_back = Pipeline::new().then(XmlToJson::new()).then(JsonToXml::new());
        let back = apply(there_and_back, xml(&source)).unwrap();
        prop_assert_eq!(canonical(&back), canonical(&xml(&source)));
    }

    #[test]
    fn xml_comes_back_from_a_copying_stylesheet(source in any_xml()) {
        let copy = stylesheet("<x:output encoding='US-ASCII'/><x:template match='/'><x:copy-of select='.'/></x:template>");
        let source = xml(&source.replace("p:é", "p:e"));
        prop_assert_eq!(canonical(&apply(Xslt::new(copy), source.clone()).unwrap()), canonical(&source));
    }

    #[test]
    fn numbers_and_text_come_back_from_xml(numbers in vec(NUMBER, 1..4), text in TEXT) {
        let text = serde_json::Value::from(text);
        let source = json(&format!(r#"{{"n":[{}],"t":{text}}}"#, numbers.join(",")));
        let back = XmlToJson::new().without_root().arrays(["n"]).numbers(["n"]);
        let pipeline = Pipeline::new().then(JsonToXml::new().root("r")).then(back);
        prop_assert_eq!(apply(pipeline, source.clone()).unwrap(), source);
    }

    #[test]
    fn maps_and_streams_come_back_from_json(entries in btree_map(".{0,3}", any_typed(), 0..6)) {
        let via_json = |back| Pipeline::new().then(Convert::to(BodyKind::Json)).then(back);
        let (mut to_map, mut to_stream) = (Convert::to(BodyKind::Map), Convert::to(BodyKind::Stream));
        for (index, (name, (value_type, _))) in entries.iter().enumerate() {
            (to_map, to_stream) = (to_map.entry(name, *value_type), to_stream.entry(index, *value_type));
        }
        let stream = Body::stream(entries.values().map(|(_, value)| value.clone()));
        let map = Body::map(entries.into_iter().map(|(name, (_, value))| (name, value)));
        prop_assert_eq!(apply(via_json(to_map), map.clone()).unwrap(), map);
        prop_assert_eq!(apply(via_json(to_stream), stream.clone()).unwrap(), stream);
    }

    #[test]
    fn json_comes_back_from_text_bytes_and_an_object(source in any_json()) {
        let steps = [Convert::to(BodyKind::Text), Convert::to(BodyKind::Bytes), Convert::to_object("T"), Convert::to(BodyKind::Json)];
        let pipeline = steps.into_iter().fold(Pipeline::new(), Pipeline::then);
        prop_assert_eq!(apply(pipeline, json(&source)).unwrap(), json(&source));
    }

    #[test]
    fn a_mapping_keeps_the_text_of_what_it_leaves_or_copies(kept in any_json(), moved in any_json()) {
        let mapping = Mapping::new().set("c.d", "source.user_data.b").remove("b");
        let mapped = apply(mapping, json(&format!(r#"{{"a": {kept}, "b": {moved}}}"#))).unwrap();
        prop_assert_eq!(mapped, json(&format!(r#"{{"a":{kept},"c":{{"d":{moved}}}}}"#)));
    }

    #[test]
    fn any_json_becomes_xml_or_an_error_that_says_why_not(source in any_json()) {
        if let Err(error) = apply(JsonToXml::new().root("r"), json(&source)) {
            let text = error.to_string();
            prop_assert!(text.contains("no XML") || text.contains("field `"), "{}", text);
        }
    }
}

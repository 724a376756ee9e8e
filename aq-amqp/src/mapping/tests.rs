//! `serde_amqp` is the independent party: it writes what is decoded, and reads what is encoded.

use std::time::{Duration, SystemTime};

use aq_core::ext::jms::{MESSAGE_ID, TIMESTAMP, message_id};
use aq_core::{Body, BodyKind, ErrorKind, Message, MessageId, Received, Value};
use aq_jms::{IntoMessage, JavaObjectMessage, MessageKind, TextMessage, Topic};
use bytes::Bytes;
use proptest::collection::{btree_map, vec};
use proptest::option::of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_amqp::Value as Amqp;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Timestamp};

use super::names::section::*;
use super::*;

fn send(message: &Message, id: MessageId, address: &str, kind: Kind) -> aq_core::Result<Bytes> {
    let to = super::Recipient { address: address.to_owned(), kind, product: super::Product::Aq };
    encode_message(message, id, message.dedup_key(), &to)
}

pub(super) fn wire(sections: &[(u8, Amqp)]) -> Bytes {
    let section = |(number, value): &(u8, Amqp)| {
        [vec![0, 0x53, *number], serde_amqp::to_vec(value).unwrap()].concat()
    };
    sections.iter().flat_map(section).collect()
}

pub(super) fn sections(mut encoded: &[u8]) -> Vec<(u8, Amqp)> {
    let mut all = Vec::new();
    while !encoded.is_empty() {
        let (section, rest) = encoded.split_at(check_value(encoded).unwrap());
        all.push((section[2], serde_amqp::from_slice(&section[3..]).unwrap()));
        encoded = rest;
    }
    all
}

pub(super) fn part(all: &[(u8, Amqp)], number: u8) -> Amqp {
    all.iter().find(|(n, _)| *n == number).map_or(Amqp::Null, |(_, value)| value.clone())
}

pub(super) fn deliver(message: Message) -> Vec<(u8, Amqp)> {
    let received = Received::new(message, MessageId::from_bytes([7; 16]), SystemTime::now());
    sections(&encode(&received, "orders", Kind::Queue).unwrap())
}

pub(super) fn stored(sections: &[(u8, Amqp)]) -> Message {
    decode(wire(sections)).unwrap().message
}

pub(super) fn text(text: &str) -> Amqp {
    Amqp::String(text.into())
}

pub(super) fn symbol(text: &str) -> Amqp {
    Amqp::Symbol(text.into())
}

fn binary(bytes: &[u8]) -> Amqp {
    Amqp::Binary(bytes.to_vec().into())
}

pub(super) fn map(entries: impl IntoIterator<Item = (Amqp, Amqp)>) -> Amqp {
    Amqp::Map(entries.into_iter().collect())
}

/// The properties section, by the positions of its fields.
pub(super) fn fields(given: impl IntoIterator<Item = (usize, Amqp)>) -> (u8, Amqp) {
    let mut all = vec![Amqp::Null; 13];
    given.into_iter().for_each(|(at, value)| all[at] = value);
    (PROPERTIES, Amqp::List(all))
}

fn from_java(jms_type: i8) -> (u8, Amqp) {
    let entries = [("x-opt-jms-msg-type", jms_type), ("x-opt-jms-dest", 0)];
    (ANNOTATIONS, map(entries.map(|(name, code)| (symbol(name), Amqp::Byte(code)))))
}

fn any_text() -> impl Strategy<Value = String> {
    prop_oneof![9 => vec(any::<char>(), 0..8), 1 => vec(any::<char>(), 200..300)]
        .prop_map(String::from_iter)
}

fn any_value() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::Byte),
        any::<i16>().prop_map(Value::Short),
        any::<i32>().prop_map(Value::Int),
        any::<i64>().prop_map(Value::Long),
        any::<f32>().prop_map(Value::Float),
        any::<f64>().prop_map(Value::Double),
        any::<char>().prop_map(Value::Char),
        any_text().prop_map(Value::String),
        vec(any::<u8>(), 0..300).prop_map(Value::Bytes),
    ]
}

fn any_body() -> impl Strategy<Value = Body> {
    prop_oneof![
        Just(Body::empty()),
        Just(Body::xml("<a b='c'/>").unwrap()),
        any_text().prop_map(Body::text),
        any_text().prop_map(|text| Body::json(&[text]).unwrap()),
        any_text().prop_map(|text| Body::object("Order", &[text]).unwrap()),
        vec(any::<u8>(), 0..300).prop_map(Body::bytes),
        vec(any_value(), 0..5).prop_map(Body::stream),
        btree_map(any_text(), any_value(), 0..5).prop_map(Body::map),
    ]
}

fn any_message() -> impl Strategy<Value = Message> {
    let labels = [(); 5].map(|()| of(any_text()));
    let values = || btree_map(any_text(), any_value(), 0..4);
    (any_body(), -251..1000, labels, values(), values()).prop_map(
        |(body, priority, labels, properties, annotations)| {
            let mut message = Message::new(body).with_priority(priority);
            *message.properties_mut() = properties;
            let setters: [fn(Message, String) -> Message; 5] = [
                Message::with_correlation,
                Message::with_message_type,
                Message::with_reply_to,
                Message::with_sender,
                Message::with_group_key,
            ];
            for (label, set) in labels.into_iter().zip(setters) {
                message = label.into_iter().fold(message, set);
            }
            annotations.into_iter().fold(message, |m, (name, value)| m.with_annotation(name, value))
        },
    )
}

fn any_id() -> impl Strategy<Value = Amqp> {
    let prefixes = vec!["", "ID:", "ID:AMQP_ULONG:1", "ID:AMQP_STRING:", "ID:AMQP_NO_PREFIX:"];
    prop_oneof![
        Just(Amqp::Null),
        any::<u64>().prop_map(Amqp::Ulong),
        any::<[u8; 16]>().prop_map(|bytes| Amqp::Uuid(bytes.into())),
        vec(any::<u8>(), 0..9).prop_map(|bytes| binary(&bytes)),
        (prop::sample::select(prefixes), any_text()).prop_map(|(a, b)| text(&[a, &b].concat())),
    ]
}

fn any_amqp() -> impl Strategy<Value = Amqp> {
    let leaf = prop_oneof![
        any_id(),
        any::<u8>().prop_map(Amqp::Ubyte),
        any::<u16>().prop_map(Amqp::Ushort),
        any::<u32>().prop_map(Amqp::Uint),
        any::<i8>().prop_map(|small| Amqp::Int(small.into())),
        any::<i8>().prop_map(|small| Amqp::Long(small.into())),
        any::<i64>().prop_map(|millis| Amqp::Timestamp(millis.into())),
        any::<[u8; 4]>().prop_map(|bytes| Amqp::Decimal32(bytes.into())),
        any::<[u8; 16]>().prop_map(|bytes| Amqp::Decimal128(bytes.into())),
        any::<u8>().prop_map(|number| symbol(&format!("s{number}"))),
        vec(any::<i32>().prop_map(Amqp::Int), 1..4).prop_map(|all| Amqp::Array(Array(all))),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Amqp::List),
            any_map(inner.clone(), text),
            any_map(inner.clone(), symbol),
            inner.prop_map(|value| {
                Amqp::Described(Box::new(Described { descriptor: Descriptor::Code(9), value }))
            }),
        ]
    })
}

fn any_map(
    value: impl Strategy<Value = Amqp>,
    key: fn(&str) -> Amqp,
) -> impl Strategy<Value = Amqp> {
    btree_map(0..10, value, 1..4)
        .prop_map(move |all| map(all.into_iter().map(|(k, v)| (key(&format!("k{k}")), v))))
}

fn any_plain_message() -> impl Strategy<Value = Vec<(u8, Amqp)>> {
    let body = prop_oneof![
        any_amqp().prop_map(|value| vec![(VALUE, value)]),
        vec(vec(any::<u8>(), 0..9).prop_map(|data| (DATA, binary(&data))), 0..4),
        vec(vec(any_amqp(), 0..3).prop_map(|items| (SEQUENCE, Amqp::List(items))), 1..3),
    ];
    let maybe = |values: Vec<Amqp>| prop::sample::select([values, vec![Amqp::Null]].concat());
    let labels = (
        (any_id(), any_id(), maybe(vec![binary(b"ann"), binary(&[0xff])])),
        [(); 5].map(|()| maybe(vec![text("a"), text("")])),
        maybe(["text/plain", "application/json", "image/png"].map(symbol).into()),
        maybe(vec![symbol("gzip")]),
        maybe(vec![Amqp::Uint(0), Amqp::Uint(u32::MAX)]),
    );
    let maps = [symbol, text, symbol].map(|key| of(any_map(any_amqp(), key)));
    (any::<(bool, u8)>(), labels, maps, body).prop_map(|(header, labels, maps, body)| {
        let ((id, correlation, user), texts, content_type, encoding, sequence) = labels;
        let typed = [(0, id), (1, user), (5, correlation), (6, content_type), (7, encoding)];
        let texts = [2, 3, 4, 10, 12].into_iter().zip(texts);
        let [annotations, properties, footer] = maps;
        let (durable, priority) = (Amqp::Bool(header.0), Amqp::Ubyte(header.1));
        let header = vec![durable, priority, Amqp::Null, Amqp::Bool(false), Amqp::Uint(0)];
        let mut all = vec![(HEADER, Amqp::List(header))];
        all.extend(annotations.map(|map| (ANNOTATIONS, map)));
        all.push(fields(typed.into_iter().chain(texts).chain([(11, sequence)])));
        all.extend(properties.map(|map| (APPLICATION_PROPERTIES, map)));
        all.extend(body);
        all.extend(footer.map(|map| (FOOTER, map)));
        all
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_native_message_comes_back_as_it_went(message in any_message()) {
        let id = MessageId::from_bytes([7; 16]);
        let decoded = decode(send(&message, id, "news", Kind::Topic).unwrap()).unwrap();
        prop_assert_eq!(id_of(&decoded.message), id);
        let timestamp = decoded.message.annotations()[TIMESTAMP].clone();
        let sent = message.with_annotation(MESSAGE_ID, message_id(id));
        prop_assert_eq!(decoded.message, sent.with_annotation(TIMESTAMP, timestamp));
        prop_assert_eq!((decoded.to.as_deref(), decoded.kind), (Some("news"), Some(Kind::Topic)));
    }

    #[test]
    fn a_plain_clients_message_is_delivered_unaltered(sent in any_plain_message()) {
        let mut delivered = deliver(stored(&sent));
        delivered.retain_mut(|section| match section {
            (ANNOTATIONS, Amqp::Map(entries)) => {
                entries.shift_remove(&symbol("x-opt-jms-msg-type"));
                !entries.is_empty()
            }
            _ => true,
        });
        prop_assert_eq!(delivered, sent);
    }

    #[test]
    fn damage_is_an_error_or_a_message_that_can_be_delivered(
        sent in any_plain_message(),
        changes in vec(any::<(prop::sample::Index, u8)>(), 1..4),
        cut in of(any::<prop::sample::Index>()),
    ) {
        let mut bytes = wire(&sent).to_vec();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        bytes.truncate(cut.map_or(usize::MAX, |at| at.index(bytes.len())));
        match decode(bytes.into()) {
            Ok(Decoded { message, .. }) => {
                let again = send(&message, MessageId::default(), "q", Kind::Queue);
                let again = decode(again.unwrap()).unwrap().message;
                prop_assert_eq!(again.body(), message.body());
            }
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidPayload),
        }
    }
}

#[test]
fn a_java_message_is_stored_as_the_jms_api_stores_it() {
    let (_, Amqp::Map(mut annotations)) = from_java(5) else { unreachable!() };
    annotations.insert(symbol("x-opt-jms-reply-to"), Amqp::Byte(1));
    let created = Amqp::Timestamp(Timestamp::from(1234));
    let labels = [(0, "ID:a:1"), (2, "orders"), (3, "t"), (4, "news"), (5, "c"), (10, "g")];
    let labels = labels.map(|(at, label)| (at, text(label)));
    let message = stored(&[
        (HEADER, Amqp::List(vec![Amqp::Bool(false), Amqp::Ubyte(7)])),
        (ANNOTATIONS, Amqp::Map(annotations)),
        fields(labels.into_iter().chain([(9, created), (11, Amqp::Uint(3))])),
        (APPLICATION_PROPERTIES, map([(text("JMS_OracleExcpQ"), text("failed"))])),
        (VALUE, text("hello")),
    ]);
    let jms = TextMessage::new("hello").with_message_type("t").with_correlation_id("c");
    let jms = jms.with_reply_to(Topic::new("news")).with_property("JMS_OracleExcpQ", "failed");
    let jms = jms.with_property("JMSXGroupID", "g").with_property("JMSXGroupSeq", 3);
    let expected = (jms.into_message().unwrap().into_native().unwrap().with_priority(-3))
        .with_annotation("jms.message_id", "ID:a:1")
        .with_annotation("jms.timestamp", 1234_i64)
        .with_annotation("jms.delivery_mode", "NON_PERSISTENT");
    assert_eq!(message, expected);
}

#[test]
fn each_java_body_has_its_kind_and_goes_back_the_same() {
    let (java, octets) = ("application/x-java-serialized-object", "application/octet-stream");
    let entries = map([(text("c"), Amqp::Char('é')), (text("d"), binary(&[1]))]);
    for (jms_type, content_type, body, kind) in [
        (0, None, None, MessageKind::Empty),
        (1, Some(java), Some((DATA, binary(&[0xac, 0xed]))), MessageKind::JavaObject),
        (1, None, Some((VALUE, Amqp::Int(5))), MessageKind::Adt),
        (2, None, Some((VALUE, entries)), MessageKind::Map),
        (3, Some(octets), Some((DATA, binary(b""))), MessageKind::Bytes),
        (3, Some("text/plain"), Some((DATA, binary(b"a"))), MessageKind::Bytes),
        (4, None, Some((SEQUENCE, Amqp::List(vec![Amqp::Short(1)]))), MessageKind::Stream),
        (5, None, Some((VALUE, text(""))), MessageKind::Text),
        (5, None, Some((VALUE, Amqp::Null)), MessageKind::Empty),
    ] {
        let id = [(0, text("ID:1")), (2, text("orders")), (9, Amqp::Timestamp(1.into()))];
        let labels = fields(id.into_iter().chain(content_type.map(|name| (6, symbol(name)))));
        let sent: Vec<_> = [from_java(jms_type), labels].into_iter().chain(body).collect();
        let message = stored(&sent);
        assert_eq!(aq_jms::Message::from_native(&message).kind(), kind, "{sent:?}");
        assert_eq!(deliver(message)[1..], sent);
    }
    let object = JavaObjectMessage::new([1]).into_message().unwrap().into_native().unwrap();
    assert_eq!(part(&deliver(object), ANNOTATIONS), from_java(1).1);
}

#[test]
fn json_and_xml_are_text_to_java_and_documents_by_their_content_type() {
    for message in [Message::json(&[1]).unwrap(), Message::xml("<a/>").unwrap()] {
        assert_eq!(part(&deliver(message), ANNOTATIONS), from_java(5).1);
    }
    for (content_type, body, kind) in [
        ("application/json; charset=UTF-8", "[1]", BodyKind::Json),
        ("application/json", "[1", BodyKind::Text),
        ("application/soap+xml", "<a/>", BodyKind::Xml),
        ("text/plain", "a", BodyKind::Text),
        ("text/plain; charset=latin1", "a", BodyKind::Text),
        ("text/plain; charset=klingon", "é", BodyKind::Bytes),
    ] {
        let sent = [fields([(6, symbol(content_type))]), (DATA, binary(body.as_bytes()))];
        assert_eq!(stored(&sent).body().kind(), kind, "{content_type}");
    }
}

#[test]
fn any_value_has_fields_and_goes_back_as_it_came() {
    let money = Described { descriptor: Descriptor::Code(7), value: Amqp::Ubyte(4) };
    let nested = map([
        (text("list"), Amqp::List(vec![Amqp::Uint(1), map([(symbol("a"), Amqp::Null)])])),
        (text("array"), Amqp::Array(Array(vec![symbol("a"), symbol("b")]))),
        (text("none"), Amqp::Array(Array(Vec::new()))),
        (Amqp::Int(7), Amqp::Described(Box::new(money))),
        (binary(b"\xff"), map([(binary(b"a"), Amqp::Null)])),
        (text("huge"), Amqp::Ulong(u64::MAX)),
        (text("price"), Amqp::Decimal64((0xb180_0000_0000_04e2_u64.to_be_bytes()).into())),
        (text("most"), Amqp::Decimal32((0x6cb8_967f_u32.to_be_bytes()).into())),
    ]);
    let json = r#"{"list":[1,{"a":null}],"array":["a","b"],"none":[],"7":4,"#.to_owned()
        + r#""/w==":{"a":null},"huge":18446744073709551615,"price":-1250e-2,"most":9999999e0}"#;
    for (value, body) in [
        (map([(text("qty"), Amqp::Uint(3))]), Body::map([("qty", 3_i64)])),
        (Amqp::List(vec![symbol("a")]), Body::stream(["a"])),
        (nested, Body::json_text(json).unwrap()),
    ] {
        let sent = [(VALUE, value)];
        let message = stored(&sent);
        assert_eq!(*message.body(), body);
        assert_eq!(part(&deliver(message), VALUE), sent[0].1);
    }
}

#[test]
fn a_charset_is_decoded_and_never_labels_other_bytes() {
    let latin = symbol("application/json; charset=iso-8859-1");
    let sent = [from_java(3), fields([(6, latin)]), (DATA, binary(b"[\"\xe9\"]"))];
    let from_jms = aq_jms::Message::from_native(&stored(&sent));
    assert_eq!(from_jms.bytes().unwrap(), b"[\"\xe9\"]");
    assert_eq!(part(&deliver(stored(&sent)), DATA), sent[2].1);
    assert_eq!(stored(&sent).body().as_text().unwrap(), "[\"é\"]");

    let message = stored(&sent[1..]);
    assert_eq!(message.body().as_text().unwrap(), "[\"é\"]");
    assert_eq!(part(&deliver(message.clone()), DATA), binary(b"[\"\xe9\"]"));

    let changed = deliver(message.with_body(Body::json(&["è"]).unwrap()));
    let Amqp::List(labels) = part(&changed, PROPERTIES) else { panic!("{changed:?}") };
    assert_eq!(labels[6], symbol("application/json"));
    assert_eq!(part(&changed, DATA), binary("[\"è\"]".as_bytes()));
}

#[test]
fn a_changed_body_or_property_beats_its_kept_encoding() {
    let properties = |value| map([(text("n"), value)]);
    let sent = [(APPLICATION_PROPERTIES, properties(Amqp::Uint(1))), (VALUE, Amqp::Uint(2))];
    let message = stored(&sent);
    assert_eq!(message.property("n"), Some(&Value::Long(1)));
    let changed = deliver(message.with_property("n", 5).with_body(Body::bytes("new")));
    assert_eq!(part(&changed, APPLICATION_PROPERTIES), properties(Amqp::Int(5)));
    assert_eq!(part(&changed, DATA), binary(b"new"));
}

#[test]
fn times_become_spans_and_a_message_past_its_time_does_not_say_so() {
    let hour = Duration::from_secs(3600);
    let message = Message::empty().with_delay(hour).with_expiration(hour * 2);
    let encoded = send(&message, MessageId::default(), "q", Kind::Queue).unwrap();
    let message = decode(encoded).unwrap().message;
    assert!(message.delay().abs_diff(hour) < hour / 10);
    assert!(message.expiration().unwrap().abs_diff(hour * 2) < hour / 10);

    let seen = |enqueued_at| {
        let received = Received::new(message.clone(), MessageId::default(), enqueued_at);
        decode(encode(&received.with_attempts(2), "q", Kind::Queue).unwrap()).unwrap()
    };
    assert_eq!(seen(SystemTime::now()).message.annotations(), message.annotations());
    let late = seen(SystemTime::now() - hour * 4);
    assert_eq!((late.message.expiration(), late.delivery_count), (None, 2));
}

#[test]
fn hostile_encodings_are_refused() {
    let nested = (0..100).fold(Amqp::Null, |inner, _| Amqp::List(vec![inner]));
    for (bytes, problem) in [
        (serde_amqp::to_vec(&nested).unwrap(), "nested"),
        (vec![0; 100_000], "nested"),
        (vec![0xf0, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, 0x40], "more elements"),
        (vec![0xb0, 0xff, 0xff, 0xff, 0xff], "cut short"),
        (vec![0xc0, 0], "cut short"),
        (vec![0xc1, 2, 1, 0x40], "without a value"),
        (vec![0xc0, 3, 1, 0x40, 0x40], "disagrees"),
        (vec![0x46], "format code"),
    ] {
        let error = check_value(&bytes).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    let two_bodies = wire(&[(DATA, binary(b"a")), (VALUE, Amqp::Null)]);
    assert!(decode(two_bodies).unwrap_err().to_string().contains("out of place"));
}

//! Messages as records, and records as messages.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use aq_core::ext::digest;
use aq_core::ext::jms::{from_millis, to_millis};
use aq_core::{Body, BodyKind, ContentType, Limits, Message, MessageId, Received, Result, Value};
use bytes::Bytes;
use krafka::{ConsumerRecord, Record};

const CONTENT_TYPE: &str = "content-type";
const ID: &str = "aq-message-id";
const DEDUP_KEY: &str = "aq-dedup-key";
const CORRELATION: &str = "aq-correlation";
const MESSAGE_TYPE: &str = "aq-message-type";
const REPLY_TO: &str = "aq-reply-to";
const SENDER: &str = "aq-sender";
const PRIORITY: &str = "aq-priority";
const EXPIRES_AT: &str = "aq-expires-at";
/// A JSON object that gives the type of each property that is no string.
const TYPES: &str = "aq-types";
/// The headers that are no properties.
const OWN: [&str; 9] =
    [ID, DEDUP_KEY, CORRELATION, MESSAGE_TYPE, REPLY_TO, SENDER, PRIORITY, EXPIRES_AT, TYPES];

/// The annotation that keeps a key which cannot be a group key.
const RAW_KEY: &str = "kafka.key";
const LONGEST_GROUP_KEY: usize = 512;

pub(crate) fn encode(topic: &str, id: MessageId, message: &Message) -> Result<Record> {
    let body = plain_body(message.body())?;
    let mut record = Record::new(topic, body.as_bytes().clone()).header(ID, id.to_string());
    record.key = key_of(message);
    record.value.take_if(|_| body.kind() == BodyKind::Empty);

    let priority = Some(message.priority()).filter(|priority| *priority != 0);
    let end = message.expiration().and_then(|life| SystemTime::now().checked_add(life));
    let own = [
        (CONTENT_TYPE, content_type(message, body.kind()).map(str::to_owned)),
        (DEDUP_KEY, message.dedup_key().map(str::to_owned)),
        (CORRELATION, message.correlation().map(str::to_owned)),
        (MESSAGE_TYPE, message.message_type().map(str::to_owned)),
        (REPLY_TO, message.reply_to().map(str::to_owned)),
        (SENDER, message.sender().map(str::to_owned)),
        (PRIORITY, priority.map(|priority| priority.to_string())),
        (EXPIRES_AT, end.map(|end| to_millis(end).to_string())),
    ];
    let own =
        own.into_iter().filter_map(|(name, text)| Some((name.to_owned(), Some(text?.into()))));
    record.headers.extend(own);

    let mut types = serde_json::Map::new();
    for (name, value) in message.properties() {
        if name != CONTENT_TYPE && !OWN.contains(&&**name) {
            types.extend(type_name(value).map(|type_name| (name.clone(), type_name.into())));
            record.headers.push((name.clone(), header_value(value)));
        }
    }
    if !types.is_empty() {
        record = record.header(TYPES, serde_json::Value::Object(types).to_string());
    }
    Ok(record)
}

/// What has no form outside AQ and JMS becomes JSON.
fn plain_body(body: &Body) -> Result<Body> {
    let is_typed = matches!(body.kind(), BodyKind::Map | BodyKind::Stream | BodyKind::Object);
    let json = is_typed.then(|| body.to_document(BodyKind::Json, &Limits::default())).flatten();
    json.unwrap_or_else(|| Ok(body.clone()))
}

fn key_of(message: &Message) -> Option<Bytes> {
    let group = message.group_key()?;
    Some(match message.annotations().get(RAW_KEY) {
        Some(Value::Bytes(raw)) if stand_in(raw) == group => raw.clone().into(),
        _ => group.to_owned().into(),
    })
}

/// The property of that name, unless a transformation has left it wrong for the body.
fn content_type(message: &Message, kind: BodyKind) -> Option<&str> {
    let fits = |named: &&str| {
        let named = ContentType::from(*named);
        kind == BodyKind::Bytes || named.kind() == Some(kind) && named.allows_utf8()
    };
    message.property(CONTENT_TYPE).and_then(Value::as_str).filter(fits).or(usual_type(kind))
}

fn usual_type(kind: BodyKind) -> Option<&'static str> {
    match kind {
        BodyKind::Empty => None,
        BodyKind::Text => Some("text/plain; charset=utf-8"),
        BodyKind::Json => Some("application/json"),
        BodyKind::Xml => Some("application/xml"),
        _ => Some("application/octet-stream"),
    }
}

fn header_value(value: &Value) -> Option<Bytes> {
    match value {
        Value::Null => None,
        Value::Bytes(bytes) => Some(bytes.clone().into()),
        other => Some(other.to_string().into()),
    }
}

fn type_name(value: &Value) -> Option<&'static str> {
    Some(match value {
        Value::Bool(_) => "boolean",
        Value::Byte(_) => "byte",
        Value::Short(_) => "short",
        Value::Int(_) => "int",
        Value::Long(_) => "long",
        Value::Float(_) => "float",
        Value::Double(_) => "double",
        Value::Char(_) => "char",
        Value::Bytes(_) => "bytes",
        _ => return None,
    })
}

/// A header that does not read as its type, as when a program has changed it, is a string.
fn property(header: Option<&Bytes>, type_name: Option<&str>) -> Value {
    let Some(bytes) = header else { return Value::Null };
    let Some(text) = str::from_utf8(bytes).ok().filter(|_| type_name != Some("bytes")) else {
        return bytes.to_vec().into();
    };
    let typed = match type_name.unwrap_or_default() {
        "boolean" => text.parse().ok().map(Value::Bool),
        "byte" => text.parse().ok().map(Value::Byte),
        "short" => text.parse().ok().map(Value::Short),
        "int" => text.parse().ok().map(Value::Int),
        "long" => text.parse().ok().map(Value::Long),
        "float" => text.parse().ok().map(Value::Float),
        "double" => text.parse().ok().map(Value::Double),
        "char" => text.parse().ok().map(Value::Char),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}

/// Of several headers with one name the last counts, as for Java's `lastHeader`.
fn header<'a>(record: &'a ConsumerRecord, name: &str) -> Option<&'a str> {
    let (_, value) = record.headers.iter().rfind(|(other, _)| other == name)?;
    str::from_utf8(value.as_ref()?).ok()
}

/// Any record can be read. `wanted` is the kind of body that its queue takes, if it takes only one.
pub(crate) fn decode(record: &ConsumerRecord, wanted: Option<BodyKind>) -> Received {
    let header = |name| header(record, name);
    let body = record.value.as_ref().map(|value| body_of(value, header(CONTENT_TYPE), wanted));
    let mut message = Message::new(body.unwrap_or_default())
        .with_priority(header(PRIORITY).and_then(|text| text.parse().ok()).unwrap_or(0))
        .with_annotation("kafka.partition", record.partition)
        .with_annotation("kafka.offset", record.offset);

    type Setter = fn(Message, String) -> Message;
    let labels: [(_, Setter); 4] = [
        (CORRELATION, Message::with_correlation),
        (MESSAGE_TYPE, Message::with_message_type),
        (REPLY_TO, Message::with_reply_to),
        (SENDER, Message::with_sender),
    ];
    for (label, set) in labels.into_iter().filter_map(|(name, set)| Some((header(name)?, set))) {
        message = set(message, label.to_owned());
    }
    if let Some(end) = header(EXPIRES_AT).and_then(|text| from_millis(text.parse().ok()?)) {
        let left = end.duration_since(SystemTime::now()).unwrap_or_default();
        message = message.with_expiration(left.max(Duration::from_millis(1)));
    }
    if let Some(key) = &record.key {
        message = match as_text(key).filter(|text| (1..=LONGEST_GROUP_KEY).contains(&text.len())) {
            Some(text) => message.with_group_key(text),
            None => message.with_group_key(stand_in(key)).with_annotation(RAW_KEY, key.to_vec()),
        };
    }

    let types: BTreeMap<String, String> =
        header(TYPES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let is_implied = header(CONTENT_TYPE) == usual_type(message.body().kind());
    for (name, value) in &record.headers {
        if !(OWN.contains(&&**name) || name == CONTENT_TYPE && is_implied) {
            let value = property(value.as_ref(), types.get(name).map(String::as_str));
            message = message.with_property(name, value);
        }
    }

    let id = header(ID).and_then(|id| id.parse().ok()).unwrap_or_else(|| {
        let (partition, offset) = (record.partition.to_be_bytes(), record.offset.to_be_bytes());
        MessageId::from_bytes(digest([record.topic.as_bytes(), &partition, &offset]).to_be_bytes())
    });
    let written_at = from_millis(record.timestamp).unwrap_or_else(SystemTime::now);
    Received::new(message, id, written_at).with_queue(&*record.topic)
}

/// A value that is not what its content type says is read as if it had none.
fn body_of(value: &Bytes, content_type: Option<&str>, wanted: Option<BodyKind>) -> Body {
    let named = match wanted {
        Some(kind @ (BodyKind::Bytes | BodyKind::Text)) => kind.into(),
        _ => content_type.map(ContentType::from).unwrap_or_default(),
    };
    let read = named.kind().and_then(|_| Body::read(value.clone(), named, &Limits::default()).ok());
    read.or_else(|| as_text(value).map(Body::text)).unwrap_or_else(|| Body::bytes(value.clone()))
}

/// Binary formats such as Avro often pass for UTF-8, but have control characters.
fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_binary = |byte: &u8| *byte < b' ' && !byte.is_ascii_whitespace();
    str::from_utf8(bytes).ok().filter(|_| !bytes.iter().any(is_binary))
}

/// The group key for a record's key that cannot be one.
fn stand_in(key: &[u8]) -> String {
    format!("kafka:{:032x}", digest([key]))
}

/// The whole record, for a reject that cannot be kept as a message: a line with the key, a line for
/// each header, an empty line and the value.
pub(crate) fn as_bytes(record: &ConsumerRecord) -> Vec<u8> {
    let mut all = Vec::with_capacity(record.value.as_ref().map_or(0, Bytes::len) + 256);
    let headers = record.headers.iter().map(|(name, value)| (&**name, value));
    for (name, value) in [("key", &record.key)].into_iter().chain(headers) {
        all.extend(name.as_bytes().escape_ascii().chain(*b"\t"));
        all.extend(value.as_deref().unwrap_or_default().escape_ascii().chain(*b"\n"));
    }
    all.push(b'\n');
    all.extend_from_slice(record.value.as_deref().unwrap_or_default());
    all
}

/// What only the repeats of a send share. The header is not enough, because programs such as Kafka
/// Streams copy a record's headers to all that they make of it.
pub(crate) fn fingerprint(record: &ConsumerRecord) -> Option<String> {
    let sent = header(record, DEDUP_KEY).filter(|key| !key.is_empty())?;
    let [key, value] = [&record.key, &record.value].map(|part| part.as_deref().unwrap_or_default());
    Some(format!("{:032x}", digest([sent.as_bytes(), key, value])))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetched(sent: Record) -> ConsumerRecord {
        let mut record = ConsumerRecord::new("t", 0, 0, sent.key, sent.value);
        record.headers = sent.headers;
        record
    }

    fn there_and_back(message: &Message) -> Result<Received> {
        Ok(decode(&fetched(encode("t", MessageId::generate(), message)?), None))
    }

    #[test]
    fn a_record_as_bytes_has_its_key_and_headers() {
        let record = Record::new("t", "one\n\ntwo").key("k\n").header("a\tb", "é");
        let all = b"key\tk\\n\na\\tb\t\\xc3\\xa9\n\none\n\ntwo";
        assert_eq!(as_bytes(&fetched(record)), all);
    }

    #[test]
    fn a_message_keeps_its_body_labels_and_typed_properties() -> Result<()> {
        use Value::{Bool, Byte, Char, Double, Float, Int, Long, Null, Short};
        let values = [Null, Bool(true), Byte(-1), Short(2), Int(3), Long(i64::MIN), Char('é')];
        let values = values.into_iter().chain([Float(0.1), Double(f64::INFINITY), "7".into()]);
        let mut message = Message::empty().with_group_key("g").with_priority(-2).with_sender("s");
        message = message.with_correlation("c").with_message_type("m").with_reply_to("r");
        for (number, value) in values.chain([b"text".to_vec().into()]).enumerate() {
            message = message.with_property(number.to_string(), value);
        }
        let documents = [Body::json_text("[1.50]")?, Body::xml("<a/>")?];
        let plain = [Body::empty(), Body::text(""), Body::text("{}"), Body::bytes("a")];
        for body in plain.into_iter().chain(documents) {
            let sent = message.clone().with_body(body);
            let place = sent.clone().with_annotation("kafka.partition", 0);
            assert_eq!(*there_and_back(&sent)?, place.with_annotation("kafka.offset", 0_i64));
        }
        let map = there_and_back(&Message::new(Body::map([("n", 1)])))?;
        assert_eq!(map.body(), &Body::json_text(r#"{"n":1}"#)?);
        Ok(())
    }

    #[test]
    fn a_foreign_record_goes_out_as_it_came() -> Result<()> {
        for key in [vec![0, 0, 0, 7], vec![], vec![b'k'; 513], b"text".to_vec()] {
            let sent = Record::new("t", vec![0, 1]).key(key).header(CONTENT_TYPE, "avro/binary");
            let read = decode(&fetched(sent.clone()), None);
            assert!(read.group_key().is_some_and(|key| (1..=512).contains(&key.len())));
            let again = encode("t", read.id(), &read)?;
            assert_eq!((again.key, again.value), (sent.key, sent.value));
            assert!(again.headers.contains(&sent.headers[0]));
        }
        Ok(())
    }

    #[test]
    fn a_value_is_read_by_its_queue_then_its_content_type_then_itself() {
        use BodyKind::{Bytes, Json, Text};
        for (value, content_type, wanted, kind) in [
            ("{}", None, None, Text),
            ("\0{}", None, None, Bytes),
            ("{}", Some("application/cloudevents+json"), None, Json),
            ("{", Some("application/json"), None, Text),
            ("{}", Some("application/json"), Some(Text), Text),
            ("abc", None, Some(Bytes), Bytes),
        ] {
            let body = body_of(&value.into(), content_type, wanted);
            assert_eq!((body.kind(), &body.as_bytes()[..]), (kind, value.as_bytes()));
        }
    }

    #[test]
    fn a_property_cannot_pass_for_a_repeat_and_a_copied_header_makes_none() -> Result<()> {
        let of = |message| {
            encode("t", MessageId::generate(), &message).map(|r| fingerprint(&fetched(r)))
        };
        let keyed = |text| Message::text(text).with_dedup_key("k");
        assert_eq!(of(Message::text("a").with_property(DEDUP_KEY, "k"))?, None);
        assert_eq!(of(keyed("a"))?, of(keyed("a"))?);
        assert_ne!(of(keyed("a"))?, of(keyed("b"))?);
        Ok(())
    }
}

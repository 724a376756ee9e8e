//! The ways in for the targets in `fuzz/`. Each panics if a rule is broken.

use std::time::SystemTime;

use aq_expr::ext::{FieldPath, JsonEditor};
use aq_expr::{Expression, Rule, Subject};
use aq_model::ext::{from_stored, to_stored};
use aq_model::{Body, BodyKind, Limits, Message, MessageId, Received, Result, Value};
use aq_store::StoredMessage;
use bytes::Bytes;
use crc::{CRC_32_ISO_HDLC, Crc};
use futures::FutureExt;
use serde::de::IgnoredAny;

use crate::transfer::Transfer;

const DOCUMENT: &str = r#"{"a":1.50,"b":"été","c":[{"d":-2e3},{"d":null}],"e":true}"#;

/// An expression, and after a NUL the JSON or XML that it reads. It parses or is refused at a
/// position in it, and what parses can be evaluated and compiled.
pub fn expression(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let (source, body) = text.split_once('\0').unwrap_or((text, DOCUMENT));
    let body = Body::json_text(body).or_else(|_| Body::xml(body));
    let message = Message::new(body.unwrap_or_else(|_| Body::text(text)))
        .with_correlation("x%_")
        .with_property("i", i64::MIN)
        .with_property("n", 7)
        .with_property("f", f32::NAN)
        .with_property("d", 1e308)
        .with_property("s", " 12.5 ")
        .with_property("t", true);
    let received = Received::new(message, MessageId::default(), SystemTime::UNIX_EPOCH);
    let (subject, limits) = (Subject::received(&received), Limits::default());

    for parse in [Rule::parse, Rule::parse_condition, Rule::parse_selector] {
        match parse(source, &limits) {
            Ok(rule) => {
                assert_eq!(rule.matches(&subject), rule.explain(&subject).0 == Some(true));
                assert_eq!(
                    rule.why_unknown(&subject).is_empty(),
                    rule.explain(&subject).0.is_some()
                );
                assert_eq!(
                    aq_expr::ext::to_diagnosis(&rule).is_some(),
                    aq_expr::ext::to_jsonpath(&rule).is_some()
                );
                assert!(aq_expr::ext::to_jsonpath(&rule).is_none_or(|path| !path.contains('\0')));
            }
            Err(error) => assert!(error.position().is_none_or(|at| at <= source.len() + 1)),
        }
    }
    if let Ok(value) = Expression::parse(source, &limits) {
        assert_is_json(value.evaluate_json(&subject).map(Bytes::from));
        value.evaluate_value(&subject).ok();
    }
    if let Some((field, value)) = source.split_once('=') {
        assert_is_json(edit(&subject, field, value));
    }
}

fn edit(subject: &Subject<'_>, field: &str, value: &str) -> Result<Bytes> {
    let field = FieldPath::parse(field, &Limits::default())?;
    let mut editor = JsonEditor::amending(subject, 1 << 20)?;
    match value {
        "" => editor.remove(&field)?,
        _ => editor.set(&field, &aq_expr::ext::parse_for(&field, value, &Limits::default())?)?,
    }
    Ok(editor.finish().as_bytes().clone())
}

fn assert_is_json(result: Result<Bytes>) {
    if let Ok(json) = result {
        serde_json::from_slice::<IgnoredAny>(&json).expect("the result is JSON");
    }
}

/// A body's kind, a line of attributes, and the body. Whatever is stored can be read and judged,
/// and what is undamaged is the same once it has been stored again.
pub fn message(bytes: &[u8]) {
    let mut parts = bytes.splitn(3, |byte| *byte == b'\n');
    let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (kind, attributes) = (text().parse().unwrap_or(BodyKind::Json), Some(text().into_owned()));
    let body = Bytes::copy_from_slice(parts.next().unwrap_or_default());
    let (first, damage) =
        from_stored(StoredMessage { kind, attributes, body, ..Default::default() });

    let (body, subject, limits) = (first.body(), Subject::new(&first), Limits::default());
    body.decode::<serde_json::Value>().ok();
    if let Ok(entries) = body.to_map() {
        assert_same(Body::map(entries.clone()).to_map().expect("it was written here"), entries);
    }
    if let Ok(items) = body.to_stream() {
        let again: Vec<Value> =
            Body::stream(items.clone()).to_stream().expect("it was written here");
        assert_same(again, items);
    }
    for source in ["source.user_data", "source.user_data.a[0].b", "source.user_data.a || a"] {
        let value = Expression::parse(source, &limits).expect("it is valid");
        assert_is_json(value.evaluate_json(&subject).map(Bytes::from));
    }
    if let (None, Ok(stored)) = (damage, to_stored(&first, MessageId::default(), &limits)) {
        let (second, damage) = from_stored(stored);
        assert!(damage.is_none(), "{damage:?}");
        assert_same(second, first);
    }
}

/// By their text, in which NaN equals itself.
fn assert_same<T: std::fmt::Debug>(left: T, right: T) {
    assert_eq!(format!("{left:?}"), format!("{right:?}"));
}

/// An export, whose checksums are first put right. It is read to its end or refused.
pub fn export(bytes: &[u8]) {
    let crc = Crc::<u32>::new(&CRC_32_ISO_HDLC);
    let (mut sum, mut file) = (crc.digest(), Vec::new());
    for line in bytes.split(|byte| *byte == b'\n') {
        let key = ["check", "end"]
            .into_iter()
            .find(|key| line.starts_with(format!("{{\"{key}").as_bytes()));
        let mended =
            key.map(|key| format!(r#"{{"{key}":{{"crc32":{}}}}}"#, sum.clone().finalize()));
        let line = mended.as_ref().map_or(line, String::as_bytes);
        sum.update(line);
        file.extend(line.iter().chain(b"\n"));
    }
    let checked = Transfer::check(&file[..], &Limits::default()).now_or_never();
    checked.expect("a slice never waits").ok();
}

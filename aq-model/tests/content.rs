//! How bytes from outside become a body.

use aq_model::{Body, BodyKind, ContentType, Limits, Result};

fn read(data: impl AsRef<[u8]>, media_type: &str) -> Result<Body> {
    Body::read(data.as_ref().to_vec(), ContentType::from(media_type), &Limits::default())
}

#[test]
fn what_only_resembles_a_document_is_text() {
    for text in [
        "[INFO] started",
        "[2026-01-01 10:00] started",
        "[1] first",
        "[[a page]]",
        "{name} has paid",
        "{{greeting}}, Zoë",
        "{0F8FAD5B-D9CB}",
        "<3 you",
        "<alice> hello",
        "<34>Oct 11 22:14:15 host su: failed",
        "<!DOCTYPE html><p>one<br>two</p>",
        "# settings\n[main]",
        "[2024-01-01, 10:00] started",
        "<https://x.example/?a=1> see",
        "<b>Hi</b> there",
        "<!-- made today -->\n<html><br></html>",
        "1\0",
        "007",
        "",
    ] {
        assert_eq!(read(text, "").unwrap(), Body::text(text));
    }
    assert_eq!(read(b"\x89PNG", "").unwrap().kind(), BodyKind::Bytes);
}

#[test]
fn utf16_needs_neither_a_mark_nor_a_type_but_binary_data_is_not_taken_for_it() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        for text in ["paid\r\n", "Köln, 5 €"] {
            assert_eq!(read(wide(text), "").unwrap(), Body::text(text));
        }
        assert_eq!(read(wide("12"), "").unwrap(), Body::json_text("12").unwrap());
        for binary in [wide("\u{1}\u{2}\u{3}"), wide("ab\0c"), [wide("ab"), vec![10]].concat()] {
            assert_eq!(read(binary.clone(), "").unwrap(), Body::bytes(binary));
        }
    }
}

#[test]
fn broken_json_is_refused_unless_it_is_called_text() {
    for text in [
        r#"{"a": 1,}"#,
        r#"{"a": "cut"#,
        "{a: 1}",
        "{'a': 1}",
        "{“a”: 1}",
        "{\n// a comment\n}",
        "[1, 2",
        "[null,",
        "{order-id: 1}",
        "[\n  {\"a\": 1}\n  {\"a\": 2}\n]",
        "\u{feff}{\"a\"",
        "{\"a\": 1}\n{\"a\": 2}",
    ] {
        let error = read(text, "").expect_err(text).to_string();
        assert!(error.contains("not valid JSON") && error.contains("at line"), "{error}");
        assert_eq!(read(text, "text/plain").unwrap().kind(), BodyKind::Text);
    }
    for text in ["// today\n{\"a\": 1}", "/* a\nb */ [1, 2]", "```xml\n<a/>\n```"] {
        let error = read(text, "").expect_err(text).to_string();
        assert!(error.contains("a comment or a code fence"), "{error}");
    }
    let error = read(b"{\"city\": \"K\xf6ln\"}", "").unwrap_err().to_string();
    assert!(error.contains("byte 12 is not UTF-8"), "{error}");
}

#[cfg(feature = "xml")]
#[test]
fn broken_xml_is_refused() {
    for text in ["<?xml version='1.0'?>", "<a>b & c</a>", "<a><b>", "<a b=\"1", "<a/><b/>"] {
        let error = read(text, "").expect_err(text).to_string();
        assert!(error.contains("not well-formed XML"), "{error}");
    }
}

#[test]
fn a_mark_outranks_a_charset_and_what_is_invalid_is_refused() {
    assert_eq!(read("\u{feff}é", "text/plain; charset=latin1").unwrap(), Body::text("é"));
    assert_eq!(read(b"\x80", "Text/Plain; Charset=\"cp1252\"").unwrap(), Body::text("€"));
    for (data, media_type) in [
        (&b"[1]"[..], "text/plain; charset=klingon"),
        (b"\0[\x001\0]", "text/plain; charset=utf-16"),
        (b"[\x001\0]\0", "text/plain; charset=utf-16"),
        (b"[\x001\0]\0", ""),
    ] {
        assert_eq!(read(data, media_type).unwrap().as_text().unwrap(), "[1]");
    }
    for (data, media_type, cause) in [
        (&b"\xff\xfea"[..], "text/plain", "not valid UTF-16LE"),
        (b"\xff\xfe\0\0a\0\0\0", "text/plain", "UTF-32"),
        (b"\x81", "text/plain; charset=shift_jis", "not valid Shift_JIS"),
        (b"\xe9", "text/plain; charset=klingon", "charset is unknown"),
        (b"\xe9", "text/plain; charset=us-ascii", "not UTF-8"),
        (b"\xff\xfe\0\0[\0\0\0\"\0\0\0", "", "UTF-32"),
    ] {
        let error = read(data, media_type).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_declaration_names_no_encoding_but_utf8() {
    for (given, stored) in [
        (
            "\u{feff}\n<?xml version='1.0' encoding = 'UTF-16'?><a/>",
            "<?xml version='1.0' encoding = 'UTF-8'?><a/>",
        ),
        (
            "<?xml\tversion=\"1.0\" encoding=\"latin1\"?><a/>",
            "<?xml\tversion=\"1.0\" encoding=\"UTF-8\"?><a/>",
        ),
        (
            "<?xml version='1.0' encoding='utf-8'?><a/>",
            "<?xml version='1.0' encoding='utf-8'?><a/>",
        ),
        ("<?xml version='1.0'?><a encoding='x'/>", "<?xml version='1.0'?><a encoding='x'/>"),
        ("<?xml-model encoding='x'?><a/>", "<?xml-model encoding='x'?><a/>"),
    ] {
        assert_eq!(Body::xml(given).unwrap().as_text().unwrap(), stored);
    }
}

#[test]
fn text_and_bytes_that_hold_json_read_as_either() {
    for body in [Body::text("[1]"), Body::bytes("[1]")] {
        assert_eq!(body.decode::<Vec<u32>>().unwrap(), [1]);
        assert_eq!(body.decode::<serde_json::Value>().unwrap(), serde_json::json!([1]));
    }
    assert_eq!(Body::text("[1]").decode::<String>().unwrap(), "[1]");
    assert_eq!(Body::bytes("[1]").decode::<Vec<u8>>().unwrap(), b"[1]");
    assert_eq!(Body::text("[a]").decode::<serde_json::Value>().unwrap(), "[a]");
}

#[test]
fn binary_data_whose_printable_bytes_spell_markup_is_bytes() {
    for data in [&b"\xff<a\x9c=\x01\x02>"[..], b"\x80{\"\x1f\xfe"] {
        assert_eq!(read(data, "").unwrap(), Body::bytes(data.to_vec()));
    }
}

//! Files as people save them give the same result as a clean one.

use aq_xml::{Document, ErrorKind, Stylesheet};

use crate::support::{XSLT, assert_fails};

fn declared(label: &str, content: &str) -> String {
    format!("<?xml version=\"1.0\" encoding=\"{label}\"?>\n{content}\n")
}

/// `content` in every Unicode form, with every line end, and with stale declarations.
fn unicode_forms(content: &str) -> Vec<Vec<u8>> {
    let labels = ["UTF-8", "utf-16", "ISO-8859-1"];
    let mut texts: Vec<_> =
        labels.iter().map(|it| format!("\u{FEFF}{}", declared(it, content))).collect();
    texts.extend([declared("UTF-8", content), declared("utf-16", content), content.to_owned()]);
    texts.push(format!("\u{FEFF}\n\n{content}\n\n"));
    let mut forms = Vec::new();
    for text in
        texts.iter().flat_map(|text| ["\n", "\r\n", "\r"].map(|end| text.replace('\n', end)))
    {
        forms.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        forms.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        forms.push(text.chars().map(u32::from).flat_map(u32::to_le_bytes).collect());
        forms.push(text.chars().map(u32::from).flat_map(u32::to_be_bytes).collect());
        forms.push(text.into_bytes());
    }
    forms
}

#[test]
fn a_document_reads_the_same_in_every_unicode_form() {
    let content = "<größe ед=\"東京\">Łódź\n😀 שלום</größe>";
    for bytes in unicode_forms(content) {
        assert_eq!(Document::parse(&bytes).unwrap().root().to_xml(), content, "{bytes:?}");
    }
}

#[test]
fn a_stylesheet_runs_the_same_in_every_unicode_form() {
    let text =
        format!("<é x:version='1.0'\n xmlns:x='{XSLT}'>ü\n<x:value-of select='東\n + 1'/></é>");
    let source = Document::parse("<東>1</東>").unwrap();
    for bytes in unicode_forms(&text) {
        let output = Stylesheet::compile(bytes).unwrap().transform(&source).unwrap();
        assert!(output.as_str().ends_with("\n<é>ü\n2</é>\n"), "{output:?}");
    }
}

#[test]
fn legacy_encodings_are_read_by_their_declaration() {
    for (label, bytes, expected) in [
        ("ISO-8859-1", &b"\xE9\x80"[..], "é\u{80}"),
        ("windows-1252", b"\xE9\x80", "é€"),
        ("Cp1252", b"\x80", "€"),
        ("iso-8859-15", b"\xA4", "€"),
        ("ISO-8859-2", b"\xA3\xF3d\xBC", "Łódź"),
        ("ISO-8859-9", b"\xFD", "ı"),
        ("windows-1251", b"\xC4\xE0", "Да"),
        ("KOI8-R", b"\xE4\xC1", "Да"),
        ("Shift_JIS", b"\x93\x8C\x95\x5C", "東表"),
        ("EUC-JP", b"\xC5\xEC", "東"),
        ("ISO-2022-JP", b"\x1B$BEl\x1B(B", "東"),
        ("GB2312", b"\xD6\xD0", "中"),
        ("Big5", b"\xA4\xA4", "中"),
        ("EUC-KR", b"\xC7\xD1", "한"),
    ] {
        let file = [declared(label, "<a>").trim_end().as_bytes(), bytes, b"</a>"].concat();
        assert_eq!(Document::parse(file).unwrap().root().string_value(), expected, "{label}");
    }
}

#[test]
fn decoded_text_ignores_its_declaration() {
    let text = declared("ISO-8859-1", "<a>é</a>");
    assert_eq!(Document::parse_str(&text).unwrap().root().string_value(), "é");
}

#[test]
fn undecodable_input_is_refused() {
    let error = Document::parse(b"<a>\r\ncaf\xE9</a>").unwrap_err();
    assert_eq!((error.line(), error.column()), (Some(2), Some(4)));
    assert_fails(Err::<(), _>(error), ErrorKind::Encoding, "not valid UTF-8");
    for (bytes, cause) in [
        (declared("x-unknown", "<a/>").into_bytes(), "unknown encoding `x-unknown`"),
        (declared("US-ASCII", "<a>é</a>").into_bytes(), "not valid US-ASCII"),
        (b"\xFF\xFE<\0a\0/\0>".to_vec(), "not valid UTF-16"),
        (b"\x4C\x6F\xA7\x94\x93".to_vec(), "EBCDIC"),
    ] {
        assert_fails(Document::parse(bytes), ErrorKind::Encoding, cause);
    }
}

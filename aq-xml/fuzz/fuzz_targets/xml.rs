//! Parses any bytes. What is accepted must serialise to XML that reads back the same.
#![no_main]

use aq_xml::{Document, Parser};
use aq_xml_fuzz::LIMITS;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // What follows a `~` serves as every external entity and DTD.
    let mut parts = data.splitn(2, |&byte| byte == b'~');
    let (main, external) = (parts.next().unwrap_or(&[]), parts.next().unwrap_or(&[]).to_vec());
    let parser = Parser::new().limits(LIMITS).resolver(move |_: &str| Ok(external.clone()));
    let Ok(document) = parser.parse(main) else { return };
    let written = document.root().to_xml();
    let again = Document::parse_str(&written).expect("the serialised tree is well-formed");
    assert_eq!(again.root().string_value(), document.root().string_value());
    // A carriage return from an entity has no way to be written in a comment.
    assert_eq!(again.root().to_xml(), written.replace("\r\n", "\n").replace('\r', "\n"));
});

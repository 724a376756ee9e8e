//! Compiles and runs any stylesheet. The XML that it writes must be well-formed.
#![no_main]

use aq_xml::{Document, Limits, Method, Parser, Stylesheet};
use aq_xml_fuzz::{LIMITS, SOURCE};

const START: &str = "<x:stylesheet version='1.0' xmlns:x='http://www.w3.org/1999/XSL/Transform' \
    xmlns:p='urn:p' xmlns:e='http://exslt.org/common' xmlns:s='http://exslt.org/strings' \
    xmlns:m='http://exslt.org/math' xmlns:t='http://exslt.org/sets'>";

/// Top-level elements get an `xsl:stylesheet` around them, so that fewer mutations are wasted.
fn whole(text: &str) -> String {
    if text.starts_with("<x:") { format!("{START}{text}</x:stylesheet>") } else { text.to_owned() }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    // What follows a `~` serves as every imported file.
    let (main, imported) = text.split_once('~').unwrap_or((text, ""));
    let imported = whole(imported).into_bytes();
    let builder =
        Stylesheet::builder().limits(LIMITS).resolver(move |_: &str| Ok(imported.clone()));
    let Ok(stylesheet) = builder.compile_str(&whole(main)) else { return };
    let Ok(output) = stylesheet.transform(&SOURCE) else { return };
    let may_be_anything = text.contains("disable-output-escaping") || text.contains("doctype-");
    if output.method() == Method::Xml && !may_be_anything {
        let content = output.as_str();
        let declared = content.split_once("?>").filter(|_| content.starts_with("<?xml "));
        let wrapped = format!("<all>{}</all>", declared.map_or(content, |(_, rest)| rest));
        let parser = Parser::new().limits(Limits::new().element_depth(usize::MAX));
        let _: Document = parser.parse_str(&wrapped).expect("the result is well-formed");
    }
    output.into_bytes();
});

//! Compiles and evaluates any text. The shortcuts for conditions must agree with full evaluation.
#![no_main]

use aq_xml::XPath;
use aq_xml_fuzz::{LIMITS, SOURCE};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let builder = XPath::builder().limits(LIMITS).namespace("p", "urn:p").variable("v");
    let Ok(xpath) = builder.compile(text) else { return };
    let element = SOURCE.root_element();
    let variables = [("v", element.children().collect::<Vec<_>>().into())];
    for node in [SOURCE.root(), element].into_iter().chain(element.attributes().take(1)) {
        let Ok(value) = xpath.evaluate_with(node, &variables) else { return };
        assert!(value.as_nodes().is_none_or(|nodes| nodes.is_sorted_by(|a, b| a < b)));
        assert!(xpath.matches(node).ok().is_none_or(|matches| matches == value.to_boolean()));
    }
});

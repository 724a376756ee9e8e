//! The convention between XML and JSON.

use aq_core::{Body, Limits, Message};
use aq_transform::{JsonToXml, XmlToJson};

use crate::support::*;

#[test]
fn each_form_converts_both_ways() {
    for (as_xml, as_json) in [
        ("<a>007</a>", r#"{"a":"007"}"#),
        ("<a/>", r#"{"a":""}"#),
        ("<a> </a>", r#"{"a":" "}"#),
        (r#"<a b="1"/>"#, r#"{"a":{"@b":"1"}}"#),
        (r#"<a b="&quot;&#10;">&lt;&amp;&#13;</a>"#, r##"{"a":{"@b":"\"\n","#text":"<&\r"}}"##),
        ("<a><b>1</b><b>2</b><c/></a>", r#"{"a":{"b":["1","2"],"c":""}}"#),
        ("<p>x <b>y</b> <i/></p>", r##"{"p":{"#content":["x ",{"b":"y"}," ",{"i":""}]}}"##),
        (
            r#"<p:a xmlns:p="u" xmlns="v" p:x="1"><b/></p:a>"#,
            r#"{"p:a":{"@xmlns:p":"u","@xmlns":"v","@p:x":"1","b":""}}"#,
        ),
        (
            r#"<a xml:space="preserve"><b/> </a>"#,
            r##"{"a":{"@xml:space":"preserve","#content":[{"b":""}," "]}}"##,
        ),
    ] {
        assert_eq!(apply(XmlToJson::new(), xml(as_xml)).unwrap(), json(as_json));
        assert_eq!(apply(JsonToXml::new(), json(as_json)).unwrap(), xml(as_xml));
    }
}

#[test]
fn options_choose_arrays_types_and_names() {
    let plain = || XmlToJson::new().without_root();
    for (step, source, expected) in [
        (
            plain(),
            "<a>\n <b>1</b><!-- c --><c/>\n <b><![CDATA[<]]></b></a>",
            r#"{"b":["1","<"],"c":""}"#,
        ),
        (plain().arrays(["/a/b"]), "<a><b><b/></b></a>", r#"{"b":[{"b":""}]}"#),
        (
            plain().numbers(["b/@n"]),
            "<a n='01'><b n=' +007.50 '/></a>",
            r#"{"@n":"01","b":{"@n":7.50}}"#,
        ),
        (
            plain().numbers(["n"]),
            "<a><n>-.5</n><n>1.E3</n><n/><n u='g'>12345678901234567890123</n></a>",
            r##"{"n":[-0.5,1E3,null,{"@u":"g","#text":12345678901234567890123}]}"##,
        ),
        (plain().booleans(["b"]), "<a><b>1</b><b>false</b></a>", r#"{"b":[true,false]}"#),
        (
            plain().strip_namespaces(),
            "<p:a xmlns:p='u' p:x='1' xml:lang='sv'><p:b/></p:a>",
            r#"{"@x":"1","@xml:lang":"sv","b":""}"#,
        ),
        (
            plain().namespace("q", "u"),
            "<a xmlns='v' xmlns:p='u'><p:b/><b/></a>",
            r#"{"q:b":"","b":""}"#,
        ),
    ] {
        assert_eq!(apply(step, xml(source)).unwrap(), json(expected), "{source}");
    }
    assert_eq!(apply(plain(), Body::text("<a>1</a>")).unwrap(), json(r#""1""#));
}

#[test]
fn xml_that_cannot_be_converted_as_asked_names_the_place() {
    let step = XmlToJson::new;
    for (step, source, cause) in [
        (step().numbers(["b"]), "<a><b>1,5</b></a>", "at /a/b: '1,5' is not a number"),
        (step().numbers(["b"]), "<a><b><c>1</c></b></a>", "at /a/b: it has elements"),
        (step().booleans(["@b"]), "<a b='yes'/>", "at /a/@b: 'yes' is not true"),
        (step().strip_namespaces(), "<a><b/><b xmlns='u'/></a>", "give one of them a prefix"),
        (step().strip_namespaces(), "<a xmlns:p='u' b='1' p:b='2'/>", "`@b` is in both"),
        (step().arrays(["a//b"]), "<a/>", "is not a place"),
        (step().arrays(["@b"]), "<a/>", "never an array"),
    ] {
        assert_fails(apply(step, xml(source)), cause);
    }
    assert_fails(apply(step(), Body::text("<a>\n<b></a>")), "line 2");
}

#[test]
fn any_json_goes_under_a_named_root() {
    let step = || JsonToXml::new().root("r");
    for (step, source, expected) in [
        (
            step(),
            r#"{"n":1.50,"t":true,"z":null,"e":[],"@a":1e400,"@b":null}"#,
            r#"<r a="1e400"><n>1.50</n><t>true</t><z/></r>"#,
        ),
        (step(), r#"[1,[2]]"#, "<r><item>1</item><item><item>2</item></item></r>"),
        (
            step().namespace("", "u").namespace("p", "v&"),
            r#"{"p:a":1}"#,
            r#"<r xmlns="u" xmlns:p="v&amp;"><p:a>1</p:a></r>"#,
        ),
    ] {
        assert_eq!(apply(step, json(source)).unwrap(), xml(expected));
    }
}

#[test]
fn json_that_has_no_xml_form_is_refused() {
    for (source, cause) in [
        (r#"{"a":1,"b":2}"#, "needs a name for its root"),
        (r#"{"a":[1]}"#, "needs a name for its root"),
        (r#"{"a":{"b/><c":1}}"#, "has no XML name"),
        (r#"{"a":{"@b='1' c":1}}"#, "has no XML name"),
        (r#"{"a":{"@b":[1]}}"#, "field `@b`: an array"),
        (r#"{"p:a":1}"#, "`p` is not declared"),
        (r#"{"a":"\u0000"}"#, "U+0000"),
    ] {
        assert_fails(apply(JsonToXml::new(), json(source)), cause);
    }
    assert_fails(compile(JsonToXml::new().root("1st")), "not an XML name");
}

#[test]
fn depth_and_size_are_bounded() {
    let deepest = xml(&("<a>".repeat(999) + "<a/>" + &"</a>".repeat(999)));
    let converted = apply(XmlToJson::new(), deepest.clone()).unwrap();
    assert_eq!(apply(JsonToXml::new(), converted).unwrap(), deepest);
    let deeper = json(&("[".repeat(2000) + &"]".repeat(2000)));
    assert_fails(apply(JsonToXml::new().root("r"), deeper), "nested over 1000 deep");

    let mut limits = Limits::default();
    limits.transform_bytes = 10_000;
    let repeated = json(&format!(r#"{{"{}":[{}0]}}"#, "a".repeat(1000), "0,".repeat(1000)));
    assert_fails(
        run_within(limits, JsonToXml::new().root("r"), Message::new(repeated)),
        "transform_bytes",
    );
}

const XSI: &str = "xmlns:i='http://www.w3.org/2001/XMLSchema-instance'";

#[test]
fn nil_is_null() {
    let step = || XmlToJson::new().without_root().numbers(["n"]).arrays(["l/item"]);
    for (content, expected) in [
        (r#"<n XSI i:nil="true"/><s XSI i:nil="1" i:type="t"> </s>"#, r#"{"n":null,"s":null}"#),
        (r#"<n XSI i:nil="false">5</n><s nil="true"/>"#, r#"{"n":5,"s":{"@nil":"true"}}"#),
        (r#"<n XSI i:nil="true" unit="kg"/>"#, r##"{"n":{"@unit":"kg","#text":null}}"##),
        (r#"<l XSI i:nil="true"/>"#, r#"{"l":null}"#),
        (r#"<l><item XSI i:nil="true"/></l>"#, r#"{"l":{"item":[null]}}"#),
    ] {
        let source = xml(&format!("<a>{}</a>", content.replace("XSI", XSI)));
        for step in [step(), step().strip_namespaces()] {
            assert_eq!(apply(step, source.clone()).unwrap(), json(expected), "{content}");
        }
    }
    assert_fails(apply(step(), xml(&format!("<a {XSI} i:nil='true'>1</a>"))), "has content");
    assert_fails(apply(step(), xml(&format!("<a {XSI} i:nil='yes'/>"))), "not true or false");

    let nulls = json(r##"{"a":{"b":null,"c":"","d":{"@unit":"kg","#text":null}}}"##);
    let marked = apply(JsonToXml::new().nil(), nulls.clone()).unwrap();
    assert_eq!(apply(XmlToJson::new().strip_namespaces(), marked).unwrap(), nulls);
}

#[test]
fn a_null_that_is_marked_already_is_not_marked_again() {
    let declared = r#""@xmlns:i":"http://www.w3.org/2001/XMLSchema-instance""#;
    for mark in [r#""@xsi:nil":"true""#, r#""@i:nil":true"#, r#""@xsi:nil":null"#] {
        let source = json(&format!(r##"{{"a":{{{declared},"c":{{{mark},"#text":null}}}}}}"##));
        let marked = apply(JsonToXml::new().nil(), source).unwrap();
        let back = apply(XmlToJson::new().strip_namespaces(), marked).unwrap();
        assert_eq!(back, json(r#"{"a":{"c":null}}"#), "{mark}");
    }
}

#[test]
fn an_empty_list_is_an_empty_array() {
    for (place, source, expected) in [
        ("tags/tag", "<a><tags>\r\n\t</tags></a>", r#"{"tags":{"tag":[]}}"#),
        ("tags/tag", "<a><tags/><b/></a>", r#"{"tags":{"tag":[]},"b":""}"#),
        (
            "tags/tag",
            "<a><tags n='0'> <!-- none --> </tags></a>",
            r#"{"tags":{"@n":"0","tag":[]}}"#,
        ),
        ("tags/tag", "<a><tags>none</tags></a>", r#"{"tags":"none"}"#),
        ("tags/tag", "<a><tags n='1'>5</tags></a>", r##"{"tags":{"@n":"1","#text":"5"}}"##),
        ("/a/tag", "<a><b><a/></b></a>", r#"{"b":{"a":""},"tag":[]}"#),
        ("a/tag", "<a><tag/></a>", r#"{"tag":[""]}"#),
        ("tag", "<a><b/></a>", r#"{"b":""}"#),
    ] {
        let step = XmlToJson::new().without_root().arrays([place, place]);
        assert_eq!(apply(step, xml(source)).unwrap(), json(expected), "{source}");
    }
}

#[test]
fn a_map_and_text_that_holds_json_become_xml_too() {
    for body in [Body::map([("qty", 3)]), Body::text(r#"{"qty": 3}"#)] {
        assert_eq!(apply(JsonToXml::new(), body).unwrap(), xml("<qty>3</qty>"));
    }
}

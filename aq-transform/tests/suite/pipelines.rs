//! Steps together: their types, their stored form, and TOML.

use aq_core::transform::Definition;
use aq_core::{Body, BodyKind, ErrorKind};
use aq_transform::{
    Convert, Headers, JsonSchema, JsonToXml, Mapping, Pipeline, Step, ValueType, XmlToJson, Xslt,
};

use crate::support::*;

#[test]
fn steps_run_in_order_and_a_failure_names_its_step() {
    let pipeline = Pipeline::new()
        .then(XmlToJson::new())
        .then(Mapping::new().set("a.n", "source.user_data.a.n * 2"))
        .then(JsonToXml::new());
    assert_eq!(
        apply(pipeline.clone(), xml("<a><n>0.1</n></a>")).unwrap(),
        xml("<a><n>0.2</n></a>")
    );
    assert_fails(
        apply(pipeline, xml("<a><n>x</n></a>")),
        "step 2 (mapping): cannot set field `a.n`",
    );
}

#[test]
fn types_that_cannot_meet_are_refused_when_it_is_compiled() {
    let (start, mapping) = (Pipeline::new, Mapping::new);
    for (pipeline, cause) in [
        (start(), "has no step"),
        (start().source(BodyKind::Xml).then(mapping()), "step 1 (mapping): it takes json or"),
        (start().then(Xslt::new(stylesheet(""))).then(Headers::new()).then(mapping()), "step 3"),
        (start().then(mapping()).then(XmlToJson::new()), "step 2 (xml_to_json)"),
        (start().then(XmlToJson::new()).target(BodyKind::Xml), "gives json, but the target is xml"),
    ] {
        assert_eq!(compile(pipeline.clone()).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_fails(compile(pipeline), cause);
    }
}

#[test]
fn a_body_that_is_not_of_the_source_type_is_refused() {
    let map = || Body::map([("a", 1)]);
    for pipeline in [
        Pipeline::new().source(BodyKind::Json).then(Mapping::new()),
        Pipeline::new().then(Mapping::new()).target(BodyKind::Json),
    ] {
        let error = apply(pipeline, map()).unwrap_err();
        assert_eq!((error.kind(), error.ora()), (ErrorKind::TransformFailed, Some(24186)));
        assert!(error.to_string().contains("takes json bodies, not map"), "{error}");
    }
}

fn every_step() -> Pipeline {
    let to_json = XmlToJson::new().without_root().namespace("p", "u");
    let mapping = Mapping::reshape().set("z", "1.50").set("b.c", "'x'").set("a[0]", "true");
    let headers = Headers::new().property("p", "1").remove_property("q").correlation("'c'");
    Pipeline::new()
        .source(BodyKind::Xml)
        .target(BodyKind::Object)
        .then(to_json.arrays(["a"]).numbers(["n"]).booleans(["b"]))
        .then(mapping.remove("z"))
        .then(JsonSchema::new("{}"))
        .then(headers.message_type("'t'").group_key("'g'").priority("-1"))
        .then(JsonToXml::new().root("r").namespace("", "u"))
        .then(Step::function("f"))
        .then(Step::stored_function("s.f"))
        .then(Convert::to(BodyKind::Map).entry("n", ValueType::Int))
        .then(Convert::to_object("T"))
}

#[test]
fn the_stored_form_is_fixed() {
    let xslt = Xslt::new("<a/>").file("b", "<b/>").param("p", "'");
    let definition = Definition::from(every_step().then(xslt));
    let expected = r#"{"source":"xml","target":"object","steps":[
        {"type":"xml_to_json","without_root":true,"strip_namespaces":true,"prefixes":{"u":"p"},
         "arrays":["a"],"numbers":["n"],"booleans":["b"]},
        {"type":"mapping","reshape":true,"edits":[{"op":"set","field":"z","expression":"1.50"},
         {"op":"set","field":"b.c","expression":"'x'"},{"op":"set","field":"a[0]","expression":"true"},
         {"op":"remove","field":"z"}]},
        {"type":"json_schema","schema":"{}"},
        {"type":"headers","properties":{"p":"1"},"remove_properties":["q"],
         "headers":{"correlation":"'c'","message_type":"'t'","group_key":"'g'","priority":"-1"}},
        {"type":"json_to_xml","root":"r","namespaces":{"":"u"}},
        {"type":"function","name":"f"},
        {"type":"stored_function","name":"s.f"},
        {"type":"convert","to":"map","entries":{"n":"int"}},
        {"type":"convert","to":"object","type_name":"T"},
        {"type":"xslt","main":"stylesheet","files":{"b":"<b/>","stylesheet":"<a/>"},"params":{"p":"''''"}}]}"#;
    assert_eq!(definition, Definition::new("pipeline", expected.replace([' ', '\n'], "")));
}

#[test]
fn what_is_unknown_in_the_stored_form_is_refused() {
    for source in [
        "",
        r#"{"steps":[{"type":"headers"}],"strict":true}"#,
        r#"{"steps":[{"type":"headers","when":"1 = 1"}]}"#,
        r#"{"steps":[{"type":"function","name":"f","when":"1 = 1"}]}"#,
        r#"{"steps":[{"type":"rename"}]}"#,
    ] {
        assert_fails(compile(Definition::new("pipeline", source)), "cannot be read");
    }
}

#[test]
fn toml_says_all_that_rust_can() {
    let text = r#"
        source = "XML"
        target = "object"
        [[step]]
        type = "xml_to_json"
        without_root = true
        namespaces = { p = "u" }
        arrays = "a"
        numbers = ["n"]
        booleans = ["b"]
        [[step]]
        type = "mapping"
        reshape = true
        remove = ["z"]
        set = { z = 1.50, b.c = "'x'", "a[0]" = true }
        [[step]]
        type = "json_schema"
        text = "{}"
        [[step]]
        type = "headers"
        properties.p = 1
        remove_properties = ["q"]
        correlation = "'c'"
        message_type = "'t'"
        group_key = "'g'"
        priority = -1
        [[step]]
        type = "json_to_xml"
        root = "r"
        namespaces = { "" = "u" }
        [[step]]
        type = "function"
        name = "f"
        [[step]]
        type = "stored_function"
        name = "s.f"
        [[step]]
        type = "convert"
        to = "map"
        entries = { n = "int" }
        [[step]]
        type = "convert"
        to = "object"
        type_name = "T"
    "#;
    assert_eq!(Pipeline::from_toml(text, "").unwrap(), every_step());
}

#[test]
fn the_files_that_toml_names_are_found_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let template = "<x:output method='text'/><x:param name='a'/><x:param name='b'/><x:param name='c'/>
        <x:template match='/'>[<x:value-of select=\"concat($a, ',', not($b), ',', document($c))\"/>]</x:template>";
    let pipeline = r#"
        [[step]]
        type = "xslt"
        file = "a.xsl"
        documents = ["n.xml"]
        params = { a = "1.0", b = false }
        params_from = { c = "'n' || '.xml'" }
        [[step]]
        type = "convert"
        to = "json"
        [[step]]
        type = "json_schema"
        file = "s.json"
    "#;
    for (name, text) in [
        ("a.xsl", &*stylesheet(template)),
        ("n.xml", "<n>3</n>"),
        ("s.json", "true"),
        ("p.toml", pipeline),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let pipeline = Pipeline::from_file(folder.path().join("p.toml")).unwrap();
    assert_eq!(apply(pipeline, xml("<a/>")).unwrap(), json("[1.0,true,3]"));
}

#[test]
fn a_fault_in_toml_has_its_line_and_column() {
    for (text, cause) in [
        ("source = xml", "line 1, column 10"),
        ("\nsorce = 'xml'", "line 2, column 1: `sorce` is not known here; use one of: source"),
        ("source = 'yaml'", "is not a body kind"),
        ("[[step]]\n type = 'map'", "line 2, column 2: \"map\" is not a type of step"),
        ("\n[[step]]\nname = 'f'", "line 2, column 1: this step needs `type`"),
        ("[[step]]\ntype = 'mapping'\nsett = {}", "line 3, column 1: `sett` is not known"),
        ("[[step]]\ntype = 'mapping'\nset.a = []", "`a` must be a string"),
        ("[[step]]\ntype = 'mapping'\nreshape = 'yes'", "must be true or false"),
        ("[[step]]\ntype = 'xslt'", "either `file` or `text`"),
        (
            "[[step]]\ntype = 'xslt'\nfile = 'absent.xsl'",
            "line 3, column 1: cannot read absent.xsl",
        ),
        ("[[step]]\ntype = 'convert'\nto = 'json'\ntype_name = 'T'", "`type_name` is not known"),
    ] {
        assert_fails(Pipeline::from_toml(text, ""), cause);
    }
}

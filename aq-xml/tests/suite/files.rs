//! Imports, `document()` and external entities, and the resolver that grants them.

use std::io::ErrorKind::{NotFound, PermissionDenied};

use aq_xml::{Document, ErrorKind, LocalFiles, Parser, Resolver, Stylesheet};

use crate::support::{assert_fails, files, root, stylesheet, try_run};

fn run_with(main: &str, others: &[(&str, &str)]) -> Result<String, aq_xml::Error> {
    let main = stylesheet(&format!("{main}<x:output omit-xml-declaration='yes'/>"));
    let stylesheet =
        Stylesheet::builder().name("xsl/main.xsl").resolver(files(others)).compile(main)?;
    let source = Parser::new().name("in/order.xml").parse("<r href='rates.xml'/>")?;
    Ok(stylesheet.transform(&source)?.into_string())
}

#[test]
fn nothing_is_read_without_a_resolver() {
    let existing = concat!(env!("CARGO_MANIFEST_DIR"), "/benchmark/redact.xsl");
    let entity = format!("<!DOCTYPE a [<!ENTITY e SYSTEM '{existing}'>]><a>&e;</a>");
    let parameter_entity = format!("<!DOCTYPE a [<!ENTITY % e SYSTEM '{existing}'>%e;]><a/>");
    let import = stylesheet(&format!("<x:import href='{existing}'/>"));
    let document = root(&format!("<x:copy-of select=\"document('{existing}')\"/>"));
    for result in [
        Document::parse(entity).map(drop),
        Document::parse(parameter_entity).map(drop),
        Stylesheet::compile(&import).map(drop),
        try_run(&document, "<r/>").map(drop),
    ] {
        assert_fails(result, ErrorKind::Resource, "no resolver grants");
    }
    Stylesheet::builder().resolver(LocalFiles::new()).compile(import).unwrap();
}

#[test]
fn local_files_are_regular_files_on_this_host() {
    let refusal = |name: &str| LocalFiles::new().load(name).unwrap_err().kind();
    assert_eq!(refusal("http://files.invalid/a.xml"), PermissionDenied);
    assert_eq!(refusal(env!("CARGO_MANIFEST_DIR")), PermissionDenied);
    assert_eq!(refusal(concat!(env!("CARGO_MANIFEST_DIR"), "/missing.xml")), NotFound);
}

#[test]
fn imports_rank_below_the_stylesheet_that_imports_them() {
    let rule = |text: &str| format!("<x:template match='r'>{text}<x:apply-imports/></x:template>");
    let set = |value: &str, extra: &str| {
        format!(
            "<x:attribute-set name='s'><x:attribute name='a'>{value}</x:attribute>{extra}</x:attribute-set>"
        )
    };
    let low = stylesheet(&(rule("low") + &set("low", "<x:attribute name='b'>low</x:attribute>")));
    let deep = stylesheet(&(rule("deep ") + "<x:variable name='v' select='1'/>"));
    let high =
        stylesheet(&format!("<x:import href='../deep.xsl'/>{}{}", rule("high "), set("high", "")));
    let main = "<x:import href='low.xsl'/><x:import href='lib/high.xsl'/><x:variable name='v' select='2'/>\
        <x:template match='*' priority='-9'><e x:use-attribute-sets='s' v='{$v}'><x:apply-imports/></e></x:template>";
    let others = [("xsl/low.xsl", &*low), ("xsl/lib/high.xsl", &high), ("xsl/deep.xsl", &deep)];
    assert_eq!(run_with(main, &others).unwrap(), r#"<e b="low" a="high" v="2">high deep </e>"#);
}

#[test]
fn a_stylesheet_may_not_include_itself() {
    let other = stylesheet("<x:import href='./main.xsl'/>");
    let result = run_with("<x:include href='other.xsl'/>", &[("xsl/other.xsl", &other)]);
    assert_fails(result, ErrorKind::Stylesheet, "itself");
}

#[test]
fn document_resolves_against_the_node_that_refers() {
    let others = [
        ("in/rates.xml", "<a> <b xml:id='b'>in</b></a>"),
        ("xsl/rates.xml", "<a>xsl</a>"),
        ("xsl/broken.xml", "<a>"),
    ];
    let value = |select: &str| {
        let body = root(&format!("<x:value-of select=\"{select}\"/>"));
        run_with(&format!("<x:strip-space elements='a'/><set:table>own</set:table>{body}"), &others)
    };
    for (select, expected) in [
        ("document(r/@href)", "in"),
        ("document('rates.xml')", "xsl"),
        ("document('rates.xml', /)", "in"),
        ("name(document('../in/rates.xml#b'))", "b"),
        ("count(document(r/@href) | document('rates.xml', /) | document('order.xml', /) | /)", "2"),
        ("document('')/*/set:table", "own"),
        ("count(document('missing.xml'))", "0"),
    ] {
        assert_eq!(value(select).unwrap(), expected, "{select}");
    }
    assert_eq!(value("document('broken.xml')").unwrap_err().file(), Some("xsl/broken.xml"));
}

#[test]
fn a_stylesheet_reads_itself_without_a_resolver() {
    let body = root("<x:value-of select=\"name(document('')/*)\"/>");
    assert_eq!(try_run(&body, "<r/>").unwrap().as_str(), "x:stylesheet");
}

#[test]
fn a_granted_dtd_supplies_entities_and_defaults() {
    let dtd = "<?xml encoding='UTF-8'?><!ENTITY % type 'CDATA'><!ENTITY % draft 'INCLUDE'>\
        <![%draft;[<!ATTLIST a state %type; 'draft'>]]><![IGNORE[<![ ]]><!ATTLIST a no CDATA ''>]]>\
        <!ENTITY who 'outer'><!ENTITY terms SYSTEM 'terms.xml'>";
    let text = "<!DOCTYPE a SYSTEM 'dtd/a.dtd' [<!ENTITY who 'inner'>]><a>&terms;</a>";
    let parser =
        Parser::new().resolver(files(&[("dtd/a.dtd", dtd), ("dtd/terms.xml", "<b>&who;</b>")]));
    assert_eq!(parser.parse(text).unwrap().root().to_xml(), r#"<a state="draft"><b>inner</b></a>"#);
    assert_fails(Document::parse(text), ErrorKind::Xml, "the DTD was skipped");
}

#[test]
fn a_stylesheet_names_the_documents_that_it_reads_by_a_literal() {
    let select = "document('../rates.xml#eur') | document('') | document(@href)";
    let text = stylesheet(&format!("<x:variable name='all' select=\"{select}\"/>"));
    let compiled = aq_xml::Stylesheet::builder().name("shop/xsl/main.xsl").compile(text).unwrap();
    assert_eq!(compiled.documents().collect::<Vec<_>>(), ["shop/rates.xml"]);
}

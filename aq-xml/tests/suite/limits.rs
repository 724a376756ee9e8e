//! Hostile input ends in an error that names the limit, also on a small stack.

use std::time::Duration;

use aq_xml::{Document, Error, ErrorKind, Limits, Parser, Stylesheet, XPath};

use crate::support::{assert_fails, root, stylesheet};

/// An eighth of the 2 MiB that threads get by default.
fn on_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(256 << 10).spawn(test).unwrap().join().unwrap();
}

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    open.repeat(depth) + inner + &close.repeat(depth)
}

fn run(limits: Limits, top_level: &str, source: &str) -> Result<String, Error> {
    let text = stylesheet(&format!("<x:output omit-xml-declaration='yes'/>{top_level}"));
    let stylesheet = Stylesheet::builder().limits(limits).compile(text)?;
    Ok(stylesheet.transform(&Parser::new().limits(limits).parse(source)?)?.into_string())
}

/// A template that runs `body` and calls itself for ever, passing `argument` as `$p`.
fn endless(body: &str, argument: &str) -> String {
    format!(
        "<x:template match='/' name='t'><x:param name='p' select='\"x\"'/>{body}\
         <x:call-template name='t'><x:with-param name='p' {argument}</x:with-param>\
         </x:call-template></x:template>"
    )
}

#[test]
fn entity_bombs_are_stopped() {
    let chain = |first: &str| {
        let level = |n: usize| format!("<!ENTITY e{} '{}'>", n + 1, format!("&e{n};").repeat(10));
        format!("<!DOCTYPE a [<!ENTITY e0 '{first}'>{}]>", (0..12).map(level).collect::<String>())
    };
    let large = "x".repeat(50_000);
    let limits = Limits::new().entity_expansion(10, 100_000);
    for text in [
        chain("lol") + "<a>&e12;</a>",
        chain("") + "<a>&e12;</a>",
        chain("lol") + "<a b='&e12;'/>",
        format!("<!DOCTYPE a [<!ENTITY e '{large}'>]><a>{}</a>", "&e;".repeat(5_000)),
        format!("<!DOCTYPE a [<!ATTLIST b c CDATA '{large}'>]><a>{}</a>", "<b/>".repeat(5_000)),
    ] {
        let result = Parser::new().limits(limits).parse(text);
        assert_fails(result, ErrorKind::Limit, "Limits::entity_expansion");
    }
    let megabyte =
        |uses| format!("<!DOCTYPE a [<!ENTITY e '{large}'>]><a>{}</a>", "&e;".repeat(uses));
    Document::parse(megabyte(20)).unwrap();
    assert_fails(Document::parse(megabyte(21)), ErrorKind::Limit, "1048576 bytes");
}

#[test]
fn deep_documents_work_up_to_the_limit() {
    on_small_stack(|| {
        let deep = |depth| nested("<a>", "x", "</a>", depth);
        let identity = "<x:template match='*'><x:copy><x:apply-templates/></x:copy></x:template>";
        assert_eq!(run(Limits::new(), identity, &deep(1_000)).unwrap(), deep(1_000));
        assert_fails(Document::parse(deep(1_001)), ErrorKind::Limit, "Limits::element_depth");

        let raised = Limits::new().element_depth(20_000).call_depth(20_001).time(Duration::MAX);
        assert_eq!(run(raised, identity, &deep(20_000)).unwrap(), deep(20_000));

        let link = |n: usize| format!("<!ENTITY e{n} '&e{};'>", n + 1);
        let entities = format!("<!DOCTYPE a [{}]>", (0..2_000).map(link).collect::<String>());
        for root in ["<a>&e0;</a>", "<a b='&e0;'/>"] {
            assert_fails(
                Document::parse(entities.clone() + root),
                ErrorKind::Limit,
                "entities nest",
            );
        }
    });
}

#[test]
fn long_namespaces_are_refused() {
    let text = format!("<a xmlns='{}'/>", "u".repeat(5_000));
    assert_fails(Document::parse(&text), ErrorKind::Limit, "Limits::namespace_bytes");
    Parser::new().limits(Limits::new().namespace_bytes(5_000)).parse(text).unwrap();
}

#[test]
fn deep_stylesheets_compile_run_and_drop() {
    on_small_stack(|| {
        let body = nested("<x:if test='1'><a>", "x", "</a></x:if>", 499);
        assert_eq!(
            run(Limits::new(), &root(&body), "<r/>").unwrap(),
            nested("<a>", "x", "</a>", 499)
        );

        let link = |n: usize| format!("<x:variable name='v{n}' select='$v{} + 1'/>", n + 1);
        let globals =
            (0..5_000).map(link).collect::<String>() + "<x:variable name='v5000' select='0'/>";
        let result = run(Limits::new(), &(globals + &root("<x:copy-of select='$v0'/>")), "<r/>");
        assert_eq!(result.unwrap(), "5000");
    });
}

#[test]
fn deep_and_long_expressions_work_up_to_the_limit() {
    on_small_stack(|| {
        let document = Document::parse(nested("<a>", "1", "</a>", 1_000)).unwrap();
        let holds = |text: &str| XPath::compile(text)?.matches(document.root());
        let every_operator = "0 or 1 and 1 = 0 < 1 + 0 * -z | self::node()/./a/a/a/a[";
        assert_eq!(holds(&nested(every_operator, "1", "]", 200)), Ok(true));
        assert_eq!(holds(&nested("string(", "1", ")", 200)), Ok(true));
        for link in ["1+", "-", "0 or ", "/|", "1=", "./", "a/../"] {
            assert_eq!(holds(&(link.repeat(12_000) + "a")), Ok(true), "{link}");
        }
        assert_fails(
            holds(&nested("(", "1", ")", 201)),
            ErrorKind::Limit,
            "Limits::expression_depth",
        );
        assert_fails(holds(&"1+".repeat(40_000)), ErrorKind::Limit, "Limits::expression_bytes");

        let tight = XPath::builder().limits(Limits::new().expression_bytes(5).expression_depth(1));
        assert_fails(tight.compile("1 + 11"), ErrorKind::Limit, "5 bytes");
        assert_fails(tight.compile("((1))"), ErrorKind::Limit, "limit of 1");
    });
}

#[test]
fn endless_recursion_is_stopped() {
    on_small_stack(|| {
        for top_level in [
            endless("", "select='1'>"),
            root("<a><x:apply-templates select='.'/></a>"),
            root("<x:variable name='v'><x:apply-templates select='.'/></x:variable>"),
            root("<a x:use-attribute-sets='s'/>")
                + "<x:attribute-set name='s'><x:attribute name='b'><a x:use-attribute-sets='s'/>\
                   </x:attribute></x:attribute-set>",
        ] {
            assert_fails(run(Limits::new(), &top_level, "<r/>"), ErrorKind::Limit, "limit of 3000");
        }
    });
}

#[test]
fn runaway_output_is_stopped() {
    let limits = Limits::new().output_bytes(100_000);
    for top_level in [
        endless(&"text ".repeat(20), "select='1'>"),
        endless(&"<x:comment/>".repeat(20), "select='1'>"),
        endless("", "select='concat($p, $p)'>"),
        endless("", "><a><x:copy-of select='$p'/><x:copy-of select='$p'/></a>"),
        endless("", "select='str:replace($p, \"x\", \"xx\")'>"),
        root("<x:value-of select='str:padding(1000000000000)'/>"),
    ] {
        assert_fails(run(limits, &top_level, "<r/>"), ErrorKind::Limit, "Limits::output_bytes");
    }
}

#[test]
fn memory_that_piles_up_is_stopped_but_shared_values_count_once() {
    let limits = Limits::new().memory_bytes(100 << 20).time(Duration::MAX);
    let large = format!("<r>{}</r>", "x".repeat(1 << 20));
    for top_level in [
        endless("", "select='concat(/, 1)'>"),
        root(
            "<x:variable name='v'><x:copy-of select='/'/><x:apply-templates select='.'/></x:variable>",
        ),
    ] {
        assert_fails(run(limits, &top_level, &large), ErrorKind::Limit, "Limits::memory_bytes");
    }
    let shared = "<x:variable name='all' select='concat(/, 1)'/>".to_owned()
        + &endless("", "select='substring-after($all, \"x\")'>");
    assert_fails(run(limits, &shared, &large), ErrorKind::Limit, "Limits::call_depth");
}

#[test]
fn endless_work_is_stopped() {
    let limits = Limits::new().time(Duration::from_millis(20));
    let wide = nested("<r>", &"<a/>".repeat(2_000), "</r>", 1);
    let twice = "<x:template match='*'><x:apply-templates/><x:apply-templates/></x:template>";
    let query = "//a[//a[//a[//a[//b]]]]";
    for (top_level, source) in [
        (twice.to_owned(), &nested("<a>", "", "</a>", 100)),
        (root(&nested("<x:for-each select='//a'>", "", "</x:for-each>", 5)), &wide),
        (root(&format!("<x:copy-of select='{query}'/>")), &wide),
    ] {
        assert_fails(run(limits, &top_level, source), ErrorKind::Limit, "Limits::time");
    }
    let xpath = XPath::builder().limits(limits).compile(query).unwrap();
    assert_fails(
        xpath.matches(Document::parse(wide).unwrap().root()),
        ErrorKind::Limit,
        "Limits::time",
    );
}

#[test]
fn includes_that_multiply_are_stopped() {
    let including = |name: &str| stylesheet(&format!("<x:include href='{name}x'/>").repeat(2));
    let builder = Stylesheet::builder().limits(Limits::new().time(Duration::from_millis(50)));
    let builder = builder.resolver(move |name: &str| {
        Ok(if name.len() < 60 { including(name) } else { stylesheet("") }.into_bytes())
    });
    assert_fails(builder.compile(including("")), ErrorKind::Limit, "Limits::time");
}

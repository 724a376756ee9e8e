//! A stylesheet of version 2.0 or 3.0 gives that version's result, or is refused.

use aq_xml::{Document, Error, ErrorKind, Stylesheet};

use crate::support::{XSLT, assert_fails, files, stylesheet};

const SOURCE: &str = "<r><t>blue</t><t>small</t><n>10</n><n>9</n><e>1e2</e><p>2.675</p>\
    <big>1234567.5</big><no>false</no><from>2025-02-01</from><to>2025-11-01</to><m>a<i/>b</m>\
    <w id='1'>b</w><w id='2'>B</w><w>a</w><w id='10'>Z</w><z xmlns='urn:z'>in</z></r>";

fn of_version(version: &str, top_level: &str) -> String {
    stylesheet(&format!("<x:output omit-xml-declaration='yes'/>{top_level}"))
        .replacen("'1.0'", &format!("'{version}' xmlns:xs='http://www.w3.org/2001/XMLSchema'"), 1)
        .replacen("'exsl ", "'xs exsl ", 1)
}

fn on_r(body: &str) -> String {
    format!("<x:template match='/r'>{body}</x:template>")
}

fn value_of(select: &str) -> String {
    format!("<x:value-of select=\"{}\"/>", select.replace('<', "&lt;"))
}

fn run(version: &str, top_level: &str) -> Result<String, Error> {
    let stylesheet = Stylesheet::compile(of_version(version, top_level))?;
    Ok(stylesheet.transform(&Document::parse(SOURCE)?)?.into_string())
}

#[track_caller]
fn check(top_level: &str, body: &str, in_1_0: &str, later: &str) {
    for (version, expected) in [("1.0", in_1_0), ("2.0", later), ("3.0", later)] {
        let result = run(version, &format!("{top_level}{}", on_r(body)));
        assert_eq!(result.as_deref(), Ok(expected), "{version}: {body}");
    }
}

#[test]
fn an_expression_has_the_meaning_of_the_declared_version() {
    for (select, in_1_0, later) in [
        ("t", "blue", "blue small"),
        ("m/text()", "a", "ab"),
        ("string(from) < string(to)", "false", "true"),
        ("from < to", "false", "true"),
        ("n[1] < n[2]", "false", "true"),
        ("n > w/@id", "true", "true"),
        ("n[1] < 9", "false", "false"),
        ("no = true()", "true", "false"),
        ("none = false()", "true", "false"),
        ("none + 1", "NaN", ""),
        ("-none", "NaN", ""),
        ("round(none)", "NaN", ""),
        ("e + 1", "NaN", "101"),
        ("number('+1')", "NaN", "1"),
        ("0.1 + 0.2", "0.30000000000000004", "0.3"),
        ("2 div 3", "0.6666666666666666", "0.666666666666666667"),
        ("-7.5 mod 2", "-1.5", "-1.5"),
        ("round(-2.5)", "-2", "-2"),
        ("9007199254740993 + 0", "9007199254740992", "9007199254740993"),
        ("count(t) * 1000000", "2000000", "2000000"),
        ("big * 1", "1234567.5", "1.2345675E6"),
        ("concat('', n[1] * 100000)", "1000000", "1.0E6"),
        ("n[1] div 0", "Infinity", "INF"),
        ("sum(none) + 0.1 + 0.2", "0.30000000000000004", "0.3"),
        ("n[3 - 1]", "9", "9"),
        ("format-number(p, '0.00')", "2.67", "2.68"),
        ("format-number(0.5, '#.##')", "0.5", ".5"),
        ("format-number(big, '#,##,##0.00')", "1,234,567.50", "12,34,567.50"),
        ("format-number(big, '#,##0')", "1,234,568", "1,234,568"),
        ("format-number(-0.125, concat('0.0%;', '(0)'))", "(12.5)", "(0)"),
        ("format-number(none, '0')", "NaN", "NaN"),
        ("key('id', 2)", "B", ""),
        ("key('id', '2')", "B", "B"),
        ("key('number', '2')", "B", ""),
        ("key('number', n)", "Z", "Z"),
    ] {
        let keys = "<x:key name='id' match='w' use='@id'/>\
            <x:key name='number' match='w' use='number(@id)'/>";
        check(keys, &value_of(select), in_1_0, later);
    }
}

#[test]
fn an_instruction_has_the_meaning_of_the_declared_version() {
    let sorted = |sort: &str| {
        format!("<x:for-each select='w'><x:sort {sort}/><x:value-of select='.'/></x:for-each>")
    };
    let templates = "<x:template match='i' mode='m'><x:param name='p'/>[<x:value-of select='$p'/>]\
        </x:template><x:template match='text()' mode='m'/>\
        <x:template match='*[. > 9]' mode='e'>+</x:template>\
        <x:template match='/' mode='root'>a</x:template>\
        <x:template match='/' mode='root' priority='0'>b</x:template>";
    for (body, in_1_0, later) in [
        ("<a b='{t}'/>", "<a b=\"blue\"/>", "<a b=\"blue small\"/>"),
        (&sorted(""), "abBZ", "BZab"),
        (&sorted("lang='en'"), "abBZ", "abBZ"),
        (&sorted("select='number(@id)'"), "bZBa", "abBZ"),
        (&sorted("select='@id' data-type='number' order='descending'"), "ZBba", "ZBba"),
        ("<x:for-each select='n'><x:copy-of select='string()'/></x:for-each>", "109", "10 9"),
        ("<x:comment>a<i>b</i><x:copy-of select='n'/></x:comment>", "<!--a-->", "<!--a b 10 9-->"),
        (
            "<a><x:attribute name='b'><x:copy-of select='n'/></x:attribute></a>",
            "<a b=\"\"/>",
            "<a b=\"109\"/>",
        ),
        ("<x:number value='n'/>", "10", "10.9"),
        ("<x:number count='none' level='any'/>", "0", ""),
        (
            "<x:for-each select='m/i'><x:number level='any' count='*' from='m'/></x:for-each>",
            "1",
            "2",
        ),
        (
            "<x:apply-templates mode='m'><x:with-param name='p' select='7'/></x:apply-templates>",
            "[]",
            "[7]",
        ),
        ("<x:apply-templates select='t[1]|n' mode='e'/>", "blue+9", "blue+9"),
        ("<x:apply-templates select='/' mode='root'/>", "a", "b"),
    ] {
        check(templates, body, in_1_0, later);
    }
}

#[test]
fn a_page_gets_one_content_type() {
    let page = on_r("<html><head><meta http-equiv='content-type' content='own'/></head></html>");
    for (version, count) in [("1.0", 2), ("2.0", 1)] {
        assert_eq!(run(version, &page).unwrap().matches("<meta").count(), count, "{version}");
    }
}

#[test]
fn the_simpler_additions_work() {
    let typed = |declared: &str, value: &str, select: &str| {
        format!("<x:variable name='v' as='{declared}' {value}</x:variable>{}", value_of(select))
    };
    for (body, expected) in [
        ("<x:value-of select='t' separator=', '/>", "blue, small"),
        ("<a><x:attribute name='b' select='t' separator='-'/></a>", "<a b=\"blue-small\"/>"),
        ("<x:comment select='n'/>", "<!--10 9-->"),
        ("<x:value-of select='z' xpath-default-namespace='urn:z'/>", "in"),
        ("<x:variable name='v'><a>1</a><a>2</a></x:variable><x:value-of select='$v/a'/>", "1 2"),
        ("<x:copy-of select='p' copy-namespaces='yes'/>", "<p>2.675</p>"),
        (&typed("xs:boolean", "select='no'>", "not($v)"), "true"),
        (&typed("xs:boolean", ">0", "not($v)"), "true"),
        (&typed("xs:decimal", "select='p'>", "$v * 3"), "8.025"),
        (&typed("xs:integer", "select='n[1]'>", "$v * 100000"), "1000000"),
        (&typed("xs:string?", ">", "count($v)"), "0"),
        (&typed("element()+", "select='t'>", "$v"), "blue small"),
    ] {
        assert_eq!(run("2.0", &on_r(body)).as_deref(), Ok(expected), "{body}");
    }
}

#[test]
fn the_version_counts_wherever_it_is_declared() {
    let both = value_of("r/t");
    let library = of_version("2.0", &format!("<x:template name='n'>{both}</x:template>"));
    let caller = format!("<x:template match='/'>{both}|<x:call-template name='n'/></x:template>");
    for (text, expected) in [
        (of_version("1.0", &format!("<x:include href='l'/>{caller}")), "blue|blue small"),
        (
            of_version("1.0", &caller).replacen("<x:output", "<x:import href='l'/><x:output", 1),
            "blue|blue small",
        ),
        (of_version("1.0", &on_r("<a x:version='2.0' b='{t}'/>")), "\"blue small\""),
        (of_version("1.0", &on_r("<x:value-of version='3.0' select='t'/>")), "blue small"),
        (of_version("2.0", &on_r("<a x:version='1.0' b='{t}'/>")), "\"blue\""),
        (format!("<a x:version='2.0' xmlns:x='{XSLT}'>{both}</a>"), ">blue small<"),
    ] {
        let compiled = Stylesheet::builder().resolver(files(&[("l", &library)])).compile(&text);
        let output = compiled.unwrap().transform(&Document::parse(SOURCE).unwrap()).unwrap();
        assert!(output.as_str().contains(expected), "{text}: {output:?}");
    }
}

#[test]
fn a_parameter_takes_the_type_that_its_use_asks_for() {
    let params = "<x:param name='text'/><x:param name='id'/><x:param name='on' as='xs:boolean' required='yes'/>";
    let body = value_of("concat($text + 1, '|', $text = '4', '|', $id, '|', not($on))");
    let compiled = Stylesheet::compile(of_version("2.0", &format!("{params}{}", on_r(&body))));
    let (compiled, source) = (compiled.unwrap(), Document::parse(SOURCE).unwrap());
    let given = || compiled.transformation().param("text", "4").param("id", 20_000_000);
    assert_eq!(given().param("on", "false").run(&source).unwrap().as_str(), "5|true|20000000|true");
    assert_fails(
        given().param("on", "off").run(&source),
        ErrorKind::Evaluation,
        "cannot hold `off`",
    );
    assert_fails(given().run(&source), ErrorKind::Evaluation, "required parameter $on");
}

#[test]
fn data_that_the_version_does_not_take_fails_with_the_cause() {
    for (body, cause) in [
        (
            &*value_of("concat(t, '')"),
            "concat() takes one item, but got 2 nodes, the first of them `t`",
        ),
        (&value_of("name(*)"), "choose one with [1]"),
        (&value_of("n + 1"), "arithmetic takes one item"),
        (&value_of("t[1] * 2"), "needs a number, but got `blue`"),
        (&value_of("t > 1"), "needs a number, but got `blue`"),
        (&value_of("sum(t)"), "sum() needs a number"),
        (&value_of("format-number(t[1], '0')"), "format-number() needs a number"),
        (&value_of("t = true()"), "`blue` is not true, false"),
        (&value_of("1 div 0"), "divided by zero"),
        (&value_of("substring('a', none)"), "empty sequence"),
        ("<x:for-each select='w'><x:sort select='../t'/></x:for-each>", "a sort key takes one"),
        ("<x:variable name='v' as='xs:integer' select='p'/>", "cannot hold `2.675`"),
        ("<x:variable name='v' as='xs:string' select='none'/>", "an empty sequence"),
        ("<x:number value='-1'/>", "cannot write `-1`"),
        ("<a>t<x:attribute name='b'/></a>", "attribute after children"),
        ("<x:element name='{n[1]}'/>", "not a valid name"),
    ] {
        let result = run("2.0", &on_r(body));
        assert!(result.as_ref().is_err_and(|error| error.line() == Some(1)), "{body}: {result:?}");
        assert_fails(result.clone(), ErrorKind::Evaluation, cause);
        assert_fails(result, ErrorKind::Evaluation, "declare version=\"1.0\"");
    }
    let xhtml = "<x:element name='html' namespace='http://www.w3.org/1999/xhtml'/>";
    assert_fails(run("2.0", &on_r(xhtml)), ErrorKind::Unsupported, "choose method=");
    let squares = "<x:variable name='v' select='$v * $v'/>".repeat(40);
    let squares = on_r(&format!("<x:variable name='v' select='1.1'/>{squares}"));
    assert_fails(run("2.0", &squares), ErrorKind::Evaluation, "1000 digits");
}

#[test]
fn what_is_not_supported_is_named_before_any_document_comes() {
    let in_template = [
        ("<a x:expand-text='yes'>{t}</a>", "x:expand-text"),
        ("<x:if test='t' use-when='false()'/>", "use-when"),
        ("<x:for-each-group><x:fallback/></x:for-each-group>", "<x:for-each-group>"),
        ("<a b='{function-available(\"upper-case\")}'/>", "asks for `upper-case`"),
        ("<a b='{function-available(\"xs:date\")}'/>", "asks for `date`"),
        ("<a b='{element-available(\"x:sequence\")}'/>", "asks for `sequence`"),
        ("<a b='{system-property(\"x:xpath-version\")}'/>", "asks for `xpath-version`"),
        ("<x:if test='system-property(\"x:version\") > 1'/>", "compared with a number"),
        ("<x:copy copy-namespaces='no'/>", "copy-namespaces"),
        ("<x:copy select='t'/>", "`select=\"t\"` on <x:copy>"),
        ("<x:value-of _select='t'/>", "_select"),
        ("<x:value-of>t</x:value-of>", "content in <x:value-of>"),
        ("<x:number ordinal='yes'/>", "ordinal"),
        ("<x:number format='Ww'/>", "`Ww`"),
        ("<x:message terminate='{t}'/>", "`terminate` must be"),
        ("<x:apply-templates mode='#current'/>", "#current"),
        ("<x:apply-templates><x:with-param name='p' tunnel='yes'/></x:apply-templates>", "tunnel"),
        ("<x:apply-templates><x:sort collation='urn:c'/></x:apply-templates>", "collation"),
        ("<x:variable name='v' as='xs:date' select='to'/><x:copy-of select='$v'/>", "xs:date"),
        ("<x:variable name='v' as='element()'><a/></x:variable>", "element()"),
        ("<x:for-each select='1'/>", "used as a sequence"),
        ("<a b='{format-number(1, \"0.0e0\")}'/>", "exponent"),
        ("<a b='{string(p) = 1}'/>", "a string is compared with a number"),
        ("<a b='{translate(p * 2, \".\", \",\")}'/>", "convert it with string()"),
        ("<a b='{1 = 1 = 1}'/>", "add brackets"),
    ]
    .map(|(body, cause)| (on_r(&format!("<x:if test='never'>{body}</x:if>")), cause));
    let top_level = [
        ("<x:mode on-no-match='shallow-copy'/>", "<x:mode>"),
        ("<x:import-schema/>", "<x:import-schema>"),
        ("<x:output name='second' method='text'/>", "name=\"second\""),
        ("<x:output byte-order-mark='yes'/>", "byte-order-mark"),
        ("<x:template match='r' as='xs:string'/>", "as=\"xs:string\""),
        ("<x:template match='r' priority='high'/>", "must be a number"),
        ("<x:function name='set:f'/><x:template match='r[set:f()]'/>", "<xsl:function>"),
        (
            "<x:template match='/'><html xmlns='http://www.w3.org/1999/xhtml'/></x:template>",
            "xhtml",
        ),
    ]
    .map(|(text, cause)| (text.to_owned(), cause));
    for (text, cause) in in_template.into_iter().chain(top_level) {
        let checked =
            Stylesheet::compile(of_version("3.0", &text)).and_then(|it| it.check_supported());
        let error = checked.expect_err(cause);
        let names_all = error.message().contains(cause) && error.message().contains("XSLT 2.0");
        assert!(names_all && error.line() == Some(1), "{cause}: {error}");
    }
}

#[test]
fn no_answer_about_the_processor_leads_to_a_fallback_for_1_0() {
    for (version, expected) in [("1.0", "1"), ("2.0", "2.0"), ("3.0", "3.0")] {
        for name in ["'x:version'", "concat('x:version', none)"] {
            let asking = on_r(&value_of(&format!("system-property({name})")));
            assert_eq!(run(version, &asking).as_deref(), Ok(expected));
        }
    }
    let forwards_compatible = on_r(&value_of("system-property('x:version') >= 2"));
    assert_eq!(run("2.0", &forwards_compatible).as_deref(), Ok("false"));
    let computed = on_r(&value_of("function-available(concat('upper-case', none))"));
    assert_eq!(run("1.0", &computed).as_deref(), Ok("false"));
    assert_fails(run("2.0", &computed), ErrorKind::Unsupported, "asks for `upper-case`");
}

#[test]
fn a_call_passes_the_parameters_that_its_template_declares() {
    let calling = |param: &str, passed: &str| {
        let call = on_r(&format!("<x:call-template name='n'>{passed}</x:call-template>"));
        format!("{call}<x:template name='n'>{param}ok</x:template>")
    };
    let (required, passed) = ("<x:param name='p' required='yes'/>", "<x:with-param name='p'/>");
    assert_eq!(run("1.0", &calling("", passed)).as_deref(), Ok("ok"));
    assert_eq!(run("2.0", &calling(required, passed)).as_deref(), Ok("ok"));
    assert_fails(run("2.0", &calling("", passed)), ErrorKind::Stylesheet, "has no parameter $p");
    assert_fails(
        run("2.0", &calling(required, "")),
        ErrorKind::Stylesheet,
        "requires the parameter $p",
    );
}

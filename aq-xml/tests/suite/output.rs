//! The output methods and encodings.

use aq_xml::{Document, ErrorKind, Method, Output, Stylesheet};

use crate::support::{assert_fails, check_bodies, root, stylesheet, try_run};

fn output(attributes: &str, body: &str) -> Output {
    let text = stylesheet(&format!("<x:output {attributes}/>{}", root(body)));
    Stylesheet::compile(text).unwrap().transform(&Document::parse("<r/>").unwrap()).unwrap()
}

#[test]
fn the_declaration_and_document_type_are_those_asked_for() {
    for (attributes, expected) in [
        ("", "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<a/>\n"),
        (
            "standalone='no' encoding='latin1'",
            "<?xml version=\"1.0\" encoding=\"latin1\" standalone=\"no\"?>\n<a/>\n",
        ),
        ("omit-xml-declaration='yes' doctype-public='p'", "<a/>"),
        ("omit-xml-declaration='yes' doctype-system='s'", "<!DOCTYPE a SYSTEM \"s\">\n<a/>"),
        (
            "omit-xml-declaration='yes' doctype-public='p' doctype-system='s'",
            "<!DOCTYPE a PUBLIC \"p\" \"s\">\n<a/>",
        ),
        ("method='html' indent='no' doctype-public='p'", "<!DOCTYPE html PUBLIC \"p\">\n<a></a>"),
        ("method='html' indent='no' version='5'", "<!DOCTYPE html>\n<a></a>"),
        ("method='text' doctype-system='s'", ""),
    ] {
        assert_eq!(output(attributes, "<a/>").as_str(), expected, "{attributes}");
    }
}

#[test]
fn xml_1_1_escapes_its_line_ends() {
    let expected = "<?xml version=\"1.1\" encoding=\"UTF-8\"?>\n<a>é&#133;&#8232;</a>\n";
    assert_eq!(output("version='1.1'", "<a>é\u{85}\u{2028}</a>").as_str(), expected);
}

#[test]
fn bytes_are_in_the_encoding_asked_for() {
    for (encoding, expected) in [
        ("UTF-8", "<a>é€¥東</a>".as_bytes()),
        ("US-ASCII", b"<a>&#233;&#8364;&#165;&#26481;</a>"),
        ("ISO-8859-1", b"<a>\xE9&#8364;\xA5&#26481;</a>"),
        ("ISO-8859-9", b"<a>\xE9&#8364;\xA5&#26481;</a>"),
        ("windows-1252", b"<a>\xE9\x80\xA5&#26481;</a>"),
        ("Shift_JIS", b"<a>&#233;&#8364;&#165;\x93\x8C</a>"),
    ] {
        let result =
            output(&format!("encoding='{encoding}' omit-xml-declaration='yes'"), "<a>é€¥東</a>");
        assert_eq!(result.encoding(), encoding);
        assert_eq!(result.into_bytes(), expected, "{encoding}");
    }
    assert_eq!(output("method='text' encoding='UTF-16'", "é").into_bytes(), b"\xFF\xFE\xE9\0");
    assert_eq!(output("method='text' encoding='UTF-16BE'", "é").into_bytes(), b"\0\xE9");
}

#[test]
fn what_cannot_be_written_is_an_error() {
    for (attributes, body, cause) in [
        ("encoding='US-ASCII'", "<é/>", "no character U+00E9"),
        ("encoding='US-ASCII'", "<x:comment>é</x:comment>", "no character U+00E9"),
        ("encoding='US-ASCII' method='text'", "é", "no character U+00E9"),
        ("", "<x:value-of select='str:decode-uri(\"%01\")'/>", "U+0001 is not allowed"),
        ("encoding='x-unknown'", "", "unknown output encoding"),
    ] {
        let result = try_run(&format!("<x:output {attributes}/>{}", root(body)), "<r/>");
        assert_fails(result, ErrorKind::Encoding, cause);
    }
}

#[test]
fn xml_is_escaped_so_that_it_reads_back() {
    check_bodies(
        "<x:output cdata-section-elements='c' encoding='US-ASCII'/>",
        "<r/>",
        &[
            (
                "<a b='&lt;&quot;&#9;&#10;{{}}'>&amp;]]&gt;&#13;</a>",
                "<a b=\"&lt;&quot;&#9;&#10;{}\">&amp;]]&gt;&#13;</a>",
            ),
            (
                "<c>&lt;]]<x:text>&gt;</x:text><d>&lt;</d></c>",
                "<c><![CDATA[<]]]]><![CDATA[>]]><d>&lt;</d></c>",
            ),
            ("<c>éaé</c>", "<c>&#233;<![CDATA[a]]>&#233;</c>"),
            ("<x:comment>a---b-</x:comment>", "<!--a- - -b- -->"),
            ("<x:processing-instruction name='p'>?&gt;</x:processing-instruction>", "<?p ? >?>"),
            (
                "<x:variable name='v'>&lt;<x:text disable-output-escaping='yes'>&lt;b/></x:text>&lt;</x:variable>\
             <a b='{$v}'><x:copy-of select='$v'/></a>",
                "<a b=\"&lt;&lt;b/&gt;&lt;\">&lt;<b/>&lt;</a>",
            ),
        ],
    );
}

#[test]
fn a_vendors_additions_are_written_only_under_the_vendors_name() {
    for (standard, vendors, addition, shared) in [
        ("GB2312", "GBK", '€', '中'),
        ("Shift_JIS", "windows-31j", '①', '中'),
        ("EUC-JP", "UTF-8", '①', '中'),
        ("ISO-2022-JP", "UTF-8", '①', '中'),
        ("EUC-KR", "cp949", '똠', '한'),
        ("Big5", "cp950", '①', '中'),
    ] {
        let written = |encoding: &str| {
            let attributes = format!("omit-xml-declaration='yes' encoding='{encoding}'");
            output(&attributes, &format!("<a>{addition}{shared}</a>")).as_str().to_owned()
        };
        assert_eq!(
            written(standard),
            format!("<a>&#{};{shared}</a>", u32::from(addition)),
            "{standard}"
        );
        assert_eq!(written(vendors), format!("<a>{addition}{shared}</a>"), "{vendors}");
    }
}

#[test]
fn indentation_leaves_text_alone() {
    check_bodies(
        "<x:output indent='yes'/>",
        "<r/>",
        &[
            ("<a><b><c/></b><d>t</d></a>", "<a>\n  <b>\n    <c/>\n  </b>\n  <d>t</d>\n</a>\n"),
            ("<a>t<b><c/></b></a>", "<a>t<b><c/></b></a>\n"),
            (
                "<a><p><b><c/></b><i>y</i> z</p><d/></a>",
                "<a>\n  <p><b><c/></b><i>y</i> z</p>\n  <d/>\n</a>\n",
            ),
            (
                "<a xml:space='preserve'><b><c/></b></a>",
                "<a xml:space=\"preserve\"><b><c/></b></a>\n",
            ),
        ],
    );
}

#[test]
fn html_follows_its_own_rules() {
    check_bodies(
        "<x:output method='html' indent='no'/>",
        "<r/>",
        &[
            ("<p><BR/><b/><n:e xmlns:n='u'/></p>", "<p><BR><b></b><n:e xmlns:n=\"u\"/></p>"),
            ("<script>a &lt; b &amp; c</script>", "<script>a < b & c</script>"),
            ("<input checked='checked' value='value'/>", "<input checked value=\"value\">"),
            (
                "<a href='é?a&amp;b' title='é&lt;&amp;{{'/>",
                "<a href=\"%C3%A9?a&amp;b\" title=\"é<&{\"></a>",
            ),
            ("<x:processing-instruction name='p'>d</x:processing-instruction>", "<?p d>"),
            (
                "<head/>",
                "<head><meta http-equiv=\"Content-Type\" content=\"text/html; charset=UTF-8\"></head>",
            ),
        ],
    );
    let page = output("", "<html><body><p><b>a</b><i>b</i></p><pre><p/></pre></body></html>");
    let expected = "<html>\n  <body>\n    <p><b>a</b><i>b</i></p>\n    <pre><p></p></pre>\n  </body>\n</html>\n";
    assert_eq!(page.as_str(), expected);
}

#[test]
fn the_first_element_chooses_the_default_method() {
    for (attributes, body, method, media_type) in [
        ("", "<x:comment/><x:text> </x:text><HTML/>", Method::Html, "text/html"),
        ("", "t<html/>", Method::Xml, "text/xml"),
        ("", "<html xmlns='u'/>", Method::Xml, "text/xml"),
        ("method='text' media-type='text/csv'", "<html/>", Method::Text, "text/csv"),
    ] {
        let result = output(attributes, body);
        assert_eq!((result.method(), result.media_type()), (method, media_type), "{body}");
    }
}

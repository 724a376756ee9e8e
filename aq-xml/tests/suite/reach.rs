//! What is never reached is no error, and what is sure to fail is found without running.

use aq_xml::{Document, ErrorKind, Reach, Stylesheet};

use crate::support::{assert_fails, root, run, stylesheet};

#[test]
fn a_call_that_is_not_reached_is_no_error() {
    let others = "<x:template name='unused'><x:value-of select='today()'/></x:template>\
        <x:template match='absent'><x:value-of select='count()'/></x:template>\
        <x:variable name='unused' select='today()'/>\
        <x:variable name='has' select='function-available(\"today\")'/>";
    for body in [
        "<x:if test='function-available(\"today\")'><x:value-of select='today()'/></x:if>",
        "<x:if test='$has'><x:value-of select='today()'/></x:if>",
        "<x:if test='$has and today()'/>",
        "<x:if test='absent'><x:call-template name='unused'/></x:if>",
        "<x:for-each select='absent'><x:copy-of select='$unused'/></x:for-each>",
        "<x:copy-of select='absent[today()]'/>",
        "<x:choose><x:when test='r'/><x:when test='today()'/></x:choose>",
        "<x:if test='element-available(\"e:run\")' xmlns:e='u'>\
         <e:run x:extension-element-prefixes='e'/></x:if>",
        "<e:run xmlns:e='u' x:extension-element-prefixes='e'><x:fallback/></e:run>",
    ] {
        let top_level = format!("{others}{}", root(&format!("{body}fine")));
        assert_eq!(run(&top_level, "<r/>"), "fine");
        let compiled = Stylesheet::compile(stylesheet(&top_level)).unwrap();
        assert_eq!(compiled.check_supported(), Ok(()), "{body}");
    }
}

#[test]
fn a_call_that_every_document_reaches_is_found_at_once() {
    let call = "<x:value-of select='today()'/>";
    for top_level in [
        root(&format!("<a>{call}</a>")),
        root("<x:call-template name='n'/>") + &format!("<x:template name='n'>{call}</x:template>"),
        root("<a b='{$v}'/>") + "<x:variable name='v' select='today()'/>",
        format!("<x:template match='r'>{call}</x:template>"),
    ] {
        let compiled = Stylesheet::compile(stylesheet(&top_level)).unwrap();
        assert_fails(compiled.check_supported(), ErrorKind::XPath, "today() is not available");
        let result = compiled.transform(&Document::parse("<r/>").unwrap());
        assert_fails(result, ErrorKind::XPath, "today() is not available");
    }
}

#[test]
fn under_a_later_version_only_what_cannot_be_reached_is_let_pass() {
    let check = |body: &str| {
        let library = "<x:template name='n'><x:sequence/></x:template>\
            <x:template match='*' mode='m'><x:sequence/></x:template>\
            <x:variable name='has' select='function-available(\"current-date\")'/>";
        let text = stylesheet(&format!("{library}{}", root(body))).replace("'1.0'", "'2.0'");
        Stylesheet::compile(text).unwrap().check_supported()
    };
    assert_eq!(check("<x:if test='$has'><a b='{current-date()}'/></x:if>"), Ok(()));
    for using in ["<x:call-template name='n'/>", "<x:apply-templates mode='m'/>"] {
        let guarded = format!("<x:if test='element-available(\"x:sequence\")'>{using}</x:if>");
        assert_eq!(check(&guarded), Ok(()));
        let result = check(&format!("<x:if test='a'>{using}</x:if>"));
        assert_fails(result, ErrorKind::Unsupported, "<x:sequence>");
    }
}

#[test]
fn the_files_of_document_are_known_through_variables_and_parameters() {
    let globals = "<x:param name='lang' select='\"en\"'/><x:variable name='folder'>words/</x:variable>\
        <x:variable name='loop' select='concat($loop, $loop)'/>";
    let body = "<x:variable name='file' select='concat($folder, $lang, \".xml\")'/>\
        <a b='{document($file)}' c='{document(\"\")}' d='{document($loop)}'/>\
        <x:if test='r'><x:copy-of select='document(r/@href)'/></x:if>";
    let text = stylesheet(&format!("{globals}{}", root(body)));
    let compiled = Stylesheet::builder().name("xsl/main.xsl").compile(text).unwrap();
    let calls = |lang: &[(&str, Option<&str>)]| -> Vec<_> {
        compiled.document_calls(lang).into_iter().map(|call| (call.name, call.reach)).collect()
    };
    let named = |name: &str| (Some(name.to_owned()), Reach::Always);
    let computed = (None, Reach::Always);
    assert_eq!(
        calls(&[]),
        [named("xsl/words/en.xml"), computed.clone(), (None, Reach::Conditional)]
    );
    assert_eq!(calls(&[("lang", Some("sv"))])[0], named("xsl/words/sv.xml"));
    assert_eq!(calls(&[("lang", None)])[0], computed);
}

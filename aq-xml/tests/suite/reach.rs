//! What is never reached is no error, and what is sure to fail is found without running.

use aq_xml::{Document, ErrorKind, Reach, Stylesheet};

use crate::support::{assert_fails, root, run, stylesheet};

#[test]
fn a_call_that_is_not_reached_is_no_error() {
    let others = "<x:template name='unused'><x:value-of select='today()'/></x:template>\
        <x:template match='*' mode='unused'><x:value-of select='count()'/></x:template>\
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
        let is_guarded =
            body.contains("available") || body.contains("$has") || body.contains("fallback");
        assert!(!is_guarded || compiled.check_supported().is_ok(), "{body}");
    }
}

#[test]
fn only_the_branch_that_a_guard_rules_out_is_never_reached() {
    use Reach::{Always, Conditional, Never};
    let globals = "<x:variable name='has' select='function-available(\"exsl:node-set\")'/>\
        <x:param name='given' select='function-available(\"exsl:node-set\")'/>";
    for (test, expected) in [
        ("function-available('exsl:node-set')", [Always, Never]),
        ("not(element-available('x:if'))", [Never, Always]),
        ("system-property('x:version') >= 2", [Never, Always]),
        ("contains(system-property('x:vendor'), 'SAXON')", [Never, Always]),
        ("r and function-available('exsl:none')", [Never, Always]),
        ("r or $has", [Always, Never]),
        ("$version = 1", [Always, Never]),
        ("r and $has", [Conditional, Conditional]),
        ("$given", [Conditional, Conditional]),
        ("position() = 1", [Conditional, Conditional]),
    ] {
        let call = "<a b='{document(\"d\")}'/>";
        let body = format!(
            "<x:variable name='version' select='system-property(\"x:version\")'/><x:choose>\
             <x:when test=\"{test}\">{call}</x:when><x:otherwise>{call}</x:otherwise></x:choose>\
             <x:if test=\"({test}) and document('d')\"/><x:if test=\"({test}) or document('d')\"/>"
        );
        let compiled = Stylesheet::compile(stylesheet(&format!("{globals}{}", root(&body))));
        let calls = compiled.unwrap().document_calls(&[]);
        let reaches: Vec<_> = calls.iter().map(|call| call.reach).collect();
        assert_eq!(reaches, expected.repeat(2), "{test}");
    }
}

#[test]
fn a_mistaken_name_is_refused_wherever_a_document_may_reach_it() {
    let check = |call: &str, mode: &str| {
        let rule = format!(
            "<x:template match='o' {mode} xmlns:f='urn:f'><x:if test='a'><a b='{{{call}}}'/></x:if>\
             </x:template><x:template match='p'/>"
        );
        Stylesheet::compile(stylesheet(&rule)).unwrap().check_supported()
    };
    for call in ["upper-case(.)", "today()", "count()", "str:tokenise(.)"] {
        assert!(check(call, "").is_err_and(|error| error.message().contains(&call[..5])), "{call}");
        assert_eq!(check(call, "mode='unused'"), Ok(()));
    }
    assert_eq!(check("f:own()", ""), Ok(()));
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
            <x:variable name='has' select='function-available(\"exsl:now\")'/>";
        let text = stylesheet(&format!("{library}{}", root(body))).replace("'1.0'", "'2.0'");
        Stylesheet::compile(text).unwrap().check_supported()
    };
    assert_eq!(check("<x:if test='$has'><a b='{current-date()}'/></x:if>"), Ok(()));
    for using in ["<x:call-template name='n'/>", "<x:apply-templates mode='m'/>"] {
        let guarded = format!("<x:if test='element-available(\"exsl:document\")'>{using}</x:if>");
        assert_eq!(check(&guarded), Ok(()));
        for test in ["a", "function-available(\"exsl:node-set\")"] {
            let result = check(&format!("<x:if test='{test}'>{using}</x:if>"));
            assert_fails(result, ErrorKind::Unsupported, "<x:sequence>");
        }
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

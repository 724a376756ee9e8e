use aq_core::{Body, Message};
use aq_transform::Xslt;

use crate::support::*;

fn text_of(select: &str) -> String {
    format!(
        "<x:output method='text'/><x:template match='/'><x:value-of select=\"{select}\"/></x:template>"
    )
}

#[test]
fn parameters_come_from_constants_properties_and_the_body() {
    let params =
        ["a", "b", "c", "d", "e", "f"].map(|name| format!("<x:param name='{name}' select='0'/>"));
    let select = "concat($a, '|', $b, '|', $c, '|', $d, '|', not($e), '|', //n[$f])";
    let step = Xslt::new(stylesheet(&(params.concat() + &text_of(select))))
        .param("a", "it's 1 + 1")
        .param_from("b", "source.properties.id")
        .param_from("c", "missing")
        .param_from("d", "extractValue(source.user_data, '/a/@d')")
        .param_from("e", "FALSE")
        .param_from("f", "2");
    let message =
        Message::new(xml("<a d='007'><n>x</n><n>y</n></a>")).with_property("id", i64::MAX);
    let expected = Body::text("it's 1 + 1|9223372036854775807|0|007|true|y");
    assert_eq!(run(step, message.clone()).unwrap(), message.with_body(expected));
}

#[test]
fn the_result_is_utf8_and_of_the_kind_that_the_method_says() {
    let result = |output: &str, content: &str| {
        let template = format!("<x:output {output}/><x:template match='/'>{content}</x:template>");
        apply(Xslt::new(stylesheet(&template)), Body::text("<a/>"))
    };
    let latin = result("encoding='ISO-8859-1'", "<b>é€</b>").unwrap();
    assert_eq!(latin, xml("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<b>é&#8364;</b>\n"));
    assert_eq!(result("indent='no'", "<html/>").unwrap(), Body::text("<html></html>"));
    let page = result("method='html' encoding='ISO-8859-1'", "<html><head/></html>").unwrap();
    assert!(page.as_text().unwrap().contains("charset=UTF-8"), "{page:?}");
    assert_fails(result("", "<b/><b/>"), "not one XML document");
    assert_fails(result("", "<x:message terminate='yes'>no total</x:message>"), "no total");
}

#[test]
fn the_files_that_it_refers_to_are_stored_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    };
    let library = stylesheet(&text_of("document('town s.xml')"));
    write("xsl/main.xsl", stylesheet("<x:import href='../lib/a.xsl'/>").as_bytes());
    write("lib/a.xsl", &library.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    write("lib/town s.xml", b"<?xml version='1.0' encoding='ISO-8859-1'?><t>Malm\xf6</t>");
    let step = Xslt::from_file(folder.path().join("xsl/main.xsl")).unwrap();
    let stored = aq_core::transform::Definition::from(step);
    assert!(!stored.source().contains(folder.path().to_str().unwrap()));
    folder.close().unwrap();
    assert_eq!(apply(stored, xml("<a/>")).unwrap(), Body::text("Malmö"));
}

#[test]
fn a_message_cannot_make_it_read_any_other_file() {
    let folder = tempfile::tempdir().unwrap();
    let (main, other) = (folder.path().join("main.xsl"), folder.path().join("other.xml"));
    std::fs::write(&main, stylesheet(&text_of("document(string(/a))"))).unwrap();
    std::fs::write(&other, "<b>private</b>").unwrap();
    let step = Xslt::from_file(main).unwrap().file("given.xml", "<b>given</b>");
    assert_eq!(apply(step.clone(), xml("<a>given.xml</a>")).unwrap(), Body::text("given"));
    for name in ["other.xml", other.to_str().unwrap()] {
        assert_fails(apply(step.clone(), xml(&format!("<a>{name}</a>"))), "not stored");
    }
}

#[test]
fn what_cannot_run_is_refused_at_once_with_its_position() {
    let later = stylesheet("<x:template match='/'>\n<x:for-each-group/></x:template>")
        .replace("1.0", "2.0");
    for (step, cause) in [
        (Xslt::new(stylesheet(&format!("\n\n{}", text_of("$rate")))), "stylesheet:3:"),
        (Xslt::new(later), "stylesheet:2:"),
        (Xslt::new(stylesheet("<x:import href='lib.xsl'/>")), "not stored"),
        (Xslt::new(stylesheet(&text_of("document('rates.xml')"))), "not stored"),
        (Xslt::new(stylesheet("")).param("rate", "1"), "no parameter `rate`"),
    ] {
        assert_fails(compile(step), cause);
    }
}

#[test]
fn a_document_that_a_parameter_names_is_stored_or_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let main = folder.path().join("main.xsl");
    let param = "<x:param name='lang' select='\"en\"'/>";
    let select = text_of("document(concat('words-', $lang, '.xml'))");
    std::fs::write(&main, stylesheet(&format!("{param}{select}"))).unwrap();
    std::fs::write(folder.path().join("words-sv.xml"), "<w>Summa</w>").unwrap();
    let step = || Xslt::from_file(&main).unwrap();
    let result = |step: Xslt| apply(step, xml("<a/>"));

    assert_fails(store(step()), "`words-en.xml`, but it is not stored");
    assert_fails(store(step().param_from("lang", "lang")), "computes the name of a file");
    assert_fails(store(step().param("lang", "de")), "`documents`");
    store(step().param("lang", "sv")).unwrap();
    assert_eq!(result(step().param("lang", "sv")).unwrap(), Body::text("Summa"));
    let given = step().param_from("lang", "lower('SV')").document(folder.path(), "words-sv.xml");
    assert_eq!(result(given.unwrap()).unwrap(), Body::text("Summa"));
    std::fs::write(folder.path().join("words-en.xml"), "<w>Sum</w>").unwrap();
    assert_eq!(result(step()).unwrap(), Body::text("Sum"));
    assert_fails(result(step().param_from("lang", "lower('DE')")), "`documents`");
}

#[test]
fn a_missing_document_fails_only_the_message_that_reaches_it() {
    let step = |select: &str| {
        Xslt::new(stylesheet(&format!(
            "<x:output method='text'/><x:param name='file' select='\"terms.xml\"'/>\
             <x:template match='attachment'><x:value-of select='{select}'/></x:template>"
        )))
    };
    store(step("document(@href)")).unwrap();
    assert_fails(store(step("document($file)")), "`terms.xml`");
    assert_fails(compile(step("document($file)")), "`terms.xml`");
    let apply = apply_as_stored_by_an_older_version;
    for select in ["document(@href)", "document($file)"] {
        assert_eq!(apply(step(select), xml("<a>ok</a>")).unwrap(), Body::text("ok"));
        assert_fails(apply(step(select), xml("<attachment href='b'/>")), "`documents`");
    }
}

#[test]
fn a_document_that_is_switched_off_need_not_be_there() {
    let content = "<x:param name='trace' select='\"trace.xml\"'/><x:output method='text'/>\
        <x:template name='unused'><x:copy-of select='document(\"old.xml\")'/></x:template>\
        <x:template match='/'>ok<x:if test='a/@trace'><x:copy-of select='document($trace)'/></x:if>\
        </x:template>";
    let step = || Xslt::new(stylesheet(content));
    assert_eq!(apply(step(), xml("<a/>")).unwrap(), Body::text("ok"));
    assert_fails(apply(step(), xml("<a trace=''/>")), "`documents`");
}

#[test]
fn a_text_result_declares_no_other_encoding_than_its_own() {
    for (method, content, expected) in [
        (
            "text",
            "&lt;?xml\nversion='1.0' encoding = 'latin1'?>é",
            "<?xml\nversion='1.0' encoding = 'UTF-8'?>é",
        ),
        ("text", "charset=latin1 encoding='latin1'", "charset=latin1 encoding='latin1'"),
        ("html", "<META charset='latin1'/>", "<META charset=\"UTF-8\">"),
        ("html", "<meta content='charset=x' name='n'/>", "<meta content=\"charset=x\" name=\"n\">"),
        (
            "html",
            "<meta content='text/html;charset=latin1' http-equiv='content-type'/>",
            "<meta content=\"text/html;charset=UTF-8\" http-equiv=\"content-type\">",
        ),
    ] {
        let output = format!("<x:output method='{method}' indent='no' encoding='latin1'/>");
        let text = stylesheet(&format!("{output}<x:template match='/'>{content}</x:template>"));
        assert_eq!(apply(Xslt::new(text), xml("<a/>")).unwrap(), Body::text(expected));
    }
}

#[test]
fn a_stylesheet_of_version_2_gives_that_versions_result() {
    let content = "<x:output method='text'/><x:template match='/parcel' \
        xmlns:xs='http://www.w3.org/2001/XMLSchema'>\
        <x:variable name='fragile' as='xs:boolean' select='@fragile'/><x:value-of select='to'/>,\
        <x:value-of select='string(@sent) > string(@due)'/><x:if test='$fragile'>!</x:if></x:template>";
    let step = Xslt::new(stylesheet(content).replace("'1.0'", "'2.0'"));
    let parcel =
        "<parcel fragile='0' sent='2025-12-01' due='2025-04-01'><to>Ada</to><to>Bo</to></parcel>";
    assert_eq!(apply(step, xml(parcel)).unwrap(), Body::text("Ada Bo,true"));
}

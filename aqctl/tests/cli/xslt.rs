use crate::harness::{Db, lines};

fn stylesheet(content: &str) -> String {
    format!(
        r#"<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
           <xsl:output method="text"/>{content}</xsl:stylesheet>"#
    )
}

#[test]
fn a_stylesheet_reads_local_files_parameters_and_standard_input_without_a_database() {
    let db = Db::sqlite();
    let template = r#"<xsl:template match="/"><xsl:value-of select="concat($to, '|', /a, '|', document('b.xml'))"/></xsl:template>"#;
    db.write("base.xsl", stylesheet(template));
    db.write("main.xsl", stylesheet(r#"<xsl:include href="base.xsl"/><xsl:param name="to"/>"#));
    db.write("b.xml", "<b>two</b>");
    let latin_1 = b"<?xml version='1.0' encoding='ISO-8859-1'?><a>caf\xe9</a>";
    let output = db.feed(r#"xslt main.xsl - --param "to=it's 1 + 1" --url nowhere:"#, latin_1);
    assert_eq!(lines(output), ["it's 1 + 1|café|two"]);
}

#[test]
fn a_fault_is_named_with_its_file_and_place() {
    let db = Db::sqlite();
    db.write("plain.xsl", stylesheet(""));
    db.write("remote.xsl", stylesheet(r#"<xsl:include href="http://127.0.0.1:1/a.xsl"/>"#));
    db.write("good.xml", "<a/>");
    db.write("bad.xml", "<a>\n<b></a>");
    db.fails("xslt plain.xsl bad.xml", 1, "bad.xml:2:");
    db.fails("xslt plain.xsl missing.xml", 1, "missing.xml");
    db.fails("xslt remote.xsl good.xml", 1, "never the network");
    db.fails("xslt plain.xsl good.xml --json", 2, "--json");
}

#[test]
fn a_guarded_call_is_no_error_and_one_that_may_be_reached_draws_a_warning() {
    let db = Db::sqlite();
    let template = r#"<xsl:template match="/">stamp:<xsl:if test="function-available('today')">
        <xsl:value-of select="today()"/></xsl:if><xsl:if test="a/@late">
        <xsl:value-of xmlns:f="urn:f" select="f:tomorrow()"/></xsl:if></xsl:template>"#;
    db.write("main.xsl", stylesheet(template));
    db.write("in.xml", "<a/>");
    assert_eq!(lines(db.feed("xslt main.xsl -", b"<a/>")), ["stamp:"]);
    let created = db.feed("transform create t --xslt main.xsl", b"");
    let warning = String::from_utf8_lossy(&created.stderr);
    assert!(warning.contains("main.xsl:4:") && warning.contains("tomorrow()"), "{warning}");
    assert_eq!(lines(db.feed("transform test t --file in.xml", b"")), ["stamp:"]);
}

#[test]
fn a_stored_stylesheet_gets_the_files_that_it_computes_the_names_of() {
    let db = Db::sqlite();
    let template =
        r#"<xsl:template match="/">€<xsl:value-of select="document(string(a))"/></xsl:template>"#;
    let text = format!("<?xml version='1.0' encoding='windows-1252'?>{}", stylesheet(template));
    let (before, after) = text.split_once('€').unwrap();
    let windows = [before.as_bytes(), b"\x80", after.as_bytes()].concat();
    db.write("main.xsl", &windows);
    db.write("rate.xml", b"<?xml version='1.0' encoding='Shift_JIS'?><r>\x89\x7e</r>");
    db.write("in.xml", "<a>rate.xml</a>");
    db.fails("transform create t --xslt main.xsl", 1, "`documents`");
    let tried = db.feed("transform test --xslt main.xsl --document rate.xml --file in.xml", b"");
    assert!(String::from_utf8_lossy(&tried.stderr).contains("computes the name of a file"));
    db.fails("transform test --xslt main.xsl --file in.xml", 1, "computes the name of a file");
    let created = db.feed("transform create t --xslt - --document rate.xml", &windows);
    assert!(String::from_utf8_lossy(&created.stderr).contains("computes the name of a file"));
    assert_eq!(lines(db.feed("transform test t --file in.xml", b"")), ["€円"]);
}

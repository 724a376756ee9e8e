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

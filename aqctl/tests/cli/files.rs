//! Every kind of file that `aqctl` reads, in the ways that people save it.

use crate::harness::Db;

fn savings(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.trim_end().into(),
        format!("\n \n{}\n", text.replace('\n', "\n\n")).into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}

/// Saves each file in each way, all at once, and expects the same lines every time.
fn assert_same(files: &[(&str, &str)], commands: &[&str], expected: &[&str]) {
    for way in 0..savings("").len() {
        let db = Db::sqlite();
        files.iter().for_each(|(name, text)| db.write(name, &savings(text)[way]));
        let mut printed: Vec<_> = commands.iter().map(|line| db.ok(line)).collect();
        assert_eq!(printed.pop().unwrap(), expected, "way {way}");
    }
}

#[test]
fn json_and_a_queues_schema() {
    let body = "{\n\"id\": 12345678901234567890123,\n\"name\": \"Zoë\",\n\"n\": 1.10\n}\n";
    let schema = "{\n\"properties\": {\"name\": {\"const\": \"Zoë\"}}\n}\n";
    assert_same(
        &[("body", body), ("schema", schema)],
        &[
            "queue create q --schema schema",
            "transform create t --set m=1",
            "enqueue q --file body --transform t",
            "dequeue q",
        ],
        &[r#"{"id":12345678901234567890123,"name":"Zoë","n":1.10,"m":1}"#],
    );
}

#[test]
fn json_lines() {
    let expected = [r#"{"name":"Zoë","n":1.10}"#, r#"{"id":12345678901234567890123}"#];
    let commands = ["queue create q", "enqueue q --lines lines", "dequeue q --all"];
    assert_same(&[("lines", &(expected.join("\n") + "\n"))], &commands, &expected);
}

#[test]
fn xml_with_a_pipeline_and_its_stylesheets_and_schema() {
    let start = "<?xml version='1.0' encoding='UTF-8'?>\n\
                 <x:stylesheet version='1.0' xmlns:x='http://www.w3.org/1999/XSL/Transform'>\n";
    let main = format!("{start}<x:import href='lib.xsl'/>\n</x:stylesheet>\n");
    let library = format!(
        "{start}<x:template match='/'>\n<é><x:value-of select='//b'/></é>\n</x:template></x:stylesheet>\n"
    );
    let pipeline = "[[step]]\ntype = 'xslt'\nfile = 'main.xsl'\n[[step]]\ntype = 'xml_to_json'\n\
                    [[step]]\ntype = 'json_schema'\nfile = 'schema'\n\
                    [[step]]\ntype = 'mapping'\nset.to = \"\"\"\n'Zoë'\n\"\"\"\n";
    assert_same(
        &[
            ("body", "<?xml version='1.0' encoding='UTF-8'?>\n<a>\n<b>007 ö</b>\n</a>\n"),
            ("main.xsl", &main),
            ("lib.xsl", &library),
            ("schema", "{\n\"required\": [\"é\"]\n}\n"),
            ("p.toml", pipeline),
        ],
        &["transform test --pipeline p.toml --file body"],
        &[r#"{"é":"007 ö","to":"Zoë"}"#],
    );
}

#[test]
fn blank_lines_before_an_xml_declaration_are_not_stored() {
    let db = Db::sqlite();
    db.write("body", "\r\n<?xml version='1.0'?><a/>");
    db.ok("queue create q");
    db.ok("enqueue q --file body");
    assert_eq!(db.ok("dequeue q"), ["<?xml version='1.0'?><a/>"]);
}

#[test]
fn a_damaged_line_among_json_lines_stops_them_all() {
    let db = Db::sqlite();
    db.write("lines", "{\"n\":1}\r\n\r\n{\"n\":\r\n{\"n\":3}");
    db.ok("queue create q");
    db.fails("enqueue q --lines lines", 1, "line 3 of lines: the body is not valid JSON");
    db.finds_nothing("dequeue q");
    assert_eq!(db.ok("enqueue q --lines lines --type text").len(), 3);
}

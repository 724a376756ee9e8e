use serde_json::json;

use crate::harness::{Db, lines};

on_both_databases!(
    a_stored_stylesheet_and_pipeline_outlive_their_files,
    a_body_is_read_as_its_transformation_needs_it,
    a_mended_transformation_delivers_after_a_redrive,
);

const PARTNER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/partner");

fn copy_the_example(db: &Db) {
    std::fs::create_dir_all(db.path("in/lib")).unwrap();
    for name in ["invoice.xsl", "lib/money.xsl", "shipment.toml", "order.xml"] {
        db.write(&format!("in/{name}"), std::fs::read(format!("{PARTNER}/{name}")).unwrap());
    }
}

fn a_stored_stylesheet_and_pipeline_outlive_their_files(db: &Db) {
    copy_the_example(db);
    db.ok(
        "transform create bill --xslt in/invoice.xsl --param seller=Us --param-from currency=cur",
    );
    db.ok("transform create ship --file in/shipment.toml");
    db.ok("queue create q --multi-consumer --payload xml");
    db.ok(
        r#"subscriber add q a --transform bill --rule "extractValue(user_data, '/*/@number') = 7""#,
    );
    db.ok("subscriber add q b --transform ship");
    db.ok("enqueue q --file in/order.xml --property cur=SEK");
    std::fs::remove_dir_all(db.path("in")).unwrap();

    let invoice = db.ok("dequeue q --consumer a").concat();
    assert!(invoice.contains(r#"from="Us" to="Café Zürich" currency="SEK""#), "{invoice}");
    assert!(invoice.contains(">59.70<"), "{invoice}");
    assert_eq!(db.json("dequeue q --consumer b")[0]["body"]["order"], "007");
    assert_eq!(db.column("transform list", "steps"), json!([["xslt"], ["xml_to_json", "mapping"]]));
    assert_eq!(db.column("transform list", "subscribers"), json!([["q:a"], ["q:b"]]));
    assert!(db.ok("transform show bill").concat().contains("lib/money.xsl"));
    db.fails("transform alter ship --set a=1", 1, "ORA-24095");
    db.fails("transform alter absent --set a=1", 1, "ORA-24185");
}

fn a_body_is_read_as_its_transformation_needs_it(db: &Db) {
    db.write("p.toml", "[[step]]\ntype = 'xml_to_json'\nnumbers = ['a']");
    db.write("bad", "<a>1</a>\n\n<a>x</a>\n");
    db.write("broken", "<a>1</a>\n<a>\n");
    db.ok("transform create t --file p.toml");
    db.ok("queue create q --payload json");
    db.fails(
        "enqueue q --lines bad --transform t",
        1,
        "line 3 of bad: transformation \"t\" failed",
    );
    db.fails("enqueue q --lines broken --transform t", 1, "line 2 of broken: the body is not well");
    db.ok("enqueue q '<a>007</a>' --transform t");
    assert_eq!(db.ok("dequeue q --all"), [r#"{"a":7}"#]);
}

fn a_mended_transformation_delivers_after_a_redrive(db: &Db) {
    db.ok("queue create q --multi-consumer --max-retries 0");
    db.ok("transform create t --set 'n=1 / source.user_data.n'");
    db.ok("subscriber add q s --transform t");
    db.ok(r#"enqueue q '{"n":0}'"#);
    db.fails(
        "dequeue q --consumer s",
        1,
        "step 1 (mapping): cannot set field `n`: division by zero",
    );
    db.ok("transform alter t --set 'n=1 / nullif(source.user_data.n, 0)'");
    assert_eq!(db.ok("redrive q"), ["1"]);
    assert_eq!(db.ok("dequeue q --consumer s"), [r#"{"n":null}"#]);
}

#[test]
fn a_definition_is_tried_without_a_database() {
    let db = Db::sqlite();
    copy_the_example(&db);
    db.write("lines", "{\"n\":1}\n{\"n\":2}");
    db.write("rust.toml", "[[step]]\ntype = 'function'\nname = 'enrich'");
    db.write("typo.toml", "[[step]]\ntype = 'mapping'\nsett = {}");
    let shipment = db.json("transform test --pipeline in/shipment.toml --file in/order.xml");
    assert_eq!(shipment[0]["body"]["lines"][1]["quantity"], 12);
    assert_eq!(db.ok(r#"transform test --set n=p --property p=5 '{}'"#), [r#"{"n":5}"#]);
    assert_eq!(db.ok("transform test --remove n --lines lines"), ["{}", "{}"]);
    let order = std::fs::read(db.path("in/order.xml")).unwrap();
    assert!(
        lines(db.feed("transform test --xslt in/invoice.xsl", order))[0].starts_with("<invoice")
    );
    for (line, code, cause) in [
        ("transform test --pipeline rust.toml 1", 1, "\"enrich\" is not registered"),
        ("transform test --pipeline typo.toml 1", 1, "typo.toml: line 3, column 1"),
        ("transform test --xslt in/invoice.xsl --param rate=1 '<a/>'", 1, "no parameter `rate`"),
        ("transform test --set n=1 '{oops'", 1, "not valid JSON"),
        ("transform test name --set n=1 '{}'", 2, "not both"),
        ("transform test", 2, "required"),
        ("transform create t --set n=1 --param a=1", 2, "--param"),
        ("transform create t --xslt a --file b", 2, "cannot be used with"),
    ] {
        db.fails(line, code, cause);
    }
    assert!(!db.path("test.db").exists());
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_pipeline_with_a_stored_function_is_tried_on_the_database() {
    let db = Db::postgres();
    let function =
        "CREATE FUNCTION slim(a jsonb) RETURNS jsonb LANGUAGE sql AS 'SELECT jsonb_strip_nulls(a)'";
    crate::harness::execute(&db.url, function.to_owned()).unwrap();
    db.write("p.toml", "[[step]]\ntype = 'stored_function'\nname = 'slim'");
    assert_eq!(db.ok(r#"transform test --pipeline p.toml '{"a":null}'"#), ["{}"]);
}

#[test]
fn a_rule_is_tried_without_a_database() {
    let db = Db::sqlite();
    db.write("lines", "{\"n\":2}\n{\"n\":0}\n\n{\"n\":\"x\"}");
    let output = db.run("rule test 'tab.user_data.n > 1' --lines lines");
    let note = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(note.contains("line 4 of lines") && note.contains("'x' is not a number"), "{note}");
    assert_eq!(lines(output), ["true", "false", "unknown"]);
    assert_eq!(db.ok(r#"rule test "user_data.existsNode('/a') = 1" '<a/>'"#), ["true"]);
    let selected =
        db.json("rule test 'JMSPriority = 9 AND n = 1' --selector --priority -5 --property n=1");
    assert_eq!(
        selected,
        [json!({"matches": true, "result": "true", "error": null, "reasons": []})]
    );
    let unmatched = db.run("rule test 'priority = 1'");
    assert_eq!((unmatched.status.code(), &unmatched.stdout[..]), (Some(3), &b"false\n"[..]));
    db.fails("rule test 'priority = = 1' 1", 1, "position 12");
    assert!(!db.path("test.db").exists());
}

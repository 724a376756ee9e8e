//! Defining links to brokers and sources, for which no broker is needed.

use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};

use crate::harness::Db;

pub(crate) async fn ask(url: &str, query: String) -> String {
    let query = AssertSqlSafe(query);
    let answer = if url.starts_with("sqlite:") {
        let mut connection = SqliteConnection::connect(url).await.unwrap();
        sqlx::query_scalar(query).fetch_one(&mut connection).await
    } else {
        let mut connection = PgConnection::connect(url).await.unwrap();
        sqlx::query_scalar(query).fetch_one(&mut connection).await
    };
    answer.unwrap()
}

fn with_links() -> Db {
    let db = Db::sqlite();
    db.ok("link add far amqps://app:s3cret@127.0.0.1:1?ca=ca.pem");
    db.ok("link add hub sqlite:hub.db");
    db.ok("queue create orders --multi-consumer");
    db
}

#[test]
fn an_address_at_a_broker_need_not_be_a_name_of_ours() {
    let db = with_links();
    let addresses = ["topic://news@far", "a::b@far", "/queues/a:b@c@far"];
    for (name, address) in addresses.iter().enumerate() {
        db.ok(&format!("subscriber add orders s{name} --forward-to {address}"));
    }
    assert_eq!(db.column("propagation status", "forward_to"), json!(addresses));
    db.fails("subscriber add orders bad --forward-to /queues/a@hub", 1, "not a valid queue name");
    db.fails("subscriber add orders bad --forward-to topic://@far", 1, "is empty");
    db.fails("link alter far sqlite:other.db", 1, "between a database and a broker");
    assert_eq!(db.column("link list", "address")[0], "amqps://app@127.0.0.1:1");
}

#[test]
fn a_source_is_checked_changed_and_removed() {
    let db = with_links();
    db.ok("transform create same --set a=1");
    for (options, cause) in [
        ("--from a --to orders", "names no link"),
        ("--from a@nowhere --to orders", "does not exist"),
        ("--from a@hub --to orders", "not a broker"),
        ("--from a@far --to missing", "does not exist"),
        ("--from a@far --to orders --rejects ORDERS", "of their own"),
        ("--from a@far --to orders --rejects AQ$_orders_E", "exception queue"),
        ("--from a@far --to orders --transform missing", "does not exist"),
        ("--from a@far --to orders --rule 'a >'", "expected"),
        ("--from a@far --to orders --selector 'a >'", "expected"),
    ] {
        db.fails(&format!("source add old {options}"), 1, cause);
    }
    db.fails("queue show old.rejects", 1, "does not exist");

    db.ok("source add old --from topic://a@FAR --to Orders --transform SAME --rule 'priority = 1'");
    db.fails("source add OLD --from b@far --to orders", 1, "already exists");
    db.fails("source alter old --selector 'a = 1'", 1, "cannot be changed");
    db.fails("link remove far", 1, "used by source \"old\"");
    db.fails("transform drop same", 1, "used by source \"old\"");
    db.ok("source alter old --no-rule --rejects bin");
    let listed = json!({
        "name": "old", "from": "topic://a@far", "to": "orders", "rejects": "bin",
        "transform": "same", "selector": null, "rule": null,
    });
    assert_eq!(db.json("source list"), [listed]);
    assert_eq!(db.column("source status", "state"), json!(["unattended"]));
    db.ok("queue drop orders --force");
    assert_eq!(db.column("source status", "state"), json!(["failing"]));

    db.ok("source remove old");
    db.fails("source remove old", 1, "does not exist");
    db.ok("link remove far");
}

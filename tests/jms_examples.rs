//! The JMS examples, as a user runs them.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "only some of the fixtures are needed")]
#[path = "stores/fixtures.rs"]
mod fixtures;

use std::process::Command;

use aq_testkit::Fixture;

const REQUEST_REPLY: &str = "\
A teapot costs 4000 cents.
A lamp costs 2320 cents.
";

const DURABLE_SUBSCRIPTION: &str = "\
The fire brigade has subscribed, and is away.
Published: drizzle
Published: storm
Published: flood
The fire brigade catches up: storm
The fire brigade catches up: flood
";

const TRANSACTION: &str = "\
Delivery 1: rolled back
Delivery 2: committed
The ledger holds 4000 cents.
Receipt: payment 1 is booked
";

fn output_of(example: &str, url: Option<&str>) -> String {
    let profile = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let program = profile.join("examples").join(example);
    assert!(program.exists(), "run cargo test with no choice of target, which builds the example");
    let mut example = Command::new(program);
    let output =
        example.env_remove("AQ_URL").envs(url.map(|url| ("AQ_URL", url))).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn check_those_that_take_a_url(url: Option<&str>) {
    assert_eq!(output_of("jms_request_reply", url), REQUEST_REPLY);
    assert_eq!(output_of("jms_durable_subscription", url), DURABLE_SUBSCRIPTION);
}

#[test]
fn the_jms_examples_run_with_no_set_up() {
    check_those_that_take_a_url(None);
    assert_eq!(output_of("jms_transaction", None), TRANSACTION);
}

#[tokio::test]
async fn the_jms_examples_run_on_sqlite() {
    let database = fixtures::Sqlite::create().await;
    check_those_that_take_a_url(Some(&database.url()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn the_jms_examples_run_on_postgres_again_and_again() {
    let database = fixtures::Postgres::create().await;
    for _ in 0..2 {
        check_those_that_take_a_url(Some(database.url.as_str()));
    }
    database.destroy().await;
}

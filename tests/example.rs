//! The README's example, as a user runs it.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, reason = "only some of the fixtures are needed")]
#[path = "stores/fixtures.rs"]
mod fixtures;

use std::process::Command;

use aq_testkit::Fixture;

const STORY: &str = "
The shop stores and enqueues each order in one transaction:
  order 1: teapot for USA at $40
  order 2: lamp for EUROPE at $23.2
  order 3: payment declined, rolled back
  order 4: unicorn for USA at $1
  order 5: kettle for EUROPE at $61.5
";

const ENDING: &str = "
The European warehouse was down, with 2 orders waiting. It catches up, through JMS:
  order 2: shipped lamp at €11.6
  order 5: shipped kettle at €30.75

In the exception queue:
  order 4 after 3 attempts: no unicorn in stock

The books hold 4 orders and 3 shipments.
";

fn check_the_example(url: Option<&str>, database: &str) {
    let profile = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let program = profile.join("examples/orders");
    assert!(program.exists(), "run cargo test with no choice of target, which builds the example");
    let mut example = Command::new(program);
    let output =
        example.env_remove("AQ_URL").envs(url.map(|url| ("AQ_URL", url))).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let told = String::from_utf8(output.stdout).unwrap();
    assert!(told.starts_with(&format!("Running on {database}.\n{STORY}")), "{told}");
    assert_eq!(told.matches("order 1: shipped teapot at $40").count(), 1, "{told}");
    assert!(told.ends_with(ENDING), "{told}");
}

#[test]
fn the_orders_example_runs_with_no_set_up() {
    check_the_example(None, "SQLite");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn the_orders_example_runs_on_postgres_again_and_again() {
    let database = fixtures::Postgres::create().await;
    for _ in 0..2 {
        check_the_example(Some(database.url.as_str()), "PostgreSQL");
    }
    database.destroy().await;
}

//! Clients whose clock is wrong: this test again, under `faketime`.

use std::time::{Duration, SystemTime};

use aq::{Aq, Message};
use aq_testkit::Fixture;
use tokio::process::Command;

use crate::fixtures::Postgres;
use crate::this_test::this_test_again;

const URL: &str = "AQ_TEST_SKEWED_URL";
const MINUTE: Duration = Duration::from_secs(60);

async fn send_timed(aq: &Aq) {
    let messages = [
        Message::text("delayed").with_delay(30 * MINUTE),
        Message::text("fleeting").with_expiration(30 * MINUTE),
    ];
    aq.queue("jobs").enqueue_all(messages).await.unwrap();
}

/// Ready, waiting, in flight and dead.
async fn counts(aq: &Aq) -> [u64; 4] {
    let total = aq.admin().stats("jobs").await.unwrap().total;
    [total.ready, total.waiting, total.in_flight, total.dead]
}

async fn with_a_wrong_clock(url: &str) {
    let aq = aq::connect(url).await.unwrap();
    let taken = aq.queue("jobs").dequeue().batch(9).await.unwrap();
    assert_eq!(taken.len(), 1, "the other client's message is neither early nor expired");
    let sent_at = taken.iter().next().unwrap().enqueued_at();
    let skew = SystemTime::now().duration_since(sent_at).unwrap_or_else(|early| early.duration());
    assert!(skew > 50 * MINUTE, "the clock is off by only {skew:?}");

    // Counting does the timed work first, which must take neither client's lease.
    assert_eq!(counts(&aq).await, [0, 1, 2, 0]);
    taken.ack().await.unwrap();
    send_timed(&aq).await;
    aq.close().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and faketime: run scripts/test"]
async fn a_client_whose_clock_is_an_hour_off_behaves_the_same() {
    if let Ok(url) = std::env::var(URL) {
        return with_a_wrong_clock(&url).await;
    }
    let mut find = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/find-program"));
    let found = find.args(["faketime", "faketime"]).output().await.unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    let faketime = String::from_utf8(found.stdout).unwrap();

    for offset in ["+1h", "-1h"] {
        let database = Postgres::create().await;
        let aq = aq::connect(database.url.as_str()).await.unwrap();
        aq.admin().create_queue("jobs").await.unwrap();
        aq.queue("jobs").enqueue("held").await.unwrap();
        let held = aq.queue("jobs").dequeue().await.unwrap().unwrap();
        send_timed(&aq).await;

        let mut skewed = Command::new(faketime.trim());
        skewed.args(["-m", "--exclude-monotonic", "-f", offset]).args(this_test_again());
        let output = skewed.env(URL, database.url.as_str()).output().await.unwrap();
        assert!(output.status.success(), "{offset}: {}", String::from_utf8_lossy(&output.stderr));
        held.ack().await.unwrap();

        for (minutes, expected) in [(15, [1, 2, 0, 0]), (16, [2, 0, 0, 1])] {
            database.advance_clock(minutes * MINUTE).await;
            assert_eq!(counts(&aq).await, expected, "{offset}");
        }
        aq.close().await;
        database.destroy().await;
    }
}

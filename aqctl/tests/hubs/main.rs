//! Three hubs in a ring, under fire: SQLite, two PostgreSQL servers, and back to SQLite.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "shared with the other tests of the command line")]
#[path = "../cli/harness.rs"]
mod harness;
mod server;

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use aq_testkit::connectors::Cable;
use harness::Db;
use serde_json::{Value, json};
use server::{PASSWORD, Server, address};

const ROUNDS: u64 = 25;
const EACH_ROUND: u64 = 2000;
const PATIENCE: Duration = Duration::from_secs(600);

/// `aqctl serve` on one hub. Dropping it is a SIGKILL.
struct Runner(Child);

impl Runner {
    fn start(db: &Db, url: &str) -> Self {
        let mut serve = db.command("--lease-time 1s serve");
        serve.env("AQ_URL", url).env("HUB_PASSWORD", PASSWORD).stderr(Stdio::null());
        Self(serve.spawn().unwrap())
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn below(bound: u64) -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1 % bound
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_message_arrives_once_transformed_and_in_order_whatever_fails() {
    let (db, servers) = (Db::sqlite(), [Server::create(), Server::create()]);
    let cables = [Cable::to(servers[0].port), Cable::to(servers[1].port)];
    let urls = [db.url.clone(), servers[0].url(), servers[1].url()];
    let links = [
        format!("{} --password-env HUB_PASSWORD", address(cables[0].port())),
        format!("{} --password-file password", address(cables[1].port())),
        db.url.clone(),
    ];
    db.write("password", format!("{PASSWORD}\n"));
    db.ok("queue create done");
    for (hub, (url, link)) in urls.iter().zip(links).enumerate() {
        let target = if hub == 2 { "done" } else { "orders" };
        for command in [
            // A single attempt that is counted would show as a dead letter.
            "queue create orders --multi-consumer --max-retries 0".to_owned(),
            format!("link add next {link}"),
            format!("transform create stamp --set 'hops=source.user_data.hops * 10 + {}'", hub + 1),
            format!("subscriber add orders out --transform stamp --forward-to {target}@next"),
        ] {
            db.ok(&format!("--url '{url}' {command}"));
        }
    }

    let mut runners = urls.each_ref().map(|url| Runner::start(&db, url));
    // A rival for the middle hub.
    let mut rival = Runner::start(&db, &urls[1]);
    let status =
        |hub: usize| db.json(&format!("--url '{}' propagation status", urls[hub])).remove(0);
    let (started, mut struck_at_work) = (Instant::now(), 0);
    for round in 0..ROUNDS {
        let numbers = round * EACH_ROUND..(round + 1) * EACH_ROUND;
        let lines: String = numbers.map(|n| format!("{}\n", json!({"n": n, "hops": 0}))).collect();
        db.write("lines", lines);
        db.ok("enqueue orders --lines lines");

        // Each fault is aimed at a hop that has messages to move, at a random moment.
        let hop = usize::try_from(round % 3).unwrap();
        let is_busy = || status(hop)["pending"] != 0;
        let is_through = || status(hop)["forwarded"] == (round + 1) * EACH_ROUND;
        while started.elapsed() < PATIENCE {
            if is_busy() {
                struck_at_work += 1;
                break;
            } else if is_through() {
                break;
            }
        }
        std::thread::sleep(Duration::from_millis(below(150)));
        match round / 3 % 3 {
            0 => {
                runners[hop] = Runner::start(&db, &urls[hop]);
                rival = Runner::start(&db, &urls[1]);
            }
            1 => servers[hop.min(1)].crash_and_restart(),
            _ => {
                for cable in &cables {
                    cable.cut();
                    cable.mend();
                }
            }
        }
        // A runner gives up only if its own database is down when it starts.
        for (runner, url) in runners.iter_mut().zip(&urls) {
            if runner.0.try_wait().unwrap().is_some() {
                *runner = Runner::start(&db, url);
            }
        }
    }

    let total = ROUNDS * EACH_ROUND;
    for hub in 0..3 {
        while status(hub)["forwarded"] != total {
            let status = status(hub);
            assert!(started.elapsed() < PATIENCE && status["dead"] == 0, "{status}");
            assert!(status["forwarded"].as_u64().unwrap() <= total, "{status}");
            std::thread::sleep(Duration::from_millis(200));
        }
        assert_eq!(status(hub)["pending"], 0);
    }
    drop((runners, rival));
    assert!(struck_at_work > ROUNDS / 2, "only {struck_at_work} faults met a hop at work");
    let arrived = db.ok("browse done --json");
    for (n, line) in arrived.iter().enumerate() {
        assert_eq!(
            serde_json::from_str::<Value>(line).unwrap()["body"],
            json!({"n": n, "hops": 123})
        );
    }
    assert_eq!(arrived.len() as u64, total);
}

//! Large bodies that follow small ones must not make any way of reading a queue load them all.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, dead_code, reason = "other tests use the rest of these modules")]

#[macro_use]
#[path = "../cli/both.rs"]
mod both;

#[allow(unused_imports, unused_macros)]
#[path = "../amqp/client.rs"]
mod amqp;
#[path = "../cli/harness.rs"]
mod harness;
#[path = "../http/client.rs"]
mod http;

use std::process::Stdio;
use std::time::Duration;

use fe2o3_amqp_types::messaging::Accepted;
use fe2o3_amqp_types::performatives::Performative;

use harness::{Db, Running};

const MAX_MEBIBYTES: usize = 200;
const SMALL_BODIES: usize = 600;
const LARGE_BYTES: usize = 8 << 20;

on_both_databases!(every_way_of_reading_stays_small);

fn large_bodies() -> usize {
    if std::env::var_os("AQ_SLOW_TESTS").is_some() { 120 } else { 32 }
}

fn every_way_of_reading_stays_small(db: &Db) {
    fill(db);
    let peaks = [
        ("browse", run_to_its_end(db, "browse orders --consumer shell")),
        ("dequeue --all", run_to_its_end(db, "dequeue orders --consumer shell --all")),
        ("HTTP", take_over_http(db)),
        ("propagation", forward(db)),
        ("AMQP", receive_over_amqp(db)),
    ];
    println!("MiB at the peak: {peaks:?}");
    assert!(peaks.iter().all(|(_, peak)| (16..MAX_MEBIBYTES).contains(peak)), "{peaks:?}");
}

fn fill(db: &Db) {
    db.ok("queue create orders --multi-consumer");
    db.ok("queue create forwarded");
    for subscriber in ["shell", "web", "relay --forward-to forwarded"] {
        db.ok(&format!("subscriber add orders {subscriber}"));
    }
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let aq = aq::connect(&db.absolute_url()).await.unwrap();
        let orders = aq.queue("orders");
        orders.enqueue_all(["small"; SMALL_BODIES]).await.unwrap();
        for _ in 0..large_bodies() {
            orders.enqueue("x".repeat(LARGE_BYTES)).await.unwrap();
        }
        aq.close().await;
    });
}

/// The most memory that the process has had so far, in MiB. `None` once it has ended.
fn peak(process: &mut Running) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.child().id())).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(line.trim().parse::<usize>().unwrap() / 1024)
}

fn run_to_its_end(db: &Db, line: &str) -> usize {
    let mut command = db.command(line);
    command.stdout(std::fs::File::create(db.path("output")).unwrap()).stderr(Stdio::inherit());
    let (mut process, mut highest) = (Running::of(command), 0);
    while let Some(so_far) = peak(&mut process) {
        highest = so_far;
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(process.finish().status.success());
    let output = std::fs::read_to_string(db.path("output")).unwrap();
    assert!(output.lines().count() >= SMALL_BODIES + large_bodies());
    highest
}

fn take_over_http(db: &Db) -> usize {
    let (mut server, client) = http::serve(db, "--allow-anonymous");
    let mut taken = 0;
    // Each call is alike from the first large body on, and JSON is slow in a debug build.
    while taken < SMALL_BODIES + 6 {
        let batch = client.call("POST /api/queues/orders/dequeue?consumer=web&count=256").ok();
        client.json("POST /api/queues/orders/ack", http::receipts(&batch)).ok();
        taken += batch.as_array().unwrap().len();
    }
    client.call("GET /api/queues/orders/messages?consumer=web").ok();
    peak(&mut server).unwrap()
}

fn forward(db: &Db) -> usize {
    let mut runner = db.spawn("serve");
    let all = (SMALL_BODIES + large_bodies()) as u64;
    http::eventually(|| (db.column("propagation status", "forwarded")[0] == all).then_some(()));
    peak(&mut runner).unwrap()
}

fn receive_over_amqp(db: &Db) -> usize {
    let mut listener = db.spawn("serve --amqp 0 --allow-anonymous");
    let address = listener.next_line().rsplit(' ').next().unwrap().parse().unwrap();
    let mut client = amqp::Client::open(address);
    client.attach(&amqp::receiver(0, "forwarded"));
    client.allow(0, 1000, false);
    for id in (0..).take(SMALL_BODIES + large_bodies()) {
        while !matches!(client.next().0, Performative::Transfer(frame) if !frame.more) {}
        client.dispose(id, true, Accepted {});
    }
    peak(&mut listener).unwrap()
}

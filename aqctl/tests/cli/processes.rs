//! Nothing is lost or doubled when processes compete, die or lose their output.

use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Db, PATIENCE, Running, assert_ends, lines};

const PRODUCERS: usize = 4;
const CONSUMERS: usize = 4;
const ROUNDS: usize = 20;
const PER_ROUND: usize = 250;

fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// Starts a consumer, and sends each body that it prints with the consumer's number.
fn start_consumer(db: &Db, number: usize, heard: mpsc::Sender<(usize, String)>) -> Running {
    let mut consumer = db.spawn("dequeue q --all --wait forever");
    let output = BufReader::new(consumer.child().stdout.take().unwrap());
    std::thread::spawn(move || {
        output.lines().try_for_each(|line| heard.send((number, line.unwrap())))
    });
    consumer
}

on_both_databases!(
    four_producers_and_four_consumers_move_20000_messages_exactly_once,
    a_killed_consumers_message_returns_with_the_attempt_counted,
    output_that_cannot_be_written_consumes_nothing,
    a_dequeue_stopped_on_a_full_pipe_consumes_exactly_what_it_wrote,
    a_program_may_wait_for_the_exit_before_it_reads,
    what_a_pipes_reader_leaves_unread_stays_queued,
);

fn four_producers_and_four_consumers_move_20000_messages_exactly_once(db: &Db) {
    const TOTAL: usize = PRODUCERS * ROUNDS * PER_ROUND;
    db.ok("queue create q");
    let (sender, heard) = mpsc::channel();
    let mut consumers = Vec::new();
    // Each proves that it is running before the producers start.
    for number in 0..CONSUMERS {
        consumers.push(start_consumer(db, number, sender.clone()));
        while {
            lines(db.feed("enqueue q --lines -", "hello\n".repeat(20)));
            let takers: Vec<_> = (0..20).map(|_| heard.recv_timeout(PATIENCE).unwrap().0).collect();
            !takers.contains(&number)
        } {}
    }
    drop(sender);

    let mut received: Vec<_> = std::thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            scope.spawn(move || {
                for round in 0..ROUNDS {
                    let first = (producer * ROUNDS + round) * PER_ROUND;
                    let ids =
                        lines(db.feed("enqueue q --lines -", numbers(first..first + PER_ROUND)));
                    assert_eq!(ids.len(), PER_ROUND);
                }
            });
        }
        (0..TOTAL).map(|_| heard.recv_timeout(PATIENCE).unwrap()).collect()
    });
    for mut consumer in consumers {
        consumer.signal(Signal::TERM);
        lines(consumer.finish());
    }
    received.extend(heard);

    let mut bodies: Vec<usize> = received.iter().map(|(_, body)| body.parse().unwrap()).collect();
    bodies.sort_unstable();
    assert!(bodies.iter().copied().eq(0..TOTAL), "{} arrived, not each once", bodies.len());
    for number in 0..CONSUMERS {
        assert!(received.iter().any(|(taker, _)| *taker == number), "consumer {number} took none");
    }
    assert_eq!(db.counts("q"), [0; 5]);
}

fn a_killed_consumers_message_returns_with_the_attempt_counted(db: &Db) {
    db.ok("queue create q");
    let id = db.ok("enqueue q job").remove(0);
    // The command ends by itself once its parent has gone, when a write to it fails.
    let script = "'echo started; while echo >&2; do sleep 0.1; done'";
    let mut consumer = db.spawn(&format!("--lease-time 2s consume q -- sh -c {script}"));
    assert_eq!(consumer.next_line(), "started");
    assert_eq!(db.counts("q"), [0, 0, 1, 0, 0]);
    consumer.signal(Signal::KILL);

    let again = db.json("dequeue q --wait 20s").remove(0);
    assert_eq!(json!([again["id"], again["body"], again["attempts"]]), json!([id, "job", 1]));
}

fn output_that_cannot_be_written_consumes_nothing(db: &Db) {
    db.ok("queue create q");
    let closed_pipe = || std::io::pipe().unwrap().1;
    db.write("three", numbers(0..3));
    lines(db.command("enqueue q --lines three").stdout(closed_pipe()).output().unwrap());
    lines(db.command("browse q").stdout(closed_pipe()).output().unwrap());

    let read_only = std::fs::File::open(db.path("three")).unwrap();
    for stdout in [std::process::Stdio::from(closed_pipe()), read_only.into()] {
        let output = db.command("dequeue q --all").stdout(stdout).output().unwrap();
        assert_ends(&output, 1, "cannot write to standard output");
    }
    assert_eq!(db.column("dequeue q --all", "attempts"), json!([0, 0, 0]));
}

fn a_dequeue_stopped_on_a_full_pipe_consumes_exactly_what_it_wrote(db: &Db) {
    db.ok("queue create q --payload text");
    let bodies: Vec<String> = (0..500).map(|number| format!("{number:01000}")).collect();
    db.write("bodies", bodies.join("\n"));
    db.ok("enqueue q --lines bodies");

    let mut dequeue = db.spawn("dequeue q --all");
    let mut seen = vec![dequeue.next_line()];
    // Once this has been taken, the batch under way is more than the pipe holds.
    seen.extend((0..255).map(|_| dequeue.next_line()));
    dequeue.signal(Signal::TERM);
    assert_eq!(dequeue.child().wait().unwrap().code(), Some(1));
    let mut rest = String::new();
    dequeue.child().stdout.take().unwrap().read_to_string(&mut rest).unwrap();
    seen.extend(rest.lines().map(str::to_owned));
    seen.extend(db.ok("dequeue q --all"));
    assert!(seen == bodies, "{} bodies arrived, not each once and in order", seen.len());
}

/// Runs a shell's command line in which `"$0"` is `aqctl`.
fn in_shell(db: &Db, line: &str) -> std::process::Output {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", line, env!("CARGO_BIN_EXE_aqctl")]).env("AQ_URL", db.absolute_url());
    shell.output().unwrap()
}

fn a_program_may_wait_for_the_exit_before_it_reads(db: &Db) {
    db.ok("queue create q");
    lines(db.feed("enqueue q --lines -", numbers(0..3)));
    let mut dequeue = db.spawn("dequeue q --all");
    assert!(dequeue.child().wait().unwrap().success());
    assert_eq!(lines(dequeue.finish()), ["0", "1", "2"]);
    db.finds_nothing("dequeue q");
}

fn what_a_pipes_reader_leaves_unread_stays_queued(db: &Db) {
    if !cfg!(target_os = "linux") {
        return;
    }
    db.ok("queue create q");
    lines(db.feed("enqueue q --lines -", numbers(0..100)));
    assert_eq!(lines(in_shell(db, r#""$0" dequeue q --all | head -n 5"#)).len(), 5);

    let mut dequeue = db.spawn("dequeue q");
    let mut half_read = dequeue.child().stdout.take().unwrap();
    half_read.read_exact(&mut [0]).unwrap();
    drop(half_read);
    assert_ends(&dequeue.finish(), 1, "its reader has left");

    let left = db.json("dequeue q --all");
    let left = Vec::from_iter(left.iter().map(|one| json!([one["body"], one["attempts"]])));
    assert_eq!(left, Vec::from_iter((5..100).map(|number| json!([number, 0]))));
}

//! The checker must find each fault that is planted in a real run, and nothing else.

use std::process::Command;

fn assert_finds(plant: &str, finding: &str) {
    assert_finds_in("accounts", plant, finding);
}

fn assert_finds_in(queue: &str, plant: &str, finding: &str) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let url = format!("sqlite:{}/chaos.db", folder.path().display());
    let output = Command::new(env!("CARGO_BIN_EXE_aq-chaos"))
        .args(["run", &url, "--messages", "200", "--backlog", "200", "--faults", "0"])
        .args(["--seed", "1", "--plant", plant, "--plant-in", queue])
        .env("TMPDIR", folder.path())
        .output()
        .expect("the run starts");
    let report = String::from_utf8_lossy(&output.stdout);
    let found: Vec<_> = report.lines().filter_map(|line| line.strip_prefix("BROKEN: ")).collect();
    assert_eq!(found, [finding], "{report}{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_lost_message_is_found() {
    assert_finds("lose", "lost: 1");
}

#[test]
fn a_doubled_effect_is_found() {
    assert_finds("double", "doubled: 1");
}

#[test]
fn a_swap_within_a_group_is_found() {
    assert_finds("swap", "out of order: 1");
}

#[test]
fn a_send_that_outlives_its_rollback_is_found() {
    assert_finds("phantom", "never sent: 100");
}

#[test]
fn a_send_without_its_ledger_row_is_found() {
    assert_finds("unrecorded", "ledger and queue differ: 1");
}

#[test]
fn a_damaged_body_is_found() {
    assert_finds("damage", "damaged: 1");
}

#[test]
fn a_batch_that_is_sent_in_part_is_found() {
    assert_finds("tear", "sent in part: 1");
}

#[test]
fn a_lost_job_is_found() {
    assert_finds_in("jobs", "lose", "lost: 1");
}

#[test]
fn a_healthy_job_that_is_dead_is_found() {
    assert_finds_in("jobs", "bury", "healthy message dead: 1");
}

#[test]
fn poison_that_never_dies_is_found() {
    assert_finds_in("jobs", "swallow", "poison not caught: 3");
}

#[test]
fn a_loss_in_propagation_is_found() {
    assert_finds_in("exports", "omit", "lost: 1");
}

#[test]
fn a_double_in_propagation_is_found() {
    assert_finds_in("exports", "repeat", "doubled: 1");
}

#[test]
fn a_swap_in_propagation_is_found() {
    assert_finds_in("exports", "swap", "out of order: 1");
}

#[test]
fn a_loss_on_the_bridge_is_found() {
    assert_finds_in("outbox", "omit", "lost: 1");
}

#[test]
fn a_double_on_the_bridge_is_found() {
    assert_finds_in("outbox", "repeat", "doubled: 1");
}

#[test]
fn a_swap_on_the_bridge_is_found() {
    assert_finds_in("outbox", "swap", "out of order: 1");
}

//! What a planted run cannot bring about on SQLite, or only by luck.

use super::*;
use crate::evidence::{Arrival, Dead, Effect};
use crate::journal::{Event, Handled};

fn record_send(journal: &mut Journal, intent: Intent, outcome: Outcome) {
    journal.add(Event::Sending(intent));
    journal.add(Event::Sent(intent.id, outcome));
}

/// A faultless run in which one message went along each of these paths.
fn run_on(paths: &[Queue]) -> (Journal, Evidence) {
    let (mut journal, mut evidence) = (Journal::default(), Evidence::default());
    for (&queue, id) in paths.iter().zip(1_000_000..) {
        let intent = Intent { id, queue, way: Sending::Single, count: 1, sender: id };
        record_send(&mut journal, intent, Outcome::Confirmed);
        let (number, is_intact) = (Number { send: id, place: 0 }, true);
        match queue {
            Queue::Jobs => journal.handled.push(Handled { queue, number, is_intact, attempts: 0 }),
            _ => evidence.arrivals.push(Arrival { queue, number, is_intact }),
        }
    }
    (journal, evidence)
}

/// A faultless run in which the poison of one batch was caught.
fn poisoned_run() -> (Journal, Evidence) {
    let ((mut journal, mut evidence), intent) = (run_on(&Queue::PATHS), Intent::poisoned(1));
    record_send(&mut journal, intent, Outcome::Confirmed);
    for number in intent.numbers() {
        if number.is_poison() {
            journal.crashes.push(number);
            evidence.dead.push(Dead { number, has_used_up_retries: true, story: String::new() });
        } else {
            journal.handled.push(Handled {
                queue: intent.queue,
                number,
                is_intact: true,
                attempts: 2,
            });
        }
    }
    (journal, evidence)
}

fn findings((journal, evidence): (Journal, Evidence)) -> Vec<&'static str> {
    evidence.check(&journal).0.into_keys().collect()
}

/// One sender's sends of one message each, all of one group, with these outcomes. Each effect
/// is the index of its send and the serial that it saw; serials count from 1.
fn found(outcomes: &[Outcome], effects: &[(usize, i64)], stored_again: bool) -> Vec<&'static str> {
    let queue = Queue::Accounts;
    let numbers = (0..).map(|send| Number { send, place: 0 });
    let numbers = Vec::from_iter(numbers.filter(|n| n.group(queue) == Some(0)).take(3));
    let (mut journal, evidence) = run_on(&Queue::PATHS);
    for (Number { send: id, .. }, outcome) in numbers.iter().zip(outcomes) {
        let intent = Intent { id: *id, queue, way: Sending::Single, count: 1, sender: 0 };
        record_send(&mut journal, intent, *outcome);
    }
    if stored_again {
        journal.add(Event::StoredAgain(numbers[0].send));
    }
    let effects = effects.iter().zip(1..).map(|(&(send, seen), serial)| {
        let number = numbers[send];
        Effect { serial, number, queue, way: 0, is_intact: true, turn: serial, seen }
    });
    findings((journal, Evidence { effects: effects.collect(), ..evidence }))
}

#[test]
fn only_a_send_of_unknown_outcome_may_be_overtaken() {
    let sends = [Outcome::Confirmed, Outcome::Unknown, Outcome::Confirmed];
    assert!(found(&sends, &[(0, 0), (2, 1), (1, 2)], false).is_empty());
    assert_eq!(found(&sends, &[(2, 0), (0, 1)], false), ["out of order"]);
    assert_eq!(found(&sends, &[(1, 0), (0, 1), (2, 2)], false), ["out of order"]);
}

#[test]
fn work_that_overlaps_in_a_group_is_found() {
    assert_eq!(found(&[Outcome::Confirmed; 2], &[(0, 0), (1, 0)], false), ["two holders"]);
}

#[test]
fn a_repeat_that_restores_a_batch_is_found() {
    assert_eq!(found(&[Outcome::Confirmed], &[(0, 0)], true), ["stored again"]);
}

#[test]
fn a_path_that_carried_nothing_is_found() {
    for idle in Queue::PATHS {
        let others = Vec::from_iter(Queue::PATHS.into_iter().filter(|path| *path != idle));
        assert_eq!(findings(run_on(&others)), ["path untested"], "{idle:?}");
    }
}

#[test]
fn crashes_that_took_no_prefetch_with_them_are_found() {
    let (mut journal, evidence) = poisoned_run();
    journal.handled.iter_mut().for_each(|job| job.attempts = 0);
    assert_eq!(findings((journal, evidence)), ["path untested"]);
}

#[test]
fn poison_must_die_once_and_of_its_own_crashes() {
    assert!(findings(poisoned_run()).is_empty());
    let flaws: [fn(&mut Journal, &mut Evidence); 4] = [
        |journal, _| journal.crashes.truncate(2),
        |_, evidence| evidence.dead.truncate(2),
        |_, evidence| evidence.dead[0].has_used_up_retries = false,
        |_, evidence| evidence.dead.push(Dead { story: String::new(), ..evidence.dead[0] }),
    ];
    for flaw in flaws {
        let (mut journal, mut evidence) = poisoned_run();
        flaw(&mut journal, &mut evidence);
        assert_eq!(findings((journal, evidence)), ["poison not caught"]);
    }
}

#[test]
fn a_message_that_arrived_and_is_dead_too_is_found() {
    let (journal, mut evidence) = run_on(&Queue::PATHS);
    let number = evidence.arrivals[0].number;
    evidence.dead.push(Dead { number, has_used_up_retries: true, story: String::new() });
    assert_eq!(findings((journal, evidence)), ["healthy message dead"]);
}

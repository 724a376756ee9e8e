//! Runs the policy against simulated endpoints, on a queue that retries at once and five times.

use super::*;

const MAX_RETRIES: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Run {
    accepted: Vec<u128>,
    dead: Vec<u128>,
    charges: u32,
    calls: u32,
    elapsed: Duration,
}

fn id_of(number: u128) -> MessageId {
    uuid::Uuid::from_u128(number).to_string().parse().expect("a UUID is an id")
}

/// As [`simulate_faults`], for an endpoint that can always be reached.
fn simulate(count: u128, mut accepts: impl FnMut(u128, Duration) -> bool) -> Run {
    simulate_faults(count, |number, now| {
        (!accepts(number, now)).then_some(ErrorKind::HandlerFailed)
    })
}

/// Pushes the messages 0 to `count` for up to a day. `fault` gets a message's number and the time.
fn simulate_faults(count: u128, mut fault: impl FnMut(u128, Duration) -> Option<ErrorKind>) -> Run {
    let backoff =
        |failures: u32| LONGEST_PAUSE.min(Duration::from_millis(50 << failures.clamp(1, 20)));
    let (start, mut run) = (Instant::now(), Run::default());
    let mut suspects = Suspects::new(0, start, backoff);
    let mut queue: Vec<_> = (0..count).map(|number| (number, id_of(number), 0)).collect();
    while !queue.is_empty() && run.elapsed < Duration::from_secs(86_400) {
        let now = start + run.elapsed;
        let chosen = match suspects.next(now) {
            Next::Pause(until) => Err(until),
            Next::Suspect(id) => queue.iter().position(|it| it.1 == id).ok_or(now),
            Next::Other(None) => Ok(0),
            Next::Other(Some(until)) => {
                let mut others = queue.iter();
                others.position(|it| !suspects.passes_over(it.1, it.2)).ok_or(until)
            }
        };
        let place = match chosen {
            Ok(place) => place,
            Err(until) => {
                run.elapsed = until - start;
                continue;
            }
        };
        let (number, id, attempts) = queue[place];
        let message = Sending { id, attempts, is_last_attempt: attempts == MAX_RETRIES };
        run.calls += 1;
        match fault(number, run.elapsed) {
            None => {
                suspects.succeeded(message, now);
                run.accepted.push(queue.remove(place).0);
            }
            Some(kind) if suspects.failed(message, &Error::new(kind, "no"), now) => {
                run.charges += 1;
                queue[place].2 += 1;
                run.dead.extend(message.is_last_attempt.then(|| queue.remove(place).0));
            }
            Some(_) => {}
        }
        run.elapsed += Duration::from_millis(2);
    }
    run
}

/// Gives true `percent` times in a hundred.
fn dice(mut seed: u64, percent: u64) -> impl FnMut() -> bool {
    move || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % 100 < percent
    }
}

#[test]
fn no_repeating_pattern_of_answers_kills_a_message() {
    for period in 2..=10 {
        for pattern in 1..(1_u32 << period) {
            let mut calls = (0..period).cycle();
            let run = simulate(30, |_, _| calls.next().is_some_and(|bit| pattern >> bit & 1 == 1));
            assert_eq!(run.accepted.len(), 30, "{pattern:0period$b} killed {:?}", run.dead);
        }
    }
}

#[test]
fn an_endpoint_that_fails_at_random_kills_no_message() {
    for percent in [5, 20, 35, 50, 65, 80, 95] {
        for seed in 0..50 {
            let mut works = dice(seed, percent);
            let run = simulate(100, |_, _| works());
            assert_eq!(run.accepted.len(), 100, "{percent}%, seed {seed}: {:?} died", run.dead);
        }
    }
}

#[test]
fn an_endpoint_that_takes_one_message_at_intervals_kills_none() {
    for millis in (50..3000).step_by(50) {
        let mut free_at = Duration::ZERO;
        let run = simulate(40, |_, now| {
            let is_free = now >= free_at;
            if is_free {
                free_at = now + Duration::from_millis(millis);
            }
            is_free
        });
        assert_eq!(run.accepted.len(), 40, "one in {millis} ms killed {:?}", run.dead);
    }
}

#[test]
fn a_long_outage_is_probed_gently_and_only_one_message_overtakes() {
    let hour = Duration::from_secs(3600);
    let run = simulate(1000, |_, now| now > hour);
    assert_eq!((run.accepted.len(), run.charges), (1000, 0));
    assert!(run.calls - 1000 < 300, "{} calls failed", run.calls - 1000);
    assert!(run.accepted[1..].is_sorted() && run.elapsed < hour + LONGEST_PAUSE * 2);
}

#[test]
fn bad_messages_die_and_the_others_keep_their_order() {
    let runs: [fn(u128) -> bool; 3] =
        [|number| number == 0, |number| number < 20, |number| number < 300 && number % 4 == 0];
    for is_bad in runs {
        let mut run = simulate(400, |number, _| !is_bad(number));
        run.dead.sort_unstable();
        assert_eq!((run.dead, run.accepted), (0..400).partition(|number| is_bad(*number)));
        assert!(run.elapsed < Duration::from_secs(120), "{:?}", run.elapsed);
    }
}

#[test]
fn a_bad_message_dies_at_an_endpoint_that_fails_now_and_then() {
    let mut works = dice(1, 95);
    assert_eq!(simulate(200, |number, _| works() && number != 7).dead, [7]);
}

#[test]
fn messages_that_crash_the_endpoint_die_and_the_others_keep_their_order() {
    let runs: [fn(u128) -> bool; 3] =
        [|number| number == 0, |number| number < 3, |number| number < 100 && number % 25 == 5];
    for is_poison in runs {
        for restart in [50, 300, 1000, 10_000, 100_000].map(Duration::from_millis) {
            let mut up_at = Duration::ZERO;
            let mut run = simulate_faults(400, |number, now| {
                if now < up_at {
                    return Some(ErrorKind::Unavailable);
                }
                is_poison(number).then(|| {
                    up_at = now + restart;
                    ErrorKind::HandlerFailed
                })
            });
            run.dead.sort_unstable();
            let expected = (0..400).partition(|number| is_poison(*number));
            assert_eq!((run.dead, run.accepted), expected, "a restart takes {restart:?}");
        }
    }
}

#[test]
fn no_repeating_pattern_of_answers_and_outages_kills_a_message() {
    let faults = [None, Some(ErrorKind::HandlerFailed), Some(ErrorKind::Unavailable)];
    for period in 2..=8 {
        for pattern in 0..3_usize.pow(period) {
            let answers = (0..period).map(|call| faults[pattern / 3_usize.pow(call) % 3]);
            let answers: Vec<_> = answers.collect();
            if answers.contains(&None) {
                let mut calls = answers.iter().cycle();
                let run = simulate_faults(20, |_, _| *calls.next()?);
                assert_eq!(run.accepted.len(), 20, "{answers:?} killed {:?}", run.dead);
            }
        }
    }
}

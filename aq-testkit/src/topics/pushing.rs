//! Pushed messages: telling a bad message from a bad endpoint, and pausing when the endpoint asks.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use aq_core::notify::{Endpoint, Event, Notification, Notifier, Registration};
use aq_core::store::{ExportRecord, Via};
use aq_core::{Error, ErrorKind};
use async_trait::async_trait;
use tokio::time::Instant;

use crate::support::*;

type Script = dyn FnMut(&str) -> Result<()> + Send;

/// An endpoint that answers each message's text as its script says, and never answers `slow`.
#[derive(Clone)]
struct Desk(Arc<Mutex<Calls>>);

struct Calls {
    script: Box<Script>,
    times: Vec<Instant>,
    accepted: Vec<String>,
}

impl Desk {
    fn new(script: impl FnMut(&str) -> Result<()> + Send + 'static) -> Self {
        let calls = Calls { script: Box::new(script), times: Vec::new(), accepted: Vec::new() };
        Self(Arc::new(Mutex::new(calls)))
    }

    /// Fails on the texts that start with `bad`.
    fn picky() -> Self {
        Self::new(|text| if text.starts_with("bad") { fail(HandlerFailed) } else { Ok(()) })
    }

    fn recover(&self) {
        self.0.lock().unwrap().script = Box::new(|_| Ok(()));
    }

    /// Has `jobs` pushed here, and gives the runner's client.
    async fn serve(&self, db: &Db) -> Result<Client> {
        db.admin().register("desk", Registration::new("jobs").on(Event::Push), endpoint()).await?;
        self.start_runner(db).await
    }

    async fn start_runner(&self, db: &Db) -> Result<Client> {
        let client = db.brisk_client().await?;
        tokio::spawn(client.runner().notifier(self.clone()).run());
        Ok(client)
    }

    fn answer(&self, text: &str) -> Result<()> {
        let mut calls = self.0.lock().unwrap();
        calls.times.push(Instant::now());
        (calls.script)(text).map(|()| calls.accepted.push(text.to_owned()))
    }

    fn calls(&self) -> usize {
        self.0.lock().unwrap().times.len()
    }

    fn accepted(&self) -> Vec<String> {
        self.0.lock().unwrap().accepted.clone()
    }

    async fn until_calls(&self, count: usize) -> Result<()> {
        until(count, async || Ok(self.calls().min(count))).await
    }

    async fn until_accepted(&self, texts: &[&str]) -> Result<()> {
        until(texts.join(" "), async || Ok(self.accepted().join(" "))).await
    }
}

#[async_trait]
impl Notifier for Desk {
    fn kind(&self) -> &str {
        "desk"
    }

    async fn send(&self, _: &Endpoint, notification: &Notification) -> Result<()> {
        match text_of(notification).as_str() {
            "slow" => std::future::pending().await,
            text => self.answer(text),
        }
    }
}

/// The body of a pushed message, or else the name of the event.
fn text_of(notification: &Notification) -> String {
    let pushed = notification.message().filter(|_| notification.event() == Event::Push);
    let text = pushed.and_then(|message| message.body().as_text().ok());
    text.unwrap_or(notification.event().as_str()).to_owned()
}

fn endpoint() -> Endpoint {
    Endpoint::new("desk", "front").with_time_limit(MOMENT)
}

fn fail(kind: ErrorKind) -> Result<()> {
    Err(Error::new(kind, "the desk failed"))
}

fn come_back_in(pause: Duration) -> Result<()> {
    fail(HandlerFailed).map_err(|error| error.with_retry_after(pause))
}

fn grouped(text: &str, group: &str) -> Message {
    Message::text(text).with_group_key(group)
}

/// The attempts of the messages in `jobs`, those in flight included.
async fn attempts(db: &Db) -> Result<Vec<u32>> {
    let all = db.queue("jobs").browse().states([State::Ready, State::Waiting, State::InFlight]);
    all.map_ok(|message| message.attempts()).try_collect().await
}

/// Stores texts with their groups in `news`, as SQL does when it cannot judge a rule. The rule of
/// the subscriber `desk` turns out not to want the text `unwanted`.
async fn store_unchecked(db: &Db, messages: &[(&str, Option<&str>)]) -> Result<()> {
    let queue =
        db.store.catalog().read(Via::Pool, Some(&["news".to_owned()])).await?.queues.remove(0);
    let (now, mut contents) = (db.store.now().await?, Vec::new());
    for (number, (text, group)) in (1..).zip(messages) {
        let rule = if *text == "unwanted" { "priority = 1" } else { "priority = 0" };
        let settings = format!(r#"{{"rule":"{rule}","is_selector":false,"modes":"both"}}"#);
        let group = group.map_or_else(String::new, |key| format!(r#""group_key":"{key}","#));
        let json = format!(
            r#"{{"message":{{"id":"00000000-0000-0000-0000-{number:012}","kind":"text",{group}
            "priority":0,"rank":0,"delay":0,"enqueued_at":{now},"copies":[{{"consumer":"desk",
            "state":"ready","attempts":0,"buffered":false,"unchecked":{settings:?}}}]}}}}"#
        );
        contents.push(ExportRecord::from_json(&json, text.as_bytes().to_vec())?);
    }
    let mut tx = db.store.begin().await?;
    db.store.require_transfer()?.restore(tx.connection_mut(), &queue, &contents).await?;
    tx.commit().await
}

async fn paused_until(db: &Db) -> Result<Vec<SystemTime>> {
    Ok(db.admin().registrations().await?.iter().filter_map(|info| info.paused_until).collect())
}

pub(super) async fn an_endpoint_that_fails_on_everything_costs_no_attempt(db: &Db) -> Verdict {
    let (jobs, desk) = (db.jobs(jobs().max_retries(0)).await?, Desk::new(|_| fail(HandlerFailed)));
    jobs.enqueue_all(numbered(4)).await?;
    let first = desk.serve(db).await?;
    desk.until_calls(8).await?;
    first.close().await;
    desk.start_runner(db).await?;
    desk.until_calls(desk.calls() + 8).await?;
    assert_eq!(attempts(db).await?, [0; 4]);

    desk.recover();
    db.until_census("jobs", "empty").await?;
    // The message that found the endpoint well again may have overtaken the others.
    assert!(desk.accepted()[1..].is_sorted(), "{:?}", desk.accepted());
    assert_eq!(sorted(desk.accepted()), numbered(4));
    Ok(())
}

pub(super) async fn a_callback_that_fails_on_everything_costs_no_attempt(db: &Db) -> Verdict {
    let (jobs, desk) = (db.jobs(jobs().max_retries(0)).await?, Desk::new(|_| fail(HandlerFailed)));
    let own = desk.clone();
    let callback =
        move |heard| std::future::ready(own.answer(&text_of(&heard)).map_err(Into::into));
    let _callback = db.on_notification(Registration::new("jobs").on(Event::Push), callback).await?;
    jobs.enqueue_all(["a", "b"]).await?;
    desk.until_calls(2).await?;
    desk.recover();
    db.until_census("jobs", "empty").await?;
    Ok(())
}

pub(super) async fn an_endpoint_that_was_unreachable_gets_all_in_order(db: &Db) -> Verdict {
    let mut outage = 0..4;
    let desk = Desk::new(move |_| outage.next().map_or(Ok(()), |_| fail(Unavailable)));
    db.jobs_holding(&["a", "b", "c", "d"]).await?;
    desk.serve(db).await?;
    desk.until_accepted(&["a", "b", "c", "d"]).await?;
    Ok(())
}

pub(super) async fn a_lone_bad_message_waits_until_another_gets_through(db: &Db) -> Verdict {
    let (jobs, desk) = (db.jobs(jobs().max_retries(1)).await?, Desk::picky());
    jobs.enqueue("bad").await?;
    desk.serve(db).await?;
    desk.until_calls(4).await?;
    assert_eq!(attempts(db).await?, [0]);

    jobs.enqueue("a").await?;
    until(vec![1], async || attempts(db).await).await?;
    desk.until_calls(desk.calls() + 3).await?;
    assert_eq!(attempts(db).await?, [1]);

    jobs.enqueue("b").await?;
    db.until_census("jobs", "1 dead").await?;
    let dead = db.queue(DEAD_JOBS).take().await?;
    assert_eq!((dead.attempts(), dead.last_error()), (2, Some("the desk failed")));
    assert_eq!(desk.accepted(), ["a", "b"]);
    Ok(())
}

pub(super) async fn bad_and_slow_messages_at_the_head_die_while_the_rest_pass(db: &Db) -> Verdict {
    let (jobs, desk) = (db.jobs(jobs().max_retries(1)).await?, Desk::picky());
    jobs.enqueue_all(["bad1", "slow", "bad2", "bad3", "bad4"]).await?;
    jobs.enqueue_all(numbered(30)).await?;
    desk.serve(db).await?;
    db.until_census("jobs", "5 dead").await?;
    assert_eq!(desk.accepted(), numbered(30));
    Ok(())
}

pub(super) async fn a_message_that_is_refused_without_blame_blocks_no_other(db: &Db) -> Verdict {
    let desk = Desk::new(|text| match text {
        "throttled" => fail(FlowControl),
        "put off" => come_back_in(Duration::from_millis(1)),
        _ => Ok(()),
    });
    let jobs = db.jobs(jobs().max_retries(0)).await?;
    jobs.enqueue_all(["throttled", "put off", "a", "b", "c", "d"]).await?;
    desk.serve(db).await?;
    desk.until_accepted(&["a", "b", "c", "d"]).await?;
    desk.until_calls(desk.calls() + 2).await?;
    assert_eq!(attempts(db).await?, [0, 0]);
    Ok(())
}

pub(super) async fn an_endpoint_that_flaps_kills_no_message(db: &Db) -> Verdict {
    let mut answers = [false, false, false, true].into_iter().cycle();
    let desk =
        Desk::new(move |_| if answers.next() == Some(true) { Ok(()) } else { fail(HandlerFailed) });
    db.jobs(jobs().max_retries(1)).await?.enqueue_all(numbered(6)).await?;
    desk.serve(db).await?;
    db.until_census("jobs", "empty").await?;
    assert_eq!(sorted(desk.accepted()), numbered(6));
    Ok(())
}

pub(super) async fn a_group_waits_behind_its_failing_member(db: &Db) -> Verdict {
    let (jobs, desk) = (db.jobs(jobs().max_retries(0)).await?, Desk::picky());
    jobs.enqueue_all([grouped("bad", "g"), grouped("g2", "g"), grouped("g3", "g")]).await?;
    desk.serve(db).await?;
    desk.until_calls(4).await?;
    assert_eq!(desk.accepted(), NOTHING);

    jobs.enqueue(grouped("h1", "h")).await?;
    desk.until_accepted(&["h1", "g2", "g3"]).await?;
    db.until_census("jobs", "1 dead").await?;
    Ok(())
}

pub(super) async fn a_transactions_group_waits_behind_its_failing_member(db: &Db) -> Verdict {
    let (jobs, desk) =
        (db.jobs(jobs().group_by_transaction().max_retries(0)).await?, Desk::picky());
    jobs.enqueue_all(["bad", "g2"]).await?;
    jobs.enqueue("other").await?;
    desk.serve(db).await?;
    desk.until_accepted(&["other", "g2"]).await?;
    Ok(())
}

async fn check_push_past_an_unwanted_copy(db: &Db, group: Option<&str>) -> Verdict {
    db.news_as(news().max_retries(0), &["desk"]).await?;
    store_unchecked(db, &[("bad", None), ("unwanted", group), ("good", group)]).await?;
    let (desk, pushes) = (Desk::picky(), Registration::new("news").consumer("desk"));
    db.admin().register("desk", pushes.on(Event::Push), endpoint()).await?;
    desk.start_runner(db).await?;
    db.until_census("news", "1 dead").await?;
    assert_eq!(desk.accepted(), ["good"]);
    Ok(())
}

pub(super) async fn a_copy_that_the_rule_does_not_want_blocks_no_other(db: &Db) -> Verdict {
    check_push_past_an_unwanted_copy(db, None).await
}

pub(super) async fn a_copy_that_the_rule_does_not_want_blocks_no_group(db: &Db) -> Verdict {
    check_push_past_an_unwanted_copy(db, Some("g")).await
}

pub(super) async fn a_message_that_crashes_the_endpoint_dies_and_the_rest_pass(db: &Db) -> Verdict {
    let mut is_down = false;
    let desk = Desk::new(move |text| {
        if std::mem::take(&mut is_down) {
            return fail(Unavailable);
        }
        is_down = text == "poison";
        if is_down { fail(HandlerFailed) } else { Ok(()) }
    });
    db.jobs(jobs().max_retries(0)).await?.enqueue_all(["poison", "a", "b"]).await?;
    desk.serve(db).await?;
    db.until_census("jobs", "1 dead").await?;
    assert_eq!(desk.accepted(), ["a", "b"]);
    Ok(())
}

pub(super) async fn a_pause_that_the_endpoint_asks_for_is_kept_for_every_event(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(0)).await?;
    let pause = MOMENT * 4;
    for event in [Event::Ready, Event::Push, Event::Failure, Event::DeadLetter, Event::Expiry] {
        let mut is_first = true;
        let desk =
            Desk::new(
                move |_| if std::mem::take(&mut is_first) { come_back_in(pause) } else { Ok(()) },
            );
        let registration = match event {
            Event::Expiry => Registration::new("jobs").expires_in(MOMENT),
            event => Registration::new("jobs").on(event).once(),
        };
        db.admin().register("desk", registration, endpoint()).await?;
        if event != Event::Expiry {
            jobs.enqueue("a").await?;
        }
        if matches!(event, Event::Failure | Event::DeadLetter) {
            jobs.take().await?.nack("no").await?;
        }
        let runner = desk.start_runner(db).await?;
        until(0, async || Ok(db.admin().registrations().await?.len())).await?;
        let times = desk.0.lock().unwrap().times.clone();
        assert!(times[1] - times[0] >= pause, "{event}: {:?}", times[1] - times[0]);
        runner.close().await;
        db.admin().purge("jobs").await?;
    }
    Ok(())
}

pub(super) async fn a_pause_outlasts_its_runner_but_not_its_registration(db: &Db) -> Verdict {
    let (jobs, desk) = (db.jobs_holding(&["a"]).await?, Desk::new(|_| come_back_in(HOUR)));
    let first = desk.serve(db).await?;
    until(1, async || Ok(paused_until(db).await?.len())).await?;
    let failed_at = db.admin().registrations().await?[0].last_error_at.unwrap();
    assert_eq!(paused_until(db).await?, [failed_at + HOUR]);
    first.close().await;

    desk.start_runner(db).await?;
    until(true, async || Ok(db.admin().registrations().await?[0].is_attended)).await?;
    tokio::time::sleep(MOMENT * 3).await;
    assert_eq!((desk.calls(), db.census("jobs").await?.as_str()), (1, "1 ready"));

    desk.recover();
    db.admin().register("desk", Registration::new("jobs").on(Event::Push), endpoint()).await?;
    assert_eq!(paused_until(db).await?, []);
    jobs.enqueue("b").await?;
    desk.until_accepted(&["a", "b"]).await?;
    Ok(())
}

pub(super) async fn the_next_runner_goes_on_when_a_pause_is_over(db: &Db) -> Verdict {
    let pause = Duration::from_secs(2);
    let desk = Desk::new(move |_| come_back_in(pause));
    db.jobs_holding(&["a"]).await?;
    let first = desk.serve(db).await?;
    desk.until_calls(1).await?;
    first.close().await;
    desk.recover();
    desk.start_runner(db).await?;
    desk.until_accepted(&["a"]).await?;
    let times = desk.0.lock().unwrap().times.clone();
    // The two runners have the pause from the store's clock, which may be coarse.
    assert!(times[1] - times[0] > pause - MOMENT, "{:?}", times[1] - times[0]);
    assert_eq!(paused_until(db).await?, []);
    Ok(())
}

//! Choosing messages by id, correlation or condition, and browsing.

use aq_core::{MessageId, Queue};

use crate::support::*;

async fn correlated(db: &Db, correlations: &[&str]) -> Result<Queue> {
    let jobs = db.jobs_holding(&["uncorrelated"]).await?;
    let labelled = correlations.iter().map(|text| Message::text(*text).with_correlation(*text));
    jobs.enqueue_all(labelled).await?;
    Ok(jobs)
}

pub(super) async fn an_id_takes_a_message_out_of_turn_and_before_its_time(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let sent =
        jobs.enqueue_all([Message::text("b"), delayed("c", HOUR), delayed("d", HOUR)]).await?;
    for (sent, label) in sent.iter().zip(["b", "c"]) {
        let taken = jobs.dequeue().id(sent.id()).one().await?;
        assert_eq!(taken.label(), label);
        taken.ack().await?;
    }
    let mut tx = db.begin().await?;
    assert_eq!(jobs.dequeue().id(sent[2].id()).in_tx(&mut tx).one().await?.label(), "d");
    tx.commit().await?;
    assert_eq!(db.census("jobs").await?, "1 ready");
    Ok(())
}

pub(super) async fn a_message_taken_early_and_released_waits_out_its_delay(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let id = jobs.enqueue(delayed("a", HOUR)).await?.id();
    jobs.dequeue().id(id).one().await?.release().await?;
    assert_eq!(db.census("jobs").await?, "1 waiting");
    Ok(())
}

pub(super) async fn an_unknown_or_consumed_id_fails_without_waiting(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().retention(HOUR)).await?;
    let consumed = jobs.enqueue("a").await?.id();
    jobs.drain().await?;
    for id in [consumed, MessageId::from_bytes([7; 16])] {
        fails(jobs.dequeue().id(id).wait(Wait::Forever).await, NotFound).ora(25263);
    }
    Ok(())
}

pub(super) async fn an_id_does_not_take_a_message_from_its_holder(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let held = jobs.take().await?;
    jobs.dequeue().id(held.id()).none().await?;
    Ok(held.ack().await?)
}

pub(super) async fn an_id_serves_only_the_consumers_it_was_meant_for(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob"]).await?;
    let id = news.enqueue(Message::text("a").with_recipient("ann")).await?.id();
    fails(news.dequeue().consumer("bob").id(id).await, NotFound).ora(25247);
    assert_eq!(news.dequeue().consumer("ann").id(id).one().await?.label(), "a");
    Ok(())
}

pub(super) async fn an_id_goes_with_no_other_criterion(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let id = jobs.enqueue(Message::text("a").with_correlation("x")).await?.id();
    fails(jobs.dequeue().id(id).correlation("x").await, InvalidInput).ora(25240);
    fails(jobs.dequeue().id(id).condition("1 = 1").await, InvalidInput).ora(25240);
    Ok(())
}

pub(super) async fn a_correlation_is_a_pattern_over_the_whole_value(db: &Db) -> Verdict {
    let all = ["ab", "AB", "abc", "a\\b", "a%", "é", ""];
    let jobs = correlated(db, &all).await?;
    let cases: [(&str, &[&str]); 8] = [
        ("ab", &["ab"]),
        ("b", &[]),
        ("a_", &["ab", "a%"]),
        ("_", &["é"]),
        ("%c", &["abc"]),
        ("a\\%", &["a\\b"]),
        ("", &[""]),
        ("%", &all),
    ];
    for (pattern, expected) in cases {
        assert_eq!(jobs.browse().correlation(pattern).labels().await?, expected, "{pattern}");
        let taken = jobs.dequeue().correlation(pattern).batch(10).await?;
        assert_eq!(labels(&taken), expected, "{pattern}");
        taken.release().await?;
    }
    Ok(())
}

pub(super) async fn a_correlation_and_a_condition_must_both_hold(db: &Db) -> Verdict {
    let jobs = correlated(db, &["a1", "a2", "b2"]).await?;
    let both = jobs.drain_by(|dequeue| dequeue.correlation("a%").condition("corrid like '%2'"));
    assert_eq!(both.await?, ["a2"]);
    assert_eq!(jobs.drain().await?, ["uncorrelated", "a1", "b2"]);
    Ok(())
}

pub(super) async fn a_condition_finds_its_matches_behind_a_deep_backlog(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(numbered(1500)).await?;
    jobs.enqueue_all([ranked("later", 2), ranked("sooner", 1)]).await?;
    assert_eq!(
        jobs.drain_by(|d| d.condition("tab.user_data like '%er'")).await?,
        ["sooner", "later"]
    );
    assert_eq!(jobs.browse().attempts().await?, [0; 1500]);
    Ok(())
}

pub(super) async fn a_condition_reads_what_the_queue_knows(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["retried", "plain"]).await?;
    jobs.take().await?.nack("timeout").await?;
    let signed = jobs.enqueue(Message::text("signed").with_sender("shop")).await?.id();
    for (condition, expected) in [
        ("retry_count = 1 and last_error = 'timeout'", "retried"),
        ("sender_name = 'shop' and enq_time > DATE '2020-01-01'", "signed"),
        (&format!("msgid = '{signed}'"), "signed"),
    ] {
        let taken = jobs.dequeue().condition(condition).batch(9).await?;
        assert_eq!(labels(&taken), [expected], "{condition}");
        taken.release().await?;
    }
    fails(jobs.dequeue().condition("tab.no_such_column = 1").await, InvalidExpression).ora(904);
    Ok(())
}

pub(super) async fn conditions_follow_sql_but_for_the_empty_string(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let body = r#"{"price":23.2,"name":"Ann","blank":"","digits":"150","nothing":null}"#;
    jobs.enqueue(Body::json_text(body)?).await?;
    for (condition, matches) in [
        ("tab.user_data.price * 0.5 = 11.6", true),
        ("tab.user_data.price ^= 1 and tab.user_data.price != 2", true),
        ("tab.user_data.name like 'ann'", false),
        ("upper(tab.user_data.name) || tab.user_data.nothing in ('ANN')", true),
        ("tab.user_data.blank is null", false),
        ("tab.user_data.digits > 99", true),
        ("tab.user_data.nothing <> 1", false),
        ("not (tab.user_data.nothing = 1)", false),
        ("1 not in (2, null)", false),
    ] {
        let found = jobs.browse().condition(condition).list().await?;
        assert_eq!(found.len(), usize::from(matches), "{condition}");
    }
    Ok(())
}

pub(super) async fn a_bodiless_dequeue_still_judges_the_body(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b"]).await?;
    let taken = jobs.dequeue().condition("tab.user_data = 'b'").without_body().one().await?;
    assert_eq!(taken.body(), &Body::empty());
    taken.ack().await?;
    assert_eq!(jobs.drain().await?, ["a"]);
    Ok(())
}

pub(super) async fn browsing_holds_nothing_and_changes_nothing(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(0)).await?;
    jobs.enqueue_all(["a", "b"]).await?;
    let mut unfinished = jobs.browse();
    assert_eq!(unfinished.try_next().await?.unwrap().label(), "a");
    assert_eq!(jobs.browse().attempts().await?, [0, 0]);
    assert_eq!(jobs.drain().await?, ["a", "b"]);
    Ok(())
}

pub(super) async fn a_browser_walks_a_long_queue_once_in_order(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob"]).await?;
    let sent = numbered(700);
    news.enqueue_all(sent.iter().zip([1, 0].into_iter().cycle()).map(|(n, p)| ranked(n, p)))
        .await?;
    let by_priority = sent.iter().skip(1).step_by(2).chain(sent.iter().step_by(2));
    assert_eq!(news.browse().consumer("ann").labels().await?, Vec::from_iter(by_priority.cloned()));
    let each_copy = sent.iter().flat_map(|label| [label.clone(), label.clone()]);
    assert_eq!(news.browse().labels().await?, Vec::from_iter(each_copy));
    Ok(())
}

pub(super) async fn a_browser_shows_the_states_it_is_asked_for(db: &Db) -> Verdict {
    let (jobs, _held) = db.jobs_in_every_state().await?;
    assert_eq!(jobs.browse().labels().await?, ["in_flight", "ready"]);
    for state in [State::Ready, State::Waiting, State::InFlight, State::Processed, State::Dead] {
        let only = jobs.browse().states([state]).only().await?;
        assert_eq!((only.state(), only.label()), (state, state.to_string()));
    }
    Ok(())
}

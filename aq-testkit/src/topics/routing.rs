//! The counts of publications that nobody wanted and of rules that failed, and the doctor's view of them.

use aq_core::monitoring::{Example, Finding, RoutingCounts, RoutingStats};
use aq_core::store::Via;
use aq_core::{DeliveryModes, Queue};

use crate::support::*;

const DOCTOR_PATIENCE: Duration = Duration::from_secs(99 * HOUR.as_secs());

const BIG: &str = "tab.user_data.amount > 100";

async fn topic(db: &Db, rules: &[(&str, &str)]) -> Result<Queue> {
    let news = db.news(&[]).await?;
    for (name, rule) in rules {
        db.admin().add_subscriber("news", Subscriber::new(*name).rule(*rule)).await?;
    }
    Ok(news)
}

fn order(json: &str) -> Message {
    Message::new(Body::json_text(json).unwrap())
}

fn bad_amount() -> Message {
    order(r#"{"amount": "1,500"}"#)
}

async fn routing(client: &Client) -> Result<RoutingStats> {
    Ok(client.admin().stats("news").await?.routing)
}

/// Dropped, refused and rule errors.
fn numbers(counts: &RoutingCounts) -> [u64; 3] {
    [counts.unrouted_dropped, counts.unrouted_refused, counts.rule_errors]
}

async fn totals(client: &Client) -> Result<[u64; 3]> {
    Ok(numbers(&routing(client).await?.total))
}

fn cause(example: &Option<Example>) -> &str {
    example.as_ref().unwrap().cause.as_deref().unwrap()
}

async fn verdicts(db: &Db) -> Result<Vec<String>> {
    let words =
        |it: Finding| format!("{} {} {}", it.severity, it.kind, it.consumer.unwrap_or_default());
    let found = db.findings(DOCTOR_PATIENCE).await?;
    Ok(found.into_iter().map(|it| words(it).trim_end().to_owned()).collect())
}

pub(super) async fn a_dropped_message_is_counted_with_its_latest_cause(db: &Db) -> Verdict {
    let news = db.news(&[]).await?;
    let drop = async |message: Message| {
        news.enqueue(message).allow_no_recipients().await?;
        db.advance_clock(HOUR).await;
        routing(db).await.map(|stats| cause(&stats.total.last_unrouted).to_owned())
    };
    assert_eq!(drop("a".into()).await?, "the queue has no subscribers");
    db.admin()
        .add_subscriber("news", Subscriber::new("fast").modes(DeliveryModes::Buffered))
        .await?;
    assert_eq!(drop("a".into()).await?, "no subscriber takes persistent messages");
    db.admin().add_subscriber("news", Subscriber::new("Big").rule(BIG)).await?;
    assert_eq!(
        drop(order(r#"{"amount": 5}"#)).await?,
        r#"the rule of subscriber "Big" is false: tab.user_data.amount is 5"#
    );
    db.admin().add_subscriber("news", Subscriber::new("Europe").rule("region = 'EU'")).await?;
    let misplaced = r#"the property "region" is missing or null, but the body has that field; write tab.user_data.region"#;
    assert_eq!(
        drop(order(r#"{"region": "EU"}"#)).await?,
        format!(r#"the rule of subscriber "Europe" is unknown: {misplaced}"#)
    );

    let other = db.client().await?;
    let stats = routing(&other).await?;
    let each = stats.subscribers.iter().map(|(name, counts)| (name.as_str(), numbers(counts)));
    assert_eq!(Vec::from_iter(each), [("Big", [1, 0, 0]), ("Europe", [1, 0, 0])]);
    assert_eq!(numbers(&stats.total), [4, 0, 0]);
    assert_eq!(cause(&stats.of_subscriber("Europe").last_unrouted), misplaced);
    let overview = db.admin().overview().await?;
    assert!(overview.queues.iter().any(|queue| queue.stats.routing == stats));
    Ok(())
}

pub(super) async fn a_failing_rule_is_counted_although_others_get_the_message(db: &Db) -> Verdict {
    let guarded = format!("{BIG} AND message_type IS NOT NULL");
    let forgiving = format!("{BIG} OR priority = 0");
    let rules =
        [("big", BIG), ("guarded", &guarded), ("forgiving", &forgiving), ("eu", "region = 'EU'")];
    let news = topic(db, &rules).await?;
    news.enqueue(order(r#"{"amount": 5}"#)).await?;
    assert_eq!(routing(db).await?, RoutingStats::default());

    news.enqueue(bad_amount()).await?;
    news.enqueue_all([bad_amount(), order("{}"), order(r#"{"amount": true}"#)]).await?;
    news.enqueue(bad_amount().with_recipient("big")).await?;
    let stats = routing(db).await?;
    assert_eq!(Vec::from_iter(stats.subscribers.keys()), ["big"]);
    assert_eq!([&stats.total, stats.of_subscriber("big")].map(numbers), [[0, 0, 3]; 2]);
    let why = "in the test of tab.user_data.amount, true is not a number";
    assert_eq!(cause(&stats.of_subscriber("big").last_rule_error), why);
    assert!(cause(&stats.total.last_rule_error).ends_with(why));
    assert_eq!(db.census_of("news", "forgiving").await?, "5 ready");
    Ok(())
}

pub(super) async fn a_cause_is_forgotten_after_three_days_and_its_count_stays(db: &Db) -> Verdict {
    let news = topic(db, &[("big", BIG)]).await?;
    news.enqueue(order(r#"{"amount": 5}"#)).allow_no_recipients().await?;
    db.advance_clock(71 * HOUR).await;
    assert!(cause(&routing(db).await?.total.last_unrouted).ends_with("amount is 5"));
    db.advance_clock(2 * HOUR).await;
    until(Some(None), async || Ok(routing(db).await?.total.last_unrouted.map(|last| last.cause)))
        .await?;
    assert_eq!(routing(db).await?.total.unrouted_dropped, 1);
    Ok(())
}

pub(super) async fn a_purge_erases_the_causes_and_leaves_the_counts(db: &Db) -> Verdict {
    let news = topic(db, &[("big", BIG)]).await?;
    db.plain("other").await?;
    let causes = async || {
        let stats = routing(db).await?;
        let all = [&stats.total.last_unrouted, &stats.of_subscriber("big").last_rule_error];
        Result::<_>::Ok(all.map(|last| last.as_ref().unwrap().cause.is_some()))
    };
    news.enqueue(bad_amount()).allow_no_recipients().await?;
    db.admin().purge("other").await?;
    assert_eq!(causes().await?, [true; 2]);
    db.admin().purge("news").await?;
    assert_eq!(causes().await?, [false; 2]);
    assert_eq!(numbers(&routing(db).await?.total), [1, 0, 1]);

    // A dead letter's values may be quoted in the queue that it was sent to.
    db.admin().add_subscriber("news", "all").await?;
    news.enqueue(bad_amount()).await?;
    news.take_as("all").await?.reject("no").await?;
    assert_eq!(causes().await?, [false, true]);
    db.admin().purge(DEAD_NEWS).await?;
    assert_eq!(causes().await?, [false; 2]);
    Ok(())
}

pub(super) async fn a_refusal_says_why_and_is_counted_apart(db: &Db) -> Verdict {
    let news = topic(db, &[("big", BIG)]).await?;
    let error = news.enqueue(bad_amount()).await.unwrap_err();
    assert_eq!(error.kind(), NoRecipients);
    assert!(error.to_string().contains("'1,500' is not a number"), "{error}");
    assert_eq!(numbers(routing(db).await?.of_subscriber("big")), [0, 1, 1]);

    // A refusal by an outdated definition does not stand, and is not counted.
    db.client().await?.admin().add_subscriber("news", "all").await?;
    news.enqueue(order(r#"{"amount": 5}"#)).await?;
    assert_eq!(totals(db).await?, [0, 1, 1]);
    Ok(())
}

pub(super) async fn refusals_count_sends_and_not_messages(db: &Db) -> Verdict {
    let news = db.news(&[]).await?;
    for _ in 0..2 {
        let batch = [order("{}").with_dedup_key("k"), order("{}"), order("{}")];
        fails(news.enqueue_all(batch).await, NoRecipients);
    }
    assert_eq!(totals(db).await?, [0, 2, 0]);
    Ok(())
}

pub(super) async fn a_refusal_does_not_quote_what_a_transformation_made(db: &Db) -> Verdict {
    let news = topic(db, &[("big", "tab.user_data > 1")]).await?;
    db.admin().create_transform("stamp", suffix("secret")).await?;
    let error = news.enqueue("a").transform("stamp").await.unwrap_err();
    assert!(error.kind() == NoRecipients && !error.to_string().contains("secret"), "{error}");
    assert!(cause(&routing(db).await?.total.last_unrouted).contains("secret"));
    Ok(())
}

pub(super) async fn a_dead_letter_does_not_quote_what_its_route_added(db: &Db) -> Verdict {
    let (far, near) = db.linked().await?;
    far.admin().create_queue(news()).await?;
    far.admin().add_subscriber("news", Subscriber::new("big").rule("tab.user_data > 1")).await?;
    let news = db.news(&[]).await?;
    db.admin().create_transform("stamp", suffix("secret")).await?;
    let out = Subscriber::new("out").transform("stamp").forward_to("news@far");
    db.admin().add_subscriber("news", out).await?;
    news.enqueue("a").await?;

    tokio::spawn(near.runner().run());
    db.until_census("news", "1 dead").await?;
    let groups = format!("{:?}", db.admin().dead_letter_groups("news", 9).await?);
    assert!(groups.contains("wants the message") && !groups.contains("secret"), "{groups}");
    assert!(cause(&routing(&far).await?.total.last_unrouted).contains("secret"));
    Ok(())
}

pub(super) async fn a_refusal_gives_its_own_error_while_another_writes(db: &Db) -> Verdict {
    let news = topic(db, &[("big", BIG)]).await?;
    let mut tx = db.begin().await?;
    news.enqueue(order(r#"{"amount": 500}"#)).in_tx(&mut tx).await?;
    fails(news.enqueue(order("{}")).await, NoRecipients);
    tx.commit().await?;
    assert_eq!(db.census_of("news", "big").await?, "1 ready");
    Ok(())
}

pub(super) async fn a_misplaced_value_is_counted_although_others_get_the_message(
    db: &Db,
) -> Verdict {
    let guarded = "region = 'EU' AND priority = 1";
    let news =
        topic(db, &[("audit", ""), ("europe", "region = 'EU'"), ("urgent", guarded)]).await?;
    let body = || order(r#"{"region": "EU"}"#);
    news.enqueue_all([order("{}"), body().with_property("region", "US")]).await?;
    assert_eq!(routing(db).await?, RoutingStats::default());

    news.enqueue(body()).await?;
    let stats = routing(db).await?;
    assert_eq!(Vec::from_iter(stats.subscribers.keys()), ["europe"]);
    for counts in [&stats.total, stats.of_subscriber("europe")] {
        assert_eq!((counts.rule_mismatches, numbers(counts)), (1, [0; 3]));
        assert!(cause(&counts.last_rule_mismatch).ends_with("write tab.user_data.region"));
    }
    assert_eq!(verdicts(db).await?, ["warning rule_mismatch europe"]);
    Ok(())
}

pub(super) async fn a_body_with_no_fields_is_a_mistake_only_if_nobody_takes_it(db: &Db) -> Verdict {
    let news = topic(db, &[("audit", ""), ("big", BIG)]).await?;
    news.enqueue("ping").await?;
    assert_eq!(verdicts(db).await?, ["note rule_failing big"]);
    db.admin().alter_subscriber("news", Subscriber::new("audit").rule("priority = 1")).await?;
    news.enqueue("ping").allow_no_recipients().await?;
    assert_eq!(verdicts(db).await?, ["warning rule_mismatch big"]);

    // A later body of that sort hides no real error.
    news.enqueue_all([bad_amount(), "ping".into()].map(|it| it.with_priority(1))).await?;
    assert_eq!(verdicts(db).await?, ["warning rule_failing big"]);
    Ok(())
}

pub(super) async fn only_what_commits_is_counted_and_a_repeat_is_not(db: &Db) -> Verdict {
    let news = topic(db, &[("big", BIG)]).await?;
    for commits in [false, true] {
        assert_eq!(totals(db).await?, [0; 3]);
        let mut tx = db.begin().await?;
        news.enqueue(bad_amount()).allow_no_recipients().in_tx(&mut tx).await?;
        fails(news.enqueue(order("{}")).in_tx(&mut tx).await, NoRecipients);
        if commits { tx.commit().await? } else { tx.rollback().await? }
    }
    assert_eq!(totals(db).await?, [1, 1, 1]);

    let keyed = || bad_amount().with_dedup_key("k");
    news.enqueue_all([keyed(), keyed()]).allow_no_recipients().await?;
    assert!(news.enqueue(keyed()).allow_no_recipients().await?.is_duplicate());
    assert_eq!(totals(db).await?, [2, 1, 2]);
    Ok(())
}

pub(super) async fn an_open_transaction_holds_up_no_other_count(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let news = topic(db, &[("big", BIG)]).await?;
    let send = || news.enqueue(bad_amount()).allow_no_recipients();
    send().await?;
    let mut tx = db.begin().await?;
    send().in_tx(&mut tx).await?;
    futures::future::try_join_all((0..40).map(|_| send().into_future())).await?;
    assert_eq!(totals(db).await?, [41, 0, 41]);

    // Nor does its count pass to a later subscriber of the same name.
    db.admin().remove_subscriber("news", "big").await?;
    db.admin().add_subscriber("news", Subscriber::new("big").rule(BIG)).await?;
    tx.commit().await?;
    assert_eq!(totals(db).await?, [42, 0, 42]);
    assert!(routing(db).await?.subscribers.is_empty());
    Ok(())
}

pub(super) async fn the_counts_go_with_their_subscriber_or_queue(db: &Db) -> Verdict {
    let news = topic(db, &[("Big", BIG), ("other", BIG)]).await?;
    news.enqueue(bad_amount()).allow_no_recipients().await?;
    db.admin().alter_subscriber("news", Subscriber::new("other").rule("priority = 1")).await?;
    db.admin().remove_subscriber("news", "big").await?;
    db.admin().add_subscriber("news", Subscriber::new("Big").rule(BIG)).await?;
    assert_eq!(Vec::from_iter(routing(db).await?.subscribers.into_keys()), ["other"]);
    assert_eq!(totals(db).await?, [1, 0, 2]);

    let id = db.store.catalog().read(Via::Pool, Some(&["news".to_owned()])).await?.queues[0].id;
    db.admin().force_drop_queue("news").await?;
    assert!(db.store.statistics().misses(&[id]).await?.is_empty());
    Ok(())
}

pub(super) async fn a_cause_is_short_whatever_the_message_holds(db: &Db) -> Verdict {
    let path = format!("tab.user_data{}", format!(".\"{}\"", "é".repeat(50)).repeat(20));
    let news = topic(db, &[("big", "note > 1"), ("deep", &format!("{path} = 1"))]).await?;
    news.enqueue(order("{}").with_property("note", "\0é".repeat(9000)))
        .allow_no_recipients()
        .await?;
    let stats = routing(db).await?;
    assert!(cause(&stats.of_subscriber("big").last_rule_error).ends_with("…' is not a number"));
    assert_eq!(cause(&stats.of_subscriber("deep").last_unrouted).chars().count(), 500);
    Ok(())
}

pub(super) async fn propagation_counts_at_its_target(db: &Db) -> Verdict {
    let (far, near) = db.linked().await?;
    far.admin().create_queue(news()).await?;
    far.admin().add_subscriber("news", Subscriber::new("big").rule(BIG)).await?;
    far.admin().add_subscriber("news", Subscriber::new("urgent").rule("priority < 0")).await?;
    let news = db.news(&[]).await?;
    db.admin().add_subscriber("news", Subscriber::new("out").forward_to("news@far")).await?;
    news.enqueue_all([bad_amount().with_priority(-1), order(r#"{"amount": 5}"#)]).await?;

    tokio::spawn(near.runner().run());
    db.until_census("news", "1 dead").await?;
    assert_eq!(totals(&far).await?, [0, 1, 1]);
    assert_eq!(totals(db).await?, [0; 3]);
    Ok(())
}

pub(super) async fn the_doctor_warns_of_a_failing_rule_until_it_is_mended(db: &Db) -> Verdict {
    let news = topic(db, &[("Big", BIG), ("all", "")]).await?;
    news.enqueue(bad_amount()).await?;
    assert_eq!(verdicts(db).await?, ["warning rule_failing Big"]);
    assert!(db.findings(DOCTOR_PATIENCE).await?[0].problem.contains("'1,500' is not a number"));

    // The sender is mended.
    db.advance_clock(2 * HOUR).await;
    assert_eq!(verdicts(db).await?, ["note rule_failing Big"]);
    db.advance_clock(24 * HOUR).await;
    assert_eq!(verdicts(db).await?, NOTHING);

    news.enqueue(bad_amount()).await?;
    db.admin().add_subscriber("news", "another").await?;
    assert_eq!(verdicts(db).await?, ["warning rule_failing Big"]);
    let mended = Subscriber::new("big").rule("replace(tab.user_data.amount, ',') > 100");
    db.admin().alter_subscriber("news", mended).await?;
    assert_eq!(verdicts(db).await?, NOTHING);
    assert_eq!(totals(db).await?, [0, 0, 2]);

    news.enqueue(order(r#"{"amount": "many"}"#)).await?;
    let problem = db.findings(DOCTOR_PATIENCE).await?.remove(0).problem;
    assert!(problem.contains("3 messages so in all, under this rule and any earlier"), "{problem}");
    Ok(())
}

pub(super) async fn the_doctor_tells_a_mistake_from_filtering(db: &Db) -> Verdict {
    let news = topic(db, &[("europe", "region = 'EU'")]).await?;
    let publish = async |message: Message| news.enqueue(message).allow_no_recipients().await;
    publish(order("{}").with_property("region", "US")).await?;
    publish(order("{}")).await?;
    assert_eq!(verdicts(db).await?, ["note unrouted"]);

    publish(order(r#"{"region": "EU"}"#)).await?;
    publish(order("{}")).await?;
    assert_eq!(verdicts(db).await?, ["warning rule_mismatch europe"]);
    assert!(db.findings(DOCTOR_PATIENCE).await?[0].problem.contains("write tab.user_data.region"));
    let mended = Subscriber::new("europe").rule("tab.user_data.region = 'EU'");
    db.admin().alter_subscriber("news", mended).await?;
    assert_eq!(verdicts(db).await?, NOTHING);
    Ok(())
}

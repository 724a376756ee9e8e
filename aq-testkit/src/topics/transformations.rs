//! Where stored transformations run, and what their failures do.

use aq_core::transform::Definition;
use aq_core::{BodyKind, Queue};

use crate::support::*;

/// The subscriber `loud` has the transformation `shout`, `plain` has none, and `ask` is unused.
async fn shouting_news(db: &Db) -> Result<Queue> {
    let news = db.news_as(news().max_retries(1), &["plain"]).await?;
    db.admin().create_transform("shout", suffix("!")).await?;
    db.admin().create_transform("ask", suffix("?")).await?;
    let loud = Subscriber::new("loud").transform("shout").rule("tab.user_data not like '%!'");
    db.admin().add_subscriber("news", loud).await?;
    Ok(news)
}

pub(super) async fn at_enqueue_it_runs_before_the_rules_and_the_storing(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    news.enqueue("a").transform("shout").await?;
    assert_eq!(news.drain_as("plain").await?, ["a!"]);
    assert_eq!(news.drain_as("loud").await?, NOTHING);
    Ok(())
}

pub(super) async fn at_enqueue_its_result_must_be_of_the_queues_type(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().payload(BodyKind::Json)).await?;
    db.admin().create_transform("to_text", suffix("!")).await?;
    fails(jobs.enqueue(Message::json(&1)?).transform("to_text").await, InvalidPayload).ora(24094);
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn at_dequeue_it_changes_only_what_the_caller_gets(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    news.enqueue("a").await?;
    let asked = news.dequeue().consumer("plain").transform("ask").one().await?;
    assert_eq!(asked.label(), "a?");
    asked.release().await?;
    assert_eq!(news.drain_as("plain").await?, ["a"]);
    Ok(())
}

pub(super) async fn a_subscribers_own_runs_however_it_reads_unless_replaced(db: &Db) -> Verdict {
    shouting_news(db).await?.enqueue_all(["a", "b", "c", "d"]).await?;
    let reader = db.client().await?;
    let news = reader.queue("news");
    assert_eq!(news.browse().consumer("loud").labels().await?, ["a!", "b!", "c!", "d!"]);
    let mut tx = reader.begin().await?;
    assert_eq!(news.dequeue().consumer("loud").in_tx(&mut tx).one().await?.label(), "a!");
    tx.commit().await?;
    let leased = [
        news.take_as("loud").await?,
        news.consumer("loud").try_next().await?.unwrap(),
        news.dequeue().consumer("loud").transform("ask").one().await?,
    ];
    assert_eq!(labels(&leased), ["b!", "c!", "d?"]);
    Ok(())
}

pub(super) async fn a_failure_at_enqueue_stores_nothing(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    for label in ["poison", "bomb"] {
        let sent = news.enqueue_all(["fine", label]).transform("shout").await;
        fails(sent, TransformFailed).ora(25229).naming("shout");
    }
    fails(news.enqueue("a").transform("missing").await, NotFound).ora(24185);
    assert_eq!(db.census("news").await?, "empty");
    Ok(())
}

pub(super) async fn a_failure_at_dequeue_counts_as_an_attempt(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    news.enqueue("poison").await?;
    fails(news.dequeue().consumer("loud").await, TransformFailed).ora(25229);
    assert_eq!(db.census_of("news", "loud").await?, "1 ready");
    let mut tx = db.begin().await?;
    fails(news.dequeue().consumer("loud").in_tx(&mut tx).await, TransformFailed);
    tx.commit().await?;

    let dead = news.browse().consumer("loud").dead().only().await?;
    assert_eq!((dead.label(), dead.attempts()), ("poison".to_owned(), 2));
    assert!(dead.last_error().unwrap().contains("it is poison"));
    assert_eq!(news.drain_as("plain").await?, ["poison"]);
    Ok(())
}

pub(super) async fn a_failure_at_dequeue_is_counted_once_after_a_rollback(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    news.enqueue("poison").await?;
    let mut tx = db.begin().await?;
    fails(news.dequeue().consumer("loud").in_tx(&mut tx).await, TransformFailed);
    tx.rollback().await?;
    assert_eq!(news.browse().consumer("loud").without_body().attempts().await?, [1]);
    Ok(())
}

pub(super) async fn a_consumer_passes_over_what_cannot_be_transformed(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    news.enqueue_all(["poison", "bomb", "a"]).await?;
    assert_eq!(news.consumer("loud").try_next().await?.unwrap().label(), "a!");
    assert_eq!(news.browse().dead().labels().await?, ["poison", "bomb"]);
    Ok(())
}

pub(super) async fn a_replaced_transformation_reaches_a_running_consumer(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    news.enqueue_all(["a", "b"]).await?;
    let mut consumer = news.consumer("loud");
    let first = consumer.try_next().await?.unwrap();
    db.client().await?.admin().ensure_transform("SHOUT", suffix("!!")).await?;
    assert_eq!(labels(&[first, consumer.try_next().await?.unwrap()]), ["a!", "b!!"]);
    Ok(())
}

pub(super) async fn only_sound_definitions_are_stored_and_only_unused_ones_dropped(
    db: &Db,
) -> Verdict {
    let (_, admin) = (shouting_news(db).await?, db.admin());
    fails(admin.create_transform("SHOUT", suffix("!")).await, AlreadyExists).ora(24184);
    fails(admin.create_transform("bad", suffix("")).await, InvalidExpression);
    let unknown = Definition::new("telepathy", "x");
    fails(admin.create_transform("bad", unknown).await, Unsupported).naming("telepathy");
    let dangling = Subscriber::new("ann").transform("bad");
    fails(admin.add_subscriber("news", dangling).await, NotFound).ora(24185);
    fails(admin.drop_transform("shout").await, InUse).naming("loud");
    admin.drop_transform("ASK").await?;
    assert_eq!(
        admin
            .transforms()
            .await?
            .into_iter()
            .map(|it| (it.name, it.definition))
            .collect::<Vec<_>>(),
        [("shout".to_owned(), suffix("!"))]
    );
    Ok(())
}

pub(super) async fn a_call_that_names_one_sees_every_change_at_once(db: &Db) -> Verdict {
    let (jobs, admin) = (db.jobs(jobs()).await?, db.client().await?.admin());
    admin.create_transform("mark", suffix("1")).await?;
    jobs.enqueue("a").transform("mark").await?;
    admin.alter_transform("mark", suffix("2")).await?;
    jobs.enqueue("b").transform("mark").await?;
    let first = jobs.dequeue().transform("mark").one().await?;
    admin.alter_transform("mark", suffix("3")).await?;
    let second = jobs.dequeue().transform("mark").one().await?;
    assert_eq!(labels(&[first, second]), ["a12", "b23"]);

    admin.drop_transform("mark").await?;
    fails(jobs.enqueue("c").transform("mark").await, NotFound).ora(24185);
    fails(admin.alter_transform("mark", suffix("4")).await, NotFound).ora(24185);
    Ok(())
}

pub(super) async fn a_panic_costs_only_its_own_message_of_a_batch(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    news.enqueue_all(["a", "bomb", "b"]).await?;
    let batch = news.dequeue().consumer("loud").batch(3).await?;
    assert_eq!(labels(&batch), ["a!", "b!"]);
    assert!(batch.iter().all(|delivery| delivery.attempts() == 0));
    Ok(())
}

pub(super) async fn buffered_messages_are_transformed_too(db: &Db) -> Verdict {
    let news = shouting_news(db).await?;
    news.enqueue(buffered("a")).transform("ask").await?;
    let taken = news.take_as("loud").await?;
    assert_eq!((taken.label(), taken.is_buffered()), ("a?!".to_owned(), true));
    Ok(())
}

pub(super) async fn altering_a_subscriber_keeps_what_is_not_named(db: &Db) -> Verdict {
    let (_, admin) = (shouting_news(db).await?, db.admin());
    let loud = || Subscriber::new("loud");
    for (change, rule, transform) in [
        (loud().selector("x = 1"), Some("x = 1"), Some("shout")),
        (loud().transform("ask"), Some("x = 1"), Some("ask")),
        (loud().without_rule(), None, Some("ask")),
        (loud().without_transform(), None, None),
    ] {
        admin.alter_subscriber("news", change).await?;
        let now = admin.queue("news").await?.subscribers.remove(0);
        assert_eq!((now.rule.as_deref(), now.transform.as_deref()), (rule, transform));
        assert_eq!(now.is_selector, rule.is_some());
    }
    Ok(())
}

pub(super) async fn a_trace_context_gives_way_to_what_it_adds(db: &Db) -> Verdict {
    let full = (0..db.limits().properties)
        .fold(Message::text("a"), |message, n| message.with_property(format!("p{n}"), 1));
    let trace = aq_core::trace::TraceContext::new(1, 1, 0).unwrap();
    for keeps_the_trace in [false, true] {
        let result =
            if keeps_the_trace { full.clone().with_trace_context(&trace) } else { full.clone() };
        let transformer = aq_core::transform::Transformer::new(Replacing(result));
        let message = transformer.apply(Message::text("a").with_trace_context(&trace)).await?;
        assert_eq!(message.properties(), full.properties());
    }
    Ok(())
}

struct Replacing(Message);

#[async_trait::async_trait]
impl aq_core::transform::Transform for Replacing {
    async fn apply(&self, _: Message) -> Result<Message> {
        Ok(self.0.clone())
    }
}

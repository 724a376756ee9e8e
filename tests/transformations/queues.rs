use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use aq::ErrorKind::{InvalidPayload, TransformFailed, Unsupported};
use aq::transform::{
    Context, Convert, Definition, Function, Headers, Pipeline, Step, Transform, TransformKind,
    XmlToJson,
};
use aq::{Body, BodyKind, Config, Mapping, Message, Received, Result, Subscriber};
use futures::TryStreamExt;
use tokio::sync::Notify;

use crate::support::*;

on_every_store!(
    types_are_checked_wherever_it_is_attached,
    a_mended_transformation_delivers_the_redriven_message,
    a_mended_transformation_lets_the_next_enqueue_through,
    a_process_that_lacks_a_function_costs_no_attempt,
    a_dequeue_that_is_dropped_in_a_step_costs_no_attempt,
    headers_that_are_set_at_enqueue_route_and_order,
    xpath_chooses_in_rules_and_conditions,
    a_definition_is_compiled_once_until_it_changes,
);

async fn types_are_checked_wherever_it_is_attached(db: &Db) -> Result<()> {
    let aq = db.client().await?;
    let (admin, q) = (aq.admin(), aq.queue("q"));
    admin.create_queue(queue().multi_consumer().payload(BodyKind::Json)).await?;
    admin.create_transform("double", doubling()).await?;
    admin.create_transform("of_xml", XmlToJson::new().without_root()).await?;
    admin.create_transform("to_text", Convert::to(BodyKind::Text)).await?;

    let wrong = Subscriber::new("s").transform("of_xml");
    fails(admin.add_subscriber("q", wrong.clone()).await, InvalidPayload, "ORA-24095");
    let reserved = aq::ReservationSpec::new("tap").temporary_subscriber("q", wrong);
    fails(admin.reserve(reserved).await, InvalidPayload, "ORA-24095");
    admin.add_subscriber("q", Subscriber::new("s").transform("double")).await?;
    fails(admin.alter_transform("double", XmlToJson::new()).await, InvalidPayload, "ORA-24095");

    fails(q.enqueue(Message::xml("<a/>")?).transform("to_text").await, InvalidPayload, "ORA-24094");
    fails(q.enqueue(n("1")).transform("of_xml").await, TransformFailed, "ORA-24186");
    q.enqueue(Message::xml("<a><n>2</n></a>")?).transform("of_xml").await?;

    fails(q.dequeue().consumer("s").transform("of_xml").await, InvalidPayload, "ORA-24095");
    fails(q.browse().transform("of_xml").try_next().await, InvalidPayload, "ORA-24095");
    assert_eq!(attempts(&aq).await?, [0]);
    assert_eq!(q.dequeue().consumer("s").await?.unwrap().body(), n("4").body());
    Ok(())
}

async fn a_mended_transformation_delivers_the_redriven_message(db: &Db) -> Result<()> {
    let (aq, admin) = (db.client().await?, db.client().await?.admin());
    admin.create_queue(queue().multi_consumer()).await?;
    admin.create_transform("t", Pipeline::new().then(Headers::new()).then(doubling())).await?;
    admin.add_subscriber("q", Subscriber::new("mapped").transform("t")).await?;
    admin.add_subscriber("q", "plain").await?;
    let (q, bad) = (aq.queue("q"), n(r#""1,5""#));
    q.enqueue_all([bad.clone(), n("2")]).await?;

    let mut consumer = q.consumer("mapped");
    let next = consumer.try_next().await?.unwrap();
    assert_eq!(next.body(), n("4").body());
    next.ack().await?;
    let dead: Vec<Received> = q.browse().dead().try_collect().await?;
    assert_eq!((dead.len(), dead[0].body(), dead[0].attempts()), (1, bad.body(), 2));
    assert!(dead[0].last_error().unwrap().contains("step 2 (mapping): cannot set field `n`"));
    let others = q.dequeue().consumer("plain").batch(9).await?;
    assert_eq!((others.len(), others[0].body(), others[0].attempts()), (2, bad.body(), 0));

    let mended = Mapping::new().set("n", "replace(source.user_data.n, ',', '.') * 2");
    admin.alter_transform("t", mended).await?;
    assert_eq!(admin.redrive("q").await?, 1);
    assert_eq!(consumer.try_next().await?.unwrap().body(), n("3").body());
    Ok(())
}

async fn a_mended_transformation_lets_the_next_enqueue_through(db: &Db) -> Result<()> {
    let (aq, admin) = (db.client().await?, db.client().await?.admin());
    admin.create_queue(queue()).await?;
    admin.create_transform("t", doubling()).await?;
    fails(aq.queue("q").enqueue(n("true")).transform("t").await, TransformFailed, "ORA-25229");
    admin.alter_transform("t", Mapping::new().set("n", "1")).await?;
    let mut tx = aq.begin().await?;
    aq.queue("q").enqueue(n("true")).transform("t").in_tx(&mut tx).await?;
    tx.commit().await?;
    assert_eq!(aq.queue("q").dequeue().await?.unwrap().body(), n("1").body());
    Ok(())
}

async fn a_process_that_lacks_a_function_costs_no_attempt(db: &Db) -> Result<()> {
    let lacking = db.client().await?;
    let (admin, q) = (lacking.admin(), lacking.queue("q"));
    admin.create_queue(queue().multi_consumer().payload(BodyKind::Json)).await?;
    admin.create_transform("t", Step::function("negate")).await?;
    admin.add_subscriber("q", Subscriber::new("s").transform("t")).await?;
    q.enqueue(Message::json(&5)?).await?;

    let cause = r#"the Rust function "negate" is not registered in this process"#;
    fails(q.enqueue(n("1")).transform("t").await, Unsupported, cause);
    fails(q.dequeue().consumer("s").await, Unsupported, cause);
    fails(q.consumer("s").try_next().await, Unsupported, cause);
    let mut tx = lacking.begin().await?;
    fails(q.dequeue().consumer("s").in_tx(&mut tx).await, Unsupported, cause);
    tx.rollback().await?;

    let negate = Function::new(|number: i32| number.checked_neg().ok_or("too small"));
    let able = db.client_with(Config::default().transform_function("negate", negate)).await?;
    let taken = able.typed_queue::<i32>("q").dequeue().consumer("s").await?.unwrap();
    assert_eq!((*taken.body(), taken.attempts()), (-5, 0));
    Ok(())
}

async fn a_dequeue_that_is_dropped_in_a_step_costs_no_attempt(db: &Db) -> Result<()> {
    let entered = Arc::new(Notify::new());
    let signal = entered.clone();
    let stall = Function::new_async(move |_: Body| {
        signal.notify_one();
        std::future::pending::<Result<Body>>()
    });
    let aq = db.client_with(Config::default().transform_function("stall", stall)).await?;
    aq.admin().create_queue(queue()).await?;
    aq.admin().create_transform("t", Step::function("stall")).await?;
    let q = aq.queue("q");
    q.enqueue(n("1")).await?;

    let mut tx = aq.begin().await?;
    tokio::select! {
        taken = q.dequeue().transform("t").in_tx(&mut tx) => panic!("{taken:?}"),
        () = entered.notified() => tx.commit().await?,
    }
    tokio::select! {
        taken = q.dequeue().transform("t") => panic!("{taken:?}"),
        () = entered.notified() => {}
    }
    let again = q.dequeue().wait(aq::Wait::Forever).await?.unwrap();
    assert_eq!((again.body(), again.attempts()), (n("1").body(), 0));
    Ok(())
}

async fn headers_that_are_set_at_enqueue_route_and_order(db: &Db) -> Result<()> {
    let aq = db.client().await?;
    let labels = Headers::new()
        .property("size", "source.user_data.n")
        .correlation("'n' || source.user_data.n")
        .priority("-source.user_data.n");
    aq.admin().create_queue(queue().multi_consumer()).await?;
    aq.admin().create_transform("label", labels).await?;
    aq.admin().add_subscriber("q", Subscriber::new("big").selector("size > 1")).await?;
    let q = aq.queue("q");
    q.enqueue_all(["1", "2", "3"].map(n)).transform("label").allow_no_recipients().await?;
    let taken = q.dequeue().consumer("big").batch(9).await?;
    assert_eq!(taken.iter().filter_map(|it| it.correlation()).collect::<Vec<_>>(), ["n3", "n2"]);
    Ok(())
}

async fn xpath_chooses_in_rules_and_conditions(db: &Db) -> Result<()> {
    let aq = db.client().await?;
    let rush = r#"tab.user_data.existsNode('/order/rush', 'xmlns="urn:shop"') = 1"#;
    aq.admin().create_queue(queue().multi_consumer()).await?;
    aq.admin().add_subscriber("q", Subscriber::new("rush").rule(rush)).await?;
    aq.admin().add_subscriber("q", "all").await?;
    let order = |id, content| {
        Message::xml(format!("<p:order xmlns:p='urn:shop' id='{id}'>{content}</p:order>"))
    };
    let (q, slow, fast) = (aq.queue("q"), order(1, "<rush/>")?, order(2, "<p:rush/>")?);
    q.enqueue_all([slow, Message::text("not XML"), fast.clone()]).await?;

    let routed = q.dequeue().consumer("rush").batch(9).await?;
    let second = "tab.user_data.extract('/*/@id').getNumberVal() = 2";
    let chosen = q.dequeue().consumer("all").condition(second).batch(9).await?;
    for taken in [routed, chosen] {
        assert_eq!((taken.len(), taken[0].body()), (1, fast.body()));
    }
    Ok(())
}

/// Counts how often a pipeline is compiled.
struct Counting(Arc<AtomicUsize>);

impl TransformKind for Counting {
    fn name(&self) -> &str {
        "pipeline"
    }

    fn compile(&self, source: &str, context: &Context<'_>) -> Result<Arc<dyn Transform>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        let real = aq_transform::kinds().into_iter().find(|kind| kind.name() == self.name());
        real.unwrap().compile(source, context)
    }
}

async fn a_definition_is_compiled_once_until_it_changes(db: &Db) -> Result<()> {
    let (admin, count) = (db.client().await?.admin(), Arc::new(AtomicUsize::new(0)));
    let aq =
        db.client_with(Config::default().transform_kind(Arc::new(Counting(count.clone())))).await?;
    admin.create_queue(queue().multi_consumer()).await?;
    admin.create_transform("t", doubling()).await?;
    admin.add_subscriber("q", Subscriber::new("s").transform("t")).await?;
    let changed = doubling().remove("x");
    for (round, definition, compiled) in [(1, doubling(), 1), (2, doubling(), 1), (3, changed, 2)] {
        admin.ensure_transform("t", definition.clone()).await?;
        admin.add_subscriber("q", &*format!("other{round}")).await?;
        aq.queue("q").enqueue(n("1")).transform("T").await?;
        aq.queue("q").dequeue().consumer("s").await?.unwrap().ack().await?;
        aq.transformer("t").apply(n("1")).await?;
        assert_eq!(count.load(Ordering::Relaxed), compiled);
        assert_eq!(admin.transform("t").await?, Definition::from(definition));
    }
    Ok(())
}

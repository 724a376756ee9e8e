//! Steps that call a function in PostgreSQL.

use std::time::Duration;

use aq::ErrorKind::{InvalidInput, NotFound, TransformFailed, Unsupported};
use aq::transform::Step;
use aq::{Aq, Body, Config, Limits, Message, PostgresStore, Result, Subscriber};
use futures::TryStreamExt;
use sqlx::Executor;
use sqlx::postgres::PgPoolOptions;

use crate::support::*;

const FUNCTIONS: &str = r#"
    CREATE TABLE rate AS SELECT 0.5 AS value;
    CREATE SCHEMA "My shop";
    CREATE FUNCTION "My shop".convert(body jsonb) RETURNS jsonb LANGUAGE sql
        AS $$ SELECT jsonb_build_object('n', (body ->> 'n')::numeric * value) FROM rate $$;
    CREATE FUNCTION writes(body json) RETURNS json LANGUAGE sql
        AS $$ DELETE FROM rate RETURNING body $$;
    CREATE FUNCTION sleeps(body text) RETURNS text LANGUAGE sql AS $$ SELECT body FROM pg_sleep(60) $$;
    CREATE FUNCTION wraps(body xml, name text DEFAULT 'x') RETURNS xml LANGUAGE sql
        AS $$ SELECT xmlelement(NAME b, body) $$;
    CREATE FUNCTION twice(body bytea) RETURNS bytea LANGUAGE sql AS $$ SELECT body || body $$;
    CREATE FUNCTION counts(body text) RETURNS int LANGUAGE sql AS $$ SELECT 1 $$"#;

async fn execute(db: &Db, sql: &'static str) -> u64 {
    let Store::Postgres(database) = &db.store else { unreachable!() };
    database.connect().await.execute(sql).await.unwrap().rows_affected()
}

async fn with_functions(test: impl AsyncFnOnce(&Db) -> Result<()>) {
    let db = Db::postgres().await;
    execute(&db, FUNCTIONS).await;
    db.run(test).await;
}

async fn subscribe(aq: &Aq) -> Result<()> {
    aq.admin().create_queue(queue().multi_consumer()).await?;
    aq.admin().create_transform("t", Step::stored_function(r#""My shop".convert"#)).await?;
    aq.admin().add_subscriber("q", Subscriber::new("s").transform("t")).await
}

fn halved(json: &str) -> Body {
    Body::json_text(format!(r#"{{"n": {json}}}"#)).unwrap()
}

#[tokio::test]
async fn other_stores_refuse_the_definition() {
    for db in [Db::memory(), Db::sqlite().await] {
        db.run(async |db| {
            fails(subscribe(&db.client().await?).await, Unsupported, "has no stored functions");
            Ok(())
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn it_reads_tables_and_its_failure_spares_the_batch_and_the_transaction() {
    with_functions(async |db| {
        let Store::Postgres(database) = &db.store else { unreachable!() };
        let one_connection = PgPoolOptions::new().max_connections(1);
        let pool = one_connection.connect(database.url.as_str()).await.unwrap();
        let aq = Aq::new(PostgresStore::new(pool)).await?.erased();
        subscribe(&aq).await?;
        let q = aq.queue("q");
        q.enqueue_all(["3", r#""x""#, "20000000000000000000002"].map(n)).await?;

        let mut tx = aq.begin().await?;
        let taken = q.dequeue().consumer("s").in_tx(&mut tx).batch(3).await?;
        q.enqueue(n("0")).in_tx(&mut tx).await?;
        tx.commit().await?;
        let bodies: Vec<Body> = taken.into_iter().map(|it| it.into_body()).collect();
        assert_eq!(bodies, ["1.5", "10000000000000000000001.0"].map(halved));
        assert_eq!(attempts(&aq).await?, [1, 0]);
        let reason = q.browse().try_next().await?.unwrap().last_error().unwrap().to_owned();
        assert!(
            reason.contains("step 1 (stored_function") && reason.contains("numeric"),
            "{reason}"
        );
        aq.close().await;
        Ok(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn it_takes_each_type_but_cannot_write_or_outstay_the_limit() {
    with_functions(async |db| {
        let aq = db.client().await?;
        let call = async |name: &str, message| {
            let transformer = aq.compile_transform(Step::stored_function(name))?;
            transformer.apply(message).await.map(Message::into_body)
        };
        assert_eq!(call("WRAPS", Message::xml("<a/>")?).await?, Body::xml("<b><a/></b>")?);
        assert_eq!(
            call("twice", Message::bytes(vec![0, 255])).await?,
            Body::bytes(vec![0, 255, 0, 255])
        );
        assert_eq!(call("twice", Message::empty()).await?, Body::empty());
        fails(call("wraps", n("1")).await, TransformFailed, "it takes xml, not json");
        fails(call("sleeps", Message::text("\0")).await, TransformFailed, "0x00");
        fails(call("writes", n("1")).await, TransformFailed, "read-only transaction");
        assert_eq!(execute(db, "SELECT FROM rate").await, 1);

        let mut limits = Limits::default();
        limits.transform_time = Duration::from_millis(100);
        let hurried = db.client_with(Config::default().limits(limits)).await?;
        let slept = hurried.compile_transform(Step::stored_function("sleeps"))?.apply(n("1")).await;
        fails(slept, TransformFailed, "Limits::transform_time");
        Ok(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn one_that_is_missing_is_refused_at_creation_and_later_costs_no_attempt() {
    with_functions(async |db| {
        let aq = db.client().await?;
        let create =
            async |name: &str| aq.admin().create_transform("t", Step::stored_function(name)).await;
        for name in ["absent", "", "twice(''); DELETE FROM rate; --", "a.b.c.d"] {
            fails(create(name).await, NotFound, "does not exist");
        }
        fails(create("counts").await, InvalidInput, "returns integer");

        subscribe(&aq).await?;
        aq.admin().add_subscriber("q", "another").await?;
        aq.queue("q").enqueue(n("4")).await?;
        execute(db, r#"ALTER FUNCTION "My shop".convert RENAME TO gone"#).await;
        let mut tx = aq.begin().await?;
        fails(aq.queue("q").dequeue().consumer("s").in_tx(&mut tx).await, NotFound, "convert");
        tx.rollback().await?;
        fails(aq.queue("q").dequeue().consumer("s").await, NotFound, "convert");
        execute(db, r#"ALTER FUNCTION "My shop".gone RENAME TO convert"#).await;
        let taken = aq.queue("q").dequeue().consumer("s").wait(aq::Wait::Forever).await?.unwrap();
        assert_eq!((taken.body(), taken.attempts()), (&halved("2.0"), 0));
        Ok(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn an_xpath_rule_also_judges_what_sql_enqueued() {
    with_functions(async |db| {
        let aq = db.client().await?;
        aq.admin().create_queue(queue().multi_consumer()).await?;
        aq.admin().create_transform("t", Step::stored_function("wraps")).await?;
        let picky = Subscriber::new("s").rule("tab.user_data.existsNode('/a') = 1").transform("t");
        aq.admin().add_subscriber("q", picky).await?;
        execute(db, "SELECT aq.enqueue('q', '<c/>'::xml); SELECT aq.enqueue('q', '<a/>'::xml)")
            .await;
        let taken = aq.queue("q").dequeue().consumer("s").batch(9).await?;
        assert_eq!((taken.len(), taken[0].body()), (1, &Body::xml("<b><a/></b>")?));
        Ok(())
    })
    .await;
}

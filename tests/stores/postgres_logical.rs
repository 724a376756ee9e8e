//! A database that publishes all its tables, and a move by logical replication.

use aq::{Link, Mapping, QueueSpec, Result, Subscriber};
use sqlx::{AssertSqlSafe, Executor};
use url::Url;

use crate::keeping::databases::{pipe, restore};
use crate::own_server::OwnServer;
use crate::replicas::{connect, holds};
use crate::until;

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn all_of_aq_replicates_and_works_after_the_move() -> Result<()> {
    let server = OwnServer::create("-c fsync=off -c wal_level=logical").await;
    let old_url: Url = server.url.parse().unwrap();
    let (mut new_url, mut old_sql) = (old_url.clone(), connect(&old_url).await);
    new_url.set_path("new");
    let old = aq::connect(&server.url).await?;
    old.admin().create_queue(QueueSpec::new("orders").multi_consumer()).await?;

    old_sql.execute("CREATE DATABASE new").await.unwrap();
    old_sql.execute("CREATE TABLE sales (item text PRIMARY KEY)").await.unwrap();
    let schema = pipe(server.program("pg_dump"), &["--schema-only", &server.url], b"").await;
    let schema = String::from_utf8(schema).unwrap();
    let schema = schema.split_inclusive('\n').filter(|line| !line.contains("restrict "));
    restore(new_url.as_str(), schema.collect::<String>().as_bytes()).await;
    old_sql.execute("CREATE PUBLICATION everything FOR ALL TABLES").await.unwrap();
    // In one cluster, a subscription that made its own slot would wait for itself.
    old_sql.execute("SELECT pg_create_logical_replication_slot('move', 'pgoutput')").await.unwrap();
    let mut new_sql = connect(&new_url).await;
    let subscribe = format!(
        "CREATE SUBSCRIPTION move CONNECTION '{old_url}' PUBLICATION everything WITH (create_slot = false)"
    );
    new_sql.execute(AssertSqlSafe(subscribe)).await.unwrap();
    let is_synced = "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel";
    until("the tables are copied", async || holds(&mut new_sql, is_synced).await).await;

    let (admin, orders) = (old.admin(), old.queue("orders"));
    for price in ["1", "2"] {
        admin.ensure_transform("reprice", Mapping::new().set("price", price)).await?;
    }
    admin.add_link(Link::new("far", "sqlite:far.db")).await?;
    admin.remove_link("far").await?;
    for name in ["stays", "goes"] {
        admin.add_subscriber("orders", name).await?;
    }
    admin.alter_subscriber("orders", Subscriber::new("stays").rule("priority = 0")).await?;
    orders.enqueue_all(["done", "dead", "first", "second"]).await?;
    let take = async || orders.dequeue().consumer("stays").await.unwrap().unwrap();
    take().await.ack().await?;
    take().await.reject("no").await?;
    admin.remove_subscriber("orders", "goes").await?;
    old.close().await;
    old_sql.execute("SELECT aq.maintain(); INSERT INTO sales VALUES ('last')").await.unwrap();
    let has_all = "SELECT true FROM sales";
    until("the application's data arrives", async || holds(&mut new_sql, has_all).await).await;
    new_sql.execute("DROP SUBSCRIPTION move").await.unwrap();

    // From SQL first, so that no Rust client has prepared the way.
    new_sql.execute("SELECT aq.enqueue('orders', 'third')").await.unwrap();
    let new = aq::connect(new_url.as_str()).await?;
    new.queue("orders").enqueue("fourth").await?;
    new.admin().create_queue("invoices").await?;
    let batch = new.typed_queue::<String>("orders").dequeue().consumer("stays").batch(9).await?;
    let bodies = Vec::from_iter(batch.iter().map(|order| order.body().as_str()));
    assert_eq!(bodies, ["first", "second", "third", "fourth"]);
    batch.ack().await?;
    let total = new.admin().stats("orders").await?.total;
    assert_eq!((total.ready, total.dead), (0, 1));
    new.close().await;
    server.destroy().await;
    Ok(())
}

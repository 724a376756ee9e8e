//! Goes on working with a sample, as the application that wrote it would.

use std::time::SystemTime;

use aq::jms::{self, ConnectionFactory, DeliveryMode, Destination, JavaObjectMessage, Topic};
use aq::{Aq, Authenticator, ErrorKind, Message, Privilege, Result, Value};

use super::contents::{Ear, import_nothing};
use crate::PATIENCE;
use crate::keeping::{AGES, Origin, drain, text, until};

pub(crate) async fn everything(aq: &Aq, origin: Origin) -> Result<()> {
    let shop = Authenticator::new(aq).log_in("shop", "correct horse").await?;
    shop.require(Privilege::Enqueue, "orders").await?;
    assert!(shop.require(Privilege::Enqueue, "kinds").await.is_err());
    transforms(aq, origin).await?;
    states(aq).await?;
    subscribers(aq).await?;
    runner(aq).await?;
    through_jms(aq).await?;
    import_nothing(&aq.admin()).await?;

    let lapsed = aq.queue("leased").dequeue().wait(PATIENCE).await?.unwrap();
    assert_eq!((text(&lapsed), lapsed.attempts()), ("leased".into(), 1));
    assert_eq!(lapsed.last_error(), Some("the consumer died or stopped answering"));
    lapsed.ack().await?;

    // A new queue table is made from the stored templates.
    aq.admin().create_queue("new").await?;
    aq.queue("new").enqueue("fresh").await?;
    assert_eq!(drain(aq, "new", None).await?, ["fresh"]);
    Ok(())
}

async fn transforms(aq: &Aq, origin: Origin) -> Result<()> {
    let xml = "<o><line>21</line><x:paid xmlns:x='urn:shop'>1</x:paid></o>";
    let order = Message::xml(xml)?.with_property("seller", "Ann");
    let label = aq.transformer("label").apply(order.clone()).await?;
    assert_eq!(label.body().as_text()?, "Ann sells 21");
    let map = aq.transformer("from_xml").apply(order).await?;
    assert_eq!(
        format!("{:?}", map.body().to_map()?),
        r#"{"count": Short(42), "s:paid": Bool(true)}"#
    );
    assert_eq!(Vec::from_iter(map.properties().clone()), [("first".into(), Value::Long(21))]);
    let headers = [map.correlation(), map.message_type(), map.group_key()];
    assert_eq!((headers, map.priority()), (["c", "t", "g"].map(Some), 3));
    assert!(aq.transformer("from_xml").apply(Message::xml("<o><a/></o>")?).await.is_err());
    let sum = aq.transformer("to_xml").apply(Message::json(&4)?).await?;
    assert_eq!(sum.body().as_text()?, r#"<sum xmlns="urn:shop"><total>8</total></sum>"#);
    if origin == Origin::Postgres {
        assert_eq!(
            aq.transformer("shout").apply(Message::text("hi")).await?.body().as_text()?,
            "HI"
        );
    }
    Ok(())
}

async fn states(aq: &Aq) -> Result<()> {
    let queue = aq.queue("states");
    let again = Message::text("again").with_dedup_key("once");
    let first = queue.enqueue(again.clone()).await?;
    assert!(first.is_duplicate());
    let mut tx = aq.begin().await?;
    assert!(queue.cancel(first.id()).in_tx(&mut tx).await?);
    assert!(!queue.enqueue(again).in_tx(&mut tx).await?.is_duplicate());
    tx.rollback().await?;
    queue.enqueue("new").await?;
    assert_eq!(aq.admin().replay("states", None, SystemTime::UNIX_EPOCH).await?, 1);
    assert_eq!(
        drain(aq, "states", None).await?,
        ["retained", "ready", "buffered", "first", "second", "new"]
    );
    assert_eq!(aq.admin().redrive("states").await?, 3);
    assert_eq!(drain(aq, "states", None).await?, ["rejected", "exhausted", "expired"]);
    assert_eq!(drain(aq, "kinds", None).await?.len(), 8);

    // The old index could not hold this, which is too varied to be compressed.
    let wide = (0..1024).filter_map(|n| char::from_u32(0x1_0000 + n * n * 3917 % 0xF_0000));
    let long =
        Message::text("long").with_correlation(wide.collect::<String>()).with_dedup_key("long");
    for _ in 0..2 {
        assert!(!queue.enqueue(long.clone()).await?.is_duplicate());
        assert_eq!(aq.admin().purge("states").correlation(long.correlation().unwrap()).await?, 1);
    }

    let ledger = aq.queue("ledger");
    assert_eq!(
        ledger.enqueue(Message::json(&0.5)?).await.unwrap_err().kind(),
        ErrorKind::InvalidPayload
    );
    ledger.enqueue(Message::json(&4)?).await?;
    for expected in [&["1", "2"][..], &["3"], &["4"]] {
        let mut tx = aq.begin().await?;
        let group = ledger.dequeue().in_tx(&mut tx).group().await?.unwrap();
        assert_eq!(group.iter().map(text).collect::<Vec<_>>(), expected);
        tx.commit().await?;
    }
    Ok(())
}

async fn subscribers(aq: &Aq) -> Result<()> {
    assert_eq!(aq.admin().redrive("outbox").await?, 1);
    assert_eq!(drain(aq, "outbox", Some("auditor")).await?, ["in doubt"]);
    let order = Message::json(&serde_json::json!({"price": 6}))?;
    aq.queue("orders").enqueue(order.with_property("region", "EU")).await?;
    for (name, prices) in
        [("all", "10 4 6"), ("europe", "5 3"), ("fast", ""), ("picky", "10 6"), ("uk", "4")]
    {
        assert_eq!(self::prices(drain(aq, "orders", Some(name)).await?), prices, "{name}");
    }
    Ok(())
}

fn prices(bodies: Vec<String>) -> String {
    let digits = |body: &String| body.matches(char::is_numeric).collect::<String>();
    bodies.iter().map(digits).collect::<Vec<_>>().join(" ")
}

/// It goes on from its checkpoints: nothing is forwarded twice, and a new failure is told.
async fn runner(aq: &Aq) -> Result<()> {
    let id = aq.queue("states").enqueue("fails").await?.id();
    aq.queue("states").dequeue().await?.unwrap().nack("again").await?;
    aq.queue("outbox").enqueue("next").await?;
    let (ear, mut heard) = Ear::new();
    let work = async {
        let told = async { while heard.recv().await.unwrap() != ("alarm".into(), Some(id)) {} };
        tokio::time::timeout(PATIENCE, told).await.expect("the failure is told");
        until(async || Ok(aq.admin().stats("archive").await?.total.ready >= 3)).await;
        until(async || Ok(aq.admin().stats("inbox").await?.total.ready >= 2)).await;
    };
    aq.runner().notifier(ear).run_until(work).await?;
    assert_eq!(prices(drain(aq, "archive", None).await?), "10 4 6");
    assert_eq!(drain(aq, "inbox", None).await?, ["in doubt", "next"]);
    Ok(())
}

async fn through_jms(aq: &Aq) -> jms::Result<()> {
    let factory = ConnectionFactory::new(aq.clone()).with_client_id("brigade");
    let (context, alerts) = (factory.create_context().await?, Topic::new("alerts"));
    let mut grave =
        context.create_durable_consumer(&alerts, "grave alerts").selector("level > 2").await?;
    let storm = grave.receive_no_wait().await?.unwrap();
    assert_eq!((storm.text()?, storm.priority(), storm.property("level")?), ("storm", 7, Some(3)));
    assert_eq!(
        (storm.correlation_id(), storm.delivery_mode()),
        (Some("c"), DeliveryMode::NonPersistent)
    );
    assert_eq!(storm.reply_to(), Some(&Destination::from(&alerts)));
    assert_eq!(storm.expiration(), Some(storm.timestamp() + AGES));
    let mut shared = context.create_shared_durable_consumer(&alerts, "everything").await?;
    assert_eq!(shared.receive_no_wait().await?.unwrap().message_id(), storm.message_id());
    grave.close().await?;
    context.unsubscribe("grave alerts").await?;

    let mut letters = context.create_consumer(jms::Queue::new("letters")).await?;
    let object: JavaObjectMessage = letters.receive_no_wait().await?.unwrap().to()?;
    assert_eq!(object.serialized(), [0xac, 0xed]);
    context.close().await
}

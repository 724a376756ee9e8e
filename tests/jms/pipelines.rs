//! Pipelines that a factory has named, on send and on receive.

use aq::{Config, Mapping};

use crate::support::*;

fn halving(site: &Site) -> ConnectionFactory {
    let halve = Mapping::new().set("price", "source.user_data.price * 0.5");
    site.factory().with_transform("halve", Config::default().compile_transform(halve).unwrap())
}

/// A name that the factory does not know may be that of a stored one, which no broker has.
fn unknown_name(site: &Site) -> ErrorKind {
    if site.broker().is_some() { Unsupported } else { IllegalArgument }
}

fn price(message: &ReceivedMessage) -> Result<Option<f64>> {
    Ok(message.object::<serde_json::Value>()?["price"].as_f64())
}

async fn a_producer_sends_what_its_pipeline_gives(site: &Site) -> Verdict {
    let reader = site.context(AutoAcknowledge).await?;
    let mut consumer = reader.create_consumer(site.jobs()).await?;
    for mode in site.modes(&[AutoAcknowledge, Transacted]) {
        let context = halving(site).create_context_with(mode).await?;
        let producer = context.create_producer().with_transform("halve");
        producer.send(site.jobs(), priced(8.0)?.with_correlation_id("c")).await?;
        fails(producer.send(site.jobs(), vec![1_u8]).await, MessageFormat);
        producer.send_async(site.jobs(), priced(16.0)?).await?.await?;
        fails(producer.with_transform("missing").send(site.jobs(), "").await, unknown_name(site));
        settle(&context).await?;

        let first = next(&mut consumer).await?;
        assert_eq!((price(&first)?, first.correlation_id()), (Some(4.0), Some("c")));
        assert_eq!(price(&next(&mut consumer).await?)?, Some(8.0));
    }
    site.gives(&mut consumer, NOTHING).await
}

async fn a_reader_gets_what_its_pipeline_gives_and_the_queue_keeps_the_original(
    site: &Site,
) -> Verdict {
    let context = halving(site).create_context_with(ClientAcknowledge).await?;
    let sent = context.create_producer().send(site.jobs(), priced(8.0)?).await?;
    fails(context.create_consumer(site.jobs()).transform("missing").await, unknown_name(site));
    if site.has(Browsers) {
        let mut browser = context.create_browser(&site.jobs()).transform("halve").await?;
        assert_eq!(price(&browser.next().await.unwrap()?)?, Some(4.0));
    }

    let mut consumer = context.create_consumer(site.jobs()).transform("halve").await?;
    for _ in 0..2 {
        let got = next(&mut consumer).await?;
        assert_eq!((price(&got)?, got.message_id()), (Some(4.0), sent.message_id()));
        context.recover().await?;
    }
    context.close().await?;
    let plain = site.context(AutoAcknowledge).await?;
    assert_eq!(price(&next(&mut plain.create_consumer(site.jobs()).await?).await?)?, Some(8.0));
    Ok(())
}

async fn a_message_that_a_consumers_pipeline_fails_on_holds_up_no_other(site: &Site) -> Verdict {
    site.needs(&[RedeliveryLimit])?;
    let context = halving(site).create_context().await?;
    context.create_producer().send(site.jobs(), vec![1_u8]).await?;
    context.create_producer().send(site.jobs(), priced(8.0)?).await?;
    let mut consumer = context.create_consumer(site.jobs()).transform("halve").await?;
    assert_eq!(price(&next(&mut consumer).await?)?, Some(4.0));
    context.close().await?;

    // A broker's own settings say what becomes of the first.
    if let Some(db) = site.database() {
        assert_eq!(db.counts("jobs").await?.2, 1);
    }
    Ok(())
}

everywhere!(
    a_producer_sends_what_its_pipeline_gives,
    a_reader_gets_what_its_pipeline_gives_and_the_queue_keeps_the_original,
    a_message_that_a_consumers_pipeline_fails_on_holds_up_no_other,
);

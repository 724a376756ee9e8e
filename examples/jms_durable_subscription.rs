//! A durable JMS subscription, which collects what its selector wants while its client is away.
//!
//! It runs in memory, or on the database that `AQ_URL` names.

use aq::jms::{self, ConnectionFactory, Consumer, Context, Topic};

async fn subscribe(factory: &ConnectionFactory) -> jms::Result<(Context, Consumer)> {
    let context = factory.clone().with_client_id("fire brigade").create_context().await?;
    let grave = context.create_durable_consumer(&alerts(), "grave alerts").selector("level >= 3");
    Ok((context, grave.await?))
}

fn alerts() -> Topic {
    Topic::new("example_alerts")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let aq = aq::connect(&std::env::var("AQ_URL").unwrap_or("memory:".to_owned())).await?;
    let factory = ConnectionFactory::new(aq.clone());

    let (brigade, _) = subscribe(&factory).await?;
    brigade.close().await?;
    println!("The fire brigade has subscribed, and is away.");

    let weather = factory.create_context().await?;
    for (alert, level) in [("drizzle", 1), ("storm", 3), ("flood", 5)] {
        weather.create_producer().with_property("level", level).send(alerts(), alert).await?;
        println!("Published: {alert}");
    }

    let (brigade, mut missed) = subscribe(&factory).await?;
    while let Some(alert) = missed.receive_body_no_wait::<String>().await? {
        println!("The fire brigade catches up: {alert}");
    }
    missed.close().await?;
    brigade.unsubscribe("grave alerts").await?;
    brigade.close().await?;
    aq.close().await;
    Ok(())
}

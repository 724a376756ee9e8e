//! The same code on an AQ queue and on an AMQP broker.
//!
//! Give a broker's URL as the argument, such as `amqp://user:password@localhost`. Without one, AQ's
//! own listener plays the broker.

use aq::amqp::{Broker, Listener};
use aq::jms::Queue;
use aq::{Message, MessageConsumer, MessageProducer, Wait};

async fn ship(to: &impl MessageProducer, from: &mut impl MessageConsumer) -> aq::Result<()> {
    for (item, count) in [("lamp", 1), ("teapot", 3)] {
        to.send(Message::text(item).with_property("count", count)).await?;
    }
    while let Some(order) = from.receive(Wait::No).await? {
        let count = order.property("count").and_then(aq::Value::as_i64).unwrap_or(1);
        println!("  shipped {count} × {}", order.body().as_text()?);
        order.ack().await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> aq::Result<()> {
    let aq = aq::connect("memory:").await?;
    aq.admin().ensure_queue("orders").await?;
    println!("On an AQ queue:");
    ship(&aq.queue("orders"), &mut aq.queue("orders").consumer(None)).await?;

    let url = match std::env::args().nth(1) {
        Some(url) => url,
        None => {
            let listener = Listener::bind(&aq, "127.0.0.1:0").await?;
            let url = format!("amqp://app:{}@{}", listener.token(), listener.local_addr());
            tokio::spawn(listener.run_until(std::future::pending::<()>()));
            url
        }
    };
    let (broker, orders) = (Broker::new(&url)?, Queue::new("orders"));
    let mut consumer = broker.consumer(&orders).await?;
    println!("On a broker:");
    ship(&broker.producer(&orders).await?, &mut consumer).await?;
    consumer.close().await
}

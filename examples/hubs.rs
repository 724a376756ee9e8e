//! A head office sends each city's orders to that city's own database, through an outage.

use aq::{Direction, Link, Mapping, Message, PropagationState, QueueSpec, Subscriber, Wait};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let url = |hub: &str| format!("sqlite:{}", folder.path().join(hub).display());
    let (office, paris) =
        (aq::connect(&url("office.db")).await?, aq::connect(&url("paris.db")).await?);
    paris.admin().ensure_queue("orders").await?;

    let admin = office.admin();
    admin.ensure_queue(QueueSpec::new("orders").multi_consumer()).await?;
    admin.ensure_subscriber("orders", "billing").await?;
    admin.ensure_link(Link::new("paris", url("paris.db"))).await?;
    admin
        .ensure_transform("to_eur", Mapping::new().set("price", "source.user_data.price * 0.5"))
        .await?;
    let to_paris =
        Subscriber::new("to_paris").rule("tab.user_data.city = 'Paris'").transform("to_eur");
    admin.ensure_subscriber("orders", to_paris.forward_to("orders@paris")).await?;

    paris.admin().stop_queue("orders", Direction::Enqueue).await?;
    for (id, city, price) in [(1, "Paris", 40), (2, "Oslo", 12), (3, "Paris", 18)] {
        let order = json!({"id": id, "city": city, "price": price});
        office.queue("orders").enqueue(Message::json(&order)?).await?;
    }
    tokio::spawn(office.runner().run());
    loop {
        let status = admin.propagations().await?.remove(0);
        if let (PropagationState::Failing, Some(error)) = (status.state, status.last_error) {
            println!("{} orders wait: {error}", status.pending);
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }

    paris.admin().start_queue("orders", Direction::Enqueue).await?;
    for _ in 0..2 {
        if let Some(order) = paris.queue("orders").dequeue().wait(Wait::Forever).await? {
            let body: serde_json::Value = order.body().decode()?;
            println!("Paris gets order {} at €{}", body["id"], body["price"]);
            order.ack().await?;
        }
    }
    office.close().await;
    paris.close().await;
    Ok(())
}

//! One callback hears of a new payment, and another of its first failure while retries remain.

use aq::notify::{Event, Registration};

#[tokio::main]
async fn main() -> aq::Result<()> {
    let aq = aq::connect("memory:").await?;
    aq.admin().ensure_queue("payments").await?;

    let arrivals = Registration::new("payments").context("the ledger").once();
    let arrival = aq.on_notification(arrivals, |heard| async move {
        println!(
            "{} in {} (for {})",
            heard.event(),
            heard.queue(),
            heard.context().unwrap_or("nobody")
        );
        Ok(())
    });
    let arrival = arrival.await?;
    let failures = Registration::new("payments").on(Event::Failure).once();
    let failure = aq.on_notification(failures, |heard| async move {
        let failure = heard.failure().ok_or("not a failure")?;
        println!(
            "attempt {} failed: {}",
            failure.attempts,
            failure.error.as_deref().unwrap_or("?")
        );
        Ok(())
    });
    let failure = failure.await?;

    aq.queue("payments").enqueue("€40 to the printer").await?;
    arrival.ended().await;
    // The notification has left the message where it was.
    if let Some(payment) = aq.queue("payments").dequeue().await? {
        payment.nack("the bank is closed").await?;
    }
    failure.ended().await;
    aq.close().await;
    Ok(())
}

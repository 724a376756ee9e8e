//! What a release has stored keeps opening: the samples in `tests/released`, backups and upgrades.

mod backups;
pub(crate) mod databases;
mod format_1;
mod format_2;
mod formats;
mod later_fields;
mod lines;
mod on_request;
mod roles;
mod samples;
mod upgrades;

use std::time::Duration;

use aq::{Aq, Received, Result};
use futures::TryStreamExt;

/// A time that no test will see the end of.
const AGES: Duration = Duration::from_secs(900 * 365 * 86_400);

/// Where a sample was written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Sqlite,
    Postgres,
    Export,
}

async fn until(mut is_so: impl AsyncFnMut() -> Result<bool>) {
    crate::until("it happens in time", async || is_so().await.unwrap()).await;
}

fn text(message: &Received) -> String {
    String::from_utf8_lossy(message.body().as_bytes()).into_owned()
}

async fn all(browser: aq::Browser) -> Result<Vec<Received>> {
    browser.try_collect().await
}

/// Consumes all that is ready, and gives the bodies.
async fn drain(aq: &Aq, queue: &str, consumer: Option<&str>) -> Result<Vec<String>> {
    let mut bodies = Vec::new();
    while let Some(message) = aq.queue(queue).dequeue().consumer(consumer).await? {
        bodies.push(text(&message));
        message.ack().await?;
    }
    Ok(bodies)
}

//! The run's three databases, and the queues, links and routes that join them.
//!
//! ```text
//! home: jobs     -> listener -> AMQP consumers
//! home: exports  -> runner -> branch: imports
//! home: outbox   -> runner -> broker: relay -> runner -> home: returns
//! ```
//!
//! Nobody takes from `imports` or `returns`, so at the end they show what arrived, and in which order.

use std::net::SocketAddr;
use std::time::Duration;

use aq::{Admin, Link, QueueSpec, Source, Subscriber};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::database::Database;
use crate::workload::{MAILER, Queue};

/// The database that propagation goes to, and its link.
pub(crate) const BRANCH: &str = "branch";
/// The database behind the listener that stands for an outside broker, and its link.
pub(crate) const BROKER: &str = "broker";
pub(crate) const IMPORTS: &str = "imports";
pub(crate) const RELAY: &str = "relay";
pub(crate) const RETURNS: &str = "returns";
pub(crate) const REJECTS: &str = "returns.rejects";

/// Where the clients find the home database and each other.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Addresses {
    pub(crate) home: Database,
    pub(crate) listener: SocketAddr,
    pub(crate) broker: SocketAddr,
}

pub(crate) async fn define(home: &Database, addresses: &Addresses) -> Result {
    for (name, queue) in [(BRANCH, IMPORTS), (BROKER, RELAY)] {
        let database = home.create_sibling(name).await?;
        let aq = aq::connect(&database.url).await?;
        aq.admin().create_queue(spec(queue, &database)?).await?;
        aq.close().await;
    }
    let aq = aq::connect(&home.url).await?;
    define_direct_queues(&aq.admin(), home).await?;
    define_paths(&aq.admin(), addresses).await?;
    aq.close().await;
    Ok(())
}

/// The default delays grow to a minute, which the drain would have to wait for.
fn spec(name: &str, database: &Database) -> Result<QueueSpec> {
    let spec = QueueSpec::new(name).retry_delay(Duration::from_millis(20));
    Ok(match database.first_home_of(name)? {
        Some(node) => spec.node(node),
        None => spec,
    })
}

async fn define_direct_queues(admin: &Admin, home: &Database) -> Result {
    for queue in Queue::DIRECT {
        // Their consumers roll back on purpose, which rightly counts against a message.
        let spec = spec(queue.name(), home)?.max_retries(1_000_000);
        match queue.bookkeeper() {
            None => admin.create_queue(spec).await.map(drop)?,
            Some(bookkeeper) => {
                admin.create_queue(spec.multi_consumer()).await?;
                admin.ensure_subscriber(queue.name(), bookkeeper).await?;
                admin.ensure_subscriber(queue.name(), MAILER).await?;
            }
        }
    }
    Ok(())
}

/// Every queue on a path has the default `max_retries`, so a few wrongly counted attempts kill a message.
async fn define_paths(admin: &Admin, addresses: &Addresses) -> Result {
    let home = &addresses.home;
    admin.create_queue(spec(Queue::Jobs.name(), home)?).await?;
    admin.create_queue(spec(RETURNS, home)?).await?;
    admin.add_link(Link::new(BRANCH, home.sibling(BRANCH)?.url)).await?;
    admin.add_link(Link::new(BROKER, format!("amqp://{}", addresses.broker))).await?;
    let (imports, relay) = (format!("{IMPORTS}@{BRANCH}"), format!("{RELAY}@{BROKER}"));
    for (queue, target) in [(Queue::Exports, &*imports), (Queue::Outbox, &*relay)] {
        admin.create_queue(spec(queue.name(), home)?.multi_consumer()).await?;
        admin.ensure_subscriber(queue.name(), Subscriber::new("onward").forward_to(target)).await?;
    }
    Ok(admin.add_source(Source::new(RETURNS, &*relay, RETURNS)).await?)
}

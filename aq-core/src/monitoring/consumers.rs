use std::time::SystemTime;

use aq_model::time::to_system_time;
use aq_model::{Result, name};
use aq_store::{ClientRecord, QueueRecord, RosterEntry};

use crate::admin::Admin;

/// The consumers that one client has under one name on a queue, from [`Admin::live_consumers`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveConsumer {
    /// The subscriber or recipient; `None` on a single-consumer queue.
    pub consumer: Option<String>,
    /// The client's machine, by its own account.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// The name of its program.
    pub program: String,
    /// Its database role, on PostgreSQL.
    pub role: Option<String>,
    /// When the client began to consume under this name. It is unknown for a client that has
    /// stopped taking messages but still holds some.
    pub since: Option<SystemTime>,
    /// How many streams, workers and waiting calls the client has there.
    pub instances: u32,
    /// The first few of their [labels](crate::Consumer::label).
    pub labels: Vec<String>,
    /// How many messages they have leased. Those in an open transaction do not count.
    pub held: u64,
}

impl Admin {
    /// Who is consuming from a queue, by consumer name, host and process.
    ///
    /// A stream, a worker or a JMS consumer shows within a second of being made and for as long as
    /// it is kept, even if idle. Single dequeues show until the lease time after the last. A client
    /// that dies goes within its lease time. Consumers in SQL do not show.
    pub async fn live_consumers(&self, queue: &str) -> Result<Vec<LiveConsumer>> {
        let queue = self.read_queue(queue).await?;
        let clients = self.engine.store.clients().live(Some(&queue)).await?;
        let mut all: Vec<_> = clients.iter().flat_map(|client| consumers(client, &queue)).collect();
        all.sort_by_cached_key(|c| (c.consumer.as_deref().map(name::fold), c.host.clone(), c.pid));
        Ok(all)
    }
}

fn consumers(client: &ClientRecord, queue: &QueueRecord) -> Vec<LiveConsumer> {
    let roster = &client.roster;
    let listed = roster.consumers.iter().filter(|e| e.queue.eq_ignore_ascii_case(&queue.name));
    let is_unlisted = |key: &&String| !listed.clone().any(|entry| entry.consumer == **key);
    let unlisted = client.held.iter().map(|(key, _)| key).filter(is_unlisted);
    let describe = |key: &String, entry: Option<&RosterEntry>| LiveConsumer {
        consumer: queue.consumer_name(key),
        host: roster.host.clone(),
        pid: roster.pid,
        program: roster.program.clone(),
        role: client.role.clone(),
        since: entry.map(|entry| to_system_time(client.renewed_at.saturating_sub(entry.age))),
        instances: entry.map_or(0, |entry| entry.instances),
        labels: entry.map(|entry| entry.labels.clone()).unwrap_or_default(),
        held: client.held.iter().filter(|(of, _)| of == key).map(|(_, count)| count).sum(),
    };
    let described = listed.clone().map(|entry| describe(&entry.consumer, Some(entry)));
    described.chain(unlisted.map(|key| describe(key, None))).collect()
}

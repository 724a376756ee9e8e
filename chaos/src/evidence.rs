//! What a run has left in its databases.

use aq::{Aq, DeadReason, Received};
use futures::TryStreamExt;

use crate::Result;
use crate::database::Database;
use crate::topology::{BRANCH, BROKER, IMPORTS, REJECTS, RELAY, RETURNS};
use crate::workload::{Item, Number, Queue, Taking, is_intact};

pub(crate) struct Effect {
    pub(crate) serial: i64,
    pub(crate) number: Number,
    pub(crate) queue: Queue,
    pub(crate) way: i64,
    pub(crate) is_intact: bool,
    /// The same for all that one holder wrote together.
    pub(crate) turn: i64,
    /// The serial of the group's last effect that had committed when this one was written.
    pub(crate) seen: i64,
}

/// A message at the far end of propagation or of the bridge.
pub(crate) struct Arrival {
    /// Where its path starts.
    pub(crate) queue: Queue,
    pub(crate) number: Number,
    pub(crate) is_intact: bool,
}

/// A dead letter, or a message among the source's rejects.
pub(crate) struct Dead {
    pub(crate) number: Number,
    pub(crate) has_used_up_retries: bool,
    /// Where and how it died.
    pub(crate) story: String,
}

#[derive(Default)]
pub(crate) struct Evidence {
    /// In the order of their writing.
    pub(crate) effects: Vec<Effect>,
    /// In the order in which a consumer would get them.
    pub(crate) arrivals: Vec<Arrival>,
    pub(crate) dead: Vec<Dead>,
    /// The send of each of the ledger's rows.
    pub(crate) ledger: Vec<i64>,
    pub(crate) stored: Vec<(Queue, i64)>,
    pub(crate) is_of_cluster: bool,
}

impl Evidence {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let mut evidence = Self {
            effects: read_effects(database).await?,
            ledger: database.rows::<1>("SELECT send FROM ledger").await?.into_flattened(),
            stored: database.stored().await?.into(),
            is_of_cluster: database.is_cluster(),
            ..Self::default()
        };
        let home = aq::connect(&database.url).await?;
        let branch = aq::connect(&database.sibling(BRANCH)?.url).await?;
        let broker = aq::connect(&database.sibling(BROKER)?.url).await?;

        evidence.read_arrivals(&branch, IMPORTS, Queue::Exports).await?;
        evidence.read_arrivals(&home, RETURNS, Queue::Outbox).await?;
        let starts = Queue::ALL.map(|queue| (&home, queue.name()));
        for (aq, queue) in starts.into_iter().chain([(&broker, RELAY)]) {
            evidence.read_dead(queue, aq.typed_queue(queue).browse().dead()).await?;
        }
        evidence.read_dead(REJECTS, home.typed_queue(REJECTS).browse()).await?;
        for aq in [home, branch, broker] {
            aq.close().await;
        }
        Ok(evidence)
    }

    async fn read_arrivals(&mut self, aq: &Aq, target: &str, queue: Queue) -> Result {
        let mut browser = aq.typed_queue::<Item>(target).browse();
        while let Some(message) = browser.try_next().await? {
            let (number, is_intact) = (message.body().number, is_intact(&message, queue));
            self.arrivals.push(Arrival { queue, number, is_intact });
        }
        Ok(())
    }

    async fn read_dead(&mut self, queue: &str, browser: aq::Browser<Item>) -> Result {
        for letter in browser.try_collect::<Vec<Received<Item>>>().await? {
            let (attempts, error) = (letter.attempts(), letter.last_error().unwrap_or("no error"));
            self.dead.push(Dead {
                number: letter.body().number,
                has_used_up_retries: letter.dead_reason() == Some(DeadReason::MaxRetries),
                story: format!("in {queue} after {attempts} attempts: {error}"),
            });
        }
        Ok(())
    }

    pub(crate) fn effects_by(&self, way: Taking) -> usize {
        self.effects.iter().filter(|effect| effect.way == way as i64).count()
    }
}

async fn read_effects(database: &Database) -> Result<Vec<Effect>> {
    let sql = "SELECT serial, send, place, queue, way, is_intact, turn, seen FROM effect";
    let mut rows = database.rows(sql).await?;
    // The database would sort in files on its disk, which is small.
    rows.sort_unstable();
    let effects =
        rows.into_iter().map(|[serial, send, place, queue, way, is_intact, turn, seen]| {
            let (number, queue) = (Number { send, place }, Queue::ALL[usize::try_from(queue)?]);
            Ok(Effect { serial, number, queue, way, is_intact: is_intact == 1, turn, seen })
        });
    effects.collect()
}

//! Takes jobs from the listener over AMQP, with a prefetch, and dies of every poison.

use std::net::SocketAddr;
use std::time::Duration;

use aq::amqp::{Broker, BrokerConsumer};
use aq::{MessageConsumer, Received, Wait};
use fastrand::Rng;
use tokio::time::sleep;

use super::{ANSWER_TIMEOUT, cancel, rest_after, watched};
use crate::Result;
use crate::journal::{Event, Handled};
use crate::workload::{Item, Queue};

/// The exit code after a poison, on which the fleet starts another consumer.
pub(crate) const POISONED: i32 = 86;
const PREFETCH: u16 = 200;
/// Long enough for prefetched jobs to wait behind the one at hand.
const WORK_TIME: Duration = Duration::from_millis(1);

pub(super) async fn run(listener: SocketAddr, stopping: impl Future, mut rng: Rng) -> Result {
    let broker = Broker::new(&format!("amqp://{listener}"))?.timeout(ANSWER_TIMEOUT);
    let working = async {
        // The consumer is opened once, and must reconnect by itself from then on.
        let mut consumer = open(&broker).await;
        loop {
            if let Err(error) = work_on_next(&mut consumer, &mut rng).await {
                rest_after(&*error).await;
            }
        }
    };
    tokio::select! {
        _ = stopping => Ok(()),
        never = working => never,
    }
}

async fn open(broker: &Broker) -> BrokerConsumer {
    loop {
        let opening = broker.consumer(aq::jms::Queue::new(Queue::Jobs.name())).prefetch(PREFETCH);
        match watched("attaching", opening.into_future()).await {
            Ok(consumer) => return consumer,
            Err(error) => rest_after(&error).await,
        }
    }
}

async fn work_on_next(consumer: &mut BrokerConsumer, rng: &mut Rng) -> Result {
    let received = cancel::sometimes(rng, consumer.receive(Wait::Forever)).await;
    let Some(incoming) = received.transpose()?.flatten() else { return Ok(()) };
    let job: Received<Item> = Received::clone(&incoming).decode()?;
    sleep(WORK_TIME).await;
    if job.body().number.is_poison() {
        Event::Crashing(job.body().number).record();
        // No destructor runs, so the listener sees only the socket close.
        std::process::exit(POISONED);
    }
    Event::Handled(Handled::of(&job, Queue::Jobs)).record();
    Ok(watched("an acknowledgement", incoming.ack()).await?)
}

//! Measures the database at hand, on a queue that is made for the purpose and dropped afterwards.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use aq::{Body, Message, Queue, Received, Wait};
use clap::{Args, value_parser};
use futures::future::try_join_all;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::App;
use crate::exit::{Exit, Outcome};
use crate::record::Record;

const BATCH: u64 = 100;

#[derive(Args)]
pub(crate) struct Bench {
    /// How many messages to send; the tests that go one by one send a tenth
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=100_000_000))]
    messages: u64,
    /// The size of each body, in bytes
    #[arg(long, value_name = "N", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(8..=1 << 20))]
    size: u32,
    /// How many tasks send at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    senders: u16,
    /// How many handlers run at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    consumers: u16,
}

impl Bench {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("aqctl_bench_{}_{}", since_epoch.as_secs(), std::process::id());
        app.aq.admin().create_queue(name.as_str()).await?;
        let measured = app.stop.run_until_cancelled(self.measure(app, app.aq.queue(&name))).await;
        let dropped = app.aq.admin().force_drop_queue(&name).await;
        let records = measured.ok_or_else(|| Exit::failed("interrupted"))??;
        app.out.table(records).await?;
        Ok(dropped?)
    }

    async fn measure(&self, app: &App, queue: Queue) -> Result<Vec<Record>, Exit> {
        let load = Load::new(queue, self.size);
        let (queue, few) = (&load.queue, self.messages.div_ceil(10));
        let batches = self.messages.div_ceil(BATCH);
        let mut records = Vec::new();

        let test = Test::start(format!("send from {} tasks", self.senders), self.messages);
        let senders = (0..self.senders.into()).map(|first| {
            let share = (first..self.messages).step_by(self.senders.into());
            let (load, test) = (load.clone(), test.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                for _ in share {
                    let send = load.queue.enqueue(load.message()).into_future();
                    test.call(1, send).await?;
                }
                Ok::<_, aq::Error>(())
            }))
        });
        let sent = try_join_all(senders).await.map_err(|error| Exit::failed(error.to_string()))?;
        sent.into_iter().collect::<aq::Result<()>>()?;
        records.push(test.finish());

        let test = Test::start(format!("consume with {} handlers", self.consumers), self.messages);
        let (ledger, progress) = (load.clone(), test.progress.clone());
        let worker = queue.consumer(None).stop_when_idle(Duration::from_secs(5));
        let worker = worker.stop_after(self.messages).concurrency(self.consumers.into());
        let handler = async move |received: Received| {
            ledger.arrived(received.body());
            progress.inc(1);
            Ok::<_, aq::Error>(())
        };
        worker.process_without_tx(handler).await?;
        records.push(test.finish());

        for (what, size, calls) in [("one", 1, few), ("100", BATCH, batches)] {
            let test = Test::start(format!("send {what} in a transaction"), calls * size);
            for _ in 0..calls {
                let send = async {
                    let mut tx = app.aq.begin().await?;
                    queue.enqueue_all((0..size).map(|_| load.message())).in_tx(&mut tx).await?;
                    tx.commit().await
                };
                test.call(size, send).await?;
            }
            records.push(test.finish());

            let test = Test::start(format!("take {what} in a transaction"), calls * size);
            for _ in 0..calls {
                let take = async {
                    let mut tx = app.aq.begin().await?;
                    let most = size.try_into().unwrap_or(usize::MAX);
                    let taken = queue.dequeue().in_tx(&mut tx).batch(most).await?;
                    taken.iter().for_each(|received| load.arrived(received.body()));
                    tx.commit().await
                };
                test.call(size, take).await?;
            }
            records.push(test.finish());
        }

        let test = Test::start("send to a waiting consumer".to_owned(), few.min(500));
        for _ in 0..few.min(500) {
            let take = queue.dequeue().wait(Wait::from(Duration::from_secs(30))).into_future();
            let (taken, sent_at) = futures::try_join!(take, async {
                // Time for the consumer to fall asleep.
                tokio::time::sleep(Duration::from_millis(2)).await;
                let now = Instant::now();
                queue.enqueue(load.message()).await.map(|_| now)
            })?;
            test.note(1, sent_at.elapsed());
            if let Some(delivery) = taken {
                load.arrived(delivery.body());
                delivery.ack().await?;
            }
        }
        records.push(test.record(None));
        load.check().map(|()| records)
    }
}

/// Numbered messages, and which of them have arrived.
#[derive(Clone)]
struct Load {
    queue: Queue,
    filler: Arc<[u8]>,
    sent: Arc<AtomicU64>,
    arrivals: Arc<Mutex<Vec<u64>>>,
}

impl Load {
    fn new(queue: Queue, size: u32) -> Self {
        // Bytes that do not compress.
        let next = |state: &u64| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
        let noise = std::iter::successors(Some(1), next).map(|state| state.to_be_bytes()[0]);
        let filler = noise.take(size as usize - size_of::<u64>()).collect();
        Self { queue, filler, sent: Arc::default(), arrivals: Arc::default() }
    }

    fn message(&self) -> Message {
        Message::bytes([&self.sent.fetch_add(1, Relaxed).to_be_bytes(), &*self.filler].concat())
    }

    fn arrived(&self, body: &Body) {
        let number = body.as_bytes().first_chunk().map_or(u64::MAX, |n| u64::from_be_bytes(*n));
        self.arrivals.lock().push(number);
    }

    fn check(&self) -> Outcome {
        let mut arrivals = self.arrivals.lock();
        arrivals.sort_unstable();
        let (sent, arrived) = (self.sent.load(Relaxed), arrivals.len());
        match arrivals.iter().copied().eq(0..sent) {
            true => Ok(()),
            false => Err(Exit::failed(format!(
                "the {sent} messages sent did not each arrive once; there were {arrived} arrivals"
            ))),
        }
    }
}

/// One row of the result, with its progress bar, which shows only on a terminal.
#[derive(Clone)]
struct Test {
    name: String,
    progress: ProgressBar,
    waits: Arc<Mutex<Vec<Duration>>>,
}

impl Test {
    fn start(name: String, messages: u64) -> Self {
        let style = ProgressStyle::with_template("{msg:32} {wide_bar} {pos}/{len}");
        let progress = ProgressBar::new(messages)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(name.clone());
        Self { name, progress, waits: Arc::default() }
    }

    async fn call<T>(
        &self,
        messages: u64,
        call: impl Future<Output = aq::Result<T>>,
    ) -> aq::Result<()> {
        let started = Instant::now();
        call.await.map(|_| self.note(messages, started.elapsed()))
    }

    fn note(&self, messages: u64, wait: Duration) {
        self.waits.lock().push(wait);
        self.progress.inc(messages);
    }

    fn finish(self) -> Record {
        let micros = self.progress.elapsed().as_micros().max(1);
        let rate = u128::from(self.progress.position()) * 1_000_000 / micros;
        self.record(rate.try_into().ok())
    }

    fn record(self, per_second: Option<u64>) -> Record {
        self.progress.finish_and_clear();
        let mut waits = self.waits.lock();
        waits.sort_unstable();
        let micros = |percent: usize| -> Option<u64> {
            waits.get(waits.len() * percent / 100)?.as_micros().try_into().ok()
        };
        Record::default()
            .field("test", self.name.as_str())
            .field("messages", self.progress.position())
            .field("per_second", per_second)
            .field("median_us", micros(50))
            .field("p99_us", micros(99))
    }
}

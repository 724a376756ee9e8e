//! One run: traffic with faults, a drain, and the check.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::sleep;

use crate::client::{Plant, Role};
use crate::database::Database;
use crate::evidence::Evidence;
use crate::faults::{Fault, Targets};
use crate::fleet::{self, Fleet};
use crate::journal::{Intent, Journal};
use crate::port::Port;
use crate::topology::{self, Addresses, BROKER, RELAY};
use crate::workload::{HUNG_AFTER, Queue, Sending, Taking};
use crate::{Result, lock, report};

const ONE_OF_EACH: [Role; 6] = [
    Role::Producer,
    Role::Consumer,
    Role::Listener,
    Role::AmqpConsumer,
    Role::Broker,
    Role::Runner,
];
/// They compete with the first, and take over from them. A planted run is quicker without them.
const RIVALS: [Role; 6] = [
    Role::Producer,
    Role::Consumer,
    Role::Producer,
    Role::Consumer,
    Role::AmqpConsumer,
    Role::Runner,
];
const MAX_MISSES: u32 = 30;
/// How many messages the producers may be ahead of the faults at full speed, unless the whole run has fewer.
const LEAD: i64 = 100_000;
/// The confirmed sends, or the effects, that each way of sending or taking, and each path, must reach.
const FEWEST_PER_WAY: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A new SQLite file, a server of scripts/with-postgres, or the coordinator of scripts/with-citus.
    #[arg(env = "AQ_TEST_POSTGRES_URL", hide_env_values = true)]
    url: String,
    /// Go on until this many messages to the direct queues are confirmed.
    #[arg(long)]
    messages: i64,
    /// Go on until this many faults have hit, in whole rounds of every kind.
    #[arg(long)]
    faults: u32,
    /// Chooses the faults and the clients' calls, but cannot fix their timing.
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    seed: u64,
    /// Producers pause while a queue has this many rows, or a share of it in one with groups or on a path.
    #[arg(long, default_value_t = 20_000)]
    backlog: i64,
    /// A small file system that holds the database and nothing else, and may be filled.
    #[arg(long)]
    disk: Option<PathBuf>,
    /// Break a guarantee on purpose.
    #[arg(long)]
    plant: Option<Plant>,
    /// The queue in which to break it, unless that is to swallow poison, which has a queue of its own.
    #[arg(long, default_value = "accounts", requires = "plant")]
    plant_in: Queue,
}

struct Run {
    options: Options,
    database: Database,
    targets: Targets,
    fleet: Mutex<Fleet>,
    journal: Arc<Mutex<Journal>>,
    /// Past this many confirmed messages the producers slow down, or their effects would fill the disk.
    message_budget: AtomicI64,
}

pub(crate) async fn run(options: Options) -> Result {
    let mut logs = tempfile::Builder::new().prefix("aq-chaos.").tempdir()?;
    let result = run_with_logs(options, logs.path()).await;
    logs.disable_cleanup(result.is_err());
    result.map_err(|error| format!("{error}; the logs are in {}", logs.path().display()).into())
}

async fn run_with_logs(options: Options, logs: &Path) -> Result {
    let (started, mut rng) = (Instant::now(), Rng::with_seed(options.seed));
    let database = Database::discover(&options.url).await?;
    let name = if database.is_postgres() { "PostgreSQL" } else { "SQLite" };
    let name = if database.is_cluster() { "Citus" } else { name };
    println!("{name}, seed {}", options.seed);
    if options.disk.is_none() && options.faults > 0 {
        eprintln!("NOT RUN: the full disk, because {name} has no small disk of its own");
    }
    let targets = Targets::new(&database, options.disk.clone(), logs).await?;
    let (listener, broker) = (Port::reserve()?, Port::reserve()?);
    let home = targets.database_for_clients();
    let addresses = Addresses { home, listener: listener.address, broker: broker.address };
    topology::define(&database, &addresses).await?;
    database.create_tables().await?;
    let journal = Arc::<Mutex<Journal>>::default();
    let log = File::options().create(true).append(true).open(logs.join("clients.log"))?;
    let fleet = Fleet::new(addresses, log, journal.clone(), rng.fork());
    let message_budget = AtomicI64::new(i64::MAX);
    let run = Run { options, database, targets, fleet: Mutex::new(fleet), journal, message_budget };

    let mut hits = BTreeMap::new();
    tokio::select! {
        driven = run.drive(&mut hits, rng) => driven?,
        failed = run.throttle() => failed?,
        () = run.tend() => {}
    }
    let evidence = Evidence::read(&run.database).await?;
    let journal = lock(&run.journal);
    let findings = evidence.check(&journal);
    report::print(&journal, &hits, &evidence, &findings);
    if !findings.0.is_empty() {
        return Err(format!("{name} broke a guarantee").into());
    }
    println!("{name} kept every guarantee, in {} s", started.elapsed().as_secs());
    Ok(())
}

impl Run {
    async fn drive(&self, hits: &mut BTreeMap<Fault, u32>, rng: Rng) -> Result {
        if let Some(plant) = self.options.plant {
            fleet::run_once(&self.fleet, Role::Planter(plant, self.options.plant_in)).await?;
        }
        let rivals = RIVALS.into_iter().filter(|_| self.options.plant.is_none());
        ONE_OF_EACH.into_iter().chain(rivals).try_for_each(|role| lock(&self.fleet).start(role))?;
        self.deal_faults(hits, rng).await?;
        self.message_budget.store(i64::MAX, Ordering::Relaxed);
        if self.await_messages(self.options.messages).await {
            self.await_every_way().await?;
        }
        fleet::stop(&self.fleet, Role::Producer).await;
        self.targets.await_recovery().await?;
        self.drain(Queue::DIRECT).await?;
        // Even idle consumers take SQLite's write lock, which on a slow machine starves the paths.
        fleet::stop(&self.fleet, Role::Consumer).await;
        self.drain(Queue::PATHS).await?;
        for role in [Role::AmqpConsumer, Role::Runner, Role::Listener, Role::Broker] {
            fleet::stop(&self.fleet, role).await;
        }
        self.targets.await_recovery().await
    }

    /// Spreads the faults over the messages, so that a slow machine gets the same mix.
    async fn deal_faults(&self, hits: &mut BTreeMap<Fault, u32>, mut rng: Rng) -> Result {
        let Options { messages, faults, .. } = self.options;
        let mut plan = VecDeque::new();
        while plan.len() < faults as usize {
            let mut deck = self.targets.deck();
            rng.shuffle(&mut deck);
            plan.extend(deck.into_iter().map(|fault| (fault, rng.fork())));
        }
        let share = messages / i64::try_from(plan.len() + 1)?;
        for ((fault, mut rng), turn) in plan.into_iter().zip(1..) {
            self.message_budget.store(share * turn + LEAD.min(messages), Ordering::Relaxed);
            for misses in 0.. {
                if !self.await_messages(share * turn).await {
                    return Ok(());
                }
                sleep(Duration::from_millis(rng.u64(..200))).await;
                self.spare_the_unlucky().await?;
                if self.targets.deal(fault, &self.fleet, &self.journal, rng.fork()).await? {
                    break;
                } else if misses == MAX_MISSES {
                    return Err(format!("{fault:?} does not hit").into());
                }
                eprintln!("{fault:?} missed, and is dealt again");
            }
            *hits.entry(fault).or_default() += 1;
            if turn % 20 == 0 {
                eprintln!("{turn} faults, {} messages", lock(&self.journal).confirmed_messages);
            }
        }
        Ok(())
    }

    /// A message whose only holder dies again and again is poison, for all that AQ can know. So the
    /// faults wait for one that they have hit twice. Attempts that no fault explains still kill it.
    async fn spare_the_unlucky(&self) -> Result {
        let (broker, give_up_at) = (self.database.sibling(BROKER)?, Instant::now() + HUNG_AFTER);
        for (database, queue) in [(&self.database, Queue::Jobs.name()), (&broker, RELAY)] {
            // The faults hit this query too.
            while database.has_one_lost_twice_alone(queue).await.unwrap_or(false)
                && Instant::now() < give_up_at
            {
                sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    }

    /// Waits for this many confirmed messages, and for at least one more than now. Gives false if
    /// the clients have broken down.
    async fn await_messages(&self, count: i64) -> bool {
        let mut latest = (lock(&self.journal).confirmed_messages, Instant::now());
        let count = count.max(latest.0 + 1);
        loop {
            sleep(Duration::from_millis(10)).await;
            let mut journal = lock(&self.journal);
            if journal.confirmed_messages > latest.0 {
                latest = (journal.confirmed_messages, Instant::now());
            } else if latest.1.elapsed() > HUNG_AFTER {
                journal.breakdowns.push(format!("no send was confirmed for {HUNG_AFTER:?}"));
            }
            if latest.0 >= count || !journal.breakdowns.is_empty() {
                return journal.breakdowns.is_empty();
            }
        }
    }

    /// The ways compete, so the others would cover for one that always fails.
    async fn await_every_way(&self) -> Result {
        let give_up_at = Instant::now() + HUNG_AFTER;
        loop {
            let lagging = self.lagging_ways().await?;
            if lagging.is_empty() || Instant::now() > give_up_at {
                lock(&self.journal).breakdowns.extend(lagging);
                return Ok(());
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn lagging_ways(&self) -> Result<Vec<String>> {
        let effects = self.database.rows("SELECT way, count(*) FROM effect GROUP BY way").await?;
        let taken = Taking::ALL.map(|way| {
            let count = effects.iter().find(|[by, _]| *by == way as i64).map_or(0, |[_, n]| *n);
            (format!("taking by {way:?}"), usize::try_from(count).unwrap_or(0))
        });
        let journal = lock(&self.journal);
        let count = |is_counted: &dyn Fn(&Intent) -> bool| {
            journal.confirmed_sends().filter(|send| is_counted(send)).count()
        };
        let sent = Sending::ALL.map(|way| {
            (format!("sending by {way:?}"), count(&|send| send.way == way && !send.queue.is_path()))
        });
        let paths = Queue::PATHS
            .map(|path| (format!("sending to {path:?}"), count(&|send| send.queue == path)));
        // A planted run only has to get something along each path.
        let (ways, fewest) = match self.options.plant {
            Some(_) => (paths.to_vec(), 1),
            None => ([&paths[..], &sent, &taken].concat(), FEWEST_PER_WAY),
        };
        let lagging = ways.into_iter().filter(|(_, count)| *count < fewest);
        Ok(lagging.map(|(way, count)| format!("{way} worked only {count} times")).collect())
    }

    /// Waits until these queues are empty or have stopped shrinking.
    async fn drain(&self, queues: [Queue; 3]) -> Result {
        let mut fewest = (i64::MAX, Instant::now());
        while fewest.0 > 0 && fewest.1.elapsed() < HUNG_AFTER {
            let stored = self.database.stored().await?.into_iter();
            let rows =
                stored.filter(|(queue, _)| queues.contains(queue)).map(|(_, rows)| rows).sum();
            if rows < fewest.0 {
                fewest = (rows, Instant::now());
            }
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    async fn throttle(&self) -> Result {
        for is_resting in [false, true, true, true].into_iter().cycle() {
            let confirmed = lock(&self.journal).confirmed_messages;
            let is_paused = is_resting && confirmed > self.message_budget.load(Ordering::Relaxed);
            // The faults hit this count too.
            if let Ok(stored) = self.database.stored().await {
                let open = stored.into_iter().filter(|(queue, rows)| {
                    *rows < queue.share_of(self.options.backlog) && (queue.is_path() || !is_paused)
                });
                lock(&self.fleet).open(&open.map(|(queue, _)| queue).collect::<Vec<_>>())?;
            }
            sleep(Duration::from_millis(400)).await;
        }
        Ok(())
    }

    async fn tend(&self) {
        loop {
            lock(&self.fleet).tend();
            sleep(Duration::from_millis(20)).await;
        }
    }
}

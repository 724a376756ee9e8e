//! Where each reader's fresh copies start, so that it need not walk over those already consumed.
//! `sql/storage/floors.sql` says why that is exact. Without floors a reader is only slower.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use aq_model::Result;
use aq_store::{Horizon, QueueId, QueueRecord, StoredCopy};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::calls::Function;
use crate::connections::Connections;
use crate::rows::{get, only};

/// The copies that a reader takes between two surveys.
const SURVEY_EVERY: u32 = 200;
/// Each costs every claim a descent of the index.
const MAX_FLOORS: usize = 8;
const MAX_LANES: usize = 10_000;

/// A queue, its version and a reader. A queue that has been on another node comes back with another version.
type LaneKey = (QueueId, i64, String);

#[derive(Clone, Default)]
pub(crate) struct Floors {
    lanes: Arc<Mutex<HashMap<LaneKey, Lane>>>,
    surveys: TaskTracker,
}

/// One reader's floors, in the form that the functions take.
#[derive(Clone, Default)]
pub(crate) struct Known {
    pub(crate) horizon: Option<Horizon>,
    pub(crate) by_rank: BTreeMap<i32, i64>,
}

#[derive(Default)]
struct Lane {
    known: Known,
    /// A later horizon, which holds once these senders have ended.
    promised: Option<(i64, Vec<Option<String>>)>,
    /// How many copies of each rank were read lately.
    traffic: HashMap<i32, u32>,
    read_since_survey: u32,
    latest_arrival: i64,
    is_being_surveyed: bool,
}

impl Floors {
    pub(crate) fn known(&self, queue: &QueueRecord, reader: &str) -> Known {
        let lanes = self.lanes.lock();
        lanes
            .get(&(queue.id, queue.version, reader.to_owned()))
            .map(|lane| lane.known.clone())
            .unwrap_or_default()
    }

    /// Notes what a reader has found at the head of its queue, and now and then raises its floors.
    pub(crate) fn note(
        &self,
        connections: &Connections,
        queue: &QueueRecord,
        reader: &str,
        copies: &[StoredCopy],
    ) {
        if copies.is_empty() || queue.settings.is_exception {
            return;
        }
        let key = (queue.id, queue.version, reader.to_owned());
        let mut lanes = self.lanes.lock();
        if lanes.len() > MAX_LANES {
            lanes.retain(|_, lane| lane.is_being_surveyed);
        }
        let lane = lanes.entry(key.clone()).or_default();
        for position in copies.iter().map(|copy| &copy.position) {
            *lane.traffic.entry(position.rank).or_default() += 1;
            lane.latest_arrival = lane.latest_arrival.max(position.arrival);
            lane.read_since_survey += 1;
        }
        if lane.read_since_survey < SURVEY_EVERY || lane.is_being_surveyed {
            return;
        }
        (lane.read_since_survey, lane.is_being_surveyed) = (0, true);
        let mut survey = Survey {
            known: Known { horizon: lane.known.horizon, by_rank: lane.busiest_ranks() },
            promised: lane.promised.take(),
            latest_arrival: lane.latest_arrival,
        };
        drop(lanes);
        let (floors, connections, queue) = (self.clone(), connections.clone(), queue.clone());
        self.surveys.spawn(async move {
            let surveyed = survey.run(&connections, &queue, &key.2).await;
            if let Some(lane) = floors.lanes.lock().get_mut(&key) {
                lane.is_being_surveyed = false;
                // After a failure the old floors still hold.
                if surveyed.is_ok() {
                    (lane.known, lane.promised) = (survey.known, survey.promised);
                }
            }
        });
    }

    pub(crate) async fn close(&self) {
        self.surveys.close();
        self.surveys.wait().await;
    }
}

impl Lane {
    /// The ranks that deserve a floor, with the floors that they have so far.
    fn busiest_ranks(&mut self) -> BTreeMap<i32, i64> {
        let floors = &self.known.by_rank;
        let mut ranks: Vec<(i32, u32)> = self.traffic.iter().map(|(rank, n)| (*rank, *n)).collect();
        ranks.retain(|(rank, read)| *read > SURVEY_EVERY / 2 || floors.contains_key(rank));
        ranks.sort_by_key(|(_, read)| std::cmp::Reverse(*read));
        self.traffic.retain(|rank, read| {
            *read -= read.div_ceil(16);
            *read > 0 || floors.contains_key(rank)
        });
        let with_floor = |(rank, _)| (rank, floors.get(&rank).copied().unwrap_or(0));
        ranks.into_iter().take(MAX_FLOORS).map(with_floor).collect()
    }
}

struct Survey {
    known: Known,
    promised: Option<(i64, Vec<Option<String>>)>,
    latest_arrival: i64,
}

impl Survey {
    async fn run(
        &mut self,
        connections: &Connections,
        queue: &QueueRecord,
        reader: &str,
    ) -> Result<()> {
        // The horizon comes first: the look below must see all that is committed beneath it.
        if self.known.horizon.is_none_or(|horizon| horizon.arrival <= self.latest_arrival) {
            self.raise_horizon(connections, queue).await?;
        }
        let Known { horizon: Some(horizon), by_rank } = &mut self.known else { return Ok(()) };
        let survey = Function::of(queue, "survey")
            .arg("who", reader)
            .arg("ranks", by_rank.keys().copied().collect::<Vec<_>>())
            .arg("floors", by_rank.values().copied().collect::<Vec<_>>());
        let rows = connections.run_as_service(survey.reading()?).await?;
        if get::<Option<i64>>(only(&rows)?, "era")? != Some(horizon.era) {
            (self.known, self.promised) = (Known::default(), None);
            return Ok(());
        }
        let firsts: Vec<Option<i64>> = get(only(&rows)?, "firsts")?;
        for (floor, first) in by_rank.values_mut().zip(firsts) {
            *floor = first.unwrap_or(i64::MAX).min(horizon.arrival);
        }
        Ok(())
    }

    async fn raise_horizon(
        &mut self,
        connections: &Connections,
        queue: &QueueRecord,
    ) -> Result<()> {
        let call = Function::guarded("horizon").arg("source", queue.id).reading()?;
        let rows = connections.run_as_service(call).await?;
        let row = only(&rows)?;
        let (era, mark) = (get(row, "era")?, get(row, "mark")?);
        let senders: Vec<Option<String>> = get(row, "senders")?;
        if self.known.horizon.is_none_or(|horizon| horizon.era != era) {
            self.known.by_rank.values_mut().for_each(|floor| *floor = 0);
            (self.known.horizon, self.promised) = (Some(Horizon::new(era, 0)), None);
        }
        let reached = match self.promised.take() {
            _ if senders.is_empty() => mark,
            Some(promised) if senders.iter().any(|s| s.is_none() || promised.1.contains(s)) => {
                self.promised = Some(promised);
                return Ok(());
            }
            earlier => {
                self.promised = Some((mark, senders));
                let Some((earlier_mark, _)) = earlier else { return Ok(()) };
                earlier_mark
            }
        };
        self.known.horizon = Some(Horizon::new(era, reached));
        Ok(())
    }
}

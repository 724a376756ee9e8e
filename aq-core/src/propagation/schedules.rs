use std::time::{Duration, SystemTime};

use aq_model::time::{to_duration, to_micros, to_system_time};
use aq_model::{Error, Result, name};
use aq_store::{Catalog, Change, DefinitionRecord, ForwardRecord, Micros, QueueRecord, Unknown};
use serde::{Deserialize, Serialize};

use super::renewals;
use crate::admin::Admin;
use crate::catalog::categories::LINKS;
use crate::catalog::link::LinkRecord;

const SCHEDULES: &str = "schedule";

/// The remote subscribers that a [`Schedule`] is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    queue: Option<String>,
    link: Option<String>,
}

impl Scope {
    /// Those of one queue, wherever they forward to.
    pub fn queue(queue: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), link: None }
    }

    /// Those of any queue that forward over one link.
    pub fn link(link: impl Into<String>) -> Self {
        Self { queue: None, link: Some(link.into()) }
    }

    /// Those of one queue that forward over one link.
    pub fn queue_over_link(queue: impl Into<String>, link: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), link: Some(link.into()) }
    }

    fn covers(&self, queue: &QueueRecord, to: &ForwardRecord) -> bool {
        self.queue.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(&queue.name))
            && self.link.as_ref().is_none_or(|link| to.is_over(link))
    }

    fn key(&self) -> String {
        key(self.queue.as_deref(), self.link.as_deref())
    }
}

fn key(queue: Option<&str>, link: Option<&str>) -> String {
    name::fold(&format!("{}@{}", queue.unwrap_or("*"), link.unwrap_or("*")))
}

/// When messages are propagated. With no schedule, they go at any time and at once.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    start: Option<SystemTime>,
    window: Option<Duration>,
    every: Option<Duration>,
    latency: Duration,
}

impl Schedule {
    /// One endless window from now, with no latency.
    pub fn new() -> Self {
        Self::default()
    }

    /// When the first window opens, by the database's clock. It may be in the past.
    #[must_use]
    pub fn start(mut self, start: SystemTime) -> Self {
        self.start = Some(start);
        self
    }

    /// How long a window stays open. The batch that is under way when it closes is finished.
    #[must_use]
    pub fn window(mut self, window: Duration) -> Self {
        self.window = Some(window);
        self
    }

    /// The time from the opening of one window to that of the next. Without it there is only one.
    #[must_use]
    pub fn every(mut self, interval: Duration) -> Self {
        self.every = Some(interval);
        self
    }

    /// How long a runner rests once it has moved everything, so that messages gather into batches.
    #[must_use]
    pub fn latency(mut self, latency: Duration) -> Self {
        self.latency = latency;
        self
    }

    fn to_timing(&self, now: Micros) -> Result<Timing> {
        match (self.window, self.every) {
            (Some(Duration::ZERO), _) => return Err(Error::invalid("a window cannot be empty")),
            (None, Some(_)) => {
                return Err(Error::invalid("a schedule that repeats needs a window"));
            }
            (Some(window), Some(every)) if every < window => {
                let text = format!("a window of {window:?} cannot repeat every {every:?}");
                return Err(Error::invalid(text));
            }
            _ => {}
        }
        let since_1970 = |start: SystemTime| {
            let since = start.duration_since(SystemTime::UNIX_EPOCH);
            to_micros("start", since.map_err(|_| Error::invalid("the start is before 1970"))?)
        };
        Ok(Timing {
            start: self.start.map_or(Ok(now), since_1970)?,
            window: self.window.map(|span| to_micros("window", span)).transpose()?,
            every: self.every.map(|span| to_micros("interval", span)).transpose()?,
            latency: to_micros("latency", self.latency)?,
            unknown: Unknown::default(),
        })
    }
}

/// A schedule as it is defined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// Its queue; `None` is any.
    pub queue: Option<String>,
    /// Its link; `None` is any, or none.
    pub link: Option<String>,
    /// Whether it lets messages move.
    pub enabled: bool,
    /// When its first window opens; `None` if it only disables.
    pub start: Option<SystemTime>,
    /// How long a window lasts; `None` is for ever.
    pub window: Option<Duration>,
    /// How often a window opens; `None` is once.
    pub every: Option<Duration>,
    /// How long a runner rests once it has moved everything.
    pub latency: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Timing {
    start: Micros,
    window: Option<Micros>,
    every: Option<Micros>,
    latency: Micros,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Serialize, Deserialize)]
struct Record {
    scope: Scope,
    enabled: bool,
    timing: Option<Timing>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record {
    fn new(scope: Scope) -> Self {
        Self { scope, enabled: true, timing: None, unknown: Unknown::default() }
    }
}

/// What all the schedules together say about one remote subscriber.
pub(crate) struct Timetable {
    enabled: bool,
    timing: Timing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Disabled,
    Open { until: Option<Micros> },
    Closed { until: Option<Micros> },
}

impl Timetable {
    /// The names of the schedules that may apply, the narrowest first.
    pub(crate) fn keys(queue: &QueueRecord, to: &ForwardRecord) -> [String; 3] {
        let (queue, link) = (Some(queue.name.as_str()), to.link.as_deref());
        [key(queue, link), key(queue, None), key(None, link)]
    }

    /// Any schedule can disable, and the narrowest gives the times.
    pub(crate) fn of(catalog: &Catalog, queue: &QueueRecord, to: &ForwardRecord) -> Result<Self> {
        let keys = Self::keys(queue, to);
        let stored = keys.iter().filter_map(|key| catalog.find_definition(SCHEDULES, key));
        let records: Vec<Record> = stored.map(DefinitionRecord::parse).collect::<Result<_>>()?;
        Ok(Self {
            enabled: queue.settings.dequeue_enabled && records.iter().all(|record| record.enabled),
            timing: records.into_iter().find_map(|record| record.timing).unwrap_or_default(),
        })
    }

    pub(crate) fn latency(&self) -> Duration {
        to_duration(self.timing.latency)
    }

    pub(crate) fn gate(&self, now: Micros) -> Gate {
        let Timing { start, window, every, .. } = self.timing;
        if !self.enabled {
            return Gate::Disabled;
        } else if now < start {
            return Gate::Closed { until: Some(start) };
        }
        let opened = every.map_or(start, |every| now - (now - start) % every.max(1));
        match window.map(|window| opened + window) {
            Some(closes) if closes <= now => {
                Gate::Closed { until: every.map(|every| opened + every) }
            }
            until => Gate::Open { until },
        }
    }
}

pub(super) fn removing_schedules_of_link(
    catalog: &Catalog,
    link: &str,
) -> impl Iterator<Item = Change> {
    let ending = name::fold(&format!("@{link}"));
    let its = catalog.defined(SCHEDULES).filter(move |stored| stored.name.ends_with(&ending));
    its.map(|stored| Change::undefining(SCHEDULES, &stored.name))
}

/// Disables propagation over every link, in this copy of the definitions only.
pub(crate) fn disable_links(catalog: &mut Catalog) -> Result<()> {
    for scope in Vec::from_iter(catalog.defined(LINKS).map(|link| Scope::link(&link.name))) {
        let key = scope.key();
        let old = catalog.find_definition(SCHEDULES, &key).map(DefinitionRecord::parse::<Record>);
        let old = old.transpose()?.unwrap_or_else(|| Record::new(scope));
        let change = catalog.defining(SCHEDULES, &key, &Record { enabled: false, ..old })?;
        if let Some(Change::PutDefinition { definition }) = change {
            catalog.definitions.retain(|d| d.category != SCHEDULES || d.name != definition.name);
            catalog.definitions.push(definition);
        }
    }
    Ok(())
}

impl Admin {
    /// Sets or replaces a schedule. One that is disabled stays so. Without a start, it keeps the
    /// one that it had if the window and the interval are the same, and otherwise starts now.
    ///
    /// ```
    /// # use aq_core::*;
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let admin = aq.admin();
    /// # admin.ensure_queue(QueueSpec::new("orders").multi_consumer()).await?;
    /// let hourly = Schedule::new().window(Duration::from_secs(300)).every(Duration::from_secs(3600));
    /// admin.schedule_propagation(Scope::queue("orders"), hourly).await?;
    /// # Ok(()) }
    /// ```
    pub async fn schedule_propagation(&self, scope: Scope, schedule: Schedule) -> Result<()> {
        self.engine.check_open()?;
        let new = schedule.to_timing(self.engine.store.now().await?)?;
        let is_alike = |old: &Timing| (old.window, old.every) == (new.window, new.every);
        self.edit_schedule(scope, |record| {
            let old = record.timing.take().unwrap_or_else(|| new.clone());
            let start =
                if schedule.start.is_none() && is_alike(&old) { old.start } else { new.start };
            record.timing = Some(Timing { start, unknown: old.unknown, ..new });
        })
        .await
    }

    /// Removes a schedule, after which messages move at once unless a wider one applies.
    pub async fn unschedule_propagation(&self, scope: Scope) -> Result<()> {
        self.edit(None, |catalog| {
            if catalog.find_definition(SCHEDULES, &scope.key()).is_none() {
                let text = format!("there is no schedule for {:?}", scope.key());
                return Err(Error::not_found(text).with_ora(24042));
            }
            let removal = Change::undefining(SCHEDULES, &scope.key());
            Ok(renewals(catalog, |queue, to| scope.covers(queue, to)).chain([removal]).collect())
        })
        .await
    }

    /// Makes messages wait in the source. Only a batch that is under way may still arrive.
    pub async fn disable_propagation(&self, scope: Scope) -> Result<()> {
        self.edit_schedule(scope, |record| record.enabled = false).await
    }

    /// Undoes [`disable_propagation`](Self::disable_propagation) for the same scope.
    pub async fn enable_propagation(&self, scope: Scope) -> Result<()> {
        self.edit_schedule(scope, |record| record.enabled = true).await
    }

    /// All schedules. On PostgreSQL only an administrator sees any.
    pub async fn schedules(&self) -> Result<Vec<ScheduleInfo>> {
        let describe = |stored: &DefinitionRecord| {
            let Record { scope: Scope { queue, link }, enabled, timing, .. } = stored.parse()?;
            let start = timing.as_ref().map(|timing| to_system_time(timing.start));
            let Timing { window, every, latency, .. } = timing.unwrap_or_default();
            let (window, every) = (window.map(to_duration), every.map(to_duration));
            let latency = to_duration(latency);
            Ok(ScheduleInfo { queue, link, enabled, start, window, every, latency })
        };
        let catalog = self.read(None).await?;
        let mut all: Vec<_> = catalog.defined(SCHEDULES).map(describe).collect::<Result<_>>()?;
        all.sort_by_cached_key(|info| key(info.queue.as_deref(), info.link.as_deref()));
        Ok(all)
    }

    async fn edit_schedule(&self, scope: Scope, edit: impl Fn(&mut Record)) -> Result<()> {
        self.edit(None, |catalog| {
            if let Some(queue) = &scope.queue {
                crate::catalog::subscribers::subscribable(catalog, queue)?;
            }
            scope.link.iter().try_for_each(|link| LinkRecord::named(catalog, link).map(drop))?;
            let old = catalog.find_definition(SCHEDULES, &scope.key());
            let new = || Ok(Record::new(scope.clone()));
            let mut record = old.map_or_else(new, DefinitionRecord::parse)?;
            edit(&mut record);
            let change = if record.enabled && record.timing.is_none() {
                old.map(|old| Change::undefining(SCHEDULES, &old.name))
            } else {
                catalog.defining(SCHEDULES, &scope.key(), &record)?
            };
            let Some(change) = change else { return Ok(Vec::new()) };
            Ok(renewals(catalog, |queue, to| scope.covers(queue, to)).chain([change]).collect())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::{Gate, Timetable, Timing};

    #[test]
    fn windows_open_at_the_start_and_after_each_interval() {
        let gate = |window, every, now| {
            Timetable {
                enabled: true,
                timing: Timing { start: 100, window, every, ..Timing::default() },
            }
            .gate(now)
        };
        assert_eq!(gate(None, None, 99), Gate::Closed { until: Some(100) });
        assert_eq!(gate(None, None, 100), Gate::Open { until: None });
        assert_eq!(gate(Some(10), None, 109), Gate::Open { until: Some(110) });
        assert_eq!(gate(Some(10), None, 110), Gate::Closed { until: None });
        assert_eq!(gate(Some(10), Some(50), 110), Gate::Closed { until: Some(150) });
        assert_eq!(gate(Some(10), Some(50), 1150), Gate::Open { until: Some(1160) });
        assert_eq!(gate(Some(50), Some(50), 149), Gate::Open { until: Some(150) });
    }
}

//! Sources: queues and topics of outside brokers, whose messages a runner brings in.

use std::time::SystemTime;

use aq_expr::Rule;
use aq_model::time::to_system_time;
use aq_model::{Error, ErrorKind, Limits, Missing, Result, name};
use aq_store::{Catalog, Change, DefinitionRecord, Unknown};
use serde::{Deserialize, Serialize};

use super::jobs::Progress;
use super::jobs::position::{Position, PositionState};
use super::status::PropagationState;
use crate::admin::{Admin, Put, already_exists, sorted_by_name};
use crate::catalog::categories::SOURCES;
use crate::catalog::link::LinkRecord;
use crate::config::Config;
use crate::connector::AddressKind;
use crate::engine::queues::takes_no_enqueue;
use crate::engine::transforms::transform_named;

/// Describes a queue or topic at a broker, whose messages a [`Runner`](crate::Runner) moves into a
/// queue here. A message that the link's [connector](crate::connector) knows as a repeat of one within
/// that queue's deduplication window is dropped.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    from: String,
    queue: String,
    selector: Setting,
    rule: Setting,
    transform: Setting,
    rejects: Setting,
}

/// `None` if it is not named, and `Some(None)` if it is to be removed.
type Setting = Option<Option<String>>;

impl Source {
    /// `from` is `ADDRESS@LINK`, with the address in a form that the link's connector knows.
    pub fn new(name: impl Into<String>, from: impl Into<String>, queue: impl Into<String>) -> Self {
        let (name, from, queue) = (name.into(), from.into(), queue.into());
        Self { name, from, queue, selector: None, rule: None, transform: None, rejects: None }
    }

    /// Has the broker send only what this JMS selector matches. The rest stays there.
    #[must_use]
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.selector = Some(Some(selector.into()));
        self
    }

    /// Lets in only the messages for which this expression is true. Others from a queue go to the
    /// [rejects](Self::rejects); others from a topic are skipped, as by any subscriber.
    #[must_use]
    pub fn rule(mut self, rule: impl Into<String>) -> Self {
        self.rule = Some(Some(rule.into()));
        self
    }

    /// Passes each message through a stored transformation, after the rule.
    #[must_use]
    pub fn transform(mut self, name: impl Into<String>) -> Self {
        self.transform = Some(Some(name.into()));
        self
    }

    /// The queue for messages that fail the rule or the transformation, or that the source's queue
    /// refuses: `NAME.rejects` by default. It is created if need be. They arrive as they came, with
    /// the property `AQ_RejectReason`.
    #[must_use]
    pub fn rejects(mut self, queue: impl Into<String>) -> Self {
        self.rejects = Some(Some(queue.into()));
        self
    }

    /// Has no selector. A source that exists otherwise keeps the one that it has.
    #[must_use]
    pub fn without_selector(mut self) -> Self {
        self.selector = Some(None);
        self
    }

    /// Has no rule. A source that exists otherwise keeps the one that it has.
    #[must_use]
    pub fn without_rule(mut self) -> Self {
        self.rule = Some(None);
        self
    }

    /// Has no transformation. A source that exists otherwise keeps the one that it has.
    #[must_use]
    pub fn without_transform(mut self) -> Self {
        self.transform = Some(None);
        self
    }

    /// Sends its rejects to `NAME.rejects`. A source that exists otherwise keeps the queue that it has.
    #[must_use]
    pub fn default_rejects(mut self) -> Self {
        self.rejects = Some(None);
        self
    }

    /// What it does not name comes from `old`.
    fn into_record(self, old: Option<&SourceRecord>, limits: &Limits) -> Result<SourceRecord> {
        let Self { name, from, queue, selector, rule, transform, rejects } = self;
        name::key("source", &name)?;
        let unlinked = || Error::invalid("a source is at ADDRESS@LINK, and this one names no link");
        let (address, link) = from.rsplit_once('@').ok_or_else(unlinked)?;
        name::key("link", link)?;
        let rejects = rejects.unwrap_or_else(|| Some(old?.rejects.clone()));
        let rejects = rejects.unwrap_or_else(|| format!("{name}.rejects"));
        if name::queue_key(&queue)? == name::queue_key(&rejects)? {
            return Err(Error::invalid("a source's rejects need a queue of their own"));
        }
        let selector = selector.unwrap_or_else(|| old?.selector.clone());
        let rule = rule.unwrap_or_else(|| old?.rule.clone());
        let transform = transform.unwrap_or_else(|| old?.transform.clone());
        transform.as_deref().map(|name| name::key("transformation", name)).transpose()?;
        rule.iter().chain(&selector).try_for_each(|text| name::check_text("rule", text))?;
        rule.as_deref().map(|rule| Rule::parse(rule, limits)).transpose()?;
        selector.as_deref().map(|selector| Rule::parse_selector(selector, limits)).transpose()?;
        let id = uuid::Uuid::new_v4().simple().to_string();
        let (address, link) = (address.to_owned(), link.to_owned());
        let unknown = Unknown::default();
        Ok(SourceRecord { id, address, link, queue, selector, rule, transform, rejects, unknown })
    }
}

/// The views in SQL read it too.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SourceRecord {
    /// Unique among all databases.
    pub(crate) id: String,
    pub(crate) address: String,
    pub(crate) link: String,
    pub(crate) queue: String,
    pub(crate) selector: Option<String>,
    pub(crate) rule: Option<String>,
    pub(crate) transform: Option<String>,
    pub(crate) rejects: String,
    #[serde(flatten)]
    unknown: Unknown,
}

impl SourceRecord {
    pub(crate) fn checkpoint(&self) -> String {
        format!("source/{}", self.id)
    }

    /// Fails if the broker cannot apply its selector.
    pub(crate) fn check_selector(&self, kind: AddressKind) -> Result<()> {
        if self.selector.is_some() && !kind.has_selectors {
            let text = format!("the broker of link {:?} has no selectors; use a rule", self.link);
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        Ok(())
    }

    /// Checks what it refers to, and spells the names as they are defined. It gives what its address
    /// names, if this client has the connector.
    fn resolve(&mut self, catalog: &Catalog, config: &Config) -> Result<Option<AddressKind>> {
        let link = LinkRecord::named(catalog, &self.link)?;
        let broker: LinkRecord = link.parse()?;
        if !broker.is_broker(&config.connectors) {
            return Err(Error::invalid(format!(
                "link {:?} leads to a database, not a broker; add a remote subscriber there",
                link.name
            )));
        }
        self.link.clone_from(&link.name);
        let kind = broker.check_address(config, &self.address)?;
        kind.map(|kind| self.check_selector(kind)).transpose()?;
        let queue = catalog.queue(&self.queue)?;
        self.queue.clone_from(&queue.name);
        let mut both = [Some(queue), catalog.find_queue(&self.rejects)].into_iter().flatten();
        if let Some(wrong) = both.find(|queue| queue.settings.is_exception) {
            return Err(takes_no_enqueue(&wrong.name));
        }
        if let Some(name) = &mut self.transform {
            name.clone_from(&transform_named(&catalog.definitions, name)?.name);
        }
        Ok(kind)
    }

    /// Fails if a source refers to the link or transformation `name`, in the field that `pick` gives.
    pub(crate) fn check_unused(
        catalog: &Catalog,
        (what, name): (&str, &str),
        pick: fn(Self) -> Option<String>,
    ) -> Result<()> {
        for stored in catalog.defined(SOURCES) {
            if pick(stored.parse()?).is_some_and(|used| used.eq_ignore_ascii_case(name)) {
                let text = format!("{what} {name:?} is used by source {:?}", stored.name);
                return Err(Error::new(ErrorKind::InUse, text));
            }
        }
        Ok(())
    }
}

/// A [`Source`] and how it is getting on. A runner's death may leave the last messages uncounted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceStatus {
    /// Its name.
    pub name: String,
    /// The address at the broker.
    pub address: String,
    /// The link to the broker.
    pub link: String,
    /// Where its messages go.
    pub queue: String,
    /// Its selector.
    pub selector: Option<String>,
    /// Its rule.
    pub rule: Option<String>,
    /// Its transformation.
    pub transform: Option<String>,
    /// Its queue of rejects.
    pub rejects: String,
    /// Running, failing or unattended.
    pub state: PropagationState,
    /// Messages that were stored in its queue.
    pub received: u64,
    /// Messages that were dropped because they had come before, with the same id and content.
    pub repeats: u64,
    /// Messages that went to its queue of rejects.
    pub rejected: u64,
    /// Messages of a topic that its rule did not want.
    pub skipped: u64,
    /// At most this many messages were dropped by the broker before the source had read them.
    pub lost: u64,
    /// Which were dropped last.
    pub last_loss: Option<String>,
    /// When the source noticed that.
    pub last_loss_at: Option<SystemTime>,
    /// How many tries have failed since the last success.
    pub failures: u32,
    /// Why the latest failed try failed, even if others have succeeded since.
    pub last_error: Option<String>,
    /// When that was.
    pub last_error_at: Option<SystemTime>,
    /// When a batch was last stored.
    pub last_success_at: Option<SystemTime>,
}

impl Admin {
    /// Adds a source, and fails if the name is taken. Nothing connects until a runner does.
    pub async fn add_source(&self, source: Source) -> Result<()> {
        self.put_source(source, Put::Create).await
    }

    /// Adds a source, or gives the one that exists the settings that are named; the others stay.
    /// Its address, link and queue cannot change, nor the selector of a topic, for which a broker
    /// would drop its messages.
    ///
    /// ```
    /// # use aq_core::*;
    /// # async fn example(admin: Admin) -> Result<()> {
    /// admin.ensure_link(Link::new("legacy", "amqp://broker.example")).await?;
    /// admin.ensure_source(Source::new("returns", "returns@legacy", "inbox")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn ensure_source(&self, source: Source) -> Result<()> {
        self.put_source(source, Put::Ensure).await
    }

    /// Removes a source. Its queue of rejects stays, and so does its subscription at the broker.
    pub async fn remove_source(&self, name: &str) -> Result<()> {
        name::key("source", name)?;
        let missing = || Error::from(Missing::Source(name.into()));
        let catalog = self.read(None).await?;
        let old: SourceRecord =
            catalog.find_definition(SOURCES, name).ok_or_else(missing)?.parse()?;
        self.edit(Some(&[]), |_| Ok(vec![Change::undefining(SOURCES, name)])).await?;
        match catalog.find_queue(&old.queue) {
            Some(queue) => {
                self.engine.drop_checkpoint(queue, &Position::checkpoint(&old.id)).await?;
                self.engine.drop_checkpoint(queue, &old.checkpoint()).await
            }
            None => Ok(()),
        }
    }

    /// All sources, by name. On PostgreSQL only an administrator sees any.
    pub async fn sources(&self) -> Result<Vec<SourceStatus>> {
        let (catalog, mut all) = (self.read(None).await?, Vec::new());
        let down = self.down_nodes().await?;
        for stored in catalog.defined(SOURCES) {
            let source: SourceRecord = stored.parse()?;
            let (mut progress, mut state) = (Progress::default(), PropagationState::Failing);
            let mut position = PositionState::default();
            match catalog.queue(&source.queue).map(|queue| (queue, down.cause_for(queue))) {
                Ok((_, cause @ Some(_))) => {
                    (state, progress.last_error) = (PropagationState::Unreachable, cause);
                }
                Ok((queue, None)) => {
                    position = Position::read(&self.engine, queue, &source.id).await?.state;
                    let checkpoints = self.engine.store.require_checkpoints()?;
                    let checkpoint = checkpoints.checkpoint(queue, &source.checkpoint()).await?;
                    progress = checkpoint.parse()?;
                    state = PropagationState::of(&progress, &checkpoint);
                }
                Err(missing) => progress.last_error = Some(missing.to_string()),
            }
            all.push(SourceStatus {
                name: stored.name.clone(),
                address: source.address,
                link: source.link,
                queue: source.queue,
                selector: source.selector,
                rule: source.rule,
                transform: source.transform,
                rejects: source.rejects,
                state,
                received: progress.sent,
                repeats: progress.repeats,
                rejected: progress.rejected,
                skipped: progress.skipped,
                lost: position.lost,
                last_loss: position.last_loss,
                last_loss_at: position.last_loss_at.map(to_system_time),
                failures: progress.failures,
                last_error: progress.last_error,
                last_error_at: progress.last_error_at.map(to_system_time),
                last_success_at: progress.last_success_at.map(to_system_time),
            });
        }
        Ok(sorted_by_name(all, |status| &status.name))
    }

    async fn put_source(&self, source: Source, put: Put) -> Result<()> {
        let (name, config) = (&source.name, &self.engine.config);
        let plan = |catalog: &Catalog| {
            let stored = catalog.find_definition(SOURCES, name);
            if let Some(stored) = stored.filter(|_| put == Put::Create) {
                return Err(already_exists("source", &stored.name, None));
            }
            let old = stored.map(DefinitionRecord::parse::<SourceRecord>).transpose()?;
            let mut new = source.clone().into_record(old.as_ref(), &config.limits)?;
            let may_be_topic = new.resolve(catalog, config)?.is_none_or(|kind| kind.is_topic);
            if let Some(old) = old {
                let lasting = |s: &SourceRecord| {
                    let selector = s.selector.clone().filter(|_| may_be_topic);
                    (s.address.clone(), name::fold(&s.link), name::fold(&s.queue), selector)
                };
                if lasting(&old) != lasting(&new) {
                    return Err(Error::invalid(format!(
                        "the address, link and queue of source {name:?} cannot be changed, nor \
                         a topic's selector; add another source"
                    )));
                }
                (new.id, new.unknown) = (old.id, old.unknown);
            }
            Ok(new)
        };
        let catalog = self.read(None).await?;
        let rejects = plan(&catalog)?.rejects;
        if catalog.find_queue(&rejects).is_none() {
            self.ensure_queue(rejects.as_str()).await?;
        }
        self.edit(None, |catalog| {
            Ok(Vec::from_iter(catalog.defining(SOURCES, name, &plan(catalog)?)?))
        })
        .await
    }
}

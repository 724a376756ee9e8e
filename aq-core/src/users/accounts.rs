//! How users are kept: all in one definition, so that a server follows them with one read.

use std::collections::BTreeMap;

use aq_model::{Error, ErrorKind, Missing, Result, name};
use aq_store::{
    Catalog, Change, Grant, Privilege, QueueId, QueueRecord, SubscriberRecord, Unknown, Via,
};
use serde::{Deserialize, Serialize};

use super::UserInfo;
use crate::admin::Admin;
use crate::catalog::grants::USERS;
use crate::catalog::subscribers::subscribable;
use crate::engine::queues::not_a_subscriber;
use crate::engine::transforms::transform_named;

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Accounts {
    pub(super) by_key: BTreeMap<String, Account>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) name: String,
    /// In the PHC string format.
    pub(super) hash: String,
    pub(super) grants: Vec<Granted>,
    #[serde(flatten)]
    pub(super) unknown: Unknown,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Granted {
    /// The number tells the queue from a later one of the same name.
    queue: Option<(String, QueueId)>,
    privilege: Privilege,
    /// The id does that for a subscriber.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subscriber: Option<(String, Option<String>)>,
    /// Dropping a transformation removes the grants on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    transform: Option<String>,
}

impl Granted {
    /// Fails unless the catalog has what the grant is on.
    pub(super) fn new(grant: &Grant, catalog: &Catalog) -> Result<Self> {
        let queue = grant.queue.as_deref().map(|queue| catalog.queue(queue)).transpose()?;
        let subscriber = queue.zip(grant.subscriber.as_deref());
        let subscriber = subscriber.map(|(queue, name)| subscriber_of(queue, name)).transpose()?;
        let stored = |name| transform_named(&catalog.definitions, name);
        let transform = grant.transform.as_deref().map(stored).transpose()?;
        Ok(Self {
            queue: queue.map(|queue| (queue.name.clone(), queue.id)),
            privilege: grant.privilege,
            subscriber: subscriber.map(|found| (found.name.clone(), found.settings.id.clone())),
            transform: transform.map(|found| found.name.clone()),
        })
    }

    /// Whether the very queue and subscriber that it was given on are still there.
    fn stands(&self, queues: &[QueueRecord]) -> bool {
        let Some((_, number)) = &self.queue else { return true };
        let Some(queue) = queues.iter().find(|queue| queue.id == *number) else { return false };
        self.subscriber.as_ref().is_none_or(|(name, id)| {
            id.is_some() && queue.find_subscriber(name).is_some_and(|it| it.settings.id == *id)
        })
    }
}

fn subscriber_of<'a>(queue: &'a QueueRecord, name: &str) -> Result<&'a SubscriberRecord> {
    queue.find_subscriber(name).ok_or_else(|| not_a_subscriber(name, &queue.name))
}

impl Account {
    pub(super) fn info(&self) -> UserInfo {
        let grant = |granted: &Granted| {
            let mut grant = Grant::on_any_queue(granted.privilege, &self.name);
            grant.queue = granted.queue.as_ref().map(|(name, _)| name.clone());
            grant.subscriber = granted.subscriber.as_ref().map(|(name, _)| name.clone());
            grant.transform = granted.transform.clone();
            grant
        };
        UserInfo { name: self.name.clone(), grants: self.grants.iter().map(grant).collect() }
    }
}

impl Accounts {
    fn of(catalog: &Catalog) -> Result<Self> {
        match catalog.find_definition(USERS, USERS) {
            Some(hidden) if hidden.source.is_empty() => {
                let text = "only a database role with the privilege manage can read the users";
                Err(Error::new(ErrorKind::PermissionDenied, text))
            }
            stored => stored.map_or_else(|| Ok(Self::default()), |stored| stored.parse()),
        }
    }

    pub(super) fn named(&mut self, name: &str) -> Result<&mut Account> {
        let missing = || Error::from(Missing::User(name.into()));
        self.by_key.get_mut(&name::key("user", name)?).ok_or_else(missing)
    }
}

impl Admin {
    /// Leaves out the grants on queues and subscribers that have gone.
    pub(super) async fn read_accounts(&self) -> Result<Accounts> {
        self.engine.check_open()?;
        let store = &self.engine.store;
        let mut accounts =
            Accounts::of(&store.catalog().read(Via::Background, Some(&[USERS.to_owned()])).await?)?;
        let grants = accounts.by_key.values().flat_map(|account| &account.grants);
        let names = Vec::from_iter(grants.filter_map(|g| Some(name::fold(&g.queue.as_ref()?.0))));
        if !names.is_empty() {
            let queues = store.catalog().read(Via::Background, Some(&names)).await?.queues;
            for account in accounts.by_key.values_mut() {
                account.grants.retain(|granted| granted.stands(&queues));
            }
        }
        Ok(accounts)
    }

    /// Gives a subscriber the id that grants know it by, unless it has one.
    pub(super) async fn identify_subscriber(&self, queue: &str, name: &str) -> Result<()> {
        self.edit(Some(&[name::queue_key(queue)?]), |catalog| {
            let queue = subscribable(catalog, queue)?;
            let mut subscriber = subscriber_of(queue, name)?.clone();
            if subscriber.settings.id.is_some() {
                return Ok(Vec::new());
            }
            subscriber.settings.id = Some(uuid::Uuid::new_v4().simple().to_string());
            Ok(vec![Change::PutSubscriber { queue: queue.id, subscriber }])
        })
        .await
    }

    pub(super) async fn edit_accounts(
        &self,
        keys: Vec<String>,
        change: impl Fn(&Catalog, &mut Accounts) -> Result<()>,
    ) -> Result<()> {
        let names = Vec::from_iter([USERS.to_owned()].into_iter().chain(keys));
        self.edit(Some(&names), |catalog| {
            let mut accounts = Accounts::of(catalog)?;
            change(catalog, &mut accounts)?;
            if accounts.by_key.is_empty() {
                return Ok(vec![Change::undefining(USERS, USERS)]);
            }
            Ok(Vec::from_iter(catalog.defining(USERS, USERS, &accounts)?))
        })
        .await
    }
}

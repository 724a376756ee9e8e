//! How users are kept: all in one definition, so that a server follows them with one read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::UserInfo;
use crate::admin::Admin;
use crate::store::{Catalog, Change, QueueId, QueueRecord, Unknown};
use crate::{Error, ErrorKind, Grant, Privilege, Result, name};

/// The definition's category and name. PostgreSQL shows its text only to administrators.
const USERS: &str = "user accounts";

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
}

impl Granted {
    pub(super) fn new(privilege: Privilege, queue: Option<&QueueRecord>) -> Self {
        Self { queue: queue.map(|queue| (queue.name.clone(), queue.id)), privilege }
    }
}

impl Account {
    pub(super) fn info(&self) -> UserInfo {
        let grant = |granted: &Granted| Grant {
            grantee: self.name.clone(),
            queue: granted.queue.as_ref().map(|(name, _)| name.clone()),
            privilege: granted.privilege,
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
        let missing = || Error::not_found(format!("user {name:?} does not exist"));
        self.by_key.get_mut(&name::key("user", name)?).ok_or_else(missing)
    }
}

impl Admin {
    /// Leaves out the grants on queues that have been dropped.
    pub(super) async fn read_accounts(&self) -> Result<Accounts> {
        self.engine.check_open()?;
        let store = &self.engine.store;
        let mut accounts = Accounts::of(&store.catalog_in_background(&[USERS.to_owned()]).await?)?;
        let grants = accounts.by_key.values().flat_map(|account| &account.grants);
        let names = Vec::from_iter(grants.filter_map(|g| Some(name::fold(&g.queue.as_ref()?.0))));
        if !names.is_empty() {
            let queues = store.catalog_in_background(&names).await?.queues;
            let exists = |(_, id): &(String, QueueId)| queues.iter().any(|queue| queue.id == *id);
            for account in accounts.by_key.values_mut() {
                account.grants.retain(|granted| granted.queue.as_ref().is_none_or(exists));
            }
        }
        Ok(accounts)
    }

    pub(super) async fn edit_accounts(
        &self,
        queue_key: Option<String>,
        change: impl Fn(&Catalog, &mut Accounts) -> Result<()>,
    ) -> Result<()> {
        let names = Vec::from_iter([USERS.to_owned()].into_iter().chain(queue_key));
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

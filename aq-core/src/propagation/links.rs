use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{Catalog, Change, DefinitionRecord};

use super::renewals;
use super::schedules::removing_schedules_of_link;
use super::sources::SourceRecord;
use crate::admin::{Admin, Put, already_exists, sorted_by_name};
use crate::catalog::categories::LINKS;
use crate::catalog::link::{Link, LinkRecord};

/// A link as it is defined, without anything secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkInfo {
    /// Its name.
    pub name: String,
    /// Its URL, less the password and the parameters.
    pub address: String,
}

fn check_unused(catalog: &Catalog, name: &str) -> Result<()> {
    for queue in &catalog.queues {
        if let Some((subscriber, _)) = queue.forwards().find(|(_, to)| to.is_over(name)) {
            let text = format!(
                "link {name:?} is used by subscriber {:?} of queue {:?}",
                subscriber.name, queue.name
            );
            return Err(Error::new(ErrorKind::InUse, text));
        }
    }
    SourceRecord::check_unused(catalog, ("link", name), |source| Some(source.link))
}

impl Admin {
    /// Adds a link, and fails if the name is taken. Nothing connects to it until a runner does.
    pub async fn add_link(&self, link: Link) -> Result<()> {
        self.put_link(link, Put::Create).await
    }

    /// Adds a link, or gives the one that exists this URL. Its password stays unless another is
    /// named, or the user, scheme, host or port changes. A new URL must lead to the same database, or
    /// the batch that is under way may reach both.
    ///
    /// ```
    /// # use aq_core::*;
    /// # async fn example(admin: Admin) -> Result<()> {
    /// let paris = Link::new("paris", "postgres://hub@paris.example/shop");
    /// admin.ensure_link(paris.password(Secret::env("PARIS_PASSWORD"))).await?;
    /// admin.ensure_subscriber("orders", Subscriber::new("out").forward_to("orders@paris")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn ensure_link(&self, link: Link) -> Result<()> {
        self.put_link(link, Put::Ensure).await
    }

    /// Removes a link that no subscriber or source uses, with its schedules.
    pub async fn remove_link(&self, name: &str) -> Result<()> {
        name::key("link", name)?;
        self.edit(None, |catalog| {
            LinkRecord::named(catalog, name)?;
            check_unused(catalog, name)?;
            let link = Change::undefining(LINKS, name);
            Ok(removing_schedules_of_link(catalog, name).chain([link]).collect())
        })
        .await
    }

    /// All links, by name. On PostgreSQL only an administrator sees any.
    pub async fn links(&self) -> Result<Vec<LinkInfo>> {
        let describe = |stored: &DefinitionRecord| {
            Ok(LinkInfo {
                name: stored.name.clone(),
                address: stored.parse::<LinkRecord>()?.address,
            })
        };
        let links = self.read(None).await?.defined(LINKS).map(describe).collect::<Result<_>>()?;
        Ok(sorted_by_name(links, |link: &LinkInfo| &link.name))
    }

    async fn put_link(&self, link: Link, put: Put) -> Result<()> {
        let (name, names_password) = (link.name.clone(), link.names_password);
        // A URL given in the place of the name must not come back in the error.
        if name.contains(':') {
            return Err(Error::invalid(
                "a link's name cannot have a colon; give the name, then the URL",
            ));
        }
        name::key("link", &name)?;
        let config = &self.engine.config;
        self.edit(None, |catalog| {
            if put == Put::Create && LinkRecord::named(catalog, &name).is_ok() {
                return Err(already_exists("link", &name, None));
            }
            let old =
                catalog.find_definition(LINKS, &name).map(DefinitionRecord::parse).transpose()?;
            let mut record = LinkRecord::of(link.clone(), old.as_ref(), config)?;
            if let Some(old) = old {
                if old.is_broker(&config.connectors) != record.is_broker(&config.connectors) {
                    let fixed = "a link in use cannot change between a database and a broker";
                    check_unused(catalog, &name).map_err(|error| error.context(fixed))?;
                }
                if !config.connectors.are_alike(&old.url, &record.url) {
                    let fixed = "a link in use cannot change to another kind of broker";
                    check_unused(catalog, &name).map_err(|error| error.context(fixed))?;
                }
                if !names_password {
                    record.keep_password_of(&old)?;
                }
                record.unknown = old.unknown;
            }
            let Some(change) = catalog.defining(LINKS, &name, &record)? else {
                return Ok(Vec::new());
            };
            Ok(renewals(catalog, |_, to| to.is_over(&name)).chain([change]).collect())
        })
        .await
    }
}

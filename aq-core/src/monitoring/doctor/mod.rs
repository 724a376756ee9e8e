//! The doctor judges what the other monitoring calls report, and asks the store about itself.

mod holds;
pub(crate) mod queues;
pub(crate) mod recurring;
mod retries;
pub(crate) mod routing;
pub(crate) mod runners;
pub(crate) mod transforms;

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

use aq_model::{Result, into_future, opaque_debug};
use aq_store::Format;

use crate::admin::Admin;
use crate::client;
use crate::config::Config;
use crate::engine::Engine;

pub use aq_store::{Finding, FindingKind, Severity};

/// Looks for what is wrong, when awaited, and gives its findings with the worst first. It comes
/// from [`Admin::doctor`] or [`Config::doctor`].
///
/// On PostgreSQL a role that may not administer is told only of its own queues and of the server.
#[must_use = "nothing is examined until this is awaited"]
pub struct Doctor {
    patient: Patient,
    patience: Duration,
}

opaque_debug!(Doctor);

enum Patient {
    Open(Admin),
    Url(Box<Config>, String),
}

impl Admin {
    /// Examines this client's database.
    pub fn doctor(&self) -> Doctor {
        Doctor::of(Patient::Open(self.clone()))
    }
}

impl Config {
    /// Examines the database that `url` names. Unlike [`connect`](Self::connect) it migrates nothing
    /// and changes no message, and a schema of another version is a finding, not an error.
    pub fn doctor(self, url: &str) -> Doctor {
        Doctor::of(Patient::Url(Box::new(self), url.to_owned()))
    }
}

impl Doctor {
    fn of(patient: Patient) -> Self {
        Self { patient, patience: Duration::from_secs(300) }
    }

    /// How long a message may be due or held, or a transaction stay open, before that is a finding:
    /// five minutes by default.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    async fn run(self) -> Result<Vec<Finding>> {
        let (config, url) = match self.patient {
            Patient::Open(admin) => return examine(&admin, self.patience).await,
            Patient::Url(config, url) => (config, url),
        };
        let store = config.opener(&url)?(url).await?;
        let verdict = store.format().await.map(judge_format).transpose();
        if let Some(verdict) = verdict {
            store.close().await;
            return Ok(vec![verdict?]);
        }
        let engine = Engine::open(store, *config).await?;
        let findings = examine(&Admin::new(engine.clone()), self.patience).await;
        client::close(&engine).await;
        findings
    }
}

into_future!(Doctor, run -> Result<Vec<Finding>>);

async fn examine(admin: &Admin, patience: Duration) -> Result<Vec<Finding>> {
    admin.engine.check_open()?;
    let store = &admin.engine.store;
    // Another program may have migrated it since this one connected.
    if let Some(finding) = judge_format(store.format().await?) {
        return Ok(vec![finding]);
    }
    // The store's own findings name the nodes that are down.
    let mut catalog = admin.read(None).await?;
    admin.down_nodes().await?.take_from(&mut catalog.queues);
    let mut findings = queues::examine(admin, &catalog, patience).await?;
    findings.extend(routing::examine(admin, &catalog).await?);
    findings.extend(runners::examine(admin, patience).await?);
    findings.extend(recurring::examine(admin, patience).await?);
    findings.extend(transforms::examine(admin).await?);
    findings.extend(store.diagnose(patience).await?);
    findings.sort_by_key(|finding| Reverse(finding.severity));
    Ok(findings)
}

fn judge_format(format: Option<Format>) -> Option<Finding> {
    let Format { found, known } = format?;
    let versions = format!("The database has AQ's format {found}, and this program's is {known}.");
    let (problem, advice) = match found.cmp(&known) {
        Ordering::Equal => return None,
        Ordering::Greater => (versions, "Upgrade this program and every other of its version."),
        Ordering::Less if found > 0 => (
            versions,
            "The next client of this version migrates it, after which older ones are refused. \
             Make a backup and upgrade them all, or use the older aqctl.",
        ),
        Ordering::Less => (
            "AQ is not installed in this database.".to_owned(),
            "Check the URL. If it is right, the first client that connects installs AQ.",
        ),
    };
    Some(Finding::new(FindingKind::SchemaVersion, Severity::Critical, problem, advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_format_is_told_from_a_missing_one() {
        let judged = |found| judge_format(Some(Format { found, known: 2 })).unwrap();
        assert!(judged(1).advice.contains("migrates"));
        assert!(judged(0).problem.contains("not installed"));
    }
}

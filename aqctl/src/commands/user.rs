use std::io::IsTerminal;

use aq::{Grant, Privilege, UserInfo};
use clap::Subcommand;

use super::App;
use super::grants::Target;
use crate::exit::{Exit, Outcome};
use crate::record::Record;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Add a user, with the password from AQ_USER_PASSWORD or else standard input
    Add {
        name: String,
        /// Give it the privilege manage
        #[arg(long)]
        admin: bool,
    },
    /// Give a user another password, which ends its logins
    Passwd { name: String },
    /// List users and their privileges
    List,
    /// Remove a user, which ends its logins
    Remove { name: String },
    /// Give a user a privilege
    Grant(Target),
    /// Take a privilege back
    Revoke(Target),
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Add { name, admin: manages } => {
                admin.add_user(&name, &password().await?).await?;
                if manages {
                    admin.grant_user(Grant::on_any_queue(Privilege::Manage, name)).await?;
                }
            }
            Self::Passwd { name } => admin.set_password(&name, &password().await?).await?,
            Self::List => app.out.table(admin.users().await?.into_iter().map(describe)).await?,
            Self::Remove { name } => admin.remove_user(&name).await?,
            Self::Grant(target) => admin.grant_user(target.into()).await?,
            Self::Revoke(target) => admin.revoke_user(target.into()).await?,
        }
        Ok(())
    }
}

fn describe(user: UserInfo) -> Record {
    let shown = user.grants.iter().map(|grant| {
        match (grant.queue.as_ref().or(grant.transform.as_ref()), &grant.subscriber) {
            (Some(queue), Some(subscriber)) => format!("{} {queue}:{subscriber}", grant.privilege),
            (Some(name), None) => format!("{} {name}", grant.privilege),
            (None, _) => grant.privilege.to_string(),
        }
    });
    let shown = shown.collect::<Vec<_>>().join(", ");
    Record::of(aq_forms::definitions::User::of(user)).showing("grants", shown)
}

/// Never an argument, which other users of the machine could read.
async fn password() -> Outcome<String> {
    if let Ok(password) = std::env::var("AQ_USER_PASSWORD") {
        return Ok(password);
    }
    let reading = tokio::task::spawn_blocking(|| match std::io::stdin() {
        stdin if stdin.is_terminal() => rpassword::prompt_password("Password: "),
        stdin => stdin.lines().next().unwrap_or(Ok(String::new())),
    });
    let read = reading.await.map_err(std::io::Error::other).and_then(|read| read);
    read.map_err(|error| Exit::failed(format!("cannot read the password: {error}")))
}

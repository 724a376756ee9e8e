use std::path::PathBuf;

use aq::{Error, Link, Missing};
use aq_forms::definitions;
use clap::{Args, Subcommand};

use super::{App, with_flags, with_options};
use crate::exit::Outcome;
use crate::values;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Name another database or a broker, so that subscribers can forward to it
    Add(Definition),
    /// Give a link another URL or password for the same database; the password stays for the same user and server
    Alter {
        #[command(flatten)]
        link: Definition,
        /// Remove its password
        #[arg(long, conflicts_with_all = ["password_env", "password_file"])]
        no_password: bool,
    },
    /// List links, without their passwords
    List,
    /// Remove a link that no subscriber or source uses
    Remove { name: String },
}

#[derive(Args)]
pub(crate) struct Definition {
    name: String,
    /// As the runner will open it: sqlite:FILE, postgres://USER@HOST/DATABASE, amqp://HOST or kafka://HOST; amqps and kafkas use TLS
    #[arg(value_name = "URL")]
    link_url: String,
    /// The runner finds the password in this variable
    #[arg(long, value_name = "VARIABLE")]
    password_env: Option<String>,
    /// The runner finds the password in this file
    #[arg(long, value_name = "FILE", conflicts_with = "password_env")]
    password_file: Option<PathBuf>,
}

impl From<Definition> for Link {
    fn from(link: Definition) -> Self {
        let password = values::secret(link.password_env, link.password_file);
        with_options!(Link::new(link.name, link.link_url), { password: password })
    }
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Add(link) => admin.add_link(link.into()).await?,
            Self::Alter { link, no_password } => {
                let links = admin.links().await?;
                if !links.iter().any(|known| known.name.eq_ignore_ascii_case(&link.name)) {
                    return Err(Error::from(Missing::Link(link.name)).into());
                }
                let link = with_flags!(Link::from(link), { without_password: no_password });
                admin.ensure_link(link).await?;
            }
            Self::List => {
                app.out.forms(admin.links().await?.into_iter().map(definitions::Link::of)).await?
            }
            Self::Remove { name } => admin.remove_link(&name).await?,
        }
        Ok(())
    }
}

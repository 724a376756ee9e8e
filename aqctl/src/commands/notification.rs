use std::path::PathBuf;
use std::time::Duration;

use aq::notify::{Endpoint, Event, Registration};
use clap::{ArgGroup, Args, Subcommand};

use super::{App, with_flags, with_options};
use crate::exit::Outcome;
use crate::values;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Store a registration for `aqctl serve`, or replace the one of this name
    Register(Box<Register>),
    /// List registrations, with their totals and last errors
    List,
    /// Remove a registration
    Unregister { name: String },
}

#[derive(Args)]
#[command(group(ArgGroup::new("endpoint").required(true).args(["webhook", "email", "function"])))]
#[command(group(ArgGroup::new("key").args(["key_env", "key_file"]).conflicts_with_all(["email", "function"])))]
pub(crate) struct Register {
    name: String,
    queue: String,
    /// The subscriber, on a multi-consumer queue
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// What to tell of; push sends the message itself, and success consumes it [default: ready]
    #[arg(long, value_name = "ready|push|failure|dead_letter")]
    on: Option<Event>,
    #[command(flatten)]
    target: Target,
    /// A text that comes back in each notification
    #[arg(long, value_name = "TEXT")]
    context: Option<String>,
    /// End after one notification
    #[arg(long)]
    once: bool,
    /// End after this long, with a last notice
    #[arg(long, value_name = "D", value_parser = values::duration)]
    expires_in: Option<Duration>,
}

#[derive(Args)]
pub(super) struct Target {
    /// POST JSON to this URL, signed as a Standard Webhook
    #[arg(long, value_name = "URL", requires = "key")]
    pub(super) webhook: Option<String>,
    /// The runner finds the webhook's signing key in this variable
    #[arg(long, value_name = "VARIABLE")]
    pub(super) key_env: Option<String>,
    /// The runner finds the webhook's signing key in this file
    #[arg(long, value_name = "FILE")]
    pub(super) key_file: Option<PathBuf>,
    /// Send an e-mail to this address
    #[arg(long, value_name = "ADDRESS")]
    pub(super) email: Option<String>,
    /// Call this SECURITY DEFINER function of yours, which takes one jsonb
    #[arg(long, value_name = "NAME")]
    pub(super) function: Option<String>,
    /// How long one notification may take [default: 10s]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub(super) time_limit: Option<Duration>,
}

impl Target {
    pub(super) fn into_endpoint(self) -> aq::Result<Endpoint> {
        let key = values::secret(self.key_env, self.key_file);
        let endpoint = match (self.webhook.zip(key), self.email) {
            (Some((url, key)), _) => aq::server::webhook(&url, key)?,
            (None, Some(address)) => aq::server::email(&address)?,
            (None, None) => Endpoint::function(self.function.unwrap_or_default()),
        };
        Ok(with_options!(endpoint, { with_time_limit: self.time_limit }))
    }
}

impl Register {
    async fn run(self, app: &App) -> Outcome {
        let endpoint = self.target.into_endpoint()?;
        let registration = with_options!(Registration::new(self.queue), { consumer: self.consumer, on: self.on, context: self.context, expires_in: self.expires_in });
        let registration = with_flags!(registration, { once: self.once });
        Ok(app.aq.admin().register(&self.name, registration, endpoint).await?)
    }
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Register(register) => register.run(app).await,
            Self::List => {
                let all = admin.registrations().await?.into_iter();
                Ok(app.out.forms(all.map(aq_forms::definitions::Registration::of)).await?)
            }
            Self::Unregister { name } => Ok(admin.unregister(&name).await?),
        }
    }
}

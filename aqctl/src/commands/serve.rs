use aq::server::{Mailer, Webhooks};
use clap::Args;

use super::{App, with_flags};
use crate::exit::Outcome;

#[derive(Args)]
pub(crate) struct Serve {
    /// The server for e-mail: smtps://USER:PASSWORD@HOST, smtp://…?tls=required or smtp://HOST
    #[arg(long, value_name = "URL", env = "AQ_SMTP_URL", hide_env_values = true)]
    #[arg(requires = "mail_from")]
    smtp: Option<String>,
    /// The sender of e-mail
    #[arg(long, value_name = "ADDRESS", env = "AQ_MAIL_FROM", requires = "smtp")]
    mail_from: Option<String>,
    /// Leave propagation to other runners
    #[arg(long)]
    no_propagation: bool,
    /// Leave notifications to other runners
    #[arg(long, conflicts_with = "smtp")]
    no_notifications: bool,
}

impl Serve {
    /// Every client runs the time manager, so that needs nothing here.
    pub(super) async fn run(self, app: &App) -> Outcome {
        // It fails only if one is installed already.
        #[allow(deprecated, reason = "sqlx uses ring too, and one provider is enough to build")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut runner = app.aq.runner().notifier(Webhooks::new()?);
        if let Some((url, from)) = self.smtp.zip(self.mail_from) {
            runner = runner.notifier(Mailer::new(&url, &from)?);
        }
        let runner = with_flags!(runner, { without_propagation: self.no_propagation, without_notifications: self.no_notifications });
        Ok(runner.run_until(app.stop.cancelled()).await?)
    }
}

//! Who gets into the servers of `aqctl serve`, and whether over TLS.

use std::env::{self, VarError};
use std::path::PathBuf;
use std::sync::Arc;

use aq::{Authenticator, Wait};
use clap::{ArgGroup, Args};
use rustls::ServerConfig;

use super::serve_http::HttpServer;
use super::{App, with_flags};
use crate::exit::{Exit, Outcome};
use crate::{diagnostics, starting, tls};

/// Never an argument, which other users of the machine could read.
const TOKEN: &str = "AQ_TOKEN";

/// What all network servers share. Each server's address is in the group `servers`.
#[derive(Args)]
#[command(group = ArgGroup::new("servers").multiple(true), next_help_heading = "Access")]
pub(super) struct AccessFlags {
    /// Serve over TLS, with the certificate chain in this PEM file; a renewed one is picked up
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "servers"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in a PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Let anybody in from anywhere without a login, and with every right; otherwise the password
    /// is a user's or, with no users, AQ_TOKEN or a token that is printed
    #[arg(long, requires = "servers")]
    allow_anonymous: bool,
}

pub(super) struct Access {
    pub(super) authenticator: Authenticator,
    pub(super) tls: Option<Arc<ServerConfig>>,
    allows_anonymous: bool,
    is_token_given: bool,
}

impl AccessFlags {
    pub(super) async fn load(self, app: &App) -> Outcome<Access> {
        let authenticator = Authenticator::new(&app.aq);
        let authenticator = with_flags!(authenticator, { allow_anonymous: self.allow_anonymous });
        let (authenticator, is_token_given) = match env::var(TOKEN) {
            Ok(token) => {
                let given = authenticator.with_token(&token);
                (given.map_err(|error| Exit::from(error).context(TOKEN))?, true)
            }
            Err(VarError::NotPresent) => (authenticator, false),
            Err(VarError::NotUnicode(_)) => {
                return Err(Exit::failed(format!("{TOKEN} is not UTF-8")));
            }
        };
        let tls = match self.tls_cert.zip(self.tls_key) {
            Some((cert, key)) => Some(tls::server_config(cert, key).await?),
            None => None,
        };
        Ok(Access { authenticator, tls, allows_anonymous: self.allow_anonymous, is_token_given })
    }
}

impl Access {
    /// Prints the token if that is the way in. One from the environment stays out of the logs.
    pub(super) async fn announce(&self, app: &App, http: Option<&HttpServer>) -> Outcome {
        let unused = if self.allows_anonymous {
            Some("--allow-anonymous lets anybody in")
        } else {
            let reading = starting::patiently(Wait::Forever, || self.authenticator.has_users());
            let Some(has_users) = app.stop.run_until_cancelled(reading).await else {
                return Ok(());
            };
            has_users?.then_some("the database has users")
        };
        match (unused, self.is_token_given) {
            (Some(why), true) => {
                diagnostics::note(format_args!("warning: {TOKEN} is not used, since {why}"));
            }
            (None, false) => {
                let token = self.authenticator.token();
                let link = http.map(|server| format!("console: {}\n", server.console_link()));
                app.out.write(format!("token: {token}\n{}", link.unwrap_or_default())).await?;
                diagnostics::note(
                    "the token is the password for any user name, until `aqctl user add` adds a user",
                );
            }
            (Some(_), false) | (None, true) => {}
        }
        Ok(())
    }
}

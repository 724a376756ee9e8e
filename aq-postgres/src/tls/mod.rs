//! Decides how a connection is protected, by libpq's rules.
//!
//! sqlx can encrypt without checking the server, or check it against the system's authorities. It
//! cannot trust only those in a file, so such a connection goes through a tunnel of AQ's own.

#[cfg(all(unix, feature = "tls"))]
mod trust;
#[cfg(all(unix, feature = "tls"))]
mod tunnel;

use std::path::PathBuf;

use aq_model::Result;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio_util::sync::DropGuard;

use crate::addresses::bad_url;
use crate::parameters::environment;

/// Is in the name of a tunnel's socket, and marks the errors that a tunnel reports.
pub(crate) const TUNNEL: &str = "aq-tunnel";

pub(crate) struct Tls {
    parameters: Vec<(String, String)>,
    mode: PgSslMode,
    /// The only authorities to trust, if the server is not checked against the system's.
    roots: Option<PathBuf>,
}

impl Tls {
    pub(crate) fn new(parameters: &[(String, String)]) -> Result<Self> {
        use PgSslMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};

        let mut tls = Self { parameters: parameters.to_vec(), mode: Prefer, roots: None };
        let roots = tls.setting("sslrootcert", "PGSSLROOTCERT");
        let is_system = roots.as_deref() == Some("system");
        let names_a_file = tls.named("sslrootcert").is_some() || tls.named("sslcrl").is_some();
        tls.mode = match tls.asked_mode()? {
            None | Some(VerifyFull) if is_system => VerifyFull,
            _ if is_system => return Err(bad_url("sslrootcert=system needs sslmode=verify-full")),
            // In these modes libpq goes on in plain text when a check fails, which makes it pointless.
            None | Some(Allow | Prefer) if names_a_file => Require,
            // sqlx never tries TLS for `allow`.
            None | Some(Allow) => Prefer,
            Some(mode) => mode,
        };
        if matches!(tls.mode, Disable | Prefer) {
            return Ok(tls);
        } else if !is_system {
            tls.roots = roots.map(PathBuf::from).or_else(|| default_file("root.crt"));
        }
        match (&tls.roots, tls.mode) {
            (None, VerifyCa) => Err(bad_url(
                "sslmode=verify-ca needs sslrootcert=FILE, since a public authority signs for \
                 anyone; for those write sslmode=verify-full",
            )),
            (None, _) if tls.named("sslcrl").is_some() => {
                Err(bad_url("sslcrl needs sslrootcert=FILE"))
            }
            _ => Ok(tls),
        }
    }

    /// Also gives the guard of a tunnel, which takes connections until that is dropped.
    pub(crate) fn apply(
        &self,
        mut options: PgConnectOptions,
    ) -> Result<(PgConnectOptions, Option<DropGuard>)> {
        if options.get_socket().is_some() || options.get_host().starts_with('/') {
            if self.setting("hostaddr", "PGHOSTADDR").is_some() {
                // libpq would go to that address, and sqlx to the socket, where nothing is checked.
                return Err(bad_url(
                    "with hostaddr or PGHOSTADDR, write the server's name or address as the host",
                ));
            }
            // A server offers no TLS on its socket, and libpq asks for none.
            return Ok((options.ssl_mode(PgSslMode::Disable), None));
        } else if let Some(roots) = &self.roots {
            #[cfg(all(unix, feature = "tls"))]
            return tunnel::open(self, roots, options).map(|(to, guard)| (to, Some(guard)));
            #[cfg(not(all(unix, feature = "tls")))]
            return Err(bad_url(format!(
                "trusting only {roots:?} needs Unix and AQ's feature tls; to trust the system's \
                 authorities, write sslmode=verify-full&sslrootcert=system"
            )));
        }
        if std::env::var_os("PGSSLROOTCERT").is_some() && matches!(self.mode, PgSslMode::VerifyFull)
        {
            // sqlx has taken the variable for a file's name, though it is `system` or overridden.
            options = options.ssl_root_cert_from_pem(Vec::new());
        }
        Ok((options.ssl_mode(self.mode), None))
    }

    fn asked_mode(&self) -> Result<Option<PgSslMode>> {
        let named = self.parameters.iter().rfind(|(name, _)| name == "sslmode");
        let (source, text) = match (named, environment("PGSSLMODE")) {
            (Some((_, text)), _) => ("sslmode", text.clone()),
            (None, Some(text)) => ("the variable PGSSLMODE", text),
            (None, None) => {
                let is_required = environment("PGREQUIRESSL").is_some_and(|v| v.starts_with('1'));
                return Ok(is_required.then_some(PgSslMode::Require));
            }
        };
        let modes = "disable, allow, prefer, require, verify-ca or verify-full";
        text.parse().map(Some).map_err(|_| bad_url(format!("{source} must be {modes}")))
    }

    /// The last value that the URL gives a parameter, unless it is empty.
    fn named(&self, name: &str) -> Option<String> {
        let (_, value) = self.parameters.iter().rfind(|(known, _)| known == name)?;
        Some(value.clone()).filter(|value| !value.is_empty())
    }

    fn setting(&self, name: &str, variable: &str) -> Option<String> {
        self.named(name).or_else(|| environment(variable))
    }
}

/// A file that libpq uses unasked, if it exists.
fn default_file(name: &str) -> Option<PathBuf> {
    let folder = match cfg!(windows) {
        true => PathBuf::from(std::env::var_os("APPDATA")?).join("postgresql"),
        false => std::env::home_dir()?.join(".postgresql"),
    };
    Some(folder.join(name)).filter(|file| file.exists())
}

//! Calls a registered function for a notification.
//!
//! The function must never get the runner's rights. `SET ROLE` could be undone by it, so it has to
//! be `SECURITY DEFINER` and belong to its registrant. It runs on connections of its own, where it
//! can leave nothing behind for the application and a slow one uses up none of its pool.

use std::sync::OnceLock;
use std::time::Duration;

use aq_core::{Error, ErrorKind, Result};
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Postgres, Transaction, query,
    query_as, query_scalar,
};

use crate::connections::PATIENCE;
use crate::error::{failed, silent};
use crate::functions::{code, limit_statements};

const MOST_CONNECTIONS: u32 = 16;
const DESCRIBE: &str = include_str!("../sql/functions/describe_procedure.sql");
const DEFERRED_TRIGGER: &str = include_str!("../sql/functions/deferred_trigger.sql");
const TIDY_UP: &str = include_str!("../sql/functions/tidy_up.sql");

#[derive(Default)]
pub(crate) struct Procedures(OnceLock<PgPool>);

#[derive(PartialEq)]
struct Procedure {
    quoted: String,
    version: String,
}

impl Procedures {
    pub(crate) async fn check(&self, main: &PgPool, name: &str) -> Result<String> {
        Ok(Procedure::find(&mut *self.begin(main).await?, name, None).await?.quoted)
    }

    pub(crate) async fn call(
        &self,
        main: &PgPool,
        name: &str,
        registrant: &str,
        argument: &str,
        time: Duration,
    ) -> Result<Transaction<'static, Postgres>> {
        let calling = async {
            let mut tx = self.begin(main).await?;
            // An earlier call may have put statements of its own under their names.
            tx.clear_cached_statements().await.map_err(failed)?;
            let procedure = Procedure::find(&mut tx, name, Some(registrant)).await?;
            limit_statements(&mut tx, time).await?;
            let call = format!("SELECT {}($1::pg_catalog.jsonb) IS NULL", procedure.quoted);
            let called = query(AssertSqlSafe(call)).persistent(false).bind(argument);
            called.execute(&mut *tx).await.map_err(|error| blame(name, error))?;
            tx.execute(TIDY_UP).await.map_err(|error| blame(name, error))?;
            // Its owner may have altered it between the check and the call.
            if Procedure::find(&mut tx, name, Some(registrant)).await? != procedure {
                return Err(refusal(ErrorKind::Busy, name, "changed while it ran"));
            }
            let trigger = query_scalar::<_, String>(DEFERRED_TRIGGER).persistent(false);
            let Some(trigger) = trigger.fetch_optional(&mut *tx).await.map_err(failed)? else {
                return Ok(tx);
            };
            let why = format!(
                "writes to a table whose deferrable trigger {trigger:?} would run at the commit, \
                 where the runner's rights apply"
            );
            Err(refusal(ErrorKind::PermissionDenied, name, &why))
        };
        tokio::time::timeout(time.saturating_add(PATIENCE), calling).await.map_err(|_| silent())?
    }

    pub(crate) async fn close(&self) {
        if let Some(pool) = self.0.get() {
            tokio::time::timeout(Duration::from_millis(250), pool.close()).await.ok();
        }
    }

    /// The transaction opens in a task of its own: dropped half way, it would stay open in the pool.
    async fn begin(&self, main: &PgPool) -> Result<Transaction<'static, Postgres>> {
        let settings = main.connect_options().as_ref().clone();
        let pool = self.0.get_or_init(|| {
            let options = main.options().clone().min_connections(0);
            options.max_connections(MOST_CONNECTIONS).connect_lazy_with(settings.clone())
        });
        // The application may have given its pool a new password or host.
        pool.set_connect_options(settings);
        let pool = pool.clone();
        let opening = async move { pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await };
        tokio::spawn(opening).await.map_err(|_| silent())?.map_err(failed)
    }
}

impl Procedure {
    /// With no registrant, that is the current role.
    async fn find(
        connection: &mut PgConnection,
        name: &str,
        registrant: Option<&str>,
    ) -> Result<Self> {
        let describe = query_as::<_, (String, bool, String, String, String, bool)>(DESCRIBE);
        let row = match describe.persistent(false).bind(name).fetch_optional(connection).await {
            // Some versions raise an error for a text that is no name.
            Err(error)
                if matches!(code(&error).as_str(), "42601" | "42602" | "0A000" | "22P02") =>
            {
                None
            }
            found => found.map_err(failed)?,
        };
        let missing =
            || refusal(ErrorKind::NotFound, name, "does not exist, or does not take one jsonb");
        let (quoted, is_definer, owner, current, version, may_call) = row.ok_or_else(missing)?;
        if !may_call {
            let why = format!("cannot be called by the role {current:?}, which lacks EXECUTE");
            return Err(refusal(ErrorKind::PermissionDenied, name, &why));
        }
        let registrant = registrant.unwrap_or(&current);
        if !is_definer || owner != registrant {
            let why =
                format!("must be SECURITY DEFINER and owned by its registrant {registrant:?}");
            return Err(refusal(ErrorKind::PermissionDenied, name, &why));
        }
        Ok(Self { quoted, version })
    }
}

fn refusal(kind: ErrorKind, name: &str, why: &str) -> Error {
    Error::new(kind, format!("the function {name:?} {why}"))
}

/// Anything but a lost connection, a shutdown or a full server may come again with this very message.
fn blame(name: &str, error: sqlx::Error) -> Error {
    let is_the_servers = ["08", "53", "57P"].iter().any(|class| code(&error).starts_with(class));
    match error.as_database_error().filter(|_| !is_the_servers) {
        Some(cause) => {
            refusal(ErrorKind::HandlerFailed, name, &format!("failed: {}", cause.message()))
        }
        None => failed(error),
    }
}

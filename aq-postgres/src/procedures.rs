//! Calls a registered function or procedure for a notification.
//!
//! The function must never get the runner's rights. `SET ROLE` could be undone by it, so it has to
//! be `SECURITY DEFINER` and belong to its registrant. It runs on connections of its own, where it
//! can leave nothing behind for the application and a slow one uses up none of its pool.

use std::time::Duration;

use aq_model::{Error, ErrorKind, Result};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, query, query_as, query_scalar};

use crate::connections::{Connections, READ_COMMITTED, TIME_LIMIT};
use crate::error::{code, failed};
use crate::functions::limit_statements;
use crate::pools::Purpose;
use crate::transactions::OwnTransaction;

const DESCRIBE: &str = include_str!("../sql/functions/describe_procedure.sql");
const DEFERRED_TRIGGER: &str = include_str!("../sql/functions/deferred_trigger.sql");
const TRY_CONSTRAINTS: &str = include_str!("../sql/functions/try_constraints.sql");
const TIDY_UP: &str = include_str!("../sql/functions/tidy_up.sql");

#[derive(PartialEq)]
struct Procedure {
    quoted: String,
    version: String,
    needs_call: bool,
}

pub(crate) async fn check(connections: &Connections, name: &str) -> Result<String> {
    let mut own = connections.begin(Purpose::Procedures, READ_COMMITTED).await?;
    Ok(own.watchdog.within(TIME_LIMIT, Procedure::find(&mut own.tx, name, None)).await?.quoted)
}

pub(crate) async fn call(
    connections: &Connections,
    name: &str,
    registrant: &str,
    argument: &str,
    time: Duration,
) -> Result<Box<OwnTransaction>> {
    let mut own = connections.begin(Purpose::Procedures, READ_COMMITTED).await?;
    let tx = &mut *own.tx;
    let calling = async {
        // An earlier call may have put statements of its own under their names.
        tx.clear_cached_statements().await.map_err(failed)?;
        let procedure = Procedure::find(tx, name, Some(registrant)).await?;
        limit_statements(tx, time).await?;
        let call = match procedure.needs_call {
            true => format!("CALL {}($1::pg_catalog.jsonb)", procedure.quoted),
            false => format!("SELECT {}($1::pg_catalog.jsonb) IS NULL", procedure.quoted),
        };
        let called = query(AssertSqlSafe(call)).persistent(false).bind(argument);
        called.execute(&mut *tx).await.map_err(|error| blame(name, error))?;
        tx.execute(TIDY_UP).await.map_err(|error| blame(name, error))?;
        // Its owner may have altered it between the check and the call.
        if Procedure::find(tx, name, Some(registrant)).await? != procedure {
            return Err(refusal(ErrorKind::Busy, name, "changed while it ran"));
        }
        let trigger = query_scalar::<_, String>(DEFERRED_TRIGGER).persistent(false);
        let Some(trigger) = trigger.fetch_optional(&mut *tx).await.map_err(failed)? else {
            // A failure at the commit would count as a rollback, whoever is to blame.
            return tx.execute(TRY_CONSTRAINTS).await.map(drop).map_err(|error| blame(name, error));
        };
        let why = format!(
            "writes to a table whose deferrable trigger {trigger:?} would run at the commit, \
                 where the runner's rights apply"
        );
        Err(refusal(ErrorKind::PermissionDenied, name, &why))
    };
    own.watchdog.within(time, calling).await.map(|()| own)
}

impl Procedure {
    /// With no registrant, that is the current role.
    async fn find(
        connection: &mut PgConnection,
        name: &str,
        registrant: Option<&str>,
    ) -> Result<Self> {
        let describe = query_as::<_, (String, bool, String, String, String, bool, bool)>(DESCRIBE);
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
        let (quoted, is_definer, owner, current, version, may_call, needs_call) =
            row.ok_or_else(missing)?;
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
        Ok(Self { quoted, version, needs_call })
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

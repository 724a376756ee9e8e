use aq_model::{Error, ErrorKind, Result};
use aq_store::{Catalog, Change, QueueRecord};
use sqlx::{SqliteConnection, query, query_scalar};

use crate::error::{OrAq, damaged};
use crate::{install, to_json};

pub(crate) async fn read(
    connection: &mut SqliteConnection,
    names: Option<&[String]>,
) -> Result<Catalog> {
    let names = names.as_ref().map(to_json).transpose()?;
    let json =
        query_scalar::<_, String>(sql!("catalog/read")).bind(names).fetch_one(&mut *connection);
    match json
        .await
        .or_aq()
        .and_then(|json| serde_json::from_str::<Catalog>(&json).map_err(damaged))
    {
        Ok(catalog) => install::check_format(catalog.format).map(|_| catalog),
        Err(error) => Err(install::explain(connection, error).await),
    }
}

pub(crate) async fn change(
    connection: &mut SqliteConnection,
    revision: i64,
    changes: &[Change],
) -> Result<()> {
    let advanced =
        query(sql!("catalog/advance")).bind(revision).execute(&mut *connection).await.or_aq()?;
    if advanced.rows_affected() == 0 {
        return Err(aq_store::stale());
    }
    for change in changes {
        let json = to_json(change)?;
        if let Change::RemoveSubscriber { if_empty: true, .. } = change {
            let has_pending = query_scalar::<_, bool>(sql!("catalog/has_pending")).bind(&json);
            if has_pending.fetch_one(&mut *connection).await.or_aq()? {
                return Err(aq_store::stale());
            }
        }
        for statement in [statement(change)?, sql!("catalog/renew_queue")] {
            query(statement).bind(&json).execute(&mut *connection).await.or_aq()?;
        }
    }
    Ok(())
}

/// Each statement takes the change as JSON.
fn statement(change: &Change) -> Result<&'static str> {
    Ok(match change {
        Change::PutTable { .. } => sql!("catalog/put_table"),
        Change::DropTable { .. } => sql!("catalog/drop_table"),
        Change::CreateQueue { .. } => sql!("catalog/create_queue"),
        Change::UpdateQueue { .. } => sql!("catalog/update_queue"),
        Change::DropQueue { .. } => sql!("catalog/drop_queue"),
        Change::PutSubscriber { .. } => sql!("catalog/put_subscriber"),
        Change::RemoveSubscriber { .. } => sql!("catalog/remove_subscriber"),
        Change::PutDefinition { .. } => sql!("catalog/put_definition"),
        Change::DropDefinition { .. } => sql!("catalog/drop_definition"),
        Change::Grant { .. } | Change::Revoke { .. } => {
            let text = "SQLite has no roles to grant privileges to; the file's permissions decide";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
    })
}

/// Takes the write lock, and checks that the queue is as the engine knows it.
pub(crate) async fn hold_version(
    connection: &mut SqliteConnection,
    queue: &QueueRecord,
) -> Result<()> {
    let hold = query(sql!("catalog/hold_version")).bind(queue.id).bind(queue.version);
    if hold.execute(connection).await.or_aq()?.rows_affected() == 0 {
        Err(aq_store::stale())
    } else {
        Ok(())
    }
}

//! Calls an application's stored function for a transformation.
//!
//! It runs on connections of its own. On the caller's, a failure would abort the transaction; and
//! the application's pool may be used up by the very handlers that wait for the result.

use std::sync::OnceLock;
use std::time::Duration;

use aq_core::{Body, BodyKind, Error, ErrorKind, Result};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, PgPool, Postgres, Transaction};

use crate::connections::PATIENCE;
use crate::error::{failed, silent};
use crate::rows::get;

/// A lost connection, a conflict, a full disk, a lock that was not had, or a shutdown.
const SERVER_TROUBLE: [&str; 5] = ["08", "40", "53100", "55P03", "57P"];

const MOST_CONNECTIONS: u32 = 4;
const DESCRIBE: &str = include_str!("../sql/functions/describe.sql");

#[derive(Default)]
pub(crate) struct Functions(OnceLock<PgPool>);

/// A function from one body to another.
struct Function {
    call: String,
    takes: BodyKind,
    gives: BodyKind,
}

impl Functions {
    pub(crate) async fn call(
        &self,
        main: &PgPool,
        name: &str,
        bodies: Vec<Body>,
        time: Duration,
    ) -> Result<Vec<Result<Body>>> {
        let pool = self.0.get_or_init(|| {
            let options = main.options().clone().min_connections(0);
            let settings = main.connect_options().as_ref().clone();
            options.max_connections(MOST_CONNECTIONS).connect_lazy_with(settings)
        });
        // The application may have given its pool a new password or host.
        pool.set_connect_options(main.connect_options().as_ref().clone());

        let mut tx = begin(pool, PATIENCE).await?;
        let function = Function::find(&mut tx, name).await?;
        limit_statements(&mut tx, time).await?;
        let mut results = Vec::with_capacity(bodies.len());
        for body in &bodies {
            let running = function.run(&mut tx, body);
            let ran = tokio::time::timeout(time.saturating_add(PATIENCE), running).await;
            let result = ran.map_err(|_| silent())??;
            if result.is_err() {
                tx.rollback().await.map_err(failed)?;
                tx = begin(pool, time).await?;
            }
            results.push(result);
        }
        tx.rollback().await.map_err(failed)?;
        Ok(results)
    }

    pub(crate) async fn close(&self) {
        if let Some(pool) = self.0.get() {
            tokio::time::timeout(Duration::from_millis(250), pool.close()).await.ok();
        }
    }
}

/// The transaction opens in a task of its own: dropped half way, it would stay open in the pool.
async fn begin(pool: &PgPool, time: Duration) -> Result<Transaction<'static, Postgres>> {
    let pool = pool.clone();
    let opening =
        async move { pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY").await };
    let mut tx = tokio::spawn(opening).await.map_err(|_| silent())?.map_err(failed)?;
    limit_statements(&mut tx, time).await.map(|()| tx)
}

pub(crate) async fn limit_statements(connection: &mut PgConnection, time: Duration) -> Result<()> {
    let millis = time.as_millis().clamp(1, i32::MAX as u128).to_string();
    let set = sqlx::query("SELECT set_config('statement_timeout', $1, true)").persistent(false);
    set.bind(millis).execute(connection).await.map(drop).map_err(failed)
}

impl Function {
    async fn find(connection: &mut PgConnection, name: &str) -> Result<Self> {
        let refuse =
            |kind, why: &str| Error::new(kind, format!("the stored function {name:?} {why}"));
        let row = match sqlx::query(DESCRIBE)
            .persistent(false)
            .bind(name)
            .fetch_optional(connection)
            .await
        {
            // Some versions raise an error for a text that is no name.
            Err(error) if matches!(code(&error).as_str(), "42601" | "42602" | "0A000") => None,
            found => found.map_err(failed)?,
        };
        let missing = "does not exist, is overloaded, or does not take one value and return one";
        let row = row.ok_or_else(|| refuse(ErrorKind::NotFound, missing))?;
        let (quoted, argument, result): (&str, &str, &str) =
            (get(&row, 0)?, get(&row, 1)?, get(&row, 2)?);
        if !get::<bool>(&row, 3)? {
            return Err(refuse(ErrorKind::PermissionDenied, "may not be executed by this role"));
        }
        let (Some(takes), Some(gives)) = (kind_of(argument), kind_of(result)) else {
            let why = format!(
                "takes {argument} and returns {result}; each must be json, jsonb, xml, text or bytea"
            );
            return Err(refuse(ErrorKind::InvalidInput, &why));
        };
        let fetched_as = if gives == BodyKind::Bytes { "bytea" } else { "text" };
        Ok(Self { call: format!("SELECT {quoted}($1::{argument})::{fetched_as}"), takes, gives })
    }

    /// The inner error is the body's fault.
    async fn run(&self, connection: &mut PgConnection, body: &Body) -> Result<Result<Body>> {
        use BodyKind::{Bytes, Empty, Json, Object, Text, Xml};
        let query = sqlx::query(AssertSqlSafe(self.call.clone())).persistent(false);
        let query = match (self.takes, body.kind()) {
            (Bytes, Empty) => query.bind(None::<&[u8]>),
            (Bytes, Bytes | Text | Json | Xml | Object) => query.bind(&body.as_bytes()[..]),
            (_, Empty) => query.bind(None::<&str>),
            (Json, Json | Object) | (Xml, Xml | Text) | (Text, Text | Json | Xml | Object) => {
                match body.as_text() {
                    Ok(text) if self.takes == Xml => query.bind(text.trim_ascii_start()),
                    Ok(text) => query.bind(text),
                    Err(error) => return Ok(Err(error)),
                }
            }
            (takes, kind) => return Ok(Err(blame(&format!("it takes {takes}, not {kind}")))),
        };
        match query.fetch_one(connection).await {
            Ok(row) => Ok(self.body(&row)),
            Err(error) => match (error.as_database_error(), code(&error).as_str()) {
                (Some(cause), "57014") => {
                    Ok(Err(blame(&format!("{} (Limits::transform_time)", cause.message()))))
                }
                // Anything but the server's own trouble may come again with this very body.
                (Some(cause), code)
                    if !SERVER_TROUBLE.iter().any(|kind| code.starts_with(kind)) =>
                {
                    Ok(Err(blame(cause.message())))
                }
                _ => Err(failed(error)),
            },
        }
    }

    fn body(&self, row: &PgRow) -> Result<Body> {
        if self.gives == BodyKind::Bytes {
            return Ok(get::<Option<Vec<u8>>>(row, 0)?.map_or_else(Body::empty, Body::bytes));
        }
        match (get::<Option<String>>(row, 0)?, self.gives) {
            (None, _) => Ok(Body::empty()),
            (Some(json), BodyKind::Json) => Body::json_text(json),
            (Some(xml), BodyKind::Xml) => Body::xml(xml),
            (Some(text), _) => Ok(Body::text(text)),
        }
    }
}

fn kind_of(sql_type: &str) -> Option<BodyKind> {
    match sql_type {
        "json" | "jsonb" => Some(BodyKind::Json),
        "xml" => Some(BodyKind::Xml),
        "text" => Some(BodyKind::Text),
        "bytea" => Some(BodyKind::Bytes),
        _ => None,
    }
}

pub(crate) fn code(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into_owned()
}

fn blame(cause: &str) -> Error {
    Error::new(ErrorKind::TransformFailed, cause)
}

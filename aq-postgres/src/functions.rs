//! Calls an application's stored function for a transformation.
//!
//! It runs on connections of its own. On the caller's, a failure would abort the transaction; and
//! the application's pool may be used up by the very handlers that wait for the result.

use std::time::Duration;

use aq_model::{Body, BodyKind, Error, ErrorKind, Limits, Result};
use aq_store::StoreTransaction;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::connections::{Connections, TIME_LIMIT};
use crate::error::{code, failed};
use crate::pools::Purpose;
use crate::rows::get;
use crate::transactions::OwnTransaction;

/// A lost connection, a conflict, a full disk, a lock that was not had, or a shutdown.
const SERVER_TROUBLE: [&str; 5] = ["08", "40", "53100", "55P03", "57P"];

const DESCRIBE: &str = "SELECT * FROM aq._describe_function(to_regproc($1))";

/// A function from one body to another.
struct Function {
    call: String,
    takes: BodyKind,
    gives: BodyKind,
}

pub(crate) async fn call(
    connections: &Connections,
    name: &str,
    bodies: Vec<Body>,
    time: Duration,
) -> Result<Vec<Result<Body>>> {
    let mut own = begin(connections, TIME_LIMIT).await?;
    let finding = async {
        let function = Function::find(&mut own.tx, name).await?;
        limit_statements(&mut own.tx, time).await.map(|()| function)
    };
    let function = own.watchdog.within(TIME_LIMIT, finding).await?;
    let mut results = Vec::with_capacity(bodies.len());
    for body in &bodies {
        let result = own.watchdog.within(time, function.run(&mut own.tx, body)).await?;
        if result.is_err() {
            own.rollback().await?;
            own = begin(connections, time).await?;
        }
        results.push(result);
    }
    own.rollback().await.map(|()| results)
}

async fn begin(connections: &Connections, time: Duration) -> Result<Box<OwnTransaction>> {
    let statement = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY";
    let mut own = connections.begin(Purpose::Functions, statement).await?;
    own.watchdog.within(TIME_LIMIT, limit_statements(&mut own.tx, time)).await.map(|()| own)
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
        if !get::<bool>(&row, "may_execute")? {
            return Err(refuse(ErrorKind::PermissionDenied, "may not be executed by this role"));
        }
        let kind = |column| get::<Option<&str>>(&row, column)?.map(str::parse).transpose();
        let (Some(takes), Some(gives)) = (kind("takes")?, kind("gives")?) else {
            let (argument, result): (&str, &str) = (get(&row, "argument")?, get(&row, "result")?);
            let why = format!(
                "takes {argument} and returns {result}; each must be json, jsonb, xml, text, bytea \
                 or a composite type"
            );
            return Err(refuse(ErrorKind::InvalidInput, &why));
        };
        Ok(Self { call: get(&row, "statement")?, takes, gives })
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
            (takes, kind) => match body.to_document(takes, &Limits::default()) {
                Some(Ok(document)) => query.bind(document.as_text()?.to_owned()),
                Some(Err(error)) => return Ok(Err(error)),
                None => return Ok(Err(blame(&format!("it takes {takes}, not {kind}")))),
            },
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

fn blame(cause: &str) -> Error {
    Error::new(ErrorKind::TransformFailed, cause)
}

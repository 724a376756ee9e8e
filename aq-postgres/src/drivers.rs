//! Calls in a transaction of another driver, which the engine passes as a [`Proxy`].
//!
//! They are the functions that sqlx calls too. So that a driver has little to bind and to read, every
//! statement has the same two parameters: the arguments as one JSON object, and the bodies end to end.
//! Its answer is JSON as well.
//!
//! The driver has connection settings of its own, which may lead to another database. A queue's number
//! and version could mean another queue there, so each statement first checks where it runs.

use std::fmt::Write;
use std::sync::Arc;

use aq_model::{Error, ErrorKind, MessageId, Result};
use aq_store::{Amend, CopyKey, DriverError, NewMessage, Proxy, QueueRecord, Settle};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use sqlx::TypeInfo;

use crate::calls::{self, Argument, Arguments, Function};
use crate::cluster::absent;
use crate::connections::{Call, Connections};
use crate::error::{damaged, of_driver};
use crate::rows::{check_refusal, get, only};

/// Names a database on a running server. The server's start tells it from a standby or a copy.
const PLACE: &str = "concat((SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()), '/', \
                     (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint)";

/// The SQLSTATEs of a statement that finds no schema `aq`, or not the queue table's functions.
const NOT_INSTALLED: [&str; 2] = ["3F000", "42883"];

/// Where the client's own connections led when they were last asked.
#[derive(Default)]
pub(crate) struct OwnPlace(Mutex<Option<Arc<str>>>);

/// Another driver's transaction, for one call of the store.
pub(crate) struct Joined<'a> {
    pub(crate) proxy: &'a Proxy,
    pub(crate) connections: &'a Connections,
    pub(crate) own_place: &'a OwnPlace,
}

/// Arguments as the fields of one JSON object, which the statement reads as the row `given`.
#[derive(Default)]
pub(crate) struct Fields {
    columns: Vec<String>,
    json: Vec<String>,
    bytes: Vec<u8>,
    error: Option<serde_json::Error>,
}

impl Arguments for Fields {
    fn add<'q, T: Argument<'q>>(&mut self, sql: &mut String, value: T) {
        write!(sql, "given.{}", self.field(value)).ok();
    }

    fn add_body(&mut self, sql: &mut String, body: &[u8]) {
        sql.push_str("$2::bytea");
        self.bytes.extend(body);
    }

    fn add_bodies(&mut self, sql: &mut String, bodies: Vec<&[u8]>) {
        let sizes =
            Vec::from_iter(bodies.iter().map(|body| body.len().try_into().unwrap_or(i64::MAX)));
        let starts = sizes.iter().scan(1, |next, size| Some(std::mem::replace(next, *next + size)));
        let (starts, sizes) = (self.field(Vec::from_iter(starts)), self.field(sizes));
        write!(
            sql,
            "ARRAY(SELECT substr($2::bytea, start::integer, size::integer) \
             FROM unnest(given.{starts}, given.{sizes}) AS body (start, size))"
        )
        .ok();
        self.bytes = bodies.concat();
    }
}

impl Fields {
    /// Gives the name of the new field.
    fn field<'q, T: Argument<'q>>(&mut self, value: T) -> String {
        let name = format!("a{}", self.columns.len());
        self.columns.push(format!("{name} {}", T::type_info().name()));
        match serde_json::to_string(&value) {
            Ok(json) => self.json.push(format!("\"{name}\":{json}")),
            Err(error) => self.error = Some(error),
        }
        name
    }
}

impl Joined<'_> {
    pub(crate) async fn enqueue(
        &self,
        queue: &QueueRecord,
        messages: &[NewMessage],
    ) -> Result<Vec<MessageId>> {
        #[derive(Deserialize)]
        struct Answer {
            refusal: Option<String>,
            stored_ids: Option<Vec<MessageId>>,
        }
        if let Some(function) = calls::enqueue_one(queue, messages, self.connections.sender()) {
            let refusal: Option<String> = self.call(function).await?;
            check_refusal(refusal.as_deref(), queue, "enqueue")?;
            return Ok(messages.iter().map(|new| new.message.id).collect());
        }
        let answer: Answer =
            self.call(calls::enqueue(queue, messages, self.connections.sender())).await?;
        check_refusal(answer.refusal.as_deref(), queue, "enqueue")?;
        Ok(answer.stored_ids.unwrap_or_default())
    }

    pub(crate) async fn amend(&self, queue: &QueueRecord, amend: &Amend) -> Result<bool> {
        #[derive(Deserialize)]
        struct Answer {
            refusal: Option<String>,
            is_in_time: bool,
        }
        let answer: Answer = self.call(calls::amend(queue, amend)).await?;
        check_refusal(answer.refusal.as_deref(), queue, "enqueue").map(|()| answer.is_in_time)
    }

    /// Settles every copy, or fails the transaction.
    pub(crate) async fn settle(
        &self,
        queue: &QueueRecord,
        settle: &Settle,
    ) -> Result<Vec<CopyKey>> {
        if let Some(IgnoredAny) = self.call_here(calls::settle(queue, settle, true)).await? {
            return Ok(settle.proof.copies().into_iter().map(|(key, ..)| key.clone()).collect());
        }
        let error = self.why_not_here(queue).await;
        // The message will come again, so the work that was done for it must not commit. The cast fails.
        let failing = "SELECT $1::text::integer::text, $2::bytea".to_owned();
        self.proxy.query(failing, Arc::new((error.to_string(), Vec::new()))).await.ok();
        Err(error)
    }

    /// On a cluster a statement follows its queue, and so after a move it runs in another place.
    async fn why_not_here(&self, queue: &QueueRecord) -> Error {
        let has_left = self.connections.gate.is_some()
            && absent(self.connections, &[queue.id]).await.is_ok_and(|gone| !gone.is_empty());
        if !has_left {
            return elsewhere();
        }
        let text = format!(
            "queue {:?} has just been moved or dropped, so the message is not acknowledged; \
             roll the transaction back",
            queue.name
        );
        Error::new(ErrorKind::Busy, text)
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, function: Function<Fields>) -> Result<T> {
        self.call_here(function).await?.ok_or_else(elsewhere)
    }

    /// `None` if the transaction is on another database, where nothing has been called.
    async fn call_here<T: DeserializeOwned>(
        &self,
        function: Function<Fields>,
    ) -> Result<Option<T>> {
        let queue = function.queue;
        let (call, Fields { columns, json, bytes, error }) = function.into_parts();
        if let Some(error) = error {
            return Err(Error::invalid(format!("an argument cannot be written as JSON: {error}")));
        }
        let parameters = Arc::new((format!("{{{}}}", json.join(",")), bytes));
        let known = self.own_place.0.lock().clone();
        let mut place = match known {
            Some(place) => place,
            None => self.ask_own_place().await?,
        };
        loop {
            // The condition on $2 gives it a type where no body is sent.
            let sql = format!(
                "SELECT CASE WHEN {PLACE} = '{place}' \
                 THEN (SELECT json_build_array(answer)::text FROM {call} answer) ELSE '[]' END AS answer \
                 FROM json_to_record($1::text::json) AS given ({}) WHERE $2::bytea IS NOT NULL",
                columns.join(", ")
            );
            let sql =
                self.connections.gate.map(|gate| gate.route_joined(queue, &sql)).unwrap_or(sql);
            let answer = self.proxy.query(sql, parameters.clone()).await.map_err(explain)?;
            if let Some(answer) = serde_json::from_str::<Vec<T>>(&answer).map_err(damaged)?.pop() {
                return Ok(Some(answer));
            }
            // The server may have restarted, or another have become the primary.
            let tried = std::mem::replace(&mut place, self.ask_own_place().await?);
            if tried == place {
                return Ok(None);
            }
        }
    }

    async fn ask_own_place(&self) -> Result<Arc<str>> {
        let rows =
            self.connections.run_as_service(Call::reading(format!("SELECT {PLACE}"))).await?;
        let place: Arc<str> = get::<&str>(only(&rows)?, 0)?.into();
        *self.own_place.0.lock() = Some(place.clone());
        Ok(place)
    }
}

fn explain(error: DriverError) -> Error {
    match &error {
        DriverError::Server { code, .. } if NOT_INSTALLED.contains(&code.as_str()) => {
            elsewhere().with_source(error)
        }
        _ => of_driver(error),
    }
}

fn elsewhere() -> Error {
    Error::invalid(
        "the transaction is on another database than this client's queues; \
         give the driver and AQ the same server and database",
    )
}

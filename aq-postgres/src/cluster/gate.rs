//! Rewrites a call in a transaction, so that it runs on its queue's node wherever the transaction is.
//! `sql/cluster/calls.sql` has the other half.

use std::fmt::Write;

use aq_store::QueueId;
use sqlx::TypeInfo;

use crate::connections::Call;

/// What a node's store knows of the cluster.
#[derive(Clone, Copy)]
pub(crate) struct Gate {
    pub(crate) node: i32,
    /// The same on all of one client's nodes, and by which its sends keep their order.
    pub(crate) sender: i64,
}

/// The columns of a call's answer, which comes from another node as JSON.
#[derive(Clone, Copy, Default)]
pub(crate) enum Answer {
    #[default]
    Ignored,
    /// One value of this type.
    Value(&'static str),
    /// These names and types.
    Columns(&'static str),
    Found,
}

impl Gate {
    pub(crate) fn route(self, mut call: Call) -> Call {
        let types = Vec::from_iter(call.types.iter().map(TypeInfo::name));
        let sql = match call.answer {
            Answer::Value(_) => format!("SELECT * FROM ({}) one (value)", call.sql),
            _ => call.sql,
        };
        let rows = self.at_home(call.queue, &with_literals(&sql, &types));
        call.sql = match call.answer {
            Answer::Ignored => format!("SELECT FROM {rows}"),
            Answer::Value(kind) => {
                format!("SELECT value FROM {rows}, json_to_record(answer) AS (value {kind})")
            }
            Answer::Columns(columns) => {
                format!("SELECT own.* FROM {rows}, json_to_record(answer) AS own ({columns})")
            }
            Answer::Found => format!(
                "SELECT own.* FROM {rows}, json_populate_record(NULL::aq.found, answer) own"
            ),
        };
        call
    }

    /// For a statement with no parameters and no users' text, whose answer is not read.
    pub(crate) fn route_text(self, queue: Option<QueueId>, statement: &str) -> String {
        format!("SELECT FROM {}", self.at_home(queue, &quoted(statement)))
    }

    /// For a statement in another driver's transaction, which gives the one text `answer`.
    pub(crate) fn route_joined(self, queue: Option<QueueId>, statement: &str) -> String {
        let rows = self.at_home(queue, &with_literals(statement, &["text", "bytea"]));
        format!("SELECT answer ->> 'answer' AS answer FROM {rows}")
    }

    /// The statement with which a transaction of AQ's own acknowledges, just before its commit.
    pub(crate) fn acknowledging(queue: QueueId, statement: &str) -> String {
        format!("CALL aq._acknowledge({queue}, {})", quoted(statement))
    }

    /// A call that concerns no queue reads the coordinator's catalog.
    fn at_home(self, queue: Option<QueueId>, statement: &str) -> String {
        match queue {
            Some(queue) => format!("aq._at_home({queue}, {}, {statement}) answer", self.node),
            None => format!("aq._on_node(0, {statement}, false) answer"),
        }
    }
}

fn quoted(statement: &str) -> String {
    format!("$aq${statement}$aq$")
}

/// An expression that gives the statement with its parameters written in, as literals that the server quotes.
fn with_literals(statement: &str, types: &[&str]) -> String {
    let mut pieces = statement.split('$');
    let mut template = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let number: usize = piece[..piece.len() - rest.len()].parse().unwrap_or_default();
        let kind = types.get(number.wrapping_sub(1)).unwrap_or(&"text");
        write!(template, "%{number}$L::{kind}{rest}").ok();
    }
    let parameters = types.iter().zip(1..).map(|(kind, number)| format!(", ${number}::{kind}"));
    format!("pg_catalog.format({}{})", quoted(&template), String::from_iter(parameters))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_parameter_becomes_a_literal_of_its_type() {
        assert_eq!(
            super::with_literals("SELECT f($2, $1, $2)", &["int8", "text[]"]),
            "pg_catalog.format($aq$SELECT f(%2$L::text[], %1$L::int8, %2$L::text[])$aq$, $1::int8, $2::text[])"
        );
    }
}

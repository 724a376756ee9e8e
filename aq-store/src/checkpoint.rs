use aq_model::Result;
use serde::Serialize;

use crate::{Micros, random_id, to_json};

/// A named text that is kept with a queue and goes with it, such as how far a runner has got.
///
/// On a store with roles, checkpoints are for administrators. A role that may enqueue can also
/// make and read those named `receipt/…`, and change the ones that it made.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    /// As its last writer chose; 0 if there is no such checkpoint.
    pub version: i64,
    /// A JSON object; `None` if there is no such checkpoint.
    pub state: Option<String>,
    /// When it was last written.
    pub written_at: Micros,
    /// When it was read.
    pub now: Micros,
}

impl Checkpoint {
    /// How far a stored registration has read its queue's failure log: the text at `memory.cursor`
    /// in a checkpoint whose name starts with `registration/`.
    pub fn failure_cursor(&self, name: &str) -> Option<String> {
        let state = self.state.as_deref().filter(|_| name.starts_with("registration/"))?;
        let state: serde_json::Value = serde_json::from_str(state).ok()?;
        Some(state["memory"]["cursor"].as_str()?.to_owned())
    }
}

/// A write to a [`Checkpoint`], which happens only if nobody else has written it meanwhile.
#[derive(Clone, Debug)]
pub struct PutCheckpoint {
    /// Its name, whose case counts.
    pub name: String,
    /// The version that it must have; 0 if it must not exist.
    pub expected: i64,
    /// Its new version, which is never 0.
    pub version: i64,
    /// Its new text, or `None` to delete it.
    pub state: Option<String>,
}

impl PutCheckpoint {
    /// Writes `state` over the version `expected`.
    pub fn new(name: &str, expected: i64, state: &impl Serialize) -> Result<Self> {
        let state = Some(to_json(state)?);
        Ok(Self { name: name.to_owned(), expected, version: random_id(), state })
    }
}

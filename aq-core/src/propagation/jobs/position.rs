//! How far a source has read a broker's log.
//!
//! The position is a checkpoint of the source's queue, written by compare-and-set in the transaction
//! that stores the batch. So of two runners that read from the same position only one can commit, and
//! after a commit whose answer was lost, the stored position says where to go on.

use aq_model::Result;
use aq_store::{AnyConnection, Micros, PutCheckpoint, QueueRecord, Unknown};
use serde::{Deserialize, Serialize};

use crate::connector::Fetched;
use crate::engine::Engine;
use crate::engine::base::storable;

/// Starts the name of such a checkpoint.
pub(crate) const POSITION: &str = "position/";

/// The views in SQL read it too.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PositionState {
    pub(crate) position: Option<String>,
    /// What the broker has dropped unread. It is here, so that no crash can skip a gap unreported.
    pub(crate) lost: u64,
    pub(crate) last_loss: Option<String>,
    pub(crate) last_loss_at: Option<Micros>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone)]
pub(crate) struct Position {
    pub(crate) queue: QueueRecord,
    name: String,
    version: i64,
    pub(crate) state: PositionState,
}

impl Position {
    pub(crate) fn checkpoint(source_id: &str) -> String {
        format!("{POSITION}{source_id}")
    }

    pub(crate) async fn read(
        engine: &Engine,
        queue: &QueueRecord,
        source_id: &str,
    ) -> Result<Self> {
        let name = Self::checkpoint(source_id);
        let stored = engine.store.require_checkpoints()?.checkpoint(queue, &name).await?;
        Ok(Self { queue: queue.clone(), name, version: stored.version, state: stored.parse()? })
    }

    /// The position after this batch, which is yet to be written.
    pub(super) fn after(&self, batch: &Fetched, now: Micros) -> Self {
        let mut next = self.clone();
        next.state.position.clone_from(&batch.position);
        for gap in &batch.gaps {
            next.state.lost = next.state.lost.saturating_add(gap.lost);
            next.state.last_loss = Some(storable(&gap.text));
            next.state.last_loss_at = Some(now);
        }
        next
    }

    /// Fails as stale if another runner has moved the position.
    pub(super) async fn write(&mut self, engine: &Engine, tx: &mut AnyConnection) -> Result<()> {
        let put = PutCheckpoint::new(&self.name, self.version, &self.state)?;
        let checkpoints = engine.store.require_checkpoints()?;
        checkpoints
            .put_checkpoint(Some(tx), &self.queue, &put)
            .await?
            .ok_or_else(aq_store::stale)?;
        self.version = put.version;
        Ok(())
    }
}

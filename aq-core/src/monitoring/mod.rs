//! What operators see: all queues at once, their history, live consumers, dead letters by cause,
//! and the [`Doctor`]'s findings. The calls are methods of [`Admin`](crate::Admin).
//!
//! ```
//! # use aq_core::*;
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
//! # let aq = Aq::new(MemoryStore::new()).await?;
//! # aq.admin().ensure_queue("jobs").await?;
//! for queue in aq.admin().overview().await?.queues {
//!     println!("{}: {} ready", queue.info.name, queue.stats.total.ready);
//! }
//! for finding in aq.admin().doctor().await? {
//!     println!("{}: {} {}", finding.severity, finding.problem, finding.advice);
//! }
//! # Ok(()) }
//! ```

pub(crate) mod causes;
pub(crate) mod consumers;
pub(crate) mod dead_letters;
pub(crate) mod doctor;
pub(crate) mod history;
pub(crate) mod overview;
pub(crate) mod routing;
pub(crate) mod snapshots;
pub(crate) mod stats;

pub use causes::{CauseGroup, Causes, Origin, Shown};
pub use consumers::LiveConsumer;
pub use dead_letters::DeadLetterGroup;
pub use doctor::{Doctor, Finding, FindingKind, Severity};
pub use history::{Point, Report, ReportLine};
pub use overview::{Overview, QueueOverview, Rates};
pub use routing::{Example, RoutingCounts, RoutingStats};
pub use snapshots::SnapshotSettings;

pub use crate::catalog::nodes::UnreachableQueue;

//! What AQ's other crates need and applications do not. It may change in any release, and so may
//! every method that is hidden from the documentation. The facade does not re-export it.

#[cfg(feature = "users")]
pub use crate::admin::Rights;
pub use crate::admin::monitoring::doctor::roughly;
pub use crate::api::{Detached, Prepared, Receipt, Verdict};
pub use crate::bridge::{Arrival, Connector, Inlet, Outlet, Remote, Subscription};
pub use crate::config::Defaults;
pub use crate::expr::editor::JsonEditor;
pub use crate::expr::path::{FieldName, FieldPath, PathStep};

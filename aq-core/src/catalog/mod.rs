//! Definitions: queue tables, queues, subscribers, links and grants.

pub(crate) mod categories;
pub(crate) mod delivery_limits;
pub(crate) mod forward;
pub(crate) mod grants;
pub(crate) mod info;
pub(crate) mod link;
pub(crate) mod nodes;
pub(crate) mod options;
pub(crate) mod queues;
pub(crate) mod removal;
pub(crate) mod spec;
pub(crate) mod subscribers;
pub(crate) mod tables;

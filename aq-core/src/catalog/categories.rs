//! The categories of the definitions that reach outside the database, whose jobs are paused in a
//! copy of it.

/// PostgreSQL shows this category only to administrators.
pub(crate) const LINKS: &str = "link";

/// PostgreSQL shows this category only to administrators.
pub(crate) const SOURCES: &str = "source";

/// PostgreSQL shows this category only to administrators, and makes the registrant its `kind`.
pub(crate) const REGISTRATIONS: &str = "registration";

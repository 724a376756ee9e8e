//! Which database a command is for.

use std::path::Path;

use crate::exit::{Exit, Outcome};

const DEFAULT_FILE: &str = "aq.db";

/// What `--url` or `AQ_URL` says, if either is given.
pub(crate) struct Database(pub(crate) Option<String>);

impl Database {
    /// For a command that may create the default file, or that creates no file.
    pub(crate) fn url(&self) -> String {
        self.0.clone().unwrap_or_else(|| format!("sqlite:{DEFAULT_FILE}"))
    }

    /// Fails if the default file is missing. The URL was then most likely forgotten, and the command
    /// would succeed on a new file while the database that was meant stays as it is.
    pub(crate) fn url_unless_forgotten(&self) -> Outcome<String> {
        if self.0.is_none() && matches!(Path::new(DEFAULT_FILE).try_exists(), Ok(false)) {
            return Err(Exit::failed(format!(
                "no database is named, and this folder has no {DEFAULT_FILE}; give --url or set \
                 AQ_URL, or start one here with `aqctl queue create NAME`"
            )));
        }
        Ok(self.url())
    }
}

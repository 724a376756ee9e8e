//! Creates the database's file for its owner alone, since it can hold passwords. SQLite would make
//! it readable by all. Its side files take their mode from this one.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// The file that SQLite would create for a URL, in which it is called `name`.
pub(crate) fn path(url: &str, name: &Path) -> Option<PathBuf> {
    let mut parameters = url.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
    if url.contains(":memory:") || parameters.any(|p| matches!(p, "mode=ro" | "mode=memory")) {
        return None;
    }
    match name.to_str().and_then(|name| name.strip_prefix("file:")) {
        // SQLite decodes such a name a second time.
        Some(uri) if uri.contains(['?', '#', '%']) => None,
        Some(uri) => Some(uri.strip_prefix("//localhost").unwrap_or(uri).into()),
        None => Some(name.to_owned()),
    }
}

/// Leaves a file that exists as it is. If it fails, SQLite is about to say why.
pub(crate) fn create(path: &Path) {
    // Closing a file ends all of the process's locks on it, so no other store may open it meanwhile.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    if !path.exists() {
        private().create(true).truncate(false).open(path).ok();
    }
}

/// For writing a file that only its owner can open.
pub(crate) fn private() -> std::fs::OpenOptions {
    let mut options = std::fs::OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

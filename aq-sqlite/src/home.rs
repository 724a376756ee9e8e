//! Tells the original file from a copy.
//!
//! The file stores its own inode number and time of creation. A backup, `cp` or a move to another
//! disk makes a file with others. A rename, a `VACUUM` and a restart of the machine keep both.

use std::path::Path;
use std::time::SystemTime;

use aq_model::time::saturating_micros;
use aq_model::{Error, ErrorKind, Result};
use aq_store::Micros;
use sqlx::{SqliteConnection, query, query_as};

use crate::connections::Connections;
use crate::error::OrAq;

pub(crate) async fn is_copy(connections: &Connections) -> Result<bool> {
    let (inode, created_at) = identify(&connections.main_file().await?)?;
    let mut reader = connections.reader().await?;
    let home: Identity = query_as(sql!("home/read")).fetch_one(&mut *reader).await.or_aq()?;
    Ok(differ(home.0, inode) || differ(home.1, created_at))
}

pub(crate) async fn adopt(connection: &mut SqliteConnection, file: &Path) -> Result<()> {
    let (inode, created_at) = identify(file)?;
    let adopt = query(sql!("home/adopt")).bind(inode).bind(created_at);
    adopt.execute(connection).await.or_aq().map(drop)
}

/// The inode number and the time of creation, where the file system has them.
type Identity = (Option<String>, Option<Micros>);

fn identify(file: &Path) -> Result<Identity> {
    let metadata = file.metadata().map_err(|error| {
        Error::new(ErrorKind::Unavailable, format!("cannot find {file:?}: {error}"))
    })?;
    #[cfg(unix)]
    let inode = Some(std::os::unix::fs::MetadataExt::ino(&metadata).to_string());
    #[cfg(not(unix))]
    let inode = None;
    let age = metadata.created().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    Ok((inode, age.map(saturating_micros)))
}

fn differ<T: PartialEq>(stored: Option<T>, found: Option<T>) -> bool {
    stored.zip(found).is_some_and(|(stored, found)| stored != found)
}

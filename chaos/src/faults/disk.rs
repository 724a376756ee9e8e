//! Fills the small file system that holds the database.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::Result;

const LARGEST_DISK: u64 = 4 << 30;

/// A file with no name, whose space comes back when it is dropped.
pub(super) struct Ballast(File);

impl Ballast {
    pub(super) fn on(disk: &Path) -> Result<Self> {
        let size = rustix::fs::statvfs(disk)?;
        if size.f_blocks.saturating_mul(size.f_frsize) > LARGEST_DISK {
            return Err(
                format!("{} is too large to be a disk of the run's own", disk.display()).into()
            );
        }
        Ok(Self(tempfile::tempfile_in(disk)?))
    }

    /// Takes whatever space is free. That can take seconds, in which the run must go on tending
    /// its clients.
    pub(super) async fn grow(&self) -> Result {
        let (mut file, zeros) = (self.0.try_clone()?, vec![0; 1 << 20]);
        Ok(tokio::task::spawn_blocking(move || while file.write_all(&zeros).is_ok() {}).await?)
    }
}

//! Replaces the server by a synchronous standby, which takes over its address.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::server::Server;
use crate::Result;
use crate::workload::HUNG_AFTER;

impl Server {
    /// The primary dies under load, and its files are lost.
    pub(super) async fn fail_over(&self, read_only_for: Duration) -> Result<bool> {
        // The small disk has no room for a second server.
        let folder = tempfile::Builder::new().prefix("aq-standby.").tempdir()?;
        let owner = self.data.metadata()?;
        chown(&folder, Some(owner.uid()), Some(owner.gid()))?;
        let data = folder.path().join("data");
        let mut standby = self.start_standby(folder.path(), &data).await?;
        self.await_replication("state = 'streaming'").await?;
        self.require_standby(Some("*")).await?;
        self.await_replication("sync_state = 'sync'").await?;
        // Once this commit has reached the standby, so have those that did not wait for it.
        sleep(Duration::from_millis(500)).await;
        self.database.rows::<0>("SELECT pg_logical_emit_message(true, '', '')").await?;

        let has_stopped = self.control("stop").await?;
        let pid = standby.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        kill_process(pid.ok_or("the standby has ended")?, Signal::QUIT)?;
        standby.wait().await?;
        // The options of the next start are the primary's.
        succeed(self.command("mv")?.arg(self.data.join("postmaster.opts")).arg(&data)).await?;
        std::fs::remove_dir_all(&self.data)?;
        succeed(self.command("mv")?.arg(&data).arg(&self.data)).await?;
        self.revive().await?;
        sleep(read_only_for).await;
        Ok(self.control("promote").await? && has_stopped)
    }

    async fn start_standby(&self, folder: &Path, data: &Path) -> Result<Child> {
        let url = &self.database.url;
        let mut backup = self.command(self.bin.join("pg_basebackup"))?;
        backup.args(["--checkpoint=fast", "--no-sync", "--create-slot", "--slot=standby"]);
        succeed(backup.args(["-d", url, "-D"]).arg(data)).await?;
        succeed(self.command("touch")?.arg(data.join("standby.signal"))).await?;
        let mut standby = self.command(self.bin.join("postgres"))?;
        standby.arg("-D").arg(data).arg("-k").arg(folder).arg(format!("--primary_conninfo={url}"));
        standby.args(["--listen_addresses=", "--hot_standby=off", "--primary_slot_name=standby"]);
        Ok(standby.kill_on_drop(true).spawn()?)
    }

    async fn await_replication(&self, condition: &str) -> Result {
        let sql = format!("SELECT FROM pg_stat_replication WHERE {condition}");
        let give_up_at = Instant::now() + HUNG_AFTER;
        while self.database.rows::<0>(&sql).await?.is_empty() {
            if Instant::now() > give_up_at {
                return Err(format!("the standby never has {condition}").into());
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

async fn succeed(command: &mut Command) -> Result {
    let status = command.status().await?;
    let program = command.as_std().get_program().display();
    if status.success() { Ok(()) } else { Err(format!("{program} ended with {status}").into()) }
}

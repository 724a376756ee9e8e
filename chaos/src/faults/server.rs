//! Crashes and restarts the run's own PostgreSQL.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use sqlx::{Connection, PgConnection};
use tokio::process::Command;
use tokio::time::sleep;

use crate::Result;
use crate::database::Database;
use crate::workload::HUNG_AFTER;

/// The clients' backends that are in the middle of something.
const BUSY: &str = "FROM pg_stat_activity WHERE backend_type = 'client backend' \
                    AND state <> 'idle' AND pid <> pg_backend_pid() AND query NOT LIKE '%AS stored'";

pub(super) struct Server {
    pub(super) database: Database,
    /// The folder of its programs.
    pub(super) bin: PathBuf,
    pub(super) data: PathBuf,
    log: PathBuf,
}

impl Server {
    /// Takes over a server that `scripts/with-postgres` started, and moves its log to `log`.
    pub(super) async fn adopt(database: &Database, log: PathBuf) -> Result<Self> {
        let mut connection = PgConnection::connect(&database.url).await?;
        let data: String =
            sqlx::query_scalar("SHOW data_directory").fetch_one(&mut connection).await?;
        connection.close().await?;
        if !data.contains("/aq-postgres.") {
            return Err(
                "this would crash the server; use scripts/chaos, which starts its own".into()
            );
        }
        let options = std::fs::read_to_string(format!("{data}/postmaster.opts"))?;
        let (folder, _) =
            options.split_once("/postgres ").ok_or("postmaster.opts names no program")?;
        let server =
            Self { database: database.clone(), bin: folder.into(), data: data.into(), log };
        server.control("stop").await?;
        server.revive().await?;
        Ok(server)
    }

    /// A program that runs as the server's user, since PostgreSQL refuses to run as root.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let log = std::fs::File::options().create(true).append(true).open(&self.log)?;
        let owner = self.data.parent().ok_or("the server has no folder")?.metadata()?;
        let mut command = Command::new(program);
        command.uid(owner.uid()).gid(owner.gid()).current_dir("/");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    /// Gives whether it worked. An immediate stop writes nothing out, so the next start recovers.
    pub(super) async fn control(&self, action: &str) -> Result<bool> {
        let mut command = self.command(self.bin.join("pg_ctl"))?;
        command.args([action, "--silent", "--wait", "--mode", "immediate", "-D"]).arg(&self.data);
        Ok(command.status().await?.success())
    }

    /// Changes a setting for all sessions, or with `None` takes that change back.
    pub(super) async fn configure(&self, setting: &str, value: Option<&str>) -> Result {
        let value = value.map_or_else(|| "DEFAULT".to_owned(), |value| format!("'{value}'"));
        self.database.rows::<0>(&format!("ALTER SYSTEM SET {setting} = {value}")).await?;
        self.database.rows::<0>("SELECT pg_reload_conf()").await.map(drop)
    }

    /// Names the standby that commits wait for.
    pub(super) async fn require_standby(&self, name: Option<&str>) -> Result {
        self.configure("synchronous_standby_names", name).await
    }

    /// Returns once the server answers, and starts it if it is down.
    pub(super) async fn revive(&self) -> Result {
        let give_up_at = Instant::now() + HUNG_AFTER;
        while let Err(error) = self.database.rows::<0>("SELECT").await {
            if Instant::now() > give_up_at {
                return Err(format!("PostgreSQL does not come back: {error}").into());
            }
            if !self.control("status").await? {
                // Unlike a start, it keeps the options.
                self.control("restart").await?;
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    pub(super) async fn crash(&self, down_for: Duration) -> Result<bool> {
        let has_stopped = self.control("stop").await?;
        sleep(down_for).await;
        self.revive().await.map(|()| has_stopped)
    }

    /// The server then ends all other sessions too, and recovers from its log.
    pub(super) async fn kill_backend(&self) -> Result<bool> {
        let recoveries = self.times_logged("reinitializing")?;
        let busy = self.database.rows(&format!("SELECT pid::bigint {BUSY} LIMIT 1")).await;
        let pid = busy.iter().flatten().find_map(|[pid]| Pid::from_raw((*pid).try_into().ok()?));
        if pid.is_none_or(|pid| kill_process(pid, Signal::KILL).is_err()) {
            return Ok(false);
        }
        let has_hit = self.logs_soon("reinitializing", recoveries, Duration::from_secs(20)).await?;
        self.revive().await.map(|()| has_hit)
    }

    pub(super) async fn terminate_backends(&self) -> bool {
        let sql = format!("SELECT pg_terminate_backend(pid)::int::bigint {BUSY}");
        self.database.rows(&sql).await.is_ok_and(|ended| ended.contains(&[1]))
    }

    /// Whether the log comes to have this text more often than `times`.
    pub(super) async fn logs_soon(
        &self,
        text: &str,
        times: usize,
        within: Duration,
    ) -> Result<bool> {
        let give_up_at = Instant::now() + within;
        while self.times_logged(text)? == times && Instant::now() < give_up_at {
            sleep(Duration::from_millis(50)).await;
        }
        Ok(self.times_logged(text)? > times)
    }

    fn times_logged(&self, text: &str) -> Result<usize> {
        Ok(String::from_utf8_lossy(&std::fs::read(&self.log)?).matches(text).count())
    }
}

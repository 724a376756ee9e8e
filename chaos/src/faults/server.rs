//! Crashes and restarts the run's own PostgreSQL.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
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
    database: Database,
    pg_ctl: PathBuf,
    data: PathBuf,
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
        let server = Self {
            database: database.clone(),
            pg_ctl: Path::new(folder).join("pg_ctl"),
            data: data.into(),
            log,
        };
        server.control("stop").await?;
        server.revive().await?;
        Ok(server)
    }

    /// Gives whether it worked. An immediate stop writes nothing out, so the next start recovers.
    async fn control(&self, action: &str) -> Result<bool> {
        let log = std::fs::File::options().create(true).append(true).open(&self.log)?;
        let mut command = Command::new(&self.pg_ctl);
        command.args([action, "--silent", "--wait", "--mode", "immediate", "-D"]).arg(&self.data);
        // PostgreSQL refuses to run as root.
        let owner = self.data.metadata()?;
        command.uid(owner.uid()).gid(owner.gid()).current_dir("/");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(command.status().await?.success())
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
        let give_up_at = Instant::now() + Duration::from_secs(20);
        while self.times_logged("reinitializing")? == recoveries && Instant::now() < give_up_at {
            sleep(Duration::from_millis(50)).await;
        }
        self.revive().await?;
        Ok(self.times_logged("reinitializing")? > recoveries)
    }

    pub(super) async fn terminate_backends(&self) -> bool {
        let sql = format!("SELECT pg_terminate_backend(pid)::int::bigint {BUSY}");
        self.database.rows(&sql).await.is_ok_and(|ended| ended.contains(&[1]))
    }

    fn times_logged(&self, text: &str) -> Result<usize> {
        Ok(String::from_utf8_lossy(&std::fs::read(&self.log)?).matches(text).count())
    }
}

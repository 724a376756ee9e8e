//! A PostgreSQL server of one test's own, which it may crash.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// It is removed when the script's standard input closes.
pub(crate) struct OwnServer {
    script: Child,
    pub(crate) url: String,
    pub(crate) data: String,
    options: String,
}

impl OwnServer {
    pub(crate) async fn create(options: &str) -> Self {
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/with-postgres"));
        command
            .args(["sh", "-c", "echo $AQ_TEST_POSTGRES_URL; cat"])
            .env("AQ_POSTGRES_OPTIONS", options)
            .env_remove("AQ_TEST_POSTGRES_URL");
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(script.stdout.take().unwrap()).lines();
        let url = output.next_line().await.unwrap().expect("PostgreSQL starts");
        let mut sql = PgConnection::connect(&url).await.unwrap();
        let data: String =
            sqlx::query_scalar("SHOW data_directory").fetch_one(&mut sql).await.unwrap();
        let options = std::fs::read_to_string(format!("{data}/postmaster.opts")).unwrap();
        Self { script, url, data, options }
    }

    pub(crate) fn program(&self, name: &str) -> String {
        format!("{}/{name}", self.options.split_once("/postgres ").unwrap().0)
    }

    /// `action` is one of `pg_ctl`. A stop is a crash.
    #[allow(dead_code, reason = "not every test binary needs it")]
    pub(crate) async fn control(&self, action: &str) {
        self.control_in_mode(action, "immediate").await;
    }

    #[allow(dead_code, reason = "not every test binary needs it")]
    pub(crate) async fn control_in_mode(&self, action: &str, mode: &str) {
        let program = self.program("pg_ctl");
        let is_root = tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0;
        let words = ["runuser", "-u", "nobody", "--", &program, action, "-w", "-m", mode];
        let words = &words[if is_root { 0 } else { 4 }..];
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(["-D", &self.data, "-l", &format!("{}/../log", self.data)]);
        let quiet = command.current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
        assert!(quiet.status().await.unwrap().success(), "pg_ctl {action} fails");
    }

    pub(crate) async fn destroy(mut self) {
        assert!(self.script.wait().await.unwrap().success());
    }
}

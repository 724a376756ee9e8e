//! A primary with a synchronous standby, of one test's own.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use sqlx::{Connection, Executor, PgConnection, query_scalar};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use url::Url;

use crate::own_server::OwnServer;
use crate::until;

/// A killed server would leave any other kind of shared memory behind.
pub(crate) const OPTIONS: &str = "-c fsync=off -c dynamic_shared_memory_type=mmap";

pub(crate) struct Replicas {
    pub(crate) primary: Url,
    pub(crate) standby: Url,
    standby_process: Child,
    server: OwnServer,
}

pub(crate) async fn connect(url: &Url) -> PgConnection {
    PgConnection::connect(url.as_str()).await.unwrap()
}

/// Gives the first column of the first row, which is false if there is none.
pub(crate) async fn holds(sql: &mut PgConnection, condition: &'static str) -> bool {
    query_scalar(condition).fetch_optional(sql).await.unwrap().unwrap_or(false)
}

pub(crate) async fn alter_system(sql: &mut PgConnection, statement: &'static str) {
    sql.execute(statement).await.unwrap();
    sql.execute("SELECT pg_reload_conf()").await.unwrap();
}

/// A program of the server's, run by the user who owns its files.
fn command(server: &OwnServer, program: &str) -> Command {
    let owner = std::fs::metadata(&server.data).unwrap();
    let mut command = Command::new(server.program(program));
    command.uid(owner.uid()).gid(owner.gid()).current_dir("/").kill_on_drop(true);
    command
}

/// Gives the folder of the backup.
pub(crate) async fn base_backup(server: &OwnServer, name: &str, options: &[&str]) -> String {
    let data = format!("{}/../{name}", server.data);
    let mut copy = command(server, "pg_basebackup");
    copy.args(["-d", &server.url, "-D", &data, "--checkpoint=fast", "--no-sync"]).args(options);
    assert!(copy.status().await.unwrap().success());
    data
}

/// Starts a server on a base backup, and gives it with its port once it takes connections.
pub(crate) async fn start_on(server: &OwnServer, data: &str) -> (Child, u16) {
    // Another process may take the free port first.
    for _ in 0..5 {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let options = format!(
            "{OPTIONS} -p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= \
             -c max_connections=400"
        );
        let mut standby = command(server, "postgres");
        standby.args(["-D", data]).args(options.split(' ')).stderr(Stdio::piped());
        let mut standby = standby.spawn().unwrap();
        let mut log = BufReader::new(standby.stderr.take().unwrap()).lines();
        while let Some(line) = log.next_line().await.unwrap() {
            if line.contains("ready to accept") {
                tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
                return (standby, port);
            }
        }
    }
    panic!("the standby does not start");
}

pub(crate) async fn signal(name: &str, processes: &str) {
    // Some may have ended since they were listed.
    let kill = format!("kill -s {name} {processes} 2>/dev/null");
    Command::new("sh").args(["-c", &kill]).status().await.unwrap();
}

impl Replicas {
    pub(crate) async fn create() -> Self {
        let server = OwnServer::create(OPTIONS).await;
        let (standby_process, port) =
            start_on(&server, &base_backup(&server, "standby", &["-R"]).await).await;
        let primary: Url = server.url.parse().unwrap();
        let mut standby = primary.clone();
        standby.set_port(Some(port)).unwrap();
        let mut sql = connect(&primary).await;
        alter_system(&mut sql, "ALTER SYSTEM SET synchronous_standby_names = '*'").await;
        let is_synchronous = "SELECT sync_state = 'sync' FROM pg_stat_replication
                              WHERE application_name = 'walreceiver'";
        until("the standby is synchronous", async || holds(&mut sql, is_synchronous).await).await;
        Self { primary, standby, standby_process, server }
    }

    /// SIGKILL for all its processes at once, as when its machine loses power.
    pub(crate) async fn kill_primary(&self) {
        let pid_file = format!("{}/postmaster.pid", self.server.data);
        let postmaster = std::fs::read_to_string(&pid_file).unwrap();
        let postmaster = postmaster.lines().next().unwrap();
        let children = query_scalar("SELECT string_agg(pid::text, ' ') FROM pg_stat_activity");
        let mut sql = connect(&self.primary).await;
        let children: String = children.fetch_one(&mut sql).await.unwrap();
        signal("KILL", &format!("{postmaster} {children}")).await;
        // Or the clean-up would signal whoever has that number by then.
        std::fs::remove_file(pid_file).unwrap();
        until("the primary is dead", async || sql.ping().await.is_err()).await;
    }

    pub(crate) async fn promote(&self) {
        assert!(holds(&mut connect(&self.standby).await, "SELECT pg_promote(true, 120)").await);
    }

    pub(crate) async fn destroy(mut self) {
        signal("QUIT", &self.standby_process.id().unwrap().to_string()).await;
        self.standby_process.wait().await.unwrap();
        self.server.destroy().await;
    }
}

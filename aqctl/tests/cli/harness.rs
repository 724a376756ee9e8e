//! A database of a test's own, and ways to run `aqctl` on it.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

/// A real wait that is not meant to run out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) struct Db {
    pub(crate) url: String,
    folder: TempDir,
    /// The server's URL and the name of the database to drop there.
    postgres: Option<(String, String)>,
}

impl Db {
    pub(crate) fn sqlite() -> Self {
        Self { url: "sqlite:test.db".to_owned(), folder: TempDir::new().unwrap(), postgres: None }
    }

    pub(crate) fn postgres() -> Self {
        let server =
            std::env::var("AQ_TEST_POSTGRES_URL").expect("AQ_TEST_POSTGRES_URL is not set");
        let name = format!("aqctl_{}", uuid::Uuid::new_v4().simple());
        execute(&server, format!("CREATE DATABASE {name}")).unwrap();
        let mut url = url::Url::parse(&server).unwrap();
        url.set_path(&name);
        Self { url: url.into(), folder: TempDir::new().unwrap(), postgres: Some((server, name)) }
    }

    /// The cluster's one database, which other tests use too.
    pub(crate) fn citus() -> Self {
        let url = std::env::var("AQ_TEST_CITUS_URL").expect("AQ_TEST_CITUS_URL is not set");
        Self { url, folder: TempDir::new().unwrap(), postgres: None }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// `aqctl` with arguments that are split as a shell would, in the test's folder.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aqctl"));
        command.args(shlex::split(line).unwrap()).current_dir(self.folder.path());
        command.env("AQ_URL", &self.url).env_remove("AQ_LEASE_TIME").env_remove("AQ_TOKEN");
        command.env_remove("AQ_SMTP_URL").env_remove("AQ_MAIL_FROM").env_remove("AQ_USER_PASSWORD");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn spawn(&self, line: &str) -> Running {
        Running::of(self.command(line))
    }

    pub(crate) fn spawn_with_input(&self, line: &str, input: Stdio) -> Running {
        Running(Some(self.command(line).stdin(input).spawn().unwrap()))
    }

    /// For a client that is not in the test's folder.
    pub(crate) fn absolute_url(&self) -> String {
        self.url.replace("test.db", self.path("test.db").to_str().unwrap())
    }

    pub(crate) fn run(&self, line: &str) -> Output {
        self.spawn(line).finish()
    }

    pub(crate) fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Output {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        child.wait_with_output().unwrap()
    }

    /// The lines that a command prints, which must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> Vec<String> {
        lines(self.run(line))
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Vec<Value> {
        let lines = self.ok(&format!("--json {line}"));
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of each line that a command prints with `--json`, as an array.
    #[track_caller]
    pub(crate) fn column(&self, line: &str, field: &str) -> Value {
        self.json(line).iter().map(|record| record[field].clone()).collect()
    }

    #[track_caller]
    pub(crate) fn fails(&self, line: &str, code: i32, cause: &str) {
        assert_ends(&self.run(line), code, cause);
    }

    #[track_caller]
    pub(crate) fn finds_nothing(&self, line: &str) {
        self.fails(line, 3, "");
    }

    /// How many messages are ready, waiting, in flight, processed and dead.
    #[track_caller]
    pub(crate) fn counts(&self, queue: &str) -> [u64; 5] {
        let shown = self.json(&format!("queue show {queue}")).remove(0);
        ["ready", "waiting", "in_flight", "processed", "dead"]
            .map(|key| shown[key].as_u64().unwrap())
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        if let Some((server, name)) = &self.postgres {
            execute(server, format!("DROP DATABASE {name} WITH (FORCE)")).ok();
        }
    }
}

pub(crate) fn execute(url: &str, sql: String) -> sqlx::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut connection = PgConnection::connect(url).await?;
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
        connection.close().await
    })
}

/// A process that does not outlive its test.
pub(crate) struct Running(Option<Child>);

impl Running {
    pub(crate) fn of(mut command: Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub(crate) fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    /// Waits for a line of standard output, and reads no further.
    pub(crate) fn next_line(&mut self) -> String {
        read_line(self.child().stdout.as_mut().unwrap())
    }

    pub(crate) fn next_error_line(&mut self) -> String {
        read_line(self.child().stderr.as_mut().unwrap())
    }

    /// Reads standard error up to this text. No line on the way may show one of the tests' secrets.
    pub(crate) fn until_it_says(&mut self, text: &str) {
        loop {
            let line = self.next_error_line();
            assert!(!line.contains("t0ken") && !line.contains("s3cret"), "{line}");
            if line.contains(text) {
                return;
            }
        }
    }

    pub(crate) fn signal(&mut self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(self.child()), signal)
            .unwrap();
    }

    pub(crate) fn finish(mut self) -> Output {
        self.0.take().unwrap().wait_with_output().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

#[track_caller]
pub(crate) fn until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn read_line(source: impl std::io::Read) -> String {
    BufReader::with_capacity(1, source).lines().next().expect("the output ended").unwrap()
}

#[track_caller]
pub(crate) fn lines(output: Output) -> Vec<String> {
    assert!(output.status.success(), "{}: {}", output.status, output.stderr.escape_ascii());
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

/// Checks the exit code, the cause on standard error, and that nothing else was printed.
#[track_caller]
pub(crate) fn assert_ends(output: &Output, code: i32, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    assert!(stderr.contains(cause), "{cause:?} is not in {stderr:?}");
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
}

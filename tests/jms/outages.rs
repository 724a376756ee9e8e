//! A PostgreSQL server of the test's own, which crashes and starts again.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use aq::Config;
use sqlx::{Connection as _, PgConnection};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::*;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts");

/// It is removed when the script's standard input closes.
struct Server {
    script: Child,
    url: String,
    data: String,
    options: String,
}

impl Server {
    async fn create() -> Self {
        let mut command = Command::new(format!("{SCRIPTS}/with-postgres"));
        command
            .args(["sh", "-c", "echo $AQ_TEST_POSTGRES_URL; cat"])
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

    async fn control(&self, action: &str) {
        let folder = self.options.split_once("/postgres ").unwrap().0;
        let program = format!("{folder}/pg_ctl");
        let is_root = tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0;
        let words = ["runuser", "-u", "nobody", "--", &program, action, "-w", "-m", "immediate"];
        let words = &words[if is_root { 0 } else { 4 }..];
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(["-D", &self.data, "-l", &format!("{}/../log", self.data)]);
        let quiet = command.current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
        assert!(quiet.status().await.unwrap().success(), "pg_ctl {action} fails");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_connection_and_all_that_it_holds_outlive_a_crash_of_the_database() -> Result<()> {
    let mut server = Server::create().await;
    let aq = Config::default().connect(&server.url).await?;
    let factory = ConnectionFactory::new(aq.clone()).with_client_id("till");
    let context = factory.create_context().await?;
    let ((listener, mut heard), producer) = (exceptions(), context.create_producer());
    context.set_exception_listener(listener)?;
    let temporary = context.create_temporary_queue().await?;
    let mut subscriber = context.create_consumer(news()).await?;
    let (sender, mut listened) = tokio::sync::mpsc::unbounded_channel();
    let listening = context.create_context(AutoAcknowledge).await?;
    let handler = async move |message: ReceivedMessage| sender.send(label(&message));
    let _listener = listening.create_consumer(&temporary).await?.listen(handler)?;

    let transacted = context.create_context(Transacted).await?;
    let mut requests = transacted.create_consumer(jobs()).await?;
    producer.send(jobs(), "request").await?;
    next(&mut requests).await?;
    transacted.create_producer().send(&temporary, "discarded").await?;
    // This syncs the claim too.
    producer.send(news(), "before").await?;

    server.control("stop").await;
    let outage = tokio::time::timeout(PATIENCE, heard.recv()).await.unwrap().unwrap();
    assert_eq!(outage.kind(), Provider, "{outage}");
    assert!(outage.native().is_retryable() && std::error::Error::source(&outage).is_some());
    let (rolled_back, ()) = tokio::join!(transacted.rollback(), server.control("restart"));
    rolled_back?;

    until(async || {
        Ok(producer.send(news(), TextMessage::new("after").with_dedup_key("k")).await.is_ok())
    })
    .await?;
    assert_eq!(label(&next(&mut subscriber).await?), "before#1");
    assert_eq!(label(&next(&mut subscriber).await?), "after#1");
    assert_eq!(label(&next(&mut requests).await?), "request#2");
    transacted.create_producer().send(&temporary, "reply").await?;
    transacted.commit().await?;
    assert_eq!(tokio::time::timeout(PATIENCE, listened.recv()).await.unwrap().unwrap(), "reply#1");
    fails(factory.create_context().await, InvalidClientId);

    aq.close().await;
    assert!(server.script.wait().await.unwrap().success());
    Ok(())
}

//! The process that `consume` runs for one message.

use std::ffi::OsString;
use std::fmt;
use std::process::Stdio;
use std::time::Duration;

use aq::Received;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::exit::{Exit, Outcome};
use crate::message_view;

const TAIL_BYTES: usize = 1500;
/// Past some such size the system refuses to start the process, which would block the queue.
const MAX_PROPERTY_BYTES: usize = 30_000;
/// Standard error may stay open in a process that the command left behind.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Child {
    process: tokio::process::Child,
    feeding: JoinHandle<()>,
    relaying: JoinHandle<()>,
    tail: watch::Receiver<Vec<u8>>,
}

/// How a command ended badly, and the last of its standard error.
pub(super) struct Failure {
    pub(super) ending: String,
    tail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tail.trim() {
            "" => f.write_str(&self.ending),
            tail => write!(f, "{}: {tail}", self.ending),
        }
    }
}

impl Child {
    /// With `spares_stdout` the command's output goes to standard error.
    pub(super) fn start(
        words: &[OsString],
        message: &Received,
        spares_stdout: bool,
    ) -> Outcome<Self> {
        let (program, arguments) =
            words.split_first().ok_or(Exit::failed("no command was given"))?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        if spares_stdout {
            command.stdout(std::io::stderr());
        }
        for (name, value) in environment(message) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let mut process = command.spawn().map_err(|error| {
            Exit::failed(format!("cannot start {program:?}: {error}; the message stays queued"))
        })?;
        let (stdin, body) =
            (process.stdin.take(), message_view::body_bytes(message.body()).into_owned());
        let feeding = tokio::spawn(async move {
            if let Some(mut stdin) = stdin {
                // A command need not read its input; only its exit status counts.
                stdin.write_all(&body).await.ok();
            }
        });
        let (keeper, tail) = watch::channel(Vec::new());
        let relaying = tokio::spawn(relay(process.stderr.take(), keeper));
        Ok(Self { process, feeding, relaying, tail })
    }

    /// Waits for the process, and kills it if `time_limit` ends first.
    pub(super) async fn finish(
        mut self,
        time_limit: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        let ending = tokio::select! {
            biased;
            status = self.process.wait() => match status {
                Ok(status) if status.success() => None,
                Ok(status) => Some(format!("the command ended with {status}")),
                Err(error) => Some(format!("the command was lost track of: {error}")),
            },
            () = time_limit => {
                self.process.kill().await.ok();
                Some("the command was killed because aqctl was told to stop".to_owned())
            }
        };
        self.feeding.abort();
        tokio::time::timeout(LINGER, self.relaying).await.ok();
        let tail = String::from_utf8_lossy(&self.tail.borrow()).into_owned();
        ending.map_or(Ok(()), |ending| Err(Failure { ending, tail }))
    }
}

/// Passes standard error on, and keeps its end.
async fn relay(source: Option<ChildStderr>, tail: watch::Sender<Vec<u8>>) {
    let Some(mut source) = source else { return };
    let (mut ours, mut buffer) = (tokio::io::stderr(), [0; 8192]);
    while let Ok(length @ 1..) = source.read(&mut buffer).await {
        tail.send_modify(|tail| {
            tail.extend_from_slice(&buffer[..length]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        });
        // If our own standard error is gone, the command must still be able to write.
        ours.write_all(&buffer[..length]).await.ok();
        ours.flush().await.ok();
    }
}

fn environment(message: &Received) -> [(&'static str, Option<String>); 11] {
    let properties = serde_json::to_string(message.properties()).ok();
    let properties = properties.filter(|json| json.len() <= MAX_PROPERTY_BYTES);
    let types = Some(aq_forms::message::types_of(message.properties()));
    let types = types.filter(|types| !types.is_empty() && properties.is_some());
    [
        ("AQ_MESSAGE_ID", Some(message.id().to_string())),
        ("AQ_ATTEMPTS", Some(message.attempts().to_string())),
        ("AQ_QUEUE", Some(message.queue().to_owned())),
        ("AQ_CONSUMER", message.consumer().map(str::to_owned)),
        ("AQ_BODY_TYPE", Some(message.body().kind().to_string())),
        ("AQ_PRIORITY", Some(message.priority().to_string())),
        ("AQ_CORRELATION", message.correlation().map(str::to_owned)),
        ("AQ_GROUP_KEY", message.group_key().map(str::to_owned)),
        ("AQ_SENDER", message.sender().map(str::to_owned)),
        ("AQ_PROPERTIES", properties),
        ("AQ_PROPERTY_TYPES", types.and_then(|types| serde_json::to_string(&types).ok())),
    ]
}

//! A proxy between the clients and PostgreSQL, in which a trap breaks one connection.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::topology::BRANCH;
use crate::workload::{BODY_MARK, LEASE_TIME};
use crate::{Result, lock};

const COMMIT: &[u8] = b"Q\0\0\0\x0bCOMMIT\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Moment {
    Anywhere,
    /// The server has yet to get the request that commits.
    BeforeCommit,
    /// The server has committed, and the client has yet to hear of it.
    AfterCommit,
}

/// Which commit a trap waits for.
#[derive(Clone, Copy)]
pub(super) enum Aim {
    /// Any `COMMIT`.
    Commit,
    /// A send that commits by itself.
    LoneSend,
    /// A `COMMIT` at the target of propagation.
    Link,
}

#[derive(Clone, Copy)]
pub(super) enum Harm {
    Cut,
    /// Nothing passes for this long, and then all goes on.
    Delay(Duration),
    /// The server gives up on the connection, as its keepalive would. The client is never told.
    Silence,
}

struct Trap {
    moment: Moment,
    aim: Aim,
    harm: Harm,
    sprung: oneshot::Sender<()>,
}

type Slot = Arc<Mutex<Option<Trap>>>;

pub(super) struct Proxy {
    pub(super) url: String,
    trap: Slot,
}

impl Proxy {
    pub(super) async fn start(server_url: &str) -> Result<Self> {
        let mut url: Url = server_url.parse()?;
        let server = *url.socket_addrs(|| Some(5432))?.first().ok_or("the URL has no address")?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(listener.local_addr()?.port())).map_err(|()| "the URL has no host")?;
        // The traps read the traffic.
        url.query_pairs_mut().append_pair("sslmode", "disable");
        let trap = Slot::default();
        let slot = trap.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let slot = slot.clone();
                tokio::spawn(async move {
                    relay(client, TcpStream::connect(server).await?, slot).await
                });
            }
        });
        Ok(Self { url: url.into(), trap })
    }

    /// Gives whether a connection fell into the trap.
    pub(super) async fn trap(&self, moment: Moment, aim: Aim, harm: Harm) -> bool {
        let (sprung, has_sprung) = oneshot::channel();
        *lock(&self.trap) = Some(Trap { moment, aim, harm, sprung });
        let has_sprung = timeout(Duration::from_secs(5), has_sprung).await;
        *lock(&self.trap) = None;
        matches!(has_sprung, Ok(Ok(())))
    }
}

/// Follows the server's side of a connection, message by message.
#[derive(Default)]
struct Answers {
    unread: Vec<u8>,
    has_succeeded: bool,
    /// No transaction is open.
    is_idle: bool,
}

impl Answers {
    /// If a transaction ends in these bytes, gives whether it committed.
    fn read(&mut self, bytes: &[u8]) -> Option<bool> {
        self.unread.extend_from_slice(bytes);
        let (mut rest, mut has_committed) = (&self.unread[..], None);
        while let Some((&[kind, ref length @ ..], after)) = rest.split_first_chunk::<5>()
            && let Ok(length) = usize::try_from(u32::from_be_bytes(*length).saturating_sub(4))
            && let Some((body, after)) = after.split_at_checked(length)
        {
            match kind {
                // The COMMIT of a failed transaction is answered with this tag.
                b'C' => self.has_succeeded = body != b"ROLLBACK\0",
                b'E' => self.has_succeeded = false,
                b'Z' => {
                    self.is_idle = body == b"I";
                    let has_succeeded = std::mem::take(&mut self.has_succeeded);
                    has_committed = has_committed.or(self.is_idle.then_some(has_succeeded));
                }
                _ => {}
            }
            rest = after;
        }
        let read = self.unread.len() - rest.len();
        self.unread.drain(..read);
        has_committed
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, slot: Slot) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut answer) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
    let (mut answers, mut awaiting_commit) = (Answers::default(), None::<Trap>);
    let mut is_link = None;
    loop {
        let read = tokio::select! {
            read = client.read_buf(&mut request) => read?,
            read = server.read_buf(&mut answer) => read?,
        };
        if read == 0 {
            return Ok(());
        }
        // The first request names the database.
        let is_link = *is_link
            .get_or_insert_with(|| contains(&request, format!("database\0{BRANCH}\0").as_bytes()));
        let is_caught = |trap: &mut Trap| match trap.aim {
            _ if awaiting_commit.is_some() => false,
            _ if trap.moment == Moment::Anywhere => true,
            Aim::Commit => request.ends_with(COMMIT),
            Aim::LoneSend => answers.is_idle && contains(&request, BODY_MARK),
            Aim::Link => is_link && request.ends_with(COMMIT),
        };
        let mut trap = lock(&slot).take_if(is_caught);
        if let Some(later) = trap.take_if(|trap| trap.moment == Moment::AfterCommit) {
            awaiting_commit = Some(later);
        }
        if let Some(has_committed) = answers.read(&answer) {
            // A trap that is dropped has missed.
            trap = trap.or(awaiting_commit.take().filter(|_| has_committed));
        }
        if let Some(Trap { harm, sprung, .. }) = trap {
            sprung.send(()).ok();
            match harm {
                Harm::Cut => return Ok(()),
                Harm::Delay(time) => sleep(time).await,
                Harm::Silence => {
                    sleep(LEASE_TIME * 2).await;
                    drop(server);
                    return tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop);
                }
            }
        }
        server.write_all(&request).await?;
        client.write_all(&answer).await?;
        request.clear();
        answer.clear();
    }
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_success_that_ends_a_transaction_is_a_commit() {
        let (idle, open) = (&b"Z\0\0\0\x05I"[..], &b"Z\0\0\0\x05T"[..]);
        let (done, error) = (&b"C\0\0\0\x0dSELECT 1\0"[..], &b"E\0\0\0\x05\0"[..]);
        for (answer, expected) in [
            ([done, idle].concat(), Some(true)),
            ([done, open].concat(), None),
            ([done, error, idle].concat(), Some(false)),
            ([b"C\0\0\0\x0dROLLBACK\0", idle].concat(), Some(false)),
            ([done, open, idle].concat(), Some(false)),
        ] {
            assert_eq!(Answers::default().read(&answer), expected);
            let mut answers = Answers::default();
            assert_eq!(answer.chunks(1).find_map(|byte| answers.read(byte)), expected);
        }
    }
}

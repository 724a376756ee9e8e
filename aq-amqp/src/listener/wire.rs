//! The protocol's state, shared by a connection's tasks, and the socket behind it.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use aq_core::Delivery;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::protocol::{Connection, Event, Limits};

const READ_BYTES: usize = 16 << 10;
/// A buffer that has grown past this is not kept.
const KEPT_BYTES: usize = 32 << 10;
/// How long a peer has to take the last frames and hang up. To hang up first, with input unread,
/// could destroy them on their way.
const LINGER: Duration = Duration::from_secs(2);

/// The lease of a message that was sent. A browser's has none.
pub(super) type Token = Option<Box<Delivery>>;

pub(super) struct Wire {
    connection: Mutex<Connection<Token>>,
    /// Each of these has one waiter.
    for_events: Notify,
    for_input: Notify,
    for_output: Notify,
    for_clock: Notify,
    finished: Notify,
    stop: CancellationToken,
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl Wire {
    /// `stop` is cancelled when the listener is told to stop.
    pub(super) fn new(limits: Limits, stop: CancellationToken) -> Self {
        let connection = Mutex::new(Connection::new(limits, now()));
        let (for_events, for_input, for_output, for_clock, finished) = Default::default();
        Self { connection, for_events, for_input, for_output, for_clock, finished, stop }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Acts on the connection, and wakes whoever has something to do after that.
    pub(super) fn with<R>(&self, act: impl FnOnce(&mut Connection<Token>) -> R) -> R {
        let mut connection = self.connection.lock();
        let result = act(&mut connection);
        if connection.may_have_event() {
            self.for_events.notify_one();
        }
        if connection.may_have_output() {
            self.for_output.notify_one();
        }
        if connection.is_finished() {
            self.for_input.notify_one();
            self.finished.notify_one();
        }
        result
    }

    /// Call it when the protocol's timers may have come nearer.
    pub(super) fn reset_clock(&self) {
        self.for_clock.notify_one();
    }

    pub(super) async fn next_event(&self) -> Event<Token> {
        loop {
            // Frames that are waiting must not keep the socket's side of the task from its turn.
            tokio::task::coop::consume_budget().await;
            if let Some(event) = self.poll_event() {
                return event;
            }
            self.for_events.notified().await;
        }
    }

    fn poll_event(&self) -> Option<Event<Token>> {
        let mut connection = self.connection.lock();
        let was_full = !connection.wants_input();
        let event = connection.next_event();
        if was_full && connection.wants_input() {
            self.for_input.notify_one();
        }
        if connection.may_have_output() {
            self.for_output.notify_one();
        }
        event
    }

    /// Moves bytes and keeps time until the connection is over.
    pub(super) async fn pump(&self, stream: impl AsyncRead + AsyncWrite) {
        let (reader, writer) = tokio::io::split(stream);
        let mut both = pin!(async { tokio::join!(self.read(reader), self.write(writer)) });
        tokio::select! {
            _ = &mut both => {}
            () = self.keep_time() => {}
            () = async { self.finished.notified().await; sleep(LINGER).await } => {}
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin) {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            while !self.connection.lock().wants_input() {
                self.for_input.notified().await;
            }
            match reader.read(&mut buffer).await {
                Ok(0) | Err(_) => return self.with(Connection::end_input),
                Ok(count) => self.with(|connection| connection.receive(&buffer[..count], now())),
            }
        }
    }

    /// Whatever gathers during one write goes out in the next.
    async fn write(&self, mut writer: impl AsyncWrite + Unpin) {
        let (mut buffer, mut is_broken) = (Vec::new(), false);
        loop {
            let is_finished = {
                let mut connection = self.connection.lock();
                connection.take_output(&mut buffer, now());
                if !buffer.is_empty() && connection.may_have_event() {
                    self.for_events.notify_one();
                }
                connection.is_finished()
            };
            if !buffer.is_empty() {
                // After a failure the reading goes on: acknowledgements may have come before it.
                is_broken = is_broken || send(&mut writer, &buffer).await.is_err();
                buffer.clear();
            } else if is_finished {
                return drop(writer.shutdown().await);
            } else {
                buffer.shrink_to(KEPT_BYTES);
                self.for_output.notified().await;
            }
        }
    }

    async fn keep_time(&self) {
        loop {
            let due = self.with(|connection| connection.tick(now()));
            let passed = async {
                match due {
                    Some(due) => sleep_until(due.into()).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = passed => {}
                () = self.for_clock.notified() => {}
            }
        }
    }
}

async fn send(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> std::io::Result<()> {
    writer.write_all(bytes).await?;
    writer.flush().await
}

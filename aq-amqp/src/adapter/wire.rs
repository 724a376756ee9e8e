//! Frames over a socket, with heartbeats.

use std::io;
use std::time::Duration;

use aq_core::Result;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep_until};

use super::errors::{invalid, protocol_error, silent, unavailable};
use crate::protocol::frame::{self, AMQP_HEADER, HEADER_BYTES, Layer, SASL_HEADER};

pub(super) const LARGEST_FRAME: u32 = 64 << 10;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Wire {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    incoming: BytesMut,
    outgoing: BytesMut,
    is_flushed: bool,
    layer: Layer,
    /// The protocol header that the peer has yet to answer.
    header: Option<[u8; HEADER_BYTES]>,
    /// How often the peer wants to hear from us.
    pub(super) heartbeat: Option<Duration>,
    pub(super) time_limit: Duration,
    last_read: Instant,
    last_written: Instant,
}

impl Wire {
    pub(super) fn new(stream: Box<dyn Stream>, time_limit: Duration) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            reader,
            writer,
            incoming: BytesMut::new(),
            outgoing: BytesMut::new(),
            is_flushed: true,
            layer: Layer::Sasl,
            header: None,
            heartbeat: None,
            time_limit,
            last_read: Instant::now(),
            last_written: Instant::now(),
        }
    }

    pub(super) fn start(&mut self, layer: Layer) {
        let header = if layer == Layer::Sasl { SASL_HEADER } else { AMQP_HEADER };
        self.outgoing.put_slice(&header);
        (self.layer, self.header, self.is_flushed) = (layer, Some(header), false);
    }

    /// Queues a frame, which is written while [`next`](Self::next) is awaited.
    pub(super) fn send(&mut self, body: &impl Serialize, payload: &[u8]) -> Result<()> {
        self.put(&serde_amqp::to_vec(body).map_err(invalid)?, payload);
        Ok(())
    }

    fn put(&mut self, body: &[u8], payload: &[u8]) {
        self.outgoing
            .put_u32((HEADER_BYTES + body.len() + payload.len()).try_into().unwrap_or(u32::MAX));
        self.outgoing.put_slice(&[2, self.layer as u8, 0, 0]);
        self.outgoing.put_slice(body);
        self.outgoing.put_slice(payload);
        (self.is_flushed, self.last_written) = (false, Instant::now());
    }

    pub(super) fn backlog(&self) -> usize {
        self.outgoing.len()
    }

    /// The next frame with its payload, or `None` as soon as all that was queued has been written.
    /// Dropping the future loses nothing.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<(T, Bytes)>> {
        let lost = |error: io::Error| unavailable(format_args!("the connection broke: {error}"));
        loop {
            if let Some(body) = self.take_frame()? {
                let (value, payload) = frame::decode_value(&body).map_err(malformed)?;
                return Ok(Some((value, body.slice_ref(payload))));
            }
            self.incoming.reserve(16 << 10);
            let beat = self.last_written + self.heartbeat.unwrap_or_default();
            tokio::select! {
                biased;
                done = write(&mut self.writer, &mut self.outgoing), if !self.is_flushed => {
                    self.is_flushed = done.map_err(lost)?;
                    if self.is_flushed {
                        return Ok(None);
                    }
                }
                () = sleep_until(beat), if self.heartbeat.is_some() => self.put(&[], &[]),
                read = self.reader.read_buf(&mut self.incoming) => {
                    if read.map_err(lost)? == 0 {
                        return Err(unavailable("it closed the connection"));
                    }
                    self.last_read = Instant::now();
                }
                () = sleep_until(self.last_read + self.time_limit) => {
                    return Err(silent(self.time_limit));
                }
            }
        }
    }

    pub(super) async fn frame<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            if let Some((frame, _)) = self.next().await? {
                return Ok(frame);
            }
        }
    }

    /// The body of the next whole frame that has one.
    fn take_frame(&mut self) -> Result<Option<Bytes>> {
        if let Some(ours) = self.header {
            let Some(theirs) = self.incoming.first_chunk() else { return Ok(None) };
            if *theirs != ours {
                let answer = theirs.escape_ascii();
                return Err(protocol_error(format_args!(
                    "it answered \"{answer}\"; check port and TLS"
                )));
            }
            self.incoming.advance(HEADER_BYTES);
            self.header = None;
        }
        loop {
            let longest = LARGEST_FRAME as usize;
            match frame::split(&mut self.incoming, self.layer, longest).map_err(malformed)? {
                Some(frame) if frame.body.is_empty() => {}
                frame => return Ok(frame.map(|frame| frame.body)),
            }
        }
    }
}

fn malformed(error: fe2o3_amqp_types::definitions::Error) -> aq_core::Error {
    protocol_error(error.description.unwrap_or_default())
}

/// Takes one step, and gives whether all is out.
async fn write(to: &mut WriteHalf<Box<dyn Stream>>, bytes: &mut BytesMut) -> io::Result<bool> {
    if bytes.is_empty() {
        return to.flush().await.map(|()| true);
    }
    if to.write_buf(bytes).await? == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(false) }
}

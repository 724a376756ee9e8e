//! Runs the built-in steps: on the caller's task while they are quick, and else on another thread.
//!
//! No one can tell beforehand what a stylesheet costs. So a small message is tried in place, with a
//! short deadline; these steps change nothing, and can start again elsewhere if it passes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aq_core::ext::only;
use aq_core::transform::Transform;
use aq_core::{BodyKind, Error, ErrorKind, Limits, Message, Result};
use async_trait::async_trait;

use crate::failure;
use crate::offload::{off_runtime, out_of_time};

/// Parsing cannot be interrupted, so only a body up to this size is tried in place.
const SMALL_BYTES: usize = 32 << 10;
/// How long one message may keep the runtime's thread, and how long a batch may without yielding.
const SLICE: Duration = Duration::from_millis(2);
/// The steps watch their own deadline. After this much more, they are given up on.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) const KINDS: [BodyKind; 8] = {
    use BodyKind::{Bytes, Empty, Json, Map, Object, Stream, Text, Xml};
    [Json, Xml, Text, Bytes, Object, Map, Stream, Empty]
};

/// A step that only computes.
pub(crate) trait Local: Send + Sync + 'static {
    /// Fails with [`ErrorKind::LimitExceeded`] once `deadline` has passed.
    fn run(&self, message: Message, deadline: Instant) -> Result<Message>;

    /// Whether it calls the application's code, which may block, and so is never tried in place.
    fn may_block(&self) -> bool {
        false
    }

    /// As [`Transform::takes`].
    fn takes(&self, kind: BodyKind) -> bool;

    /// As [`Transform::gives`].
    fn gives(&self, kind: Option<BodyKind>) -> Option<BodyKind>;
}

/// A step with the label for its errors.
type Labelled = (Option<String>, Box<dyn Local>);

/// Steps that follow one another.
#[derive(Clone)]
pub(crate) struct Stage {
    steps: Arc<[Labelled]>,
    time: Duration,
    bytes: usize,
}

impl Stage {
    pub(crate) fn new(steps: Vec<Labelled>, limits: &Limits) -> Self {
        let year = Duration::from_secs(365 * 86_400);
        Self {
            steps: steps.into(),
            time: limits.transform_time.min(year),
            bytes: limits.transform_bytes,
        }
    }

    fn run(&self, mut message: Message, deadline: Instant, is_trial: bool) -> Result<Message> {
        for (label, step) in self.steps.iter() {
            let kind = message.body().kind();
            let result = match step.takes(kind) {
                _ if is_trial && (step.may_block() || !is_small(&message)) => {
                    Err(out_of_time(SLICE))
                }
                true => step.run(message, deadline).and_then(|made| check_size(made, self.bytes)),
                false => Err(failure(refusal(|kind| step.takes(kind), kind))),
            };
            message = result.map_err(|error| {
                let is_late =
                    error.kind() == ErrorKind::LimitExceeded && Instant::now() >= deadline;
                let error = if is_late { out_of_time(self.time) } else { error };
                label.iter().fold(error, Error::context)
            })?;
        }
        Ok(message)
    }
}

#[async_trait]
impl Transform for Stage {
    async fn apply(&self, message: Message) -> Result<Message> {
        only(self.apply_all(vec![message]).await?)
    }

    async fn apply_all(&self, messages: Vec<Message>) -> Result<Vec<Result<Message>>> {
        let mut results = Vec::with_capacity(messages.len());
        let mut messages = messages.into_iter();
        let mut yielded = Instant::now();
        while let Some(message) = messages.next() {
            let mut now = Instant::now();
            if now - yielded > SLICE {
                tokio::task::yield_now().await;
                now = Instant::now();
                yielded = now;
            }
            match self.run(message.clone(), now + SLICE.min(self.time), true) {
                Err(error) if error.kind() == ErrorKind::LimitExceeded => {
                    let stage = self.clone();
                    let work =
                        move |message| stage.run(message, Instant::now() + stage.time, false);
                    let rest = [message].into_iter().chain(messages).collect();
                    results.extend(off_runtime(rest, self.time + GRACE, Arc::new(work)).await?);
                    break;
                }
                result => results.push(result),
            }
        }
        Ok(results)
    }
}

fn is_small(message: &Message) -> bool {
    message.body().as_bytes().len() <= SMALL_BYTES
}

pub(crate) fn check_deadline(deadline: Instant) -> Result<()> {
    if Instant::now() < deadline { Ok(()) } else { Err(out_of_time(Duration::ZERO)) }
}

pub(crate) fn check_size(message: Message, limit: usize) -> Result<Message> {
    check_bytes(message.body().as_bytes().len(), limit).map(|()| message)
}

pub(crate) fn check_bytes(bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    let text = format!("the output is over {limit} bytes (Limits::transform_bytes)");
    Err(Error::new(ErrorKind::LimitExceeded, text))
}

pub(crate) fn refusal(takes: impl Fn(BodyKind) -> bool, kind: BodyKind) -> String {
    let taken: Vec<&str> =
        KINDS.into_iter().filter(|it| takes(*it)).map(BodyKind::as_str).collect();
    format!("it takes {} bodies, not {kind}", taken.join(" or "))
}

//! Moves a batch to a blocking thread, once, and gives up on a message that takes too long there.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aq_core::{Error, ErrorKind, Message, Result};
use parking_lot::Mutex;

use crate::failure;

pub(crate) type Work = Arc<dyn Fn(Message) -> Result<Message> + Send + Sync>;

#[derive(Default)]
struct Progress {
    waiting: VecDeque<Message>,
    done: Vec<Result<Message>>,
    /// When the message that is being worked on was begun.
    begun: Option<Instant>,
}

/// The caller's end. Dropping it leaves the thread nothing more to begin.
struct Watch(Arc<Mutex<Progress>>);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.lock().waiting.clear();
    }
}

/// Gives one result for each message. A thread cannot be stopped, so one that passes `limit` is
/// left to finish its message unheard while another takes over the rest.
pub(crate) async fn off_runtime(
    mut waiting: VecDeque<Message>,
    limit: Duration,
    work: Work,
) -> Result<Vec<Result<Message>>> {
    let mut results = Vec::with_capacity(waiting.len());
    while !waiting.is_empty() {
        let watch = Watch(Arc::new(Mutex::new(Progress { waiting, ..Progress::default() })));
        let (shared, work) = (watch.0.clone(), work.clone());
        let mut thread = tokio::task::spawn_blocking(move || work_through(&shared, &work));
        let mut time_limit = limit;
        let progress = loop {
            let ended = tokio::time::timeout(time_limit, &mut thread).await.ok().transpose();
            let ended =
                ended.map_err(|_| Error::new(ErrorKind::Closed, "the runtime is closing"))?;
            let mut progress = watch.0.lock();
            time_limit =
                progress.begun.map_or(limit, |begun| limit.saturating_sub(begun.elapsed()));
            if ended.is_some() || (progress.begun.is_some() && time_limit.is_zero()) {
                break std::mem::take(&mut *progress);
            }
        };
        results.extend(progress.done);
        results.extend(progress.begun.map(|_| Err(out_of_time(limit))));
        waiting = progress.waiting;
    }
    Ok(results)
}

fn work_through(shared: &Mutex<Progress>, work: &Work) {
    let mut result = None;
    loop {
        let mut progress = shared.lock();
        progress.done.extend(result);
        let next = progress.waiting.pop_front();
        progress.begun = next.is_some().then(Instant::now);
        drop(progress);
        let Some(message) = next else { return };
        result = Some(catch_unwind(AssertUnwindSafe(|| work(message))).unwrap_or_else(panicked));
    }
}

pub(crate) fn panicked(panic: Box<dyn Any + Send>) -> Result<Message> {
    Err(failure(format!("it panicked: {}", aq_core::ext::panic_text(&*panic))))
}

pub(crate) fn out_of_time(limit: Duration) -> Error {
    let text = format!("it took over {limit:?} (Limits::transform_time)");
    Error::new(ErrorKind::LimitExceeded, text)
}

//! How many messages a worker claims beyond those that it can start at once.
//!
//! A claim costs the database far more than a message in it, so fast handlers want large claims. But
//! what is claimed is kept from other consumers, is not overtaken by a higher priority, and has an
//! attempt counted if the process dies. So a worker claims ahead only as much as it has finished in the
//! last moment, which is nothing while its handlers are slow or its queue is quiet.

use std::time::Duration;

use tokio::time::Instant;

/// The moment over which the pace is measured, and so the time for which a worker claims ahead.
pub(super) const WINDOW: Duration = Duration::from_millis(50);
/// What has waited this long for a handler goes back, since the pace has dropped.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// Fewer handlers than this in a window are no pace to go by.
const MIN_HANDLERS: usize = 8;
const MAX_AHEAD: usize = 500;

/// Counts what handlers have finished in the present window, and remembers the one before.
pub(super) struct Pace {
    since: Instant,
    handlers: usize,
    messages: usize,
    earlier: usize,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: now, handlers: 0, messages: 0, earlier: 0 }
    }

    /// Slow handlers that started together also end together, so they do not count.
    pub(super) fn note_handler(&mut self, messages: usize, started: Instant, now: Instant) {
        self.advance(now);
        if now - started < WINDOW {
            self.handlers += 1;
            self.messages += messages;
        }
    }

    pub(super) fn messages_ahead(&mut self, now: Instant) -> usize {
        self.advance(now);
        self.present().max(self.earlier)
    }

    fn present(&self) -> usize {
        if self.handlers < MIN_HANDLERS { 0 } else { self.messages.min(MAX_AHEAD) }
    }

    fn advance(&mut self, now: Instant) {
        let age = now - self.since;
        if age >= WINDOW {
            let earlier = if age < 2 * WINDOW { self.present() } else { 0 };
            *self = Self { earlier, ..Self::new(now) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(handlers: u32, messages: usize, each: Duration) -> (Pace, Instant) {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        (1..=handlers)
            .for_each(|n| pace.note_handler(messages, start + each * (n - 1), start + each * n));
        (pace, start + each * handlers)
    }

    #[test]
    fn slow_handlers_get_nothing_ahead_however_large_their_batches() {
        let (mut pace, now) = after(100, 1000, WINDOW / 5);
        assert_eq!(pace.messages_ahead(now), 0);
    }

    #[test]
    fn slow_handlers_that_end_together_get_nothing_ahead() {
        let (mut pace, start) = after(0, 0, WINDOW);
        (0..100).for_each(|_| pace.note_handler(1, start, start + 20 * WINDOW));
        assert_eq!(pace.messages_ahead(start + 20 * WINDOW), 0);
    }

    #[tokio::test]
    async fn a_worker_claims_ahead_of_fast_handlers_until_one_stalls() -> crate::Result<()> {
        let aq = crate::Aq::new(crate::MemoryStore::new()).await?;
        aq.admin().create_queue("jobs").await?;
        let (jobs, admin) = (aq.typed_queue::<u64>("jobs"), aq.admin());
        jobs.enqueue_all((0..1000).rev()).await?;
        let (note, mut has_stalled) = tokio::sync::mpsc::unbounded_channel();
        let handler = async move |behind: u64| {
            let ready = async || admin.stats("jobs").await.map(|stats| stats.total.ready);
            if behind % 50 == 25 && ready().await? < behind {
                while ready().await? < behind {
                    tokio::task::yield_now().await;
                }
                note.send(()).ok();
            }
            Ok::<_, crate::Error>(())
        };
        tokio::select! {
            _ = jobs.consumer(None).stop_after(1000).process_without_tx(handler) => panic!("it never claimed ahead"),
            _ = has_stalled.recv() => Ok(()),
        }
    }

    #[test]
    fn fast_handlers_get_a_window_s_worth_until_they_pause() {
        let (mut pace, now) = after(1000, 1, WINDOW / 40);
        assert_eq!(pace.messages_ahead(now), 40);
        assert_eq!(pace.messages_ahead(now + 2 * WINDOW), 0);
        let (mut pace, now) = after(1000, 100, WINDOW / 40);
        assert_eq!(pace.messages_ahead(now), MAX_AHEAD);
    }
}

//! A listener inside the test's process.

use std::net::SocketAddr;

use aq::amqp::Listener;
use aq::{Aq, Authenticator, QueueSpec};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::client::{Client, PATIENCE};
use crate::harness::{Db, until};

pub(crate) struct Server {
    pub(crate) aq: Aq,
    pub(crate) address: SocketAddr,
    pub(crate) token: String,
    stop: CancellationToken,
    running: Option<JoinHandle<()>>,
    runtime: Runtime,
}

impl Server {
    /// With the queues `q` and `r`, and the topic `t`. It allows anonymous clients.
    pub(crate) fn on(db: &Db) -> Self {
        Self::on_with(db, |listener| listener)
    }

    pub(crate) fn on_with(db: &Db, configure: impl FnOnce(Listener) -> Listener) -> Self {
        Self::start(&db.absolute_url(), |aq, listener| configure(open_to_all(aq, listener)))
    }

    /// With the listener's default access.
    pub(crate) fn closed(db: &Db) -> Self {
        Self::start(&db.absolute_url(), |_, listener| listener)
    }

    pub(crate) fn in_memory(configure: impl FnOnce(Listener) -> Listener) -> Self {
        Self::start("memory:", |aq, listener| configure(open_to_all(aq, listener)))
    }

    fn start(url: &str, configure: impl FnOnce(&Aq, Listener) -> Listener) -> Self {
        let runtime = Runtime::new().unwrap();
        let aq = runtime.block_on(aq::connect(url)).unwrap();
        for spec in ["q".into(), "r".into(), QueueSpec::new("t").multi_consumer()] {
            runtime.block_on(aq.admin().ensure_queue(spec)).unwrap();
        }
        let listener = runtime.block_on(Listener::bind(&aq, "127.0.0.1:0")).unwrap();
        let listener = configure(&aq, listener.handshake_timeout(PATIENCE));
        let token = listener.token().to_owned();
        let (address, stop) = (listener.local_addr(), CancellationToken::new());
        let running = Some(runtime.spawn(listener.run_until(stop.clone().cancelled_owned())));
        Self { aq, address, token, stop, running, runtime }
    }

    pub(crate) fn wait<F: IntoFuture>(&self, future: F) -> F::Output {
        self.runtime.block_on(future.into_future())
    }

    pub(crate) fn client(&self) -> Client {
        Client::open(self.address)
    }

    pub(crate) fn stop(&mut self) {
        self.stop.cancel();
        if let Some(running) = self.running.take() {
            self.wait(running).unwrap();
        }
    }

    pub(crate) fn enqueue(&self, queue: &str, texts: &[&str]) {
        self.wait(self.aq.queue(queue).enqueue_all(texts.iter().copied())).unwrap();
    }

    /// The texts that are ready or in flight, each with a `!` for each failed attempt.
    pub(crate) fn contents(&self, queue: &str) -> Vec<String> {
        let all = futures::TryStreamExt::try_collect::<Vec<_>>(self.aq.queue(queue).browse());
        let shown = |message: &aq::Received| {
            message.body().as_text().unwrap().to_owned() + &"!".repeat(message.attempts() as usize)
        };
        self.wait(all).unwrap().iter().map(shown).collect()
    }

    pub(crate) fn stats(&self, queue: &str) -> aq::Stats {
        self.wait(self.aq.admin().stats(queue)).unwrap().total
    }

    /// For what no frame tells of.
    #[track_caller]
    pub(crate) fn until(&self, holds: impl Fn(&Self) -> bool) {
        until("it holds", || holds(self));
    }
}

fn open_to_all(aq: &Aq, listener: Listener) -> Listener {
    listener.authenticator(Authenticator::new(aq).allow_anonymous())
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        self.wait(self.aq.close());
    }
}

//! One test's use of a broker.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use aq::amqp::Listener;
use aq::{Aq, Authenticator, QueueSpec};
use aq_testkit::Fixture;
use aq_testkit::connectors::Cable;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::fixtures::Sqlite;
use crate::servers::java::JavaBroker;
use crate::servers::rabbitmq::RabbitMq;
use crate::servers::{self, Server, Shared};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    Listener,
    Artemis,
    ActiveMq,
    RabbitMq,
}

impl Product {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Listener => "`aqctl serve`",
            Self::Artemis => "Artemis",
            Self::ActiveMq => "ActiveMQ Classic",
            Self::RabbitMq => "RabbitMQ",
        }
    }
}

enum Host {
    /// The listener of `aqctl serve`, in the test's own runtime and on its own database.
    Listener {
        aq: Aq,
        _database: Sqlite,
    },
    Shared(Arc<Mutex<Server>>),
}

pub(crate) struct Broker {
    pub(crate) product: Product,
    host: Host,
    port: u16,
    /// Ends each of this test's names.
    number: u32,
    created: RefCell<HashSet<String>>,
}

impl Broker {
    pub(super) async fn start(product: Product) -> Self {
        static SERVERS: [Shared; 4] = [const { Shared::new() }; 4];
        static TESTS: AtomicU32 = AtomicU32::new(0);
        let shared = |start: fn() -> Server| {
            let server = SERVERS[product as usize].get_or_start(start);
            let port = server.lock().unwrap().port;
            (Host::Shared(server), port)
        };
        let (host, port) = match product {
            Product::Listener => listen().await,
            Product::Artemis => shared(|| Server::start(JavaBroker::artemis())),
            Product::ActiveMq => shared(|| Server::start(JavaBroker::activemq())),
            Product::RabbitMq => shared(|| Server::start(RabbitMq::new())),
        };
        let number = TESTS.fetch_add(1, Ordering::Relaxed);
        Self { product, host, port, number, created: RefCell::default() }
    }

    pub(crate) fn url(&self) -> String {
        servers::url(&[self.port])
    }

    /// A way in that the test can break.
    pub(crate) fn cable(&self) -> Cable {
        Cable::to(self.port)
    }

    /// Leads a cable that was cut to the broker again.
    pub(crate) fn mend(&self, cable: &Cable) {
        cable.lead_to(self.port);
    }

    pub(super) fn unique(&self, name: &str) -> String {
        format!("{name}_{}", self.number)
    }

    /// Creates the `queue` or `topic` of this name, unless this test has done so.
    pub(super) fn ensure(&self, kind: &str, name: &str) {
        if !self.created.borrow_mut().insert(name.to_owned()) {
            return;
        }
        match &self.host {
            Host::Shared(server) => server.lock().unwrap().create(kind, name),
            Host::Listener { aq, .. } => {
                let spec = QueueSpec::new(name);
                let spec = if kind == "topic" { spec.multi_consumer() } else { spec };
                let creating = async { aq.admin().create_queue(spec).await };
                block_in_place(|| Handle::current().block_on(creating)).unwrap();
            }
        }
    }

    pub(super) async fn stop(&self) {
        if let Host::Listener { aq, .. } = &self.host {
            aq.close().await;
        }
    }
}

async fn listen() -> (Host, u16) {
    let database = Sqlite::create().await;
    let aq = super::config().connect(&database.url()).await.unwrap();
    let listener = Listener::bind(&aq, "127.0.0.1:0").await.unwrap();
    let listener = listener.authenticator(Authenticator::new(&aq).allow_anonymous());
    let port = listener.local_addr().port();
    tokio::spawn(listener.run_until(std::future::pending::<()>()));
    (Host::Listener { aq, _database: database }, port)
}

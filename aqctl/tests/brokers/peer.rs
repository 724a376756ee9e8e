//! A broker in a process of its own.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use aq::amqp::Broker;
use aq::jms::{Queue, Topic};
use aq_testkit::connectors::Cable;

use crate::harness::{Db, lines};
pub(crate) use crate::servers::PASSWORD;
use crate::servers::java::JavaBroker;
use crate::servers::rabbitmq::{self, RabbitMq};
use crate::servers::{Process, Program, Server, Shared, url};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Product {
    Listener,
    Artemis,
    RabbitMq,
}

/// One test's view of a broker, through a cable of its own.
pub(crate) struct Peer {
    product: Product,
    server: Arc<Mutex<Server>>,
    pub(crate) cable: Cable,
}

impl Peer {
    /// It runs for as long as some test uses it.
    pub(crate) fn shared(product: Product) -> Self {
        static SERVERS: [Shared; 3] = [const { Shared::new() }; 3];
        Self::of(product, SERVERS[product as usize].get_or_start(|| start(product, false, "")))
    }

    /// What a killed listener held comes back soon.
    pub(crate) fn own(product: Product) -> Self {
        Self::of(product, Arc::new(start(product, false, "--lease-time 3s").into()))
    }

    /// It takes only TLS, with a certificate for `localhost` that signs itself.
    pub(crate) fn with_tls(product: Product) -> Self {
        Self::of(product, Arc::new(start(product, true, "").into()))
    }

    fn of(product: Product, server: Arc<Mutex<Server>>) -> Self {
        let cable = Cable::to(server.lock().unwrap().port);
        Self { product, server, cable }
    }

    pub(crate) fn product(&self) -> Product {
        self.product
    }

    pub(crate) fn url(&self) -> String {
        url(&[self.cable.port()])
    }

    pub(crate) fn broker(&self) -> Broker {
        Broker::new(&self.url()).unwrap().timeout(crate::PATIENCE)
    }

    /// A way in that the cable's faults do not touch.
    pub(crate) fn bypass(&self) -> Broker {
        let port = self.server.lock().unwrap().port;
        Broker::new(&url(&[port])).unwrap().timeout(crate::PATIENCE)
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.server.lock().unwrap().program.path("cert.pem")
    }

    pub(crate) fn queue(&self) -> Queue {
        Queue::new(self.server.lock().unwrap().add("queue"))
    }

    /// It rejects messages while it holds about five. The listener has none.
    pub(crate) fn small_queue(&self) -> Queue {
        Queue::new(self.server.lock().unwrap().add("small"))
    }

    /// A queue of one of the kinds in [`rabbitmq::declaration`].
    pub(crate) fn rabbitmq_queue(&self, kind: &str) -> Queue {
        Queue::new(self.server.lock().unwrap().add(kind))
    }

    /// Evaluates an Erlang expression in RabbitMQ, and gives its value.
    pub(crate) fn evaluate(&self, expression: &str) -> String {
        rabbitmq::evaluate(self.server.lock().unwrap().process(), expression)
    }

    /// Sends as another program would, with its own ids and headers.
    pub(crate) fn send_foreign(&self, to: &Queue, messages: Vec<crate::frames::Foreign>) {
        let prefix = if self.product() == Product::RabbitMq { "/queues/" } else { "" };
        let port = self.server.lock().unwrap().port;
        crate::frames::send(port, &format!("{prefix}{}", to.name()), messages);
    }

    /// The database behind the listener.
    pub(crate) fn database_url(&self) -> String {
        format!("sqlite:{}", self.server.lock().unwrap().program.path("test.db").display())
    }

    /// Only the listener has one.
    pub(crate) fn json_queue(&self) -> Queue {
        Queue::new(self.server.lock().unwrap().add("json"))
    }

    pub(crate) fn topic(&self) -> Topic {
        Topic::new(self.server.lock().unwrap().add("topic"))
    }

    pub(crate) fn mend_cable(&self) {
        self.cable.lead_to(self.server.lock().unwrap().port);
    }

    /// With SIGKILL.
    pub(crate) fn kill_and_restart(&self) {
        let mut server = self.server.lock().unwrap();
        server.kill();
        // Another test's broker may get the old port.
        self.cable.cut();
        server.restart();
        self.cable.lead_to(server.port);
    }
}

fn start(product: Product, uses_tls: bool, listener_options: &str) -> Server {
    match product {
        Product::Listener => Server::start(Aqctl::new(uses_tls, listener_options)),
        Product::Artemis if uses_tls => Server::start(JavaBroker::artemis_with_tls()),
        Product::Artemis => Server::start(JavaBroker::artemis()),
        Product::RabbitMq => Server::start(RabbitMq::new()),
    }
}

/// `aqctl serve`, on SQLite.
struct Aqctl {
    db: Db,
    line: String,
}

impl Aqctl {
    fn new(uses_tls: bool, options: &str) -> Self {
        let (db, mut line) = (Db::sqlite(), format!("{options} serve --amqp 0"));
        lines(
            db.command("user add app --admin").env("AQ_USER_PASSWORD", PASSWORD).output().unwrap(),
        );
        if uses_tls {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
            db.write("cert.pem", made.cert.pem());
            db.write("key.pem", made.signing_key.serialize_pem());
            line += " --tls-cert cert.pem --tls-key key.pem";
        }
        Self { db, line }
    }
}

impl Program for Aqctl {
    fn command(&self) -> Command {
        self.db.command(&self.line)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.db.path(name)
    }

    fn create(&self, _: &mut Process, kind: &str, name: &str) {
        let more = match kind {
            "topic" => "--multi-consumer",
            "json" => "--payload json",
            _ => "",
        };
        self.db.ok(&format!("queue create {name} --max-retries 100 --retry-delay 0s {more}"));
    }
}
